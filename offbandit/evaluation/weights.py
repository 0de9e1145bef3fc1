"""Step 1 of an evaluation: the importance weights of a batch, for a policy and for the difference of two."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from offbandit.arrays import Floats, Ints, total_by
from offbandit.errors import InputError
from offbandit.logs.batch import Batch
from offbandit.logs.design import Design
from offbandit.policies.base import Logged, Policy
from offbandit.policies.distributions import (
    ActionDistribution,
    LoggedActionProbability,
    Stochastic,
    positive_difference,
)
from offbandit.policies.logging import LoggingPolicy
from offbandit.stats.weight_bounds import WeightBounds

_EXACTLY_ONE = WeightBounds.between(1.0, 1.0)
_ANY_WEIGHT = WeightBounds.between(0.0, math.inf)


@dataclass(frozen=True, eq=False)
class ImportanceWeights:
    """A weight for each row, such that the mean of weight × reward estimates a value, or a difference of values."""

    weight: Floats
    expected: Floats | float  # the weight's mean given the context: 1 for a policy, and 0 for a difference
    bounds: WeightBounds
    distribution: ActionDistribution | None = None  # for a policy
    operands: tuple["ImportanceWeights", "ImportanceWeights"] | None = None  # for a difference
    unsupported: Floats | None = None  # each row's probability on actions that the logging policy could not take
    target: ActionDistribution | None = None  # the policy itself, where `distribution` gives only its weights
    reach: Floats | float = 1.0  # the weight of the slots above, by which a model's value of the policy counts

    exact: ClassVar[bool] = False  # whether the log shows these very rewards, so that nothing is reweighted

    def score(self, observed: Floats) -> Floats:
        """Each row's unbiased score, with no reward model."""
        return self.weight * observed

    @property
    def unseen_actions(self) -> tuple[Any, ...]:
        """The labels that the policy plays, and the log does not know."""
        return self.distribution.unseen_actions if self.distribution else ()

    @cached_property
    def lightest(self) -> float:
        return float(self.weight.min())

    @cached_property
    def played(self) -> Ints | None:
        """The rows whose weight is not 0, if this is a policy and they are under half. Only they need any work."""
        if self.distribution is None:
            return None
        rows = np.flatnonzero(self.weight != 0)
        return rows if 0 < 2 * len(rows) < len(self.weight) else None


class LoggingWeights(ImportanceWeights):
    """The logging policy's own weights, which are all 1."""

    exact = True
    lightest = 1.0


class FullInformationWeights(ImportanceWeights):
    """Where every action's reward is known, the score is Σ π(a) r(a). The weight is the share of π on known actions."""

    exact = True

    def score(self, observed: Floats) -> Floats:
        if self.operands:
            return self.operands[0].score(observed) - self.operands[1].score(observed)
        assert self.distribution is not None
        return self.distribution.average(observed)

    @classmethod
    def of(cls, distribution: ActionDistribution, batch: Batch) -> Self:
        known = np.broadcast_to(distribution.average(np.ones((1, len(batch.actions)))), len(batch)).round(9)
        return cls(known, 1.0, _EXACTLY_ONE, distribution, unsupported=1 - known)

    def minus(self, other: ImportanceWeights) -> "FullInformationWeights":
        weight, bounds = self.weight - other.weight, self.bounds.minus(other.bounds)
        return FullInformationWeights(weight, 0.0, bounds, operands=(self, other))


@dataclass(frozen=True, eq=False)
class CostWeights(FullInformationWeights):
    """Every action's cost is known, though the log shows the reward of one. So the score is Σ π(a) c(a)."""

    costs: Floats = field(default_factory=lambda: np.zeros((1, 1)))  # (n, K) or (1, K)

    def score(self, observed: Floats) -> Floats:
        return np.zeros(len(observed)) + super().score(self.costs)


def for_costs(weights: ImportanceWeights, costs: Floats, batch: Batch) -> ImportanceWeights | None:
    """What takes the place of these weights for the actions' costs. None for a gain or a loss, which is not needed."""
    distribution = weights.target or weights.distribution
    if isinstance(weights, LoggingWeights) or isinstance(distribution, LoggedActionProbability):
        return weights
    if weights.operands:
        first, second = (for_costs(operand, costs, batch) for operand in weights.operands)
        assert isinstance(first, CostWeights) and second is not None
        return first.minus(second)
    return None if distribution is None else replace(CostWeights.of(distribution, batch), costs=costs)


