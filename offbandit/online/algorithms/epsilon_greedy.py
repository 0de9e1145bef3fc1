"""With probability ε play any action; otherwise the one with the best mean, after trying each once."""

import math
from typing import ClassVar

from offbandit.arrays import Hashes
from offbandit.learning.settings import Setting, real
from offbandit.online.algorithm import Round
from offbandit.online.algorithms.counting import Counts, PerContext, count
from offbandit.online.arena import Arena
from offbandit.online.chance import draw, random, total
from offbandit.online.compiled import step


@step
def choose(state: Counts, now: Round, rng: Hashes) -> tuple[int, float]:
    context, epsilon = now.seen[now.row], state.parameter
    leader, best = 0, -math.inf
    for arm in range(len(now.offered)):
        mean = state.mean[context, arm] if state.pulls[context, arm] else math.inf
        if now.offered[arm] and mean > best:
            leader, best = arm, mean
    played = draw(now.offered, rng)[0] if random(rng) < epsilon else leader
    return played, epsilon / total(now.offered) + (1 - epsilon) * (played == leader)


class EpsilonGreedy(PerContext):
    settings: ClassVar[dict[str, Setting]] = PerContext.settings | {"epsilon": real(0.1, 0, 1)}
    steps = choose, count

    def __init__(self, arena: Arena, by: tuple[str, ...], epsilon: float) -> None:
        super().__init__(arena, by)
        self.epsilon = epsilon

    def parameter(self, horizon: int) -> float:
        return self.epsilon
