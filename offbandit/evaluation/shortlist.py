"""Which of several policies could still be the best."""

from statistics import NormalDist

import numpy as np

from offbandit.arrays import Floats
from offbandit.evaluation.compare import Comparison
from offbandit.evaluation.comparer import Comparer
from offbandit.evaluation.products import WEIGHTS

_LEADERS = 16  # the best estimates, with which all others are compared


def contenders(comparer: Comparer, main: list[Comparison]) -> dict[str, bool]:
    """For each policy with an interval, the baseline included: whether no other is shown to beat it.

    `main` has the comparisons on the reward and the whole log, by one estimator. A policy is beaten if its firm
    interval lies wholly behind another's. It is also beaten if it is behind by more than z standard errors of their
    difference, under the assumption of `likely`. z is one-sided, at α over the number of other policies, so the best
    policy is kept with probability 1 − α.

    Gupta (1965), "On some multiple decision (selection and ranking) rules".
    """
    main = [comparison for comparison in main if comparison.verdict or comparison.likely]
    if len(main) < 3:
        return {}
    scale = main[0].scale
    sign = 1 if (scale.step > 0) != scale.outcome.lower_is_better else -1
    ends = np.sort(sign * np.array([c.lift_ends if c.verdict and c.lift_ends else (-np.inf, np.inf) for c in main]))
    is_beaten = ends[:, 1] < ends[:, 0].max()

    judged = np.flatnonzero([c.likely is not None and c.lift is not None for c in main])
    lifts = sign * np.array([main[index].lift or 0.0 for index in judged])
    leaders = np.argsort(-lifts)[:_LEADERS]
    z = -NormalDist().inv_cdf(main[0].pooled_alpha(main[0].alpha / (len(main) - 1)))
    errors = np.sqrt(_variances(comparer, [main[index] for index in judged], leaders.tolist()))
    of_costs = np.array([main[index].known_error for index in judged])
    margins = z * (errors + of_costs[:, None] + of_costs[leaders])
    bias = max(sum(comparison.bias) for comparison in main)
    is_beaten[judged] |= (lifts[leaders] - lifts[:, None] > margins + 2 * bias + 1e-12).any(axis=1)
    return {comparison.name: not beaten for comparison, beaten in zip(main, is_beaten.tolist(), strict=True)}


def _variances(comparer: Comparer, main: list[Comparison], leaders: list[int]) -> Floats:
    """(policies, leaders): the variance of each difference of two lifts; the larger of the rows' own and the pooled."""
    if (products := comparer.products(main[0].policy.name) if main else None) is None:
        # Taken as unrelated, which constant policies are. Others mostly rise and fall together, so this errs wide.
        samples = [comparison.pooled.linearised(comparison.policy) for comparison in main]
        variances = np.array([max(each.standard_error**2, each.pooled.variance) for each in samples])
        return np.asarray(variances[:, None] + variances[leaders])
    rivals, first = comparer.scanned.scan.rivals, main[0]
    index = np.array([rivals.index(c.name) if c.name in rivals else -1 for c in main])

    def of_differences(matrix: Floats) -> Floats:
        padded = np.pad(matrix, (0, 1))[index][:, index]  # the baseline's lift is 0, and takes the last place
        return np.asarray(padded.diagonal()[:, None] + padded.diagonal()[leaders] - 2 * padded[:, leaders])

    variance = first.baseline.rewards.second * (first.pooled.unexplained if first.pooled.modelled else 1.0)
    pooled = variance * of_differences(comparer.scanned.products.matrices[WEIGHTS])
    return np.maximum(np.maximum(of_differences(products), pooled), 0) / first.policy.statistics.size**2
