"""Play every action on offer equally often. It learns nothing, and is the control."""

from offbandit.arrays import Hashes
from offbandit.online.algorithm import Round
from offbandit.online.algorithms.counting import Counts, PerContext, count
from offbandit.online.chance import draw
from offbandit.online.compiled import step


@step
def choose(state: Counts, now: Round, rng: Hashes) -> tuple[int, float]:
    return draw(now.offered, rng)


class Uniform(PerContext):
    steps = choose, count
