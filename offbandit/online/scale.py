"""The rewards' own scale, from which the algorithms' defaults set how much to explore.

Rewards are mapped to [0, 1] by their range, but clicks at 2% or revenue with a long tail use little of it. A width that
suits the whole range then explores for ever. So an algorithm keeps three sums, of 1, r and r², over all its rounds.
"""

import math

from offbandit.arrays import Floats
from offbandit.online.compiled import step

ADAPTIVE = -1.0  # in place of a setting that follows the scale
SHAPE = (3,)


@step
def observe(sums: Floats, reward: float) -> None:
    sums[0] += 1
    sums[1] += reward
    sums[2] += reward * reward


@step
def overall_mean(sums: Floats) -> float:
    return float(sums[1] / sums[0]) if sums[0] else 0.0


@step
def deviation(sums: Floats) -> float:
    """σ, the standard deviation of the rewards so far. While all are equal, it is as if one had differed by ½."""
    scatter: float = sums[2] - sums[1] * overall_mean(sums)
    return math.sqrt(scatter / sums[0] if scatter > 1e-12 * sums[2] else 0.25 / (sums[0] + 1))
