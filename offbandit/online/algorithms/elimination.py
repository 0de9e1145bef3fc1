"""Successive elimination: take turns among the arms whose interval, mean ± √(ln T / n), reaches the best lower end."""

import math

import numpy as np

from offbandit.arrays import Floats, Hashes
from offbandit.online.algorithm import Round
from offbandit.online.algorithms.counting import Counts, PerContext, count
from offbandit.online.compiled import step


@step
def radius(state: Counts, context: int, arm: int) -> float:
    pulls = state.pulls[context, arm]
    return math.sqrt(state.parameter / pulls) if pulls else math.inf


@step
def choose(state: Counts, now: Round, rng: Hashes) -> tuple[int, float]:
    context, floor = now.seen[now.row], -math.inf
    for arm in range(len(now.offered)):
        if now.offered[arm]:
            floor = max(floor, state.mean[context, arm] - radius(state, context, arm))
    next_up, fewest = 0, math.inf
    for arm in range(len(now.offered)):
        waited_longer = now.offered[arm] and state.pulls[context, arm] < fewest
        if waited_longer and state.mean[context, arm] + radius(state, context, arm) >= floor:
            next_up, fewest = arm, state.pulls[context, arm]
    return next_up, 1.0


class Elimination(PerContext):
    steps = choose, count

    def parameter(self, horizon: int) -> float:
        return math.log(horizon)

    def bound(self, rounds: Floats, horizon: int) -> Floats:
        """While the intervals hold, an arm is pulled only if its gap is within 4 radii. One fails with chance 2/T²."""
        return np.sqrt(self.cells * rounds * (16 * math.log(horizon) + 1)) + 2 * self.cells
