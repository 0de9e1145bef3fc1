"""What would have to be true for a `likely` verdict to be wrong. All numbers are scaled; see scores.py."""

import math
from statistics import NormalDist
from typing import NamedTuple

from offbandit.evaluation.estimand import Parts
from offbandit.evaluation.estimate import Estimate
from offbandit.stats.moments import LEVELS, Points
from offbandit.stats.sensitivity import bias_of_rates, bias_of_residuals, cancelling_odds


class Breakeven(NamedTuple):
    """The lift is 0 if so large a share of one of the two policies is unseen, and has this mean reward."""

    of_baseline: bool
    share: float
    reward: float


def breakeven(policy: Estimate, baseline: Estimate, alpha: float, known: float = 0.0) -> Breakeven | None:
    """The estimate takes a policy's unseen share u to pay like the rest, V. At V ± |lift| / u it cancels the lift.

    Either the lower policy's unseen part pays more, or the higher one's pays less. This gives the one that uses less of
    the room that the rewards' range leaves. None if neither has an unseen part. `known` is a further part of the
    lift, from the actions' costs.
    """
    assert policy.value is not None and baseline.value is not None
    options = []
    sides = (policy, policy.value, baseline.value - known), (baseline, baseline.value, policy.value + known)
    for estimate, value, other in sides:
        if share := largest_unseen_share(estimate, alpha):
            change = (other - value) / share
            room = max(1 - value if change > 0 else value, 1e-9)
            options.append((abs(change) / room, Breakeven(estimate is baseline, share, value + change)))
    return min(options)[1] if options else None


def largest_unseen_share(policy: Estimate, alpha: float) -> float:
    """An upper confidence bound on the share of a policy that lies on weights which the log never shows.

    The weights that it does show then have the mean 1 − u, so u ≤ 1 − mean(w) + z × its standard error. A share u at
    the weight W would have come up n u / W times, so the log cannot rule out u = W ln(2/α) / n either. Where the
    largest possible W is known, that is the whole bound.
    """
    weights, statistics = policy.weights, policy.statistics
    if statistics.exact:
        return 0.0
    missable = math.log(2 / alpha) / statistics.draws
    by_mean = 1 - weights.mean - NormalDist().inv_cdf(alpha / 2) * policy.weight_error
    share = max(by_mean, missable * weights.seen[1])
    return min(share, missable * weights.possible[1] if weights.known else 1.0, 1.0)


def confounding(policy: Estimate, parts: Parts, lift: float) -> float | None:
    """The least odds ratio Λ of hidden confounding that cancels this lift of a policy; see stats/sensitivity.py.

    With no parts, the baseline is the logging policy, whose value no confounding can move. None unless the propensities
    are estimated, and some Λ would do.
    """
    statistics = parts["difference"] if parts else policy.statistics
    if (exposure := statistics.exposure) is None:
        return None
    is_rate, sides = policy.scale.is_clicks, []
    for is_baseline in (False, True):
        values, counts = exposure[(exposure.key >= LEVELS) == is_baseline].points()
        must_rise = (lift > 0) == is_baseline
        # A fall in the rewards is a rise in their mirror image.
        sides.append(Points(values if must_rise else is_rate - values, counts / statistics.size))
    bias = bias_of_rates if is_rate else bias_of_residuals
    return cancelling_odds(lambda odds: sum(bias(side, odds) for side in sides), abs(lift))
