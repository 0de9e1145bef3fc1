"""Any policy class, with costs and under a budget, capacities and guardrails."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from offbandit.arrays import Bools, Floats
from offbandit.errors import InputError, listing
from offbandit.findings import Notice
from offbandit.learning.classes.base import Fitted, PolicyClass
from offbandit.learning.classes.effect import EffectClass
from offbandit.learning.classes.model_based import ModelBasedClass
from offbandit.learning.leaves import best_actions, leaf_totals, pruned
from offbandit.learning.mixtures import ColumnGeneration
from offbandit.learning.problem import Constraint, LearningProblem
from offbandit.learning.rows import ScoredBatch, TrainingRows
from offbandit.logs.batch import Batch
from offbandit.policies.distributions import ActionDistribution, Deterministic
from offbandit.policies.learned import Argmax
from offbandit.policies.partitions import PartitionPolicy, Tree
from offbandit.policies.targeting import Mixture, NetArgmax, mixed

_CALIBRATION_SHARE = 0.25  # of the rows, on which the spend of a class that memorises is measured
# The tolerance and the rounds of a search, where a policy costs one pass over the scores, and where it costs a fit.
_QUICK, _SLOW = (1e-9, 60), (2e-3, 10)
_MARGIN_ROUNDS = 3  # a guardrail's margin depends on the policy, so each is found from the other in turn
# One policy stands for a mixture if it gives up this share of the gain at most, and passes no limit by more than this.
_MAX_LOSS, _MAX_EXCESS = 0.005, 0.001


class UnmetConstraintError(InputError):
    """No policy of a class keeps to the budget or the capacities."""


class _Found(NamedTuple):
    fitted: Fitted
    played: ActionDistribution  # on all the rows


_Oracle = Callable[[Floats], _Found]  # from the weights of a payoff to the policy with the highest total


class _Solution(NamedTuple):
    members: list[tuple[float, _Found]]
    value: float
    notices: tuple[Notice, ...]


@dataclass(frozen=True)
class ConstrainedClass(PolicyClass):
    """The best mixture of another class's policies that keeps to a problem's constraints.

    Objective:
        max over mixtures π of Σ_i w_i net_i(π), subject to Σ_i w_i usage_ij(π) ≤ limit_j Σ_i w_i for each j.

    Search:
        Column generation (see `mixtures.py`), on the rows in memory. A class that predicts rewards is fitted once for
        each outcome, and plays argmax_a net(x, a) − λ · usage(x, a). Any other is fitted again for each λ, with that
        subtracted from the scores. A tree or a table then keeps one set of leaves, of which a few draw their action.

    References:
        Sverdrup, Wu, Athey and Wager (2025), Qini curves for multi-armed treatment rules.
        Agarwal and others (2018), A reductions approach to fair classification, for the refitting.
    """

    inner: PolicyClass
    problem: LearningProblem

    def log_size(self, batch: Batch) -> float | None:
        return self.inner.log_size(batch)

    def learn(self, rows: TrainingRows) -> Fitted:
        inner, sample = self.inner, rows.sample
        predicts = isinstance(inner, ModelBasedClass) and inner.predicts_rewards
        if not (predicts or self.problem.constraints):
            return inner.learn(rows)
        fitting = np.ones(len(sample), dtype=bool)
        if inner.memorises and self.problem.constraints:
            kept = sample.batch.draw(self.scope.seed, "calibration") >= _CALIBRATION_SHARE
            fitting = kept if 0 < kept.sum() < len(kept) else fitting
        if not predicts:
            return self.solved(self._with_modelled_guardrails(sample, fitting), sample, fitting)
        fits = [inner.learn(TrainingRows(outcome)) for outcome in sample.take(fitting).outcomes]
        models = [fitted.reward_model for fitted in fits if fitted.reward_model]
        return self.of_models(fits[0], models, predicted_rows(sample, models, self.problem), sample, fitting)

    def _with_modelled_guardrails(self, rows: ScoredBatch, fitting: Bools) -> ScoredBatch:
        """With a model's estimates for each guarded metric. On raw scores, a class would seek out the lucky rows."""
        reward, *guarded = rows.outcomes
        if not (guarded and self.scope.features and reward.feedback):
            return rows
        sparse = EffectClass("effect", self.scope, "sparse")
        models = [sparse.learn(TrainingRows(outcome.take(fitting))).reward_model for outcome in guarded]
        return self.problem.scored([reward, *(predicted_rows(rows, [model], None) for model in models if model)])

    def of_models(
        self, fitted: Fitted, models: list[Argmax], believed: ScoredBatch, rows: ScoredBatch, fitting: Bools
    ) -> Fitted:
        """The policy that goes by these models of the outcomes, whose predictions are the scores of `believed`."""
        (first, *guarded), problem = models, self.problem

        def oracle(weights: Floats) -> _Found:
            parts = first.actions, first.order, first.encoder, first.model, first.outputs
            policy = NetArgmax(*parts, tuple(guarded), problem.costs, weights)
            scores = problem.scored(believed.outcomes, weights).scores
            scores[:, ~np.isin(np.arange(len(first.actions)), first.outputs)] = np.nan
            played = Deterministic(first.best(scores, rows.batch.available))
            return _Found(replace(fitted, policy=policy, constant=None), played)

        search = _Search(problem, believed, rows, fitting)
        return _as_fitted(search.solve(oracle, *_QUICK), fitted.sampled)

    def solved(self, believed: ScoredBatch, rows: ScoredBatch, fitting: Bools | None = None) -> Fitted:
        """Fit the class to the scores of `believed`. Those of `rows` are unbiased, and judge the guardrails."""
        fitting = np.ones(len(rows), dtype=bool) if fitting is None else fitting
        problem, outcomes = self.problem, believed.take(fitting).outcomes

        def refit(weights: Floats) -> _Found:
            fitted = self.inner.learn(TrainingRows(problem.scored(outcomes, weights)))
            return _Found(fitted, fitted.policy.choose(rows.batch))

        search = _Search(problem, believed, rows, fitting)
        solution = search.solve(refit, *_SLOW)
        if self.inner.gives_rules and len(solution.members) > 1:
            solution = search.with_one_partition(solution)
        return _as_fitted(solution, int(fitting.sum()))


