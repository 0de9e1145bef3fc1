"""One pass over the log before the replay, and the two references that come from it.

The pass finds the least propensity, which sets how many rounds the log can give, and signs that the rows are sorted. It
also totals what the logging policy and each fixed policy earn, by group of rows. The results show the algorithms beside
the logging policy and the best fixed policy.

The best of many policies looks too good on the rows that chose it. So the groups are cut in quarters: a tree may be
fitted on the first, the best candidate is chosen on the rest of the first half, and it is scored on the second half.
"""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from offbandit.arrays import Floats, Ints, total_by
from offbandit.errors import InputError
from offbandit.logs.batch import Batch
from offbandit.logs.log import Log
from offbandit.logs.survey import Outcome
from offbandit.online.experts import Experts, action_probabilities, expected_values
from offbandit.online.problem import BanditProblem
from offbandit.online.replay.intervals import GROUPS, ReplayEstimate, Trace, groups
from offbandit.online.replay.rejection import RowStream
from offbandit.policies.base import Policy
from offbandit.policies.distributions import Deterministic
from offbandit.policies.loggers import ActionFactors
from offbandit.policies.logging import CERTAIN, LoggingPolicy


@dataclass(frozen=True)
class LogSummary:
    """Totals over some rows, with rewards r scaled to [0, 1]. Summaries of consecutive batches add up."""

    rows: int
    logged: Floats  # (2, groups): Σ r and Σ 1, by sample weight. For a net, then the same of the gross and the cost
    fixed: Floats  # (2, groups, constants + policies): Σ w r and Σ w, for each policy's importance weights w. Likewise
    min_propensity: float  # the least probability of any action on offer, as far as the log shows it
    repeats: float  # Σ 1[the action is the previous row's] / p
    rises: int  # rows whose reward is above the previous row's
    falls: int  # and those whose reward is below it

    def __add__(self, other: "LogSummary") -> "LogSummary":
        return LogSummary(
            self.rows + other.rows,
            self.logged + other.logged,
            self.fixed + other.fixed,
            min(self.min_propensity, other.min_propensity),
            self.repeats + other.repeats,
            self.rises + other.rises,
            self.falls + other.falls,
        )

    def without(self, later: "LogSummary") -> "LogSummary":
        """Take the later rows out of the totals of the logging policy and the fixed policies."""
        totals = (self.logged, later.logged), (self.fixed, later.fixed)
        logged, fixed = (np.where(np.isclose(whole, part, 1e-12, 0), 0.0, whole - part) for whole, part in totals)
        return replace(self, rows=self.rows - later.rows, logged=logged, fixed=fixed)

    @property
    def weight(self) -> float:
        """The total sample weight."""
        return float(self.logged[1].sum())


@dataclass(frozen=True)
class LogSummariser(ABC):
    """Turns a batch into a `LogSummary`. `summariser_for` picks the subclass that suits the log's design."""

    outcome: Outcome
    policies: Experts

    def __call__(self, batch: Batch) -> LogSummary:
        group, reward, weight = groups(batch), self.outcome.utility(batch.reward), batch.sample_weight
        inverse = (1.0 if weight is None else weight) / batch.propensity
        earned = reward if weight is None else reward * weight
        terms = earned, weight, *(batch.metrics[name] * batch.row_weight for name in batch.parts)
        shown = self.outcome.utility(batch.unpriced.reward) if batch.parts else reward  # which a log could be sorted by
        return LogSummary(
            rows=len(batch),
            logged=np.array([total_by(group, term, GROUPS) for term in terms]),
            fixed=self.fixed_totals(batch, group, reward, inverse),
            min_propensity=self.min_propensity(batch),
            repeats=float(inverse[1:] @ (batch.action[1:] == batch.action[:-1])),
            rises=int(np.count_nonzero(shown[1:] > shown[:-1])),
            falls=int(np.count_nonzero(shown[1:] < shown[:-1])),
        )

    @abstractmethod
    def fixed_totals(self, batch: Batch, group: Ints, reward: Floats, inverse: Floats) -> Floats:
        """The batch's part of `LogSummary.fixed`, with the constant policies first. `inverse` is sample weight / p."""

    @abstractmethod
    def min_propensity(self, batch: Batch) -> float:
        """The batch's part of `LogSummary.min_propensity`."""


@dataclass(frozen=True)
class BanditSummariser(LogSummariser):
    """For a log that shows one action in each row. A policy's weight is w = π(a | x) / p."""

    logging_policy: LoggingPolicy
    exact: bool  # the propensities are not a model's estimates
    factors: ActionFactors | None  # how much each logger's rows count for the fixed policies

    def fixed_totals(self, batch: Batch, group: Ints, reward: Floats, inverse: Floats) -> Floats:
        actions, advice = len(batch.actions), self.policies(batch)
        inverse = inverse if self.factors is None else inverse * self.factors(batch)
        terms = inverse * reward, inverse, *(inverse * batch.metrics[name] for name in batch.parts)
        if batch.available is None:
            cell = group * actions + batch.action
            constants = [total_by(cell, term, GROUPS * actions).reshape(GROUPS, -1) for term in terms]
        else:  # where its action is not on offer, a constant policy plays uniformly among those that are
            uniform = 1 / batch.available.sum(axis=1, keepdims=True)
            table = np.where(batch.available, Deterministic(batch.action).table(actions), uniform)
            constants = [_by_group(group, table, term) for term in terms]
        if not self.policies.policies:
            return np.array(constants)
        table = action_probabilities(advice, batch.action)
        return np.concatenate([constants, [_by_group(group, table, term) for term in terms]], axis=2)

    def min_propensity(self, batch: Batch) -> float:
        offered = True if batch.available is None else batch.available
        if self.exact and (table := self.logging_policy.probabilities(batch)) is not None:
            table = table if batch.available is None else np.broadcast_to(table, batch.available.shape)
            return float(table.min(initial=1.0, where=offered))
        # Only the logged actions' probabilities are known. If one of them was certain, its rivals had none.
        offers = len(batch.actions) if batch.available is None else batch.available.sum(axis=1)
        forced = self.logging_policy.sometimes_certain and ((batch.propensity >= CERTAIN) & (offers > 1)).any()
        return 0.0 if forced else float(batch.propensity.min())


