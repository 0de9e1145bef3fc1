"""SquareCB: an arm estimated to trail the leader by g is played with probability 1 / (K + γ g), the leader otherwise.

γ = gamma · √(K t) grows as the estimates improve.
"""

import math
from typing import ClassVar

from offbandit.arrays import Hashes
from offbandit.learning.settings import Setting, real
from offbandit.online.algorithm import Round
from offbandit.online.algorithms.ridge import Linear, Ridge, estimate, regress
from offbandit.online.arena import Arena
from offbandit.online.chance import draw, total
from offbandit.online.compiled import step


@step
def choose(state: Ridge, now: Round, rng: Hashes) -> tuple[int, float]:
    leader, offers, odds = estimate(state, now), total(now.offered), state.estimate
    best, gamma = odds[leader], state.parameter * math.sqrt(offers * state.rounds[0])
    for arm in range(len(odds)):
        odds[arm] = 1 / (offers + gamma * (best - odds[arm])) if now.offered[arm] and arm != leader else 0.0
    odds[leader] = 1 - total(odds)
    return draw(odds, rng)


class SquareCB(Linear):
    settings: ClassVar[dict[str, Setting]] = {"gamma": real(3.0, 0, 1e9)} | Linear.settings
    steps = choose, regress

    def __init__(self, arena: Arena, gamma: float, penalty: float) -> None:
        super().__init__(arena, "squarecb", penalty, gamma)
