"""The best mixture of a class's policies under linear constraints, by column generation.

A policy has a vector of totals: its objective, and then its usage of each of J constraints. The best mixture of the
policies found so far is a small linear programme. Its dual prices λ say what to look for next: the policy that
maximises objective − λ · usage, which is an unconstrained problem. When that is no better than one already found, the
mixture is the best of the whole class. It has at most J + 1 policies.

With one constraint this finds the least λ at which the spend is within the budget, and randomises at the boundary.

Dantzig and Wolfe (1960), Decomposition principle for linear programs.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from offbandit.arrays import Floats

Item = TypeVar("Item")

_TIE_BREAK = 1e-6  # the objective's weight while only feasibility matters
_ROUNDING = 1e-9
_MIN_SHARE = 1e-7
_OVERRUN_PRICE = 1e7


@dataclass
class ColumnGeneration(Generic[Item]):
    """Keeps every policy that it has found, so a second solve with other limits starts well. An infinite limit is none.

    >>> totals = np.array([[0.0, 0.0], [3.0, 1.0], [4.0, 2.0]])  # each policy's gain and cost
    >>> search = ColumnGeneration(lambda weights: (best := int((totals @ weights).argmax()), totals[best]), 1, 0.0, 9)
    >>> search.shortfall(np.array([0.5]), np.ones(1))
    0.0
    >>> [(round(share, 6), search.items[index]) for index, share in search.maximise(np.array([0.5])).items()]
    [(0.5, 0), (0.5, 1)]
    """

    oracle: Callable[[Floats], tuple[Item, Floats]]  # from 1 + J weights to the policy that is best by them
    constraints: int
    tolerance: float  # a policy that gains less than this share of the objective's range ends the search
    rounds: int  # the most calls of the oracle in one solve
    items: list[Item] = field(default_factory=list)
    totals: list[Floats] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._add(*self.oracle(np.eye(1 + self.constraints)[0]))

    def shortfall(self, limits: Floats, direction: Floats) -> float:
        """The least t ≥ 0 for which some mixture keeps to limits + t · direction.

        Those limits that the direction does not move must be known to be feasible.
        """
        for _ in range(self.rounds):
            shares, prices = self._solve(limits, direction)
            if not shares[-1] or not self._improves(np.append(_TIE_BREAK * prices.max(), -prices), 0.0):
                break
        return float(self._solve(limits, direction)[0][-1])

    def maximise(self, limits: Floats) -> dict[int, float]:
        """The share of each policy in the best mixture, by its index. The limits must be known to be feasible."""
        for _ in range(self.rounds):
            prices = self._solve(limits, None)[1]
            enough = self.tolerance * np.ptp([totals[0] for totals in self.totals])
            if not prices.any() or not self._improves(np.append(1.0, -prices), enough):
                break
        shares = self._solve(limits, None)[0][:-1]
        shares = np.where(shares > _MIN_SHARE, shares, 0.0)
        return {int(index): float(shares[index] / shares.sum()) for index in np.flatnonzero(shares)}

    def _improves(self, weights: Floats, enough: float) -> bool:
        """Ask the oracle, and keep its policy if it is better by these weights. True if by more than `enough`."""
        item, totals = self.oracle(weights)
        if (gain := weights @ totals - max(weights @ each for each in self.totals)) > 0:
            self._add(item, totals)
        return bool(gain > enough)

    def _add(self, item: Item, totals: Floats) -> None:
        self.items.append(item)
        self.totals.append(totals)

    def _solve(self, limits: Floats, direction: Floats | None) -> tuple[Floats, Floats]:
        """The policies' shares followed by t, and the constraints' prices. Given a direction, it minimises t."""
        from scipy.optimize import linprog

        totals, active, count = np.array(self.totals).T, np.isfinite(limits), len(self.items)
        excess = totals[1:][active] - limits[active, None]
        # The solver's tolerances are absolute, so every row is brought to a size of about 1.
        size = np.maximum(np.abs(excess).max(axis=1), 1e-4 * np.abs(limits[active]) + 1e-300)
        moved, span = np.zeros(len(size)) if direction is None else direction[active] / size, np.ptp(totals[0]) or 1.0
        scale = moved.max(initial=0) or 1.0
        # The variables are the shares, t, and a costly overrun of each limit, lest rounding make one infeasible.
        rows = np.column_stack([excess / size[:, None], -moved / scale, -np.eye(len(size))])
        regret = (totals[0].max() - totals[0]) / span * (direction is None)
        loss = np.concatenate([regret, [1.0], np.full(len(size), _OVERRUN_PRICE)])
        found = linprog(loss, rows, np.zeros(len(size)), [np.arange(len(loss)) < count], [1.0])
        assert found.success, found.message
        prices, t = np.zeros(len(limits)), found.x[count] * (found.x[count] > _ROUNDING) / scale
        prices[active] = np.maximum(-found.ineqlin.marginals, 0) / size * (span if direction is None else 1.0)
        return np.append(found.x[:count], t), prices