class Weighting:
    """Makes the weights w = π(a | x) / p of one batch."""

    def __init__(self, batch: Batch, logging_policy: LoggingPolicy) -> None:
        self.batch, self.logging_policy = batch, logging_policy
        self.logged = logging_policy.probabilities(batch)

    def parts(self, policies: dict[str, Policy], baseline: str) -> Iterator[tuple[str, str, ImportanceWeights]]:
        """Each policy's weights, as the part "value"; and its parts against any baseline but the logging policy."""
        theirs = self.of_policy(policies[baseline])
        for name, policy in policies.items():
            ours = theirs if name == baseline else self.of_policy(policy)
            yield "value", name, self.valued(name, ours)
            if ours.distribution and theirs.distribution and policy != policies[baseline]:
                for part, weights in self.compared((name, baseline), ours, theirs).items():
                    yield part, name, weights

    def valued(self, name: str, weights: ImportanceWeights) -> ImportanceWeights:
        """The weights for a named policy's value. With several loggers, they are rescaled."""
        return weights

    def compared(
        self, names: tuple[str, str], first: ImportanceWeights, second: ImportanceWeights
    ) -> dict[str, ImportanceWeights]:
        """The same for the parts of its lift over the baseline."""
        return self.of_difference(first, second)

    def of_policy(self, policy: Policy) -> ImportanceWeights:
        if policy == Logged():
            return LoggingWeights(np.broadcast_to(1.0, len(self.batch)), 1.0, _EXACTLY_ONE)
        return self.of_distribution(self.chosen(policy))

    def chosen(self, policy: Policy) -> ActionDistribution:
        return self.logging_policy.completed(policy.choose(self.batch), self.batch)

    def of_distribution(self, distribution: ActionDistribution) -> ImportanceWeights:
        batch, logging_policy = self.batch, self.logging_policy
        return ImportanceWeights(
            distribution.of_logged_action(batch) / batch.propensity,
            expected=1.0,
            bounds=logging_policy.weight_bounds(distribution, self.logged),
            distribution=distribution,
            unsupported=logging_policy.unsupported(distribution, batch, self.logged),
        )

    def of_difference(self, first: ImportanceWeights, second: ImportanceWeights) -> dict[str, ImportanceWeights]:
        """The weights of A − B; and, if both give every action's probability, of its positive and negative parts.

        The gain is what only A plays, max(π_A − π_B, 0), and the loss is what only B plays. The expected weight of each
        is the share of disagreement. They bound A − B even when the weights' range is unknown.
        """
        a, b, actions = first.distribution, second.distribution, len(self.batch.actions)
        assert a is not None and b is not None
        weight, gained, lost = (
            first.weight - second.weight,
            positive_difference(a, b, actions),
            positive_difference(b, a, actions),
        )
        bounds, parts = first.bounds.minus(second.bounds), {}
        if gained and lost:
            everything = np.ones((1, actions))
            disagreement = np.broadcast_to(1 - a.average(everything) + gained.average(everything), len(weight))
            bounds = WeightBounds(*(self.logging_policy.weight_bounds(d, self.logged).above for d in (lost, gained)))
            parts = {
                part: ImportanceWeights(np.maximum(sign * weight, 0), disagreement, _ANY_WEIGHT)
                for part, sign in {"gain": 1, "loss": -1}.items()
            }
        return {"difference": ImportanceWeights(weight, 0.0, bounds, operands=(first, second))} | parts

    def of_constants(self) -> ImportanceWeights:
        """1/p: the weight that each row has under the policy which always takes that row's action."""
        return ImportanceWeights(1 / self.batch.propensity, 1.0, _ANY_WEIGHT)


class ClusterWeighting(Weighting):
    """Makes the marginalised weights W = π(c | x) / μ(c | x), where c is the logged action's cluster.

    Those are the plain weights of a policy that picks a cluster as π does, and then an action within it as μ does. So
    their bounds and their support are found as for any policy.
    """

    def __init__(self, batch: Batch, logging_policy: LoggingPolicy, features: tuple[str, ...]) -> None:
        super().__init__(batch, logging_policy)
        if self.logged is None:
            raise InputError("mips needs the logger's probability of every candidate. Describe it with `logging`.")
        pairs, shape = batch.pairs, (len(batch), len(batch.actions))
        hashes = np.append(pairs.select(features).hash_rows().to_numpy(), np.uint64(0)).take(pairs.index)
        order = hashes.argsort(axis=1)
        starts = np.diff(np.take_along_axis(hashes, order, axis=1), axis=1, prepend=np.uint64(0)) != 0
        starts[:, 0] = True
        self.cluster = np.empty(shape, dtype=np.int64)  # a number for each pair of a row and a cluster
        np.put_along_axis(self.cluster, order, starts.cumsum().reshape(shape) - 1, axis=1)
        total = self._by_cluster(self.logged)
        self.within = np.divide(self.logged, total, out=np.zeros(shape), where=total > 0)

    def of_distribution(self, distribution: ActionDistribution) -> ImportanceWeights:
        table = self._by_cluster(distribution.table(len(self.batch.actions))) * self.within
        weights = super().of_distribution(Stochastic(table, distribution.unseen_actions))
        lost = 1 - table.sum(axis=1)
        return replace(weights, target=distribution, unsupported=np.where(lost > 1e-6, lost, 0.0))

    def _by_cluster(self, table: Floats) -> Floats:
        """(n, K): the total over each action's cluster."""
        return total_by(self.cluster.ravel(), np.broadcast_to(table, self.cluster.shape).ravel(), 0).take(self.cluster)


class FullInformationWeighting(Weighting):
    """The same for a log that shows every action's reward."""

    def of_policy(self, policy: Policy) -> ImportanceWeights:
        return FullInformationWeights.of(self.chosen(policy), self.batch)

    def of_difference(self, first: ImportanceWeights, second: ImportanceWeights) -> dict[str, ImportanceWeights]:
        assert isinstance(first, FullInformationWeights)
        return {"difference": first.minus(second)}


def weighting_for(design: Design) -> type[Weighting]:
    """The one choice by design in a scan: the weights then know how to make their own scores."""
    return Weighting if design.has_logging_policy else FullInformationWeighting
