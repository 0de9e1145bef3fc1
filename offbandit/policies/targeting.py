"""Policies that weigh costs and keep to constraints, and the estimated gains by which rows are ranked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from offbandit.arrays import Floats
from offbandit.logs.actions import Actions
from offbandit.logs.batch import Batch
from offbandit.logs.costs import Costs
from offbandit.logs.roles import unique
from offbandit.policies import rules
from offbandit.policies.base import Policy
from offbandit.policies.distributions import ActionDistribution, Stochastic
from offbandit.policies.learned import Argmax, LearnedPolicy, RestrictedPolicy
from offbandit.policies.partitions import PartitionPolicy, Tree
from offbandit.policies.scoring import LearnedScorer


def payoff(weights: Floats, outcomes: Sequence[Floats], costs: Costs, frame: pl.DataFrame, actions: Actions) -> Floats:
    """(n, K): a weighted sum of all that an action brings in a row.

    With M outcomes y, the reward's value v and the cost c, the M + 1 + K weights are, in order, those of

        v(x) y₀(x, a),   y₁(x, a), …,   c(x, a),   and each action's own constant.

    The net, the spend, an action's share and a guardrail's metric are all such sums. So is any Lagrangian of them.

    >>> gross, costs = np.array([[0.1, 0.3]]), Costs(10.0, {"mail": 0.5})
    >>> payoff(np.array([1, -1, 0, 0]), [gross], costs, pl.DataFrame(), Actions(("none", "mail"))).tolist()
    [[1.0, 2.5]]
    """
    count = len(outcomes)
    total = weights[0] * costs.values(frame)[:, None] * outcomes[0]
    total = total + (weights[count] * costs.table(frame, actions) + weights[count + 1 :])
    for weight, outcome in zip(weights[1:count], outcomes[1:], strict=True):
        total += weight * outcome
    return np.asarray(total)


@dataclass(frozen=True, eq=False)
class NetArgmax(Argmax):
    """Plays the action with the highest `payoff`, from its own model of the reward and one of each guarded metric."""

    guarded: tuple[Argmax, ...]
    costs: Costs
    weights: Floats

    @property
    def columns(self) -> tuple[str, ...]:
        return unique([*self.encoder.columns, *self.costs.columns])

    def scores(self, frame: pl.DataFrame) -> Floats:
        outcomes = [each.predictions(frame) for each in (self, *self.guarded)]
        return payoff(self.weights, outcomes, self.costs, frame, self.actions)


Learned = LearnedPolicy | LearnedScorer | RestrictedPolicy


@dataclass(frozen=True, eq=False)
class Mixture(Policy):
    """Draws one of its policies for each row. That is how a budget is spent exactly when many rows tie."""

    policies: tuple[Learned, ...]
    shares: Floats

    @property
    def actions(self) -> Actions:
        return self.policies[0].actions

    @property
    def columns(self) -> tuple[str, ...]:
        return unique(column for policy in self.policies for column in policy.columns)

    @property
    def inputs(self) -> tuple[str, ...]:
        return unique(column for policy in self.policies for column in policy.inputs)

    @property
    def may_be_fitted(self) -> bool:
        return any(policy.may_be_fitted for policy in self.policies)

    def choose(self, batch: Batch) -> ActionDistribution:
        return mixed([policy.choose(batch) for policy in self.policies], self.shares, len(batch.actions))


def mixed(distributions: Sequence[ActionDistribution], shares: Floats, actions: int) -> Stochastic:
    """Σ_j share_j · distribution_j. Rounding keeps an action that all of them play at a probability of exactly 1."""
    table = sum(share * each.table(actions) for share, each in zip(shares, distributions, strict=True))
    return Stochastic(np.round(table, 14), unique(label for each in distributions for label in each.unseen_actions))


def members(policy: Learned | Mixture) -> list[tuple[float, Learned]]:
    """The policies that it is made of, each with its share."""
    if isinstance(policy, Mixture):
        return list(zip(policy.shares.tolist(), policy.policies, strict=True))
    return [(1.0, policy)]


def leading(policy: Learned | Mixture) -> Learned:
    """The member that reads the most columns. The others have the same leaves or features, or are constants."""
    return max((member for _, member in members(policy)), key=lambda member: len(member.columns))


def shared_partition(policy: Learned | Mixture) -> PartitionPolicy | None:
    """A member whose leaves all the members have; None unless they are trees or tables with the same leaves."""
    partitions = [member for _, member in members(policy) if isinstance(member, PartitionPolicy)]
    leaves = [each.root if isinstance(each, Tree) else getattr(each, "cells", None) for each in partitions]
    is_shared = len(partitions) == len(members(policy)) and all(each == leaves[0] for each in leaves)
    return partitions[0] if is_shared else None


def leaf_actions(policy: Learned | Mixture, leaf: int) -> Any:
    """What a policy with a `shared_partition` plays in a leaf; see `rules.drawn`."""
    partitions = [(share, member) for share, member in members(policy) if isinstance(member, PartitionPolicy)]
    return rules.drawn([(share, rules.played(member, leaf)) for share, member in partitions])


@dataclass(frozen=True, eq=False)
class Gains:
    """What each action is estimated to gain over the control, before its cost: v(x) (μ_a(x) − μ_control(x)).

    μ is `model`'s, or else `leaf_means`, or else that of the policy's own model. Higher is better.
    """

    control: int
    span: float  # of the reward, since μ is on a scale from 0 to 1
    costs: Costs
    model: Argmax | None
    leaf_means: Floats | None  # (leaves, K); NaN for an action that was never logged

    def columns(self, policy: Learned) -> tuple[str, ...]:
        """Those that `table` and `frame` read."""
        return unique([*(self.model or policy).columns, *self.costs.columns])

    def table(self, policy: Learned, frame: pl.DataFrame) -> Floats:
        """(n, K), with NaN for an action that nothing is known of."""
        source = self.model or policy
        if isinstance(source, PartitionPolicy):
            assert self.leaf_means is not None
            rewards = self.leaf_means[source.locate(frame)]
        else:
            assert isinstance(source, Argmax)
            rewards = source.predictions(frame)
        return np.asarray((rewards - rewards[:, [self.control]]) * (self.span * self.costs.values(frame)[:, None]))

    def frame(self, policy: Learned, frame: pl.DataFrame) -> pl.DataFrame:
        """A column gain_ACTION for each action but the control, and each row's `priority`."""
        gains, actions = self.table(policy, frame), policy.actions
        others = np.arange(len(actions)) != self.control
        cost = self.costs.table(frame, actions) if self.costs.labels else others[None] * 1.0
        columns = {f"gain_{actions.labels[index]}": gains[:, index] for index in np.flatnonzero(others)}
        return pl.DataFrame(columns | {"priority": priority(gains, cost)}).fill_nan(None)


def priority(gains: Floats, cost: Floats) -> Floats:
    """(n,): the most that a row gains for each unit spent beyond its cheapest action. NaN if all cost the same.

    A growing budget reaches the rows in this order, since a row leaves its cheapest action when λ falls below it.

    >>> priority(np.array([[0.0, 1.0, 3.0]]), np.array([[0.0, 0.5, 2.0]])).tolist()
    [2.0]
    """
    cost = np.where(np.isnan(gains), np.inf, cost)
    extra = cost - cost.min(axis=1, keepdims=True)
    start = np.where(extra == 0, gains, -np.inf).max(axis=1, keepdims=True)
    return np.asarray(np.fmax.reduce((gains - start) / np.where(extra > 0, extra, np.nan), axis=1))
