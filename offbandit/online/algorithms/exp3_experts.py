"""EXP3 with each expert as an arm."""

from offbandit.online.algorithm import Round
from offbandit.online.algorithms.exp4 import Exp4, ExpertWeights, choose, mix, penalise, rescale
from offbandit.online.compiled import step
from offbandit.online.experts import advised
from offbandit.online.problem import BanditProblem
from offbandit.online.sampling import random


@step
def update(state: ExpertWeights, now: Round, arm: int, probability: float, reward: float) -> None:
    """Which expert was followed is drawn only now, given the action. So the choice need not be remembered."""
    mix(state, now)
    left, expert = random(state.rng) * state.mass[arm], -1
    for each in range(len(state.weight)):
        share = state.weight[each] * advised(now.contexts, now.row, each, arm)
        if left >= 0 and share > 0:
            left, expert = left - share, each
    if expert >= 0:
        penalise(state, expert, (1 - reward) * state.mass[arm] / probability / state.weight[expert])
        rescale(state)


class Exp3Experts(Exp4):
    """Draw one expert and follow its advice. It is the baseline that shows what EXP4 gains by sharing feedback.

    Settings:
        class: a finite policy class whose members are the experts, as for exp4.
        eta: the learning rate η, by default √(ln M / (T M)).

    Choice:
        Draw expert i with probability P_i = w_i / Σ w, and then an action from its advice q_i.

    Update:
        w_i ← w_i · exp(−η (1 − r) / P_i), for that expert alone.

    Guarantee:
        Expected regret against the best expert is at most ln M / η + η T M / 2, on any sequence that is fixed in
        advance. It grows with √M, where that of EXP4 grows with √(ln M).

    References:
        Auer, Cesa-Bianchi, Freund and Schapire (2002), The nonstochastic multiarmed bandit problem.
    """

    steps = choose, update

    def measured_disagreement(self, problem: BanditProblem, over: str | None) -> float:
        return float(len(self.representation))
