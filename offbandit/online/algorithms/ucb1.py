"""Play the arm with the highest mean + √(2 ln t / n), where t counts all pulls and n the arm's own."""

import math

import numpy as np

from offbandit.arrays import Floats, Hashes
from offbandit.online.algorithm import Round
from offbandit.online.algorithms.counting import Counts, PerContext, count
from offbandit.online.compiled import step


@step
def index(mean: float, pulls: float, log_rounds: float) -> float:
    return mean + math.sqrt(2 * log_rounds / pulls) if pulls else math.inf


@step
def choose(state: Counts, now: Round, rng: Hashes) -> tuple[int, float]:
    context = now.seen[now.row]
    log_rounds, leader, best = math.log(max(state.rounds[context], 1.0)), 0, -math.inf
    for arm in range(len(now.offered)):
        hope = index(state.mean[context, arm], state.pulls[context, arm], log_rounds)
        if now.offered[arm] and hope > best:
            leader, best = arm, hope
    return leader, 1.0


class UCB1(PerContext):
    steps = choose, count

    def bound(self, rounds: Floats, horizon: int) -> Floats:
        """An arm with gap Δ is pulled at most 8 ln T / Δ² + 1 + π²/3 times on average; then Cauchy–Schwarz."""
        return np.asarray(np.sqrt(self.cells * rounds * (8 * np.log(rounds) + 1 + math.pi**2 / 3)))
