"""LinUCB: play the arm with the highest θᵀx + α √(xᵀ A⁻¹ x)."""

from typing import ClassVar

from offbandit.arrays import Hashes
from offbandit.learning.settings import Setting, real
from offbandit.online.algorithm import Round
from offbandit.online.algorithms.ridge import Linear, Ridge, boldest, regress
from offbandit.online.arena import Arena
from offbandit.online.compiled import step


@step
def choose(state: Ridge, now: Round, rng: Hashes) -> tuple[int, float]:
    return boldest(state, now), 1.0


class LinUCB(Linear):
    settings: ClassVar[dict[str, Setting]] = {"alpha": real(1.0, 0, 1e6)} | Linear.settings
    steps = choose, regress

    def __init__(self, arena: Arena, alpha: float, penalty: float) -> None:
        super().__init__(arena, "linucb", penalty, alpha)
