"""What `learn` maximises when there are costs, and the constraints that it keeps to.

    max over π of E[net]   subject to   E[usage_j] ≤ limit_j for each constraint j

The objective and every usage are sums of the form of `policies.targeting.payoff`, so each is a vector of weights.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, Literal

import numpy as np

from offbandit.arrays import Floats, total_by
from offbandit.errors import InputError, listing
from offbandit.evaluation.gates import Gate
from offbandit.learning.rows import Feedback, ScoredBatch
from offbandit.learning.scoring import Scorer
from offbandit.logs.actions import UNKNOWN, Cells
from offbandit.logs.batch import Batch
from offbandit.logs.columns import require_column
from offbandit.logs.costs import Costs
from offbandit.logs.log import Log
from offbandit.logs.survey import Outcome
from offbandit.policies.base import Logged, Policy
from offbandit.policies.distributions import ActionDistribution, Deterministic
from offbandit.policies.targeting import payoff

MAX_CONSTRAINTS = 50  # each may add a policy to the mixture, and several fits to the search
_AMOUNT = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(%?)\s*")
_OVERSPEND = 0.02  # of a limit. New rows are meant to pass it by more only one time in forty
_PASSES = NormalDist().inv_cdf(0.9)  # a guardrail that binds is meant to be shown nine times in ten


@dataclass(frozen=True)
class Constraint:
    """E[usage] ≤ limit. A guardrail limits the lift over the baseline instead."""

    kind: Literal["capacity", "budget", "guardrail"]
    name: str  # what is limited: an action, "cost", "share treated", or a guardrail's rule
    usage: Floats
    limit: float
    is_share: bool = False  # of the rows; or for a guardrail, of the baseline's level


@dataclass(frozen=True)
class LearningProblem:
    """The objective and the constraints. Outcomes enter as utilities, from 0 for the worst to 1 for the best."""

    outcomes: tuple[Outcome, ...]  # the gross reward, and then each guarded metric
    costs: Costs
    objective: Floats  # the utility of the net
    constraints: tuple[Constraint, ...]
    baseline: Policy
    alpha: float  # the error rate at which guardrails are checked
    held_rows: float  # on which they are checked
    randomises: bool  # whether the policy may

    @classmethod
    def of(
        cls,
        log: Log,
        spending: Sequence[Constraint],
        gates: Sequence[Gate],
        baseline: Policy,
        alpha: float,
        held_rows: float,
        randomises: bool,
    ) -> "LearningProblem | None":
        """None if there is only the reward to maximise. `spending` comes from `spending_constraints`."""
        named = [(gate, _metric(log, gate)) for gate in gates]
        named = [(gate, metric) for gate, metric in named if metric != log.reward]  # which is maximised anyway
        if not (log.costs or spending or named):
            return None
        _require_single_actions(log, "`require`" if named else None)
        if len(spending) + len(named) > MAX_CONSTRAINTS:
            raise InputError(f"There are {len(spending) + len(named)} constraints. Give at most {MAX_CONSTRAINTS}.")
        is_cost = {metric.name: bool(log.pricing and metric.name == log.pricing.cost) for _, metric in named}
        guarded = list(dict.fromkeys(metric for _, metric in named if not is_cost[metric.name]))
        unit = np.eye(len(guarded) + 2, len(guarded) + 2 + len(log.actions))

        def guardrail(gate: Gate, metric: Outcome) -> Constraint:
            step = -metric.span if metric.lower_is_better else metric.span
            usage = unit[-1].copy() if is_cost[metric.name] else step * unit[1 + guarded.index(metric)]
            usage[len(unit) :] = 0.0 if is_cost[metric.name] else metric.from_utility(0.0)
            way = 1 if (metric.lower_is_better if gate.limit is None else gate.at_most) else -1
            limit = way * (gate.limit or 0.0) / (100 if gate.relative else 1)
            return Constraint("guardrail", gate.text, way * usage, limit, gate.relative)

        constraints = [replace(each, usage=np.append(np.zeros(len(guarded) + 1), each.usage)) for each in spending]
        constraints += [guardrail(*pair) for pair in named]
        value = log.costs.value if log.costs and not isinstance(log.costs.value, str) else 1.0
        objective = (log.gross.span * unit[0] - unit[-1]) / log.reward.span
        objective[len(unit) :] = log.reward.utility(value * log.gross.from_utility(0.0))
        randomises = randomises and not isinstance(log.actions, Cells)
        outcomes, costs = (log.gross, *guarded), log.costs or Costs()
        return cls(outcomes, costs, objective, tuple(constraints), baseline, alpha, held_rows, randomises)

    @property
    def weights(self) -> Floats:
        """(1 + J, M + 1 + K): the objective, and then each constraint's usage."""
        return np.array([self.objective, *(constraint.usage for constraint in self.constraints)])

    @property
    def guardrails(self) -> list[Constraint]:
        return [each for each in self.constraints if each.kind == "guardrail"]

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that the guardrails read from the training rows."""
        return self.baseline.columns if self.guardrails else ()

    def scored(self, outcomes: Sequence[ScoredBatch], weights: Floats | None = None) -> ScoredBatch:
        """The rows, scored by the payoff with these weights; by default the objective's."""
        first, weights = outcomes[0], self.objective if weights is None else weights
        feedback, logged = None, [each.feedback for each in outcomes if each.feedback]
        if len(logged) == len(outcomes):
            rewards, residuals = [each.reward for each in logged], [each.residual for each in logged]
            reward, residual = (self._of_logged(weights, values, first.batch) for values in (rewards, residuals))
            feedback = Feedback(reward, None, residual)
        scores = self._table(weights, [each.scores for each in outcomes], first.batch)
        return ScoredBatch(first.batch, scores, first.design, feedback, outcomes=tuple(outcomes))

    def totals(self, rows: ScoredBatch, played: ActionDistribution, weight: Floats) -> Floats:
        """(1 + J,): the means of the objective and of each usage, over rows that have these weights."""
        batch, count = rows.batch, len(rows.batch.actions)
        tables = [*(each.scores for each in rows.outcomes), self.costs.table(batch.frame, batch.actions)]
        parts = [np.broadcast_to(played.average(table), len(rows)) for table in tables]
        parts[0] = parts[0] * self.costs.values(batch.frame)
        if isinstance(played, Deterministic):
            shares = total_by(played.action, weight, count)
        else:
            shares = weight @ np.broadcast_to(played.table(count), (len(rows), count))
        return np.asarray(self.weights @ np.append([weight @ part for part in parts], shares) / weight.sum())

    def slack(self, guardrail: Constraint, rows: ScoredBatch, played: ActionDistribution, weight: Floats) -> Floats:
        """How far a guardrail's lift is inside its limit on these rows, and how far inside it must be to be shown.

        With the standard errors s here and s_h on the hold-out, the two estimates differ by about √(s_h² + s²). The
        hold-out's interval then reaches z s_h further, and for a rare metric by ln(2/α) events that it may have missed.
        A limit in percent is taken at the hardest end of the baseline's own interval. The margin covers all of these.
        """
        batch, usage = rows.batch, guardrail.usage
        table = self._table(usage, [each.scores for each in rows.outcomes], batch)
        if isinstance(self.baseline, Logged):
            base = self._of_logged(usage, [each.feedback.reward for each in rows.outcomes if each.feedback], batch)
        else:
            base = np.broadcast_to(self.baseline.choose(batch).average(table), len(rows))
        limit = guardrail.limit * (np.sign(weight @ base) * base if guardrail.is_share else np.ones(len(rows)))
        slack = limit - (played.average(table) - base)
        mean, squares = _mean_and_squares(slack, weight, batch)
        z, ratio = NormalDist().inv_cdf(1 - self.alpha / 2), np.count_nonzero(weight) / self.held_rows
        variance, of_limit = squares.sum(), _mean_and_squares(limit, weight, batch)[1].sum()
        event = math.sqrt(squares @ squares / (variance or 1.0)) * ratio
        reach = z * (math.sqrt(variance * ratio) + math.sqrt(of_limit * ratio)) - math.log(self.alpha / 2) * event
        return np.array([mean, reach + _PASSES * math.sqrt(variance * (1 + ratio))])

    def reserve(self, spending: Constraint, rows: ScoredBatch, played: ActionDistribution, weight: Floats) -> float:
        """What to hold back of a budget or capacity, since new rows will use a little more or less than these.

        It is what two standard errors of the usage exceed 2% of the limit by, which on a long log is nothing.
        """
        table = self._table(spending.usage, [each.scores for each in rows.outcomes], rows.batch)
        squares = _mean_and_squares(played.average(table), weight, rows.batch)[1]
        return max(2 * math.sqrt(squares.sum()) - _OVERSPEND * spending.limit, 0.0)

    def _table(self, weights: Floats, outcomes: Sequence[Floats], batch: Batch) -> Floats:
        return payoff(weights, outcomes, self.costs, batch.frame, batch.actions)

    def _of_logged(self, weights: Floats, outcomes: Sequence[Floats], batch: Batch) -> Floats:
        return Deterministic(batch.action).average(self._table(weights, [each[:, None] for each in outcomes], batch))


