"""Thompson sampling: play the arm with the highest draw from Beta(1 + Σ r, 1 + Σ (1 − r))."""

import math

from offbandit.arrays import Hashes
from offbandit.online.algorithm import Round
from offbandit.online.algorithms.counting import Counts, PerContext, count
from offbandit.online.chance import gamma
from offbandit.online.compiled import step


@step
def choose(state: Counts, now: Round, rng: Hashes) -> tuple[int, float]:
    context, leader, best = now.seen[now.row], 0, -1.0
    for arm in range(len(now.offered)):
        if now.offered[arm]:
            pulls, mean = state.pulls[context, arm], state.mean[context, arm]
            odds = gamma(1 + pulls * mean, rng) / gamma(1 + pulls * (1 - mean), rng)  # of a draw from the Beta
            if odds > best:
                leader, best = arm, odds
    return leader, math.nan


class Thompson(PerContext):
    steps = choose, count