def predicted_rows(rows: ScoredBatch, models: list[Argmax], problem: LearningProblem | None) -> ScoredBatch:
    """The rows with each outcome's predictions as its scores. An action that has none gets the row's least."""
    tables = (model.predictions(rows.batch.frame) for model in models)
    known = (np.where(np.isnan(table), np.nanmin(table, axis=1, keepdims=True), table) for table in tables)
    outcomes = [ScoredBatch(rows.batch, table, rows.design) for table in known]
    return problem.scored(outcomes) if problem else outcomes[0]


def _as_fitted(solution: _Solution, sampled: int | None) -> Fitted:
    shares, fits = np.array([share for share, _ in solution.members]), [each.fitted for _, each in solution.members]
    policies: list[Any] = [each.policy for each in fits]
    policies = pruned(policies) if fits[0].policy_class.gives_rules and isinstance(policies[0], Tree) else policies
    policy = Mixture(tuple(policies), shares) if len(fits) > 1 else policies[0]
    first = fits[0]
    notices = *first.notices, *solution.notices
    return Fitted(policy, first.policy_class, notices=notices, sampled=sampled, reward_model=first.reward_model)


@dataclass(frozen=True)
class _Search:
    """One problem on one set of rows."""

    problem: LearningProblem
    believed: ScoredBatch  # whose scores the oracle maximises
    rows: ScoredBatch
    fitting: Bools  # the rows that the oracle sees. If there are others, the usages are measured on those

    @property
    def _measured(self) -> Floats:
        return np.asarray(self.rows.weight * (self.fitting.all() | ~self.fitting))

    def solve(self, oracle: _Oracle, tolerance: float, rounds: int) -> _Solution:
        problem, constraints = self.problem, self.problem.constraints
        weights, measured = problem.weights, self._measured

        def with_totals(prices: Floats) -> tuple[_Found, Floats]:
            found = oracle(prices @ weights / (prices[0] or 1.0))
            totals = problem.totals(self.believed, found.played, measured)
            if not self.fitting.all():
                totals[0] = problem.totals(self.believed, found.played, self.rows.weight * self.fitting)[0]
            return found, totals

        search = ColumnGeneration(with_totals, len(constraints), tolerance, rounds * max(len(constraints), 1))
        if not constraints:
            return _Solution([(1.0, search.items[0])], search.totals[0][0], ())
        limits, notices = self._spending_limits(search), tuple[Notice, ...]()
        limits = self._less_reserves(search, limits)
        shares = search.maximise(limits)
        for _ in range(_MARGIN_ROUNDS if problem.guardrails else 0):
            limits, notices = self._guarded_limits(search, shares, limits)
            shares = search.maximise(limits)
        shares = self._simplest(search, shares, limits)
        value = sum(share * search.totals[index][0] for index, share in shares.items())
        return _Solution([(share, search.items[index]) for index, share in shares.items()], value, notices)

    def with_one_partition(self, solution: _Solution) -> _Solution:
        """The best solution on the leaves of one member alone, so that there is one list of rules to read."""
        solutions, failures = [], []
        for _, member in solution.members:
            try:
                solutions.append(self.solve(self._relabelling(member.fitted), *_QUICK))
            except UnmetConstraintError as error:
                failures.append(error)
        if not solutions:
            raise failures[0]
        return max(solutions, key=lambda each: (not each.notices, each.value))

    def _relabelling(self, fitted: Fitted) -> _Oracle:
        """The oracle of the class that has this policy's leaves, and any action in each."""
        partition = fitted.policy
        assert isinstance(partition, PartitionPolicy)
        leaf = partition.locate(self.rows.batch.frame)

        def relabel(weights: Floats) -> _Found:
            rows = TrainingRows(self.problem.scored(self.believed.outcomes, weights))
            totals = leaf_totals(rows.sample, rows.order, leaf, len(partition.plays))
            totals[~totals.any(axis=1)] = totals.sum(axis=0)  # a table's last leaf, for contexts that no row has
            policy = replace(partition, **best_actions(totals, rows))
            is_plain = self.rows.batch.available is None
            played = Deterministic(policy.plays[leaf]) if is_plain else policy.choose(self.rows.batch)
            return _Found(replace(fitted, policy=policy), played)

        return relabel

    def _spending_limits(self, search: ColumnGeneration[_Found]) -> Floats:
        """The capacities and the budget, once each is known to be within reach. The guardrails' limits are infinite."""
        constraints, limits = self.problem.constraints, np.full(len(self.problem.constraints), np.inf)
        for kind in ("capacity", "budget"):
            own = np.array([each.kind == kind for each in constraints])
            limits = np.where(own, [each.limit for each in constraints], limits)
            if own.any() and (excess := search.shortfall(limits, own * 1.0)):
                raise _unmet(
                    [each for each in constraints if each.kind == kind], excess, np.isfinite(limits[~own]).any()
                )
        return limits

    def _less_reserves(self, search: ColumnGeneration[_Found], limits: Floats) -> Floats:
        """The spending limits, less as much of their reserves as leaves them within reach."""
        played, reserves = self._played(search, search.maximise(limits)), np.zeros(len(limits))
        for index in np.flatnonzero(np.isfinite(limits)):
            reserves[index] = self.problem.reserve(self.problem.constraints[index], self.rows, played, self._measured)
        return limits - reserves * (1 - min(search.shortfall(limits - reserves, reserves), 1) if reserves.any() else 0)

    def _played(self, search: ColumnGeneration[_Found], shares: dict[int, float]) -> ActionDistribution:
        members = [search.items[index].played for index in shares]
        return mixed(members, np.array(list(shares.values())), len(self.rows.batch.actions))

    def _guarded_limits(
        self, search: ColumnGeneration[_Found], shares: dict[int, float], limits: Floats
    ) -> tuple[Floats, tuple[Notice, ...]]:
        """Each guardrail's limit, less the margin that a policy like this mixture needs to be shown to keep to it."""
        played, limits, margins = self._played(search, shares), limits.copy(), np.zeros(len(limits))
        usage = (np.array(list(shares.values())) @ [search.totals[index] for index in shares])[1:]
        for index, constraint in enumerate(self.problem.constraints):
            if constraint.kind == "guardrail":
                slack, margin = self.problem.slack(constraint, self.rows, played, self._measured)
                margins[index] = max(margin, 1e-5 * np.abs(constraint.usage).max())
                limits[index] = usage[index] + slack - margin
        # t is the share of the margins that must go. A policy that cannot be shown anyway keeps half of what is left.
        excess = search.shortfall(limits, margins)
        limits += margins * (max(excess * (1 + 1e-6), (1 + excess) / 2) if excess else 0.0)
        if excess <= 1:
            return limits, ()
        rules = listing(repr(each.name) for each in self.problem.guardrails)
        message = f"In training, no policy of this class kept to {rules}. This one comes nearest."
        return limits, (Notice("guardrail_unmet", message),)

    def _simplest(self, search: ColumnGeneration[_Found], shares: dict[int, float], limits: Floats) -> dict[int, float]:
        """One policy that draws nothing, if it does about as well as the mixture or if there may be no mixture."""
        totals = np.array(search.totals)
        excess = totals[:, 1:] - limits
        is_guardrail = np.array([each.kind == "guardrail" for each in self.problem.constraints])
        within = excess <= np.where(is_guardrail, 0.0, _MAX_EXCESS * limits) + 1e-9 * np.abs(totals[:, 1:]).max(axis=0)
        value = sum(share * totals[index, 0] for index, share in shares.items())
        if len(feasible := np.flatnonzero(within.all(axis=1))):
            best = int(feasible[totals[feasible, 0].argmax()])
            if not self.problem.randomises or value - totals[best, 0] <= _MAX_LOSS * (value - totals[:, 0].min()):
                return {best: 1.0}
        if self.problem.randomises or len(shares) == 1:
            return shares
        if len(affordable := np.flatnonzero(within[:, ~is_guardrail].all(axis=1))) and is_guardrail.any():
            return {int(affordable[excess[affordable][:, is_guardrail].max(axis=1).argmin()]): 1.0}
        raise UnmetConstraintError(
            "Only rules that draw some actions at random were found to keep to these constraints, and SQL cannot draw. "
            "Leave out `sql` and use predict, or allow a deeper tree."
        )


def _unmet(constraints: list[Constraint], excess: float, has_capacities: bool) -> UnmetConstraintError:
    """The least that can be met is rounded up, so that typing it in works."""

    def least(constraint: Constraint) -> str:
        amount = (constraint.limit + excess) * (100 if constraint.is_share else 1)
        step = 10.0 ** (np.floor(np.log10(amount)) - 3)
        return f"{np.ceil(amount / step - 1e-4) * step:.4g}{'%' if constraint.is_share else ''}"

    if constraints[0].kind == "capacity":
        needed = ",".join(f"{each.name}={least(each)}" for each in constraints)
        return UnmetConstraintError(
            f"`capacity` cannot be met, since every row needs an action. The least that can is {needed}."
        )
    within = " within `capacity`" if has_capacities else ""
    return UnmetConstraintError(
        f"`budget` cannot be met: the least that a policy of this class can spend{within} is {least(constraints[0])}. "
        "Give at least that."
    )