@dataclass(frozen=True)
class NetScorer:
    """Gives a batch the scores of a problem's objective."""

    problem: LearningProblem
    scorers: tuple[Scorer, ...]  # one for each outcome

    def __call__(self, batch: Batch) -> ScoredBatch:
        return self.problem.scored([scorer(batch) for scorer in self.scorers])


def spending_constraints(log: Log, budget: Any, capacity: Any, control: int | None) -> list[Constraint]:
    """The options `budget` and `capacity`. Each usage has the weight of the cost, and then one for each action."""
    if budget is None and not capacity:
        return []
    _require_single_actions(log, "`budget`" if budget is not None else "`capacity`")
    constraints, actions = [], log.actions
    if isinstance(actions, Cells):
        raise InputError("`budget` and `capacity` need actions that have labels. Leave out `action_range`.")
    for label, given in _capacities(capacity):
        if (code := actions.code(label)) == UNKNOWN:
            raise InputError(
                f"`capacity` names {label!r}, which is no action. They are: {listing(actions.labels, 30)}."
            )
        share, is_percent = _amount(given, f"`capacity` for {label!r}", "a share of the rows, such as 10%")
        if share > 1:
            remedy = "at most 100%" if is_percent else "a share, such as 10%: the number of rows over the audience"
            raise InputError(f"`capacity` for {label!r} is {given}. Give {remedy}.")
        usage = np.append(0.0, np.arange(len(actions)) == code)
        constraints.append(Constraint("capacity", str(actions.labels[code]), usage, share, True))
    return constraints if budget is None else [*constraints, _budget(log, budget, control)]


