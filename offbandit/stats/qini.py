"""The mathematics of a Qini curve: whom to treat at each budget, what that gains, and whether the order matters.

With the estimated gain τ(a) and the cost c(a) of each action, the rule at the price λ plays argmax τ(a) − λ c(a). As λ
falls, each row moves to dearer actions, one step at a time. So the rules for all budgets are one list of steps in order
of price, and a budget buys the top of that list. Steps of like price share a bin, whose sums merge across batches.

Sverdrup, Wu, Athey and Wager (2023), "Qini curves for multi-armed treatment rules".
"""

import math
from typing import NamedTuple

import numpy as np

from offbandit.arrays import Floats, Ints, ranks

MAX_BUDGETS = 50


class Steps(NamedTuple):
    """Moves of a row from one action to another. Each array has shape (steps,)."""

    row: Ints
    source: Ints
    target: Ints
    price: Floats  # the step is taken once λ falls to this; ∞ for one that is taken at any budget

    def change(self, table: Floats) -> Floats:
        """What each step adds to a quantity that is given for every action, as (n, K) or (1, K)."""
        start = self.row * table.shape[1] if len(table) > 1 else 0
        return table.take(start + self.target) - table.take(start + self.source)


def hull_steps(gains: Floats, costs: Floats, control: int) -> Steps:
    """The steps of argmax τ − λ c as λ falls from ∞ to −∞: each row's upper convex hull of the points (c, τ).

    `gains` is (n, K), with −∞ for an action that may not be played, and `costs` is (n, K) or (1, K). A row starts from
    the control. It moves to the best of its cheapest actions, and then always to the one that adds most for its cost.

    >>> steps = hull_steps(np.array([[0.0, 3, 4, 1]]), np.array([[0.0, 1, 3, 2]]), control=0)
    >>> steps.target.tolist(), steps.price.tolist()
    ([1, 2], [3.0, 0.5])
    """
    by_action = np.ascontiguousarray(gains.T), np.ascontiguousarray(np.broadcast_to(costs, gains.shape).T)
    row, at, price = np.arange(len(gains)), _cheapest(*by_action, control), np.full(len(gains), np.inf)
    moved = np.flatnonzero(at != control)
    found = [Steps(moved, np.full(len(moved), control), at[moved], price[moved])]
    while len(row):
        target, slope = _steepest(*by_action, at)
        going = np.flatnonzero(slope > -np.inf)
        found.append(Steps(row[going], at[going], target[going], np.minimum(slope, price)[going]))
        row, _, at, price = found[-1]
        by_action = by_action[0].take(going, axis=1), by_action[1].take(going, axis=1)
    return Steps(*map(np.concatenate, zip(*found, strict=True)))


def _cheapest(gains: Floats, costs: Floats, control: int) -> Ints:
    """From (K, n) arrays: each row's cheapest action, with ties going to the larger gain and then to the control."""
    at, gain, cost = np.full(gains.shape[1], control), gains[control], costs[control]
    for action, (own_gain, own_cost) in enumerate(zip(gains, costs, strict=True)):
        if (wins := (own_gain > -np.inf) & ((own_cost < cost) | (own_cost == cost) & (own_gain > gain))).any():
            at, gain, cost = np.where(wins, action, at), np.where(wins, own_gain, gain), np.where(wins, own_cost, cost)
    return at


def _steepest(gains: Floats, costs: Floats, at: Ints) -> tuple[Ints, Floats]:
    """From (K, n) arrays: the dearer action that adds most gain for its cost, and that slope; −∞ if there is none."""
    own = at * len(at) + np.arange(len(at))
    extra = costs - costs.take(own)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        slopes = np.where(extra > 0, (gains - gains.take(own)) / extra, -np.inf)
    best, target = slopes.max(axis=0), np.zeros(len(at), dtype=np.int64)
    for action, slope in enumerate(slopes):
        target += (slope == best) * (action - target)
    return target, best


def round_budgets(low: float, high: float) -> Floats:
    """The multiples between these ends of the least step, 1, 2 or 5 times a power of ten, that gives up to 50.

    >>> round_budgets(0.0, 1.0)[:3].tolist()
    [0.02, 0.04, 0.06]
    """
    if not high > low:
        return np.zeros(0)
    power = math.floor(math.log10((high - low) / MAX_BUDGETS))
    step = next(
        each * 10.0**power for each in (1, 2, 5, 10) if each * 10.0**power * MAX_BUDGETS >= (high - low) * 0.999
    )
    multiples = np.arange(math.floor(low / step + 1e-6) + 1, math.ceil(high / step - 1e-6), dtype=np.float64)
    return np.asarray((multiples * step).round(-power))


def marginal_prices(price: Floats, amount: Floats, totals: Floats) -> Floats:
    """The price of the step at which the amounts, added up from the highest price down, reach each of the totals."""
    order = np.argsort(-price)
    return price[order[np.minimum(amount[order].cumsum().searchsorted(totals), len(price) - 1)]]


def price_bins(price: Floats, thresholds: Floats) -> Ints:
    """Bin 2j holds the prices equal to threshold j, and bin 2j + 1 those between it and the next.

    The thresholds fall from ∞. Ties at one get a bin of their own, so a budget that ends there shares it evenly.

    >>> price_bins(np.array([np.inf, 5, 2, 1]), np.array([np.inf, 2])).tolist()
    [0, 1, 2, 3]
    """
    above = ranks(-thresholds, -price)
    return np.asarray(2 * above - (price != thresholds.take(above, mode="clip")))


def shares_bought(spend: Floats, budgets: Floats) -> Floats:
    """(budgets, bins): the share of each bin's steps that each budget pays for, in order. The first bin is free.

    >>> shares_bought(np.array([0.0, 2, 4]), np.array([1.0, 3])).tolist()
    [[1.0, 0.5, 0.0], [1.0, 1.0, 0.25]]
    """
    left = budgets[:, None] - (spend.cumsum() - spend)
    shares = np.divide(left, spend, out=(left > 0).astype(np.float64), where=spend > 0).clip(0, 1)
    shares[:, 0] = 1
    return np.asarray(shares)


def rank_weights(counts: Floats) -> Floats:
    """The mean of −ln u − 1 over each bin, where u is the rank as a share of all. Bins run along the last axis."""
    upper = counts.cumsum(axis=-1)
    upper /= np.maximum(upper[..., -1:], 1e-300)
    width, area = (np.diff(each, prepend=0) for each in (upper, -upper * np.log(np.maximum(upper, 1e-300))))
    return np.asarray(np.divide(area, width, out=np.zeros_like(area), where=width > 0))


def autoc(gains: Floats, counts: Floats) -> Floats:
    """The area under the TOC curve, from each bin's total gain and count, in order of rank along the last axis.

    TOC(u) is the mean gain in the top share u, less the overall mean. Its integral over u is the mean of
    (−ln U − 1) × gain, where U is the rank. The rows of a bin count as tied.

    Yadlowsky, Fleming, Shah, Brunskill and Wager (2025), "Evaluating treatment prioritization rules via rank-weighted
    average treatment effects".

    >>> round(float(autoc(np.array([50.0, 0]), np.array([50.0, 50]))), 4)  # ½ ln 2
    0.3466
    """
    return np.asarray((rank_weights(counts) * gains).sum(axis=-1) / np.maximum(counts.sum(axis=-1), 1e-300))
