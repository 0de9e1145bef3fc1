"""EXP3 with each expert as an arm. Only the expert followed learns from a round, so regret grows with √M."""

from offbandit.arrays import Hashes
from offbandit.online.advice import follow
from offbandit.online.algorithm import Round
from offbandit.online.algorithms.exp4 import Exp4, Weights, mix, penalise, rescale
from offbandit.online.arena import Arena
from offbandit.online.chance import draw, total
from offbandit.online.compiled import step


@step
def choose(state: Weights, now: Round, rng: Hashes) -> tuple[int, float]:
    state.followed[0] = draw(state.weight, rng)[0]
    arm = follow(now.seen, now.row, state.followed[0], rng)[0]
    mix(state, now)
    return arm, state.odds[arm] / total(state.odds)


@step
def update(state: Weights, now: Round, arm: int, probability: float, reward: float) -> None:
    expert = state.followed[0]
    penalise(state, expert, (1 - reward) * total(state.weight) / state.weight[expert])
    rescale(state)


class Exp3Experts(Exp4):
    steps = choose, update

    def measured_variety(self, arena: Arena) -> float:
        return float(len(self.view))
