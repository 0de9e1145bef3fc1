"""An interval for the sum of two estimates, from an interval for each."""

import math
from typing import NamedTuple

from offbandit.stats.weight_bounds import Range


class Spread(NamedTuple):
    """An estimate with its interval."""

    estimate: float
    low: float
    high: float
    normal: float  # z × its standard error: the margin that the normal interval would have


def interval_of_sum(first: Spread, second: Spread, correlation: float) -> Range:
    """Each end lies √(m₁² + m₂² + 2 ρ m₁ m₂) from the sum, where m₁ and m₂ are the two margins on that side.

    This keeps the skew of both intervals. It assumes that the errors are about normal on some scale. A margin may be
    wider than the normal one, to allow for what the log has missed. That part cannot cancel, so for ρ < 0 the last term
    takes each margin only up to the normal one.

    Zou and Donner (2008), "Construction of confidence limits about effect measures: a general approach".

    >>> interval_of_sum(Spread(10, 7, 13, 3), Spread(0, -4, 4, 4), correlation=0)
    (5.0, 15.0)
    """

    def margin(one: float, other: float) -> float:
        apart = math.hypot(one, other)  # the unit in which to multiply, since a square could overflow
        if correlation < 0:
            one, other = min(one, first.normal), min(other, second.normal)
        return apart * math.sqrt(max(1 + 2 * correlation * (one / apart) * (other / apart), 0.0)) if apart else 0.0

    total = first.estimate + second.estimate
    return (
        total - margin(first.estimate - first.low, second.estimate - second.low),
        total + margin(first.high - first.estimate, second.high - second.estimate),
    )
