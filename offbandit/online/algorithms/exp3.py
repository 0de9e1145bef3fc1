"""EXP3: play in proportion to exp(−η L), where L sums unbiased estimates of an arm's losses.

A context cannot know how many rounds it will get, so η = √(ln K / (t K)) falls with its own count t. An arm that is
not on offer stands for playing any that is.
"""

import math
from typing import NamedTuple

import numpy as np

from offbandit.arrays import Floats, Hashes
from offbandit.online.algorithm import Player, Round
from offbandit.online.algorithms.counting import PerContext
from offbandit.online.chance import draw, total
from offbandit.online.compiled import step


class Losses(NamedTuple):
    loss: Floats  # (contexts, arms)
    rounds: Floats  # (contexts,)
    odds: Floats  # (arms,), scratch


@step
def exponential_odds(loss: Floats, eta: float, odds: Floats) -> float:
    """Set the odds to exp(−η (L − least L)), and return that least."""
    least = math.inf
    for arm in range(len(loss)):
        least = min(least, loss[arm])
    for arm in range(len(loss)):
        odds[arm] = math.exp(-eta * (loss[arm] - least))
    return least


@step
def draw_on_offer(odds: Floats, now: Round, rng: Hashes) -> tuple[int, float]:
    """The odds of arms that are not on offer are shared among those that are."""
    spare = 0.0
    for arm in range(len(odds)):
        spare += 0.0 if now.offered[arm] else odds[arm]
    if spare:
        share = spare / total(now.offered)
        for arm in range(len(odds)):
            odds[arm] = odds[arm] + share if now.offered[arm] else 0.0
    return draw(odds, rng)


@step
def charge(loss: Floats, now: Round, played: int, estimate: float) -> None:
    loss[played] += estimate
    offers = total(now.offered)
    for arm in range(len(loss) if offers < len(loss) else 0):
        loss[arm] += 0.0 if now.offered[arm] else estimate / offers


@step
def choose(state: Losses, now: Round, rng: Hashes) -> tuple[int, float]:
    context, arms = now.seen[now.row], len(state.odds)
    eta = math.sqrt(math.log(arms) / ((state.rounds[context] + 1) * arms))
    exponential_odds(state.loss[context], eta, state.odds)
    return draw_on_offer(state.odds, now, rng)


@step
def update(state: Losses, now: Round, arm: int, probability: float, reward: float) -> None:
    context = now.seen[now.row]
    state.rounds[context] += 1
    charge(state.loss[context], now, arm, (1 - reward) / probability)


class Exp3(PerContext):
    steps = choose, update
    independent = False

    def start(self, horizon: int, rng: Hashes) -> Player:
        return Player(Losses(np.zeros((self.view.count, self.arms)), np.zeros(self.view.count), np.zeros(self.arms)))

    def bound(self, rounds: Floats, horizon: int) -> Floats:
        return np.asarray(2 * np.sqrt(self.cells * rounds * math.log(self.arms)))