class FullInformationSummariser(LogSummariser):
    """For a log that shows every action's reward, so that every row counts for every policy."""

    def fixed_totals(self, batch: Batch, group: Ints, reward: Floats, inverse: Floats) -> Floats:
        assert batch.rewards is not None
        advice, tables = (
            self.policies(batch),
            (self.outcome.utility(batch.rewards), *(batch.tables[name] for name in batch.parts)),
        )
        earned, *parts = (np.hstack([table, expected_values(advice, table)]) for table in tables)
        return np.array([_by_group(group, table, inverse) for table in (earned, np.ones(earned.shape), *parts)])

    def min_propensity(self, batch: Batch) -> float:
        return 1.0


def summariser_for(log: Log, policies: Experts, factors: ActionFactors | None) -> LogSummariser:
    """The summariser for this log, which totals the constant actions and these policies."""
    if log.design.has_logging_policy:
        return BanditSummariser(log.reward, policies, LoggingPolicy.of(log), log.design.states_propensities, factors)
    return FullInformationSummariser(log.reward, policies)


def _by_group(group: Ints, table: Floats, factor: Floats) -> Floats:
    """(groups, columns): the totals of each column times the factor."""
    return np.column_stack([total_by(group, column * factor, GROUPS) for column in table.T])


TREE = "tree:depth=2"
_QUARTER, _HALF = GROUPS // 4, GROUPS // 2
_MIN_ROWS = 200  # to fit the tree on; with fewer, its smallest leaf of 5% would hold under 10 rows


def fitted_tree(problem: BanditProblem) -> dict[str, Policy]:
    """A shallow tree by name, as a fixed policy to show beside contextual algorithms.

    The result is empty if there are too few rows or too many features for one.
    """
    log, outcome = problem.log, problem.log.reward
    sample = problem.sample(log.roles.context)
    rows = sample.take(groups(sample) < _QUARTER)
    if len(rows) >= _MIN_ROWS:
        observed = outcome.utility(log.design.observed(rows, outcome.name))
        # Centring the rewards leaves the best policy the same in expectation, and makes weighted scores less noisy.
        centre = outcome.utility(outcome.mean) if log.design.has_logging_policy else 0.0
        scores = log.design.score_matrix(rows, observed - centre, np.zeros((len(rows), problem.actions)))
        with suppress(InputError):
            return {TREE: problem.policy_class(f"{TREE},min_leaf=0.05").fit(rows, scores)}
    return {}


def restrict_to_replayed(
    summary: LogSummary, summariser: LogSummariser, stream: RowStream, rows: int | None
) -> LogSummary:
    """The summary of only the first `rows` rows, which are those that the runs went through.

    The runs reach their horizon a little before the log ends. If rewards change after that, references that were scored
    on the whole log would not be comparable with them.
    """
    if rows is not None and rows < summary.rows:
        for batch in stream.batches(summariser.policies, wide=False, skip=rows):
            summary = summary.without(summariser(batch))
    return summary


def _trace(totals: Floats) -> Trace:
    """From one policy's totals in a `LogSummary`."""
    return Trace(totals[:1], totals[1:2], parts=totals[2:].sum(axis=1))


def logged_value(summary: LogSummary) -> ReplayEstimate:
    """The logging policy's mean reward."""
    return ReplayEstimate.of([_trace(summary.logged)], [], 0.0, np.array([float(summary.rows)]))


def best_fixed(summary: LogSummary, names: list[str], rate: float) -> tuple[str, ReplayEstimate] | None:
    """The name of the best fixed policy and its self-normalised value on held-out rows; None if no rows match it.

    `names` lists the policies of `summary.fixed`. `rate` is the least share of the rows on which a policy can agree
    with the log, from which the number of observations behind its value is judged.
    """
    scores, weights = summary.fixed[:, _QUARTER if TREE in names else 0 : _HALF].sum(axis=1)[:2]
    best = int(np.divide(scores, weights, out=np.full(len(names), -1.0), where=weights > 0).argmax())
    held_out = summary.fixed[:, :, best] * (np.arange(GROUPS) >= _HALF)
    if not (weights[best] and held_out[1].any()):
        return None
    matched = max(summary.rows * max(rate, 0.5 / len(names)) / 2, 1.0)
    return names[best], ReplayEstimate.of([_trace(held_out)], [], 0.0, np.array([matched]))
