"""What the context-free algorithms share: a copy for each context, and the count and mean of each arm's rewards."""

import copy
from typing import ClassVar, NamedTuple, Self

import numpy as np

from offbandit.arrays import Floats, Hashes
from offbandit.learning.settings import Setting, names
from offbandit.online.algorithm import Algorithm, Player, Round
from offbandit.online.arena import Arena
from offbandit.online.compiled import step
from offbandit.online.views import Grouping


class Counts(NamedTuple):
    pulls: Floats  # (contexts, arms)
    mean: Floats  # (contexts, arms)
    rounds: Floats  # (contexts,)
    parameter: float


@step
def count(state: Counts, now: Round, arm: int, probability: float, reward: float) -> None:
    context = now.seen[now.row]
    state.rounds[context] += 1
    state.pulls[context, arm] += 1
    state.mean[context, arm] += (reward - state.mean[context, arm]) / state.pulls[context, arm]


class PerContext(Algorithm):
    """Each context's copy sees only its own T_x rounds. Regrets add, and Σ √T_x ≤ √(|X| T)."""

    settings: ClassVar[dict[str, Setting]] = {"by": names()}
    view: Grouping
    independent = True

    def __init__(self, arena: Arena, by: tuple[str, ...]) -> None:
        self.view, self.arms = arena.contexts(by), arena.actions

    @property
    def cells(self) -> int:
        """|X| K"""
        return self.view.count * self.arms

    @property
    def footprint(self) -> int:
        return 2 * self.cells

    def with_arms(self, arms: int) -> Self:
        resized = copy.copy(self)
        resized.arms = arms
        return resized

    def parameter(self, horizon: int) -> float:
        return 0.0

    def start(self, horizon: int, rng: Hashes) -> Player:
        pulls, mean = np.zeros((2, self.view.count, self.arms))
        return Player(Counts(pulls, mean, np.zeros(self.view.count), self.parameter(horizon)))