def is_share(budget: Any) -> bool:
    """Whether a budget is a share of the rows, and so needs a control."""
    return isinstance(budget, str) and budget.strip().endswith("%")


def _budget(log: Log, budget: Any, control: int | None) -> Constraint:
    amount, is_percent = _amount(budget, "`budget`", "a mean cost for each row, such as 0.05, or a share, such as 20%")
    if is_percent and amount > 1:
        raise InputError(f"`budget` is {budget}. Give a share of the rows of at most 100%.")
    if is_percent:
        return Constraint(
            "budget", "share treated", np.append(0.0, np.arange(len(log.actions)) != control), amount, True
        )
    if not (log.costs and log.costs.labels):
        raise InputError(
            f"`budget` is {budget}, a mean cost for each row, but no action has a cost. Give `action_cost`; or to "
            "limit the share of rows that are treated, give a percentage, such as `budget='20%'`."
        )
    return Constraint("budget", "cost", np.append(1.0, np.zeros(len(log.actions))), amount)


def _capacities(capacity: Any) -> list[tuple[Any, Any]]:
    """From a dict, from text such as A=10%,B=5%, or from a list of such texts."""
    if isinstance(capacity, Mapping):
        return list(capacity.items())
    texts = capacity if isinstance(capacity, list | tuple) else [] if capacity is None else [capacity]
    entries = [entry.rpartition("=") for text in texts for entry in str(text).split(",")]
    if not all(label.strip() for label, _, _ in entries):
        raise InputError(f"Cannot read `capacity={capacity!r}`. Write each action with its share, as in call=10%.")
    return [(label.strip(), share) for label, _, share in entries]


def _amount(given: Any, what: str, wanted: str) -> tuple[float, bool]:
    """A number from 0, and whether it was written as a percentage."""
    if not (match := _AMOUNT.fullmatch(str(given))) or not math.isfinite(float(match[1])):
        raise InputError(f"{what} is {str(given)[:40]!r}. Give {wanted}.")
    return float(match[1]) / (100 if match[2] else 1), bool(match[2])


def _mean_and_squares(values: Floats, weight: Floats, batch: Batch) -> tuple[float, Floats]:
    """The mean, and the square of what each unit adds to its error. Their sum is the mean's variance."""
    mean, (units, unit) = float(np.average(values, weights=weight)), np.unique(batch.key, return_inverse=True)
    return mean, np.square(total_by(unit, weight * (values - mean), len(units)) / weight.sum())


def _metric(log: Log, gate: Gate) -> Outcome:
    outcomes = log.profile.outcomes
    return outcomes[require_column(gate.metric or log.reward.name, list(outcomes), "`require`")]


def _require_single_actions(log: Log, option: str | None) -> None:
    if option and (log.roles.click_model or log.roles.position):
        raise InputError(f"learn cannot keep to {option} on a log of pages or slots. Leave it out.")
    if option:
        log.actions.require_fixed(f"In learn, {option}")
