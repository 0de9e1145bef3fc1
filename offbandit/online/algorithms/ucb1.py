"""UCB1."""

import math
from typing import ClassVar

import numpy as np

from offbandit.arrays import Floats, Hashes
from offbandit.online.algorithm import Round
from offbandit.online.algorithms.counting import ArmStatistics, PerContext, count, default_width, mean, width_setting
from offbandit.online.compiled import step
from offbandit.online.problem import BanditProblem
from offbandit.online.sampling import best_of
from offbandit.online.scale import ADAPTIVE, deviation
from offbandit.specs import Setting


@step
def index(state: ArmStatistics, context: int, arm: int, exploration: float) -> float:
    """The upper confidence bound μ + √(exploration / n). It is infinite for an arm that has never been played."""
    pulls = state.pulls[context, arm]
    return mean(state, context, arm) + math.sqrt(exploration / pulls) if pulls else math.inf


@step
def choose(state: ArmStatistics, now: Round, rng: Hashes) -> tuple[int, float]:
    context, width = now.contexts[now.row], state.parameters[0]
    width = deviation(state.scale) if width == ADAPTIVE else width
    exploration = 2 * width**2 * math.log(max(state.rounds[context], 1.0))
    for arm in range(len(now.offered)):
        state.score[arm] = index(state, context, arm, exploration)
    leader, ties = best_of(state.score, now.offered, rng)
    return leader, 1 / ties


class UCB1(PerContext):
    """Play the arm with the highest upper confidence bound on its mean reward.

    Settings:
        width: w. With `auto` it is the standard deviation of the rewards so far. The default is 1 if the rewards' mean
            is between a fifth and four fifths of their range, and otherwise `auto`.
        by: the columns whose distinct values each get their own copy of the algorithm.

    Choice:
        argmax_a μ_a + w √(2 ln t / n_a), where t counts the rounds so far and n_a those of arm a.

    Update:
        The count n_a and the mean reward μ_a of the arm played.

    Guarantee:
        For w ≥ 1, expected regret is at most √(|X| K T (8 w² ln T + 1 + π²/3)), if rounds are independent and
        identically distributed.

    References:
        Auer, Cesa-Bianchi and Fischer (2002), Finite-time analysis of the multiarmed bandit problem.
    """

    settings: ClassVar[dict[str, Setting]] = PerContext.settings | {"width": width_setting()}
    steps = choose, count

    def __init__(self, problem: BanditProblem, by: tuple[str, ...], width: float | None) -> None:
        super().__init__(problem, by)
        self.width = default_width(problem, width)

    def parameters(self, horizon: int) -> tuple[float, float]:
        return self.width, 0.0

    def tuning(self, horizon: int) -> str | None:
        return "width auto" if self.width == ADAPTIVE else None

    def bound(self, rounds: Floats, horizon: int) -> Floats | None:
        """An arm with gap Δ is played at most 8 w² ln T / Δ² + 1 + π²/3 times on average.

        Regret is Σ Δ_a n_a, which is at most √(Σ n_a · Σ Δ_a² n_a) by the Cauchy–Schwarz inequality.
        """
        pulls = 8 * self.width**2 * np.log(rounds) + 1 + math.pi**2 / 3
        return np.sqrt(self.cells * rounds * pulls) if self.width >= 1 else None
