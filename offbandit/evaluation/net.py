"""Comparisons on a log with costs: of what a policy spends, and of its net.

The cost c(a, x) of every action is known in every row, so a policy's cost is the plain mean of Σ π(a | x) c(a, x). Only
value × reward needs importance weights. The scan treats it as it would any reward, with its own range, its own tail and
its own count of rare rewards. The cost is taken off here, at the end.
"""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from offbandit.arrays import Floats
from offbandit.estimators import sndr, snips
from offbandit.evaluation.compare import Comparison
from offbandit.evaluation.estimand import Estimand, Parts, lift_of, value_of
from offbandit.evaluation.estimate import Estimate
from offbandit.stats.sums import Spread, interval_of_sum
from offbandit.stats.weight_bounds import Range


@dataclass(frozen=True)
class CostComparison(Comparison):
    """The actions' cost. It has no sampling error at all for a policy that spends the same in every context."""

    is_constant: tuple[bool, bool] = (False, False)  # the policy's cost, and the baseline's

    @property
    def lift(self) -> float | None:
        lift = super().lift
        return lift and round(lift, 12)  # rounding error must not make a verdict

    @cached_property
    def value_ends(self) -> Range | None:
        ends = super().value_ends
        return (self.policy.centre, self.policy.centre) if ends and self.is_constant[0] else ends

    def lift_interval(self, policy: Estimate, baseline: Estimate, parts: Parts) -> Range:
        lift = self.lift or 0.0
        return (lift, lift) if all(self.is_constant) else super().lift_interval(policy, baseline, parts)

    @property
    def is_weak(self) -> bool:
        return not self.policy.statistics.exact and super().is_weak


@dataclass(frozen=True, kw_only=True)
class NetComparison(Comparison):
    """Value × reward, which the estimates hold, with the cost taken off."""

    cost: CostComparison
    sign: int  # of the cost in the net

    @cached_property
    def known(self) -> tuple[float, float]:
        first, second = (self.cost.scale.unscaled(estimate.value or 0.0) for estimate in self.cost.pair)
        return self.sign * first / self.scale.step, self.sign * second / self.scale.step

    @property
    def known_error(self) -> float:
        return abs(self._factor) * self.cost.pooled.linearised(self.cost.policy).standard_error

    @cached_property
    def value_ends(self) -> Range | None:
        alpha = self._shared(self.alpha, self.cost.is_constant[0])
        cost = replace(self._cost, alpha=alpha)
        ends = (self._worth if alpha == self.alpha else replace(self._worth, alpha=alpha)).value_ends
        if not (ends and cost.value_ends and cost.value is not None):
            return None
        estimands = value_of(self._normalised(self.policy)), value_of(cost.policy)
        margins = [self._factor * (end - cost.value) for end in cost.value_ends]
        return self._less_cost(self.policy.value, ends, self.known[0], margins, estimands, alpha)

    @cached_property
    def lift_ends(self) -> Range | None:
        return None if self.cost.lift is None or self._cost.lift_ends is None else super().lift_ends

    def lift_interval(self, policy: Estimate, baseline: Estimate, parts: Parts) -> Range:
        alpha = self._shared(self.joint_alpha, all(self.cost.is_constant))
        cost = replace(self._cost, joint_alpha=alpha)
        assert cost.lift is not None and cost.lift_ends is not None
        ends = replace(self._worth, joint_alpha=alpha).lift_interval(policy, baseline, parts)
        longer = policy.statistics.observations / self.policy.statistics.observations  # where a longer log is planned
        margins = [self._factor * (end - cost.lift) / math.sqrt(longer) for end in cost.lift_ends]
        order = -1 if self.mirrored else 1
        (first, second), (spent, spent_by_second) = map(self._normalised, self.pair[::order]), cost.pair[::order]
        estimands = lift_of(first, second, self.parts or {}), lift_of(spent, spent_by_second, cost.parts or {})
        lift = None if policy.value is None or baseline.value is None else policy.value - baseline.value
        return self._less_cost(lift, ends, self.known_lift, margins, estimands, alpha, longer)

    @property
    def is_weak(self) -> bool:
        return self._worth.is_weak

    @cached_property
    def _worth(self) -> Comparison:
        """Of value × reward alone."""
        return Comparison(**{field.name: getattr(self, field.name) for field in fields(Comparison)})

    @property
    def _cost(self) -> CostComparison:
        """By the same method as this comparison, which may be the second answer."""
        return replace(self.cost, intervals=replace(self.cost.intervals, method=self.intervals.method))

    @property
    def _factor(self) -> float:
        """From a scaled change in the cost to a scaled change in the net."""
        return self.sign * self.cost.scale.step / self.scale.step

    def _shared(self, alpha: float, is_constant: bool) -> float:
        """A proof must allow for either interval missing."""
        return alpha / 2 if self.intervals.method.finite_sample and not is_constant else alpha

    def _normalised(self, estimate: Estimate) -> Estimate:
        """A firm interval corrects for the mean weight, whatever the estimator, and so varies as these do."""
        if self.intervals.method.approximate:
            return estimate
        return replace(estimate, estimator=sndr if self.intervals.modelled else snips)

    def _less_cost(
        self,
        estimate: float | None,
        ends: Range,
        known: float,
        margins: list[float],
        estimands: tuple[Estimand, Estimand],
        alpha: float,
        longer: float = 1.0,
    ) -> Range:
        """The interval of the net, from that of value × reward and from the known part with its margins."""
        least, most = known + min(margins), known + max(margins)
        is_unsupported = any(each.weights.unsupported for each in self.pair)
        if estimate is None or is_unsupported or self.intervals.method.finite_sample:
            return ends[0] + least, ends[1] + most  # these ends are limits, and do not average out as errors do
        errors, correlation = _joint_errors(*estimands, self.intervals.modelled, self._factor)
        reach = -NormalDist().inv_cdf(alpha / 2) * errors / math.sqrt(longer)
        return interval_of_sum(Spread(estimate, *ends, reach[0]), Spread(known, least, most, reach[1]), correlation)


def _joint_errors(worth: Estimand, cost: Estimand, modelled: bool, factor: float) -> tuple[Floats, float]:
    """The standard errors of value × reward and of the known part, and their correlation, by the delta method."""
    joint = worth.statistics.joint
    assert joint is not None
    influence = np.zeros((2, joint.mean.shape[1]))  # the columns are those of `Summariser.with_cost`
    influence[0, [0, 3 if modelled else 1, 2]] = worth.gradient
    influence[1, 4:7] = np.sign(factor) * cost.gradient
    influence[:, -1] = -influence @ joint.sums / joint.sums[-1]
    covariance = influence @ joint.covariance @ influence.T * joint.count.sum() / joint.sums[-1] ** 2
    errors = np.sqrt(np.maximum(covariance.diagonal(), 0))
    correlation = float(np.clip(covariance[0, 1] / errors.prod(), -1, 1)) if errors.min() > 1e-12 else 0.0
    return errors * (1, abs(factor)), correlation
