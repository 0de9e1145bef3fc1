"""Follow the leader: play the policy with the highest total reward on all earlier rounds.

It needs every action's reward. On a bandit log it is fed each row's `ips` scores instead, so it shows what learning
from that log would earn, and is not an explorer that could be deployed.
"""

import math
from typing import ClassVar, NamedTuple

import numpy as np

from offbandit.arrays import Floats, Hashes
from offbandit.learning.settings import Setting, inner_spec, real
from offbandit.online.advice import Experts, advised, follow
from offbandit.online.algorithm import DELTA, Algorithm, Player, Round
from offbandit.online.algorithms import refitting
from offbandit.online.arena import Arena
from offbandit.online.compiled import step
from offbandit.online.views import Grouping

MEMORY = 100_000  # the latest rows, on which a class that is not finite is refitted
FIRST_FIT = 8


class Totals(NamedTuple):
    earned: Floats  # (contexts, actions), or (1, experts)


@step
def choose_in_context(state: Totals, now: Round, rng: Hashes) -> tuple[int, float]:
    earned, leader, best = state.earned[now.seen[now.row]], 0, -math.inf
    for arm in range(len(earned)):
        if now.offered[arm] and earned[arm] > best:
            leader, best = arm, earned[arm]
    return leader, 1.0


@step
def credit_in_context(state: Totals, now: Round, arm: int, probability: float, reward: float) -> None:
    state.earned[now.seen[now.row], arm] += reward / probability


@step
def choose_expert(state: Totals, now: Round, rng: Hashes) -> tuple[int, float]:
    earned, leader = state.earned[0], 0
    for expert in range(len(earned)):
        leader = expert if earned[expert] > earned[leader] else leader
    return follow(now.seen, now.row, leader, rng)


@step
def credit_experts(state: Totals, now: Round, arm: int, probability: float, reward: float) -> None:
    for expert in range(state.earned.shape[1] if reward else 0):
        state.earned[0, expert] += advised(now.seen, now.row, expert, arm) * reward / probability


class Greedy(Algorithm):
    """A finite class keeps running totals, and so finds its leader in every round. Others refit as rounds grow."""

    settings: ClassVar[dict[str, Setting]] = {"class": inner_spec(), "growth": real(1.5, 1, 100)}
    informed = independent = True

    def __init__(self, arena: Arena, over: str | None, growth: float) -> None:
        self.policy_class, self.growth, self.actions = arena.policy_class(over), growth, arena.actions
        self.view = arena.members(self.policy_class) or refitting.ClassColumns(self.policy_class)
        self.shape: tuple[int, int] | None = None
        if isinstance(self.view, Grouping):
            self.steps, self.shape = (choose_in_context, credit_in_context), (self.view.count, arena.actions)
        elif isinstance(self.view, Experts):
            self.steps, self.shape = (choose_expert, credit_experts), (1, len(self.view))
        else:
            self.steps = refitting.choose, refitting.note

    @property
    def footprint(self) -> int:
        return math.prod(self.shape or (MEMORY, self.actions + len(self.view.columns)))

    def start(self, horizon: int, rng: Hashes) -> Player:
        if self.shape:
            return Player(Totals(np.zeros(self.shape)))
        return refitting.Refitting(self.policy_class, self._next_fit, informed=True, memory=MEMORY)

    def bound(self, rounds: Floats, horizon: int) -> Floats | None:
        """The leader after t rounds is within 2 √(ln(2|Π|T/δ) / 2t) of the best, and Σ 1/√t ≤ 2 √T."""
        if not self.shape:
            return None
        log_size = self.shape[0] * math.log(self.shape[1])
        return np.asarray(1 + 2 * np.sqrt(2 * rounds * (log_size + math.log(2 * horizon / DELTA))))

    def tuning(self, horizon: int) -> str:
        return f"class {self.policy_class.name}"

    def _next_fit(self, rounds: int) -> int:
        return max(round(rounds * self.growth), rounds + 1, FIRST_FIT)
