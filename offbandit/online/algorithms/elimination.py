"""Successive elimination."""

import math

import numpy as np

from offbandit.arrays import Floats, Hashes
from offbandit.online.algorithm import Round
from offbandit.online.algorithms.counting import ArmStatistics, count, mean
from offbandit.online.algorithms.ucb1 import UCB1, index
from offbandit.online.compiled import step
from offbandit.online.sampling import best_of
from offbandit.online.scale import ADAPTIVE, deviation


@step
def choose(state: ArmStatistics, now: Round, rng: Hashes) -> tuple[int, float]:
    context, (width, log_horizon), floor = now.contexts[now.row], state.parameters, -math.inf
    exploration = (2 * deviation(state.scale) if width == ADAPTIVE else width) ** 2 * log_horizon
    for arm in range(len(now.offered)):
        state.score[arm] = upper = index(state, context, arm, exploration)
        if now.offered[arm] and upper < math.inf:
            floor = max(floor, 2 * mean(state, context, arm) - upper)
    for arm in range(len(now.offered)):
        state.score[arm] = -state.pulls[context, arm] if state.score[arm] >= floor else -math.inf
    next_up, ties = best_of(state.score, now.offered, rng)
    return next_up, 1 / ties


class Elimination(UCB1):
    """Take turns among the arms that could still be the best.

    Settings:
        width: w. With `auto` it is twice the standard deviation of the rewards so far. The default is as for ucb1.
        by: the columns whose distinct values each get their own copy of the algorithm.

    Choice:
        With r_a = w √(ln T / n_a), an arm is active while μ_a + r_a ≥ max_b (μ_b − r_b). Play the active arm that has
        been played least.

    Update:
        The count n_a and the mean reward μ_a of the arm played.

    Guarantee:
        For w ≥ 1, expected regret is at most √(|X| K T (16 w² ln T + 1)) + 2 |X| K, if rounds are independent and
        identically distributed.

    References:
        Even-Dar, Mannor and Mansour (2006), Action elimination and stopping conditions for the multi-armed bandit and
        reinforcement learning problems.
    """

    steps = choose, count

    def parameters(self, horizon: int) -> tuple[float, float]:
        return self.width, math.log(horizon)

    def bound(self, rounds: Floats, horizon: int) -> Floats | None:
        """While all intervals hold, an arm is played only if its gap is at most 4 r_a.

        By Hoeffding's inequality each interval fails with probability at most 2/T², which gives the last term.
        """
        pulls = 16 * self.width**2 * math.log(horizon) + 1
        return np.sqrt(self.cells * rounds * pulls) + 2 * self.cells if self.width >= 1 else None
