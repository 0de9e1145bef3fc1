"""One policy against the baseline: its two answers, and its record in the results."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from offbandit.evaluation.breakeven import breakeven, confounding
from offbandit.evaluation.estimand import Parts
from offbandit.evaluation.estimate import Estimate
from offbandit.evaluation.interval import Intervals
from offbandit.evaluation.scores import RewardScale
from offbandit.findings import Record
from offbandit.stats.intervals import pooled
from offbandit.stats.intervals.asymptotic import Linearised
from offbandit.stats.multiplicity import at_every_look
from offbandit.stats.observations import SCORE
from offbandit.stats.weight_bounds import Range

DECIDED = ("better", "worse")
# An estimate is weak if (Σ w r)² / Σ (w r)² is at most this. In simulation, that rule with the one on the interval's
# width missed 2% of hopeless settings. A limit on the weights' own effective sample size missed 47%.
_WEAK_ROWS = 10


@dataclass(frozen=True)
class Comparison:
    """One policy against the baseline, on one metric and segment, by one estimator: one record of the results."""

    name: str
    segment: str | None
    policy: Estimate
    pair: tuple[Estimate, Estimate]  # the policy and the baseline, as weighted for their lift
    baseline_name: str
    parts: Parts | None  # None if the policy is the baseline; empty if either is the logging policy
    mirrored: bool  # the policy is the logging policy, so the lift is minus the baseline's lift over it
    intervals: Intervals
    pooled: Intervals  # behind the second answer
    alpha: float  # the error rate of the value's interval
    joint_alpha: float  # and of the lift's, which shares it with the others of its family
    bias: Range  # the most that smoothing a real-valued action moved the policy's value, and the baseline's
    trusted: bool  # the log passed its checks

    @property
    def scale(self) -> RewardScale:
        return self.intervals.scale

    @property
    def baseline(self) -> Estimate:
        return self.pair[1]

    @property
    def known(self) -> tuple[float, float]:
        """The part of the policy's value, and of the baseline's, that the estimates leave out; see net.py."""
        return 0.0, 0.0

    @property
    def known_lift(self) -> float:
        return self.known[0] - self.known[1]

    @property
    def known_error(self) -> float:
        """The standard error of the policy's known part."""
        return 0.0

    @property
    def value(self) -> float | None:
        return None if self.policy.value is None else self.policy.value + self.known[0]

    @property
    def verdict(self) -> str | None:
        """`better` or `worse` if the lift's interval excludes 0; None if there is no interval to trust."""
        return None if self.has_too_few_rewards else self._verdict(self.lift_ends)

    @property
    def likely(self) -> str | None:
        """The same, if what the log shows seldom or never pays about like the rest."""
        return self._verdict(self.likely_ends)

    def record(self) -> Record:
        """The fields of a result, in the metric's own units."""
        policy, scale, weights = self.policy, self.scale, self.policy.weights
        lift_low, lift_high = scale.restored(self.lift_ends, 0.0) if self.lift_ends else (None, None)
        likely_low, likely_high = scale.restored(self.likely_ends, 0.0) if self.likely_ends else (None, None)
        lambda_ = policy.tuned.estimator.lambda_
        return {
            "policy": self.name,
            "metric": scale.outcome.name,
            "segment": self.segment,
            "estimator": policy.name,
            **self.value_record(),
            "lift": None if self.lift is None else scale.step * self.lift + 0.0,
            "lift_low": lift_low,
            "lift_high": lift_high,
            "verdict": self.verdict,
            "ess": weights.ess,
            "mean_weight": weights.mean,
            "max_weight": weights.seen[1],
            "unsupported": weights.unsupported,
            "weak": self.is_weak,
            "rows": int(policy.statistics.decisions),
            "lambda": lambda_ if lambda_ is not None and math.isfinite(lambda_) else None,
            "rows_needed": None,
            "likely": self.likely,
            "likely_low": likely_low,
            "likely_high": likely_high,
            **self._breakeven_record(),
            "contender": None,
        }

    def value_record(self) -> Record:
        scale, value = self.scale, self.value
        low, high = scale.restored(self.value_ends, scale.origin) if self.value_ends else (None, None)
        return {"value": None if value is None else scale.unscaled(value) + 0.0, "low": low, "high": high}

    @property
    def lift(self) -> float | None:
        if self.parts is None:
            return 0.0
        ours, theirs = (estimate.value for estimate in self.pair)
        return None if ours is None or theirs is None else ours - theirs + self.known_lift

    @cached_property
    def value_ends(self) -> Range | None:
        if not self._has_interval(self.policy):
            return None
        low, high = self.intervals.value(self.policy, self.alpha)
        return low - self.bias[0], high + self.bias[0]

    @cached_property
    def lift_ends(self) -> Range | None:
        if not all(map(self._has_interval, self.pair)):
            return None
        return (0.0, 0.0) if self.parts is None else self.lift_interval(*self.pair, self.parts)

    @cached_property
    def likely_ends(self) -> Range | None:
        """None where a check has failed, where part of a policy is unsupported, or on a handful of rows."""
        if self.lift_ends is None or self.parts is None:
            return self.lift_ends
        if any(estimate.weights.unsupported for estimate in self.pair) or self.rests_on_few_rows:
            return None
        return self.second_answer.lift_ends

    @property
    def second_answer(self) -> "Comparison":
        """This comparison by the pooled interval."""
        alpha, joint_alpha = map(self.pooled_alpha, (self.alpha, self.joint_alpha))
        return replace(self, intervals=self.pooled, alpha=alpha, joint_alpha=joint_alpha)

    def pooled_alpha(self, alpha: float) -> float:
        """Whoever asks for an interval that holds at any time will also look at the second answer at any time."""
        return at_every_look(alpha, self.policy.statistics.observations) if self.intervals.method.any_time else alpha

    def lift_interval(self, policy: Estimate, baseline: Estimate, parts: Parts) -> Range:
        """The lift's interval from these statistics, which may be those of a longer log that is only planned."""
        first, second = (baseline, policy) if self.mirrored else (policy, baseline)
        low, high = self.intervals.lift(first, second, parts, self.joint_alpha)
        low, high = (-high, -low) if self.mirrored else (low, high)
        return low - sum(self.bias), high + sum(self.bias)

    @property
    def linearised(self) -> Linearised:
        """The lift's spread."""
        first, second = self.pair[:: -1 if self.mirrored else 1]
        return self.intervals.linearised(first, second, self.parts)

    @property
    def rests_on_few_rows(self) -> bool:
        """Whether the policy or the baseline has too few effective rows, or rewards, for a normal approximation."""
        return self.parts is not None and any(estimate.is_scant for estimate in self.pair)

    @property
    def has_too_few_rewards(self) -> bool:
        """Whether a metric with no known range has shown too little of its tail; see tail.py."""
        if self.intervals.method is pooled:
            return self.rests_on_few_rows
        if self.scale.outcome.bounded or self.parts is None:
            return False
        return not all(estimate.shows_tail for estimate in self.pair)

    @property
    def is_weak(self) -> bool:
        """Whether a few rows carry the estimate, or the interval is wider than its distance from the least reward."""
        moments, value = self.policy.statistics.plain, self.policy.value
        if value is None or moments.sums[SCORE] ** 2 <= _WEAK_ROWS * moments.squares[SCORE]:
            return True
        return self.value_ends is not None and self.value_ends[1] - self.value_ends[0] > value

    def _verdict(self, ends: Range | None) -> str | None:
        if ends is None:
            return None
        low, high = self.scale.restored(ends, 0.0)
        if low <= 0 <= high:
            return "inconclusive"
        return "better" if (low > 0) != self.scale.outcome.lower_is_better else "worse"

    def _breakeven_record(self) -> Record:
        """What would cancel a lift that is likely to be real."""
        record: Record = dict.fromkeys(("breakeven", "unseen", "unseen_policy", "confounding"))
        if self.likely not in DECIDED or not self.lift:
            return record
        if found := breakeven(*self.pair, self.alpha, self.known_lift):
            name = self.baseline_name if found.of_baseline else self.name
            reward = self.scale.unscaled(found.reward + self.known[found.of_baseline])
            record |= {"breakeven": reward, "unseen": found.share, "unseen_policy": name}
        reweighted, lift = (self.baseline, -self.lift) if self.mirrored else (self.pair[0], self.lift)
        return record | {"confounding": confounding(reweighted, self.parts or {}, lift)}

    def _has_interval(self, estimate: Estimate) -> bool:
        outcome, weights = self.scale.weighted, estimate.weights
        needs_no_weights = weights.known and weights.seen == (1, 1)
        is_sound = (self.trusted or needs_no_weights) and not weights.contradicted
        return is_sound and estimate.estimator.has_interval and (outcome.bounded or outcome.low < outcome.high)
