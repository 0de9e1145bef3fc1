"""Linear Thompson sampling: draw each arm's θ from N(θ̂, α² A⁻¹), and play the highest θᵀx.

That θᵀx is normal with mean θ̂ᵀx and variance α² xᵀ A⁻¹ x, so one number is drawn for each arm, not a vector.
"""

import math
from typing import ClassVar

from offbandit.arrays import Hashes
from offbandit.learning.settings import Setting, real
from offbandit.online.algorithm import Round
from offbandit.online.algorithms.ridge import Linear, Ridge, boldest, regress
from offbandit.online.arena import Arena
from offbandit.online.chance import normal
from offbandit.online.compiled import step


@step
def choose(state: Ridge, now: Round, rng: Hashes) -> tuple[int, float]:
    for arm in range(len(state.boldness)):
        state.boldness[arm] = state.parameter * normal(rng)
    return boldest(state, now), math.nan


class LinTS(Linear):
    settings: ClassVar[dict[str, Setting]] = {"alpha": real(0.5, 0, 1e6)} | Linear.settings
    steps = choose, regress

    def __init__(self, arena: Arena, alpha: float, penalty: float) -> None:
        super().__init__(arena, "lints", penalty, alpha)
