"""The rate c at which rejection sampling accepts rows, and what a rate above the least propensity leaves out.

An action with propensity p < c is accepted at the rate p and not c. So of a live run's rounds, a share λ goes missing:
the mean of (1 − p / c)₊ over the algorithm's own choices. They could pay anything in [0, 1]. If the other rounds
average v, the live mean is between v − λ v and v + λ (1 − v).

No algorithm loses more than L = E Σ_a (1 − p_a / c)₊. The log estimates that in two ways:

    L = E[actions on offer] − E[1 / max(p, c)] = E[(1/p − 1/c)₊]

The first has bounded terms, and is sharp if most propensities are near c. The second is sharp if few are below c.
"""

import math
from dataclasses import dataclass

import numpy as np

from offbandit.arrays import Floats
from offbandit.logs.log import Log

_NOISE = 3.0  # standard errors that are added to each estimate of L; its terms are skewed, so 2 would be too few
_MIN_GAIN = 1.1  # exact replay is kept unless a higher rate gives this many times its rounds
_RATES = 200
_Z = 1.96


@dataclass(frozen=True)
class Acceptance:
    """A rate c, and upper estimates of the share of rounds that it loses."""

    rate: float
    most_lost: float = 0.0  # L, by any algorithm
    uniform_lost: float = 0.0  # by uniform play

    def lost(self, rounds: float, missing: Floats) -> float:
        """λ for one algorithm, from `Totals.missing`. Rare choices may not show, so it is at least uniform play's."""
        seen = (missing[0] + _NOISE * math.sqrt(missing[1])) / rounds
        return min(max(seen / (1 + seen), self.uniform_lost), self.most_lost)


def nearly_exact(log: Log, least: float, weight: float, horizon: int | None) -> Acceptance:
    """The highest rate whose bias is within the noise, or the rate with the narrowest interval if that is higher.

    `least` is the least propensity, and `weight` the rows that a rate of 1 would accept.
    """
    odds, outcome = log.profile.propensities, log.reward
    rates = np.unique(np.append(np.geomspace(least, max(1 / _offers(log), least), _RATES), _commonest(log)))
    rates = rates[(rates >= least) & (rates <= max(odds.most.max(), least))]
    most = np.array([_most_lost(log, rate, least) if rate > least else 0.0 for rate in rates])
    uniform, level = most / _offers(log), outcome.utility(outcome.mean)
    rounds = np.minimum(rates * weight * np.maximum(1 - uniform, 1e-9), horizon or math.inf)
    error, bias = outcome.deviation / outcome.span / np.sqrt(rounds), uniform * max(level, 1 - level)
    chosen = max(np.flatnonzero(bias <= error)[-1], int((_Z * error + bias).argmin()))
    # A higher rate that gives hardly more rounds, as when the horizon is reached already, would add only bias.
    chosen = int(np.argmax(rounds >= rounds[chosen]))
    if rounds[chosen] < _MIN_GAIN * rounds[0] and rounds[chosen] != horizon:
        return Acceptance(least)
    return Acceptance(float(rates[chosen]), min(float(most[chosen]), 1.0), float(uniform[chosen]))


def rows_needed(log: Log, rows: int, factor: float) -> float:
    """The rows of a log that would give this factor more rounds.

    The least propensity of a softmax logger falls as the log grows, about as n^−γ, so rounds grow only as n^(1 − γ).
    Between the 100th and the 10th smallest propensity, it falls as much as it does when the log grows tenfold.
    """
    odds = log.profile.propensities
    shares = np.minimum(np.array([10, 100]) / log.rows, [0.01, 0.1])
    lower, higher = np.quantile(odds.least, shares, weights=odds.weight, method="inverted_cdf")
    return float(rows * factor ** (1 / (1 - min(math.log10(higher / lower), 0.75))))


def _offers(log: Log) -> float:
    return float(log.profile.offered.sum() / log.profile.counts.sum())


def _commonest(log: Log) -> Floats:
    """The propensities that many rows share. A rate just above one would lose rounds for nothing."""
    odds = log.profile.propensities
    return odds.least[np.argsort(-odds.weight)[:_RATES]]


def _most_lost(log: Log, rate: float, least: float) -> float:
    """The lower of the two estimates of L, each with its noise added.

    The noise allows for a row with the largest possible term, since a log may just have missed such rows.
    """
    odds = log.profile.propensities
    share, inverse = odds.weight / odds.weight.sum(), odds.inverse / odds.weight
    rows = odds.weight.sum() / log.profile.dependence

    def upper(terms: Floats, largest: float) -> float:
        mean = float(share @ terms)
        return float(mean + _NOISE * (math.sqrt(share @ (terms - mean) ** 2 / rows) + largest / rows))

    bounded = upper(_offers(log) - np.minimum(inverse, 1 / rate), 1 / rate)
    direct = upper(np.maximum(inverse - 1 / rate, 0), 1 / least - 1 / rate)
    return max(min(bounded, direct), 0.0)
