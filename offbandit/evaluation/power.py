"""What to do after an inconclusive result: how many rows would settle it, and what exploring would save."""

import math
from statistics import NormalDist

from offbandit.evaluation.compare import Comparison
from offbandit.findings import Record

POWER = 0.8  # the usual target in planning a trial
MAX_ROWS = 1e13  # past this, the answer is that no log would do
_Z_POWER = NormalDist().inv_cdf(POWER)


def advise(comparison: Comparison, effect: float | None) -> Record:
    """For a gain of the given size, or the estimated lift. `rows_needed` is None where no number of rows would do."""
    scale, policy = comparison.scale, comparison.policy
    for_the_better = -1 if scale.outcome.lower_is_better else 1
    lift = comparison.lift or 0.0 if effect is None else for_the_better * abs(effect) / scale.step
    size = abs(lift)
    rows = policy.statistics.decisions
    unsupported = sum(estimate.weights.unsupported for estimate in comparison.pair)
    times = _times_longer(comparison, lift, unsupported)
    share, trial_rows = _trial(comparison, size, rows)
    return {
        "policy": comparison.name,
        "metric": scale.outcome.name,
        "estimator": policy.name,
        "effect": size * abs(scale.step),
        "rows_needed": _rounded(times * rows),
        "unsupported": min(unsupported, 1.0),
        "trial_share": share,
        "trial_rows": _rounded(trial_rows),
    }


def if_unseen_pays_alike(comparison: Comparison) -> tuple[float, float] | None:
    """The value's interval if the part of the policy that the log does not show pays like the rest.

    It is given only where it explains the width: at least 0.5% is unseen, and it is under half as wide as the real one.
    """
    policy, ends = comparison.policy, comparison.value_ends
    if ends is None or not 0 < policy.weights.mean < 0.995 or comparison.intervals.method.name != "el":
        return None
    if policy.is_scant:
        return None
    low, high = comparison.pooled.value(policy.fully_supported(), comparison.alpha)
    scale = comparison.scale
    origin = scale.unscaled(comparison.known[0])
    return scale.restored((low, high), origin) if 2 * (high - low) < ends[1] - ends[0] else None


def _times_longer(comparison: Comparison, lift: float, unsupported: float) -> float:
    """How many times longer the log must be for the interval to exclude 0 four times in five, if this is the lift.

    That needs |lift| ≥ the interval's margin + z × the lift's standard error. Both shrink about as 1/√n, but the margin
    not exactly, so the factor is found by a few steps of fixed-point iteration.
    """
    bias = sum(comparison.bias)
    if (room := abs(lift) - unsupported - bias) <= 1e-9:  # more rows shrink neither the unsupported part nor the bias
        return math.inf
    error, times = comparison.linearised.standard_error, 1.0
    observations = comparison.policy.statistics.observations
    for _ in range(4):
        policy, baseline = (estimate.idealised(times) for estimate in comparison.pair)
        parts = {name: part.repeated(times) for name, part in (comparison.parts or {}).items()}
        low, high = comparison.lift_interval(policy, baseline, parts)
        centre = (policy.value or 0.0) - (baseline.value or 0.0) + comparison.known_lift
        # The interval is lopsided, so the side towards 0 counts. One that spans a fixed range has no clear centre.
        margin = (high - low - unsupported) / 2 if unsupported else centre - low if lift > 0 else high - centre
        times *= max(((margin - bias + _Z_POWER * error / math.sqrt(times)) / room) ** 2, 0.1)
        times = max(times, 2 / observations)  # however large the lift, an interval takes two
        if times * observations > MAX_ROWS:
            return math.inf
    return times * _variance_ratio(comparison, lift)


def _variance_ratio(comparison: Comparison, lift: float) -> float:
    """The variance at the planned mean over that at the mean seen, taking it as m (1 − m). It is kept from ½ to 2."""
    seen, planned = comparison.policy.value or 0.0, (comparison.baseline.value or 0.0) + lift - comparison.known_lift
    if not (0 < seen < 1 and 0 < planned < 1):
        return 1.0
    return min(max(planned * (1 - planned) / (seen * (1 - seen)), 0.5), 2.0)


def _trial(comparison: Comparison, size: float, rows: float) -> tuple[float | None, float]:
    """The share ε of traffic to give the policy, and the rows n: the lift's variance is then σ² / (n ε (1 − ε))."""
    scale = comparison.scale
    z = _Z_POWER - NormalDist().inv_cdf(comparison.joint_alpha / 2)
    variance = (scale.weighted.deviation / scale.step) ** 2
    if size < 1e-9 or not variance:
        return None, math.inf
    dependence = rows / comparison.policy.statistics.observations  # rows in a unit, taken as fully alike
    balance = dependence * variance * (z / size) ** 2 / rows
    if balance >= 1 / 4:
        return 0.5, 4 * balance * rows
    return math.ceil(100 * (1 - math.sqrt(1 - 4 * balance)) / 2) / 100, rows


def _rounded(rows: float) -> int | None:
    """Up, to two digits."""
    if not rows <= MAX_ROWS:
        return None
    step = 10 ** max(len(str(int(rows))) - 2, 0)
    return int(math.ceil(rows / step) * step)
