"""The zooming algorithm, for an action that is a real number."""

import math
from typing import ClassVar, NamedTuple

import numpy as np

from offbandit.arrays import Floats, Hashes, Ints
from offbandit.online.algorithm import Algorithm, OnlineLearner, Round
from offbandit.online.compiled import step
from offbandit.online.feedback import summed
from offbandit.online.problem import MAX_ACTIONS, BanditProblem
from offbandit.specs import Setting, positive

_MARGIN = 1e-12  # a step just past a ball's edge, so that rounding cannot leave the point inside it


class ActiveArms(NamedTuple):
    """The arms made so far. The arrays have room for more, and only their first `active[0]` entries are in use."""

    point: Floats
    pulls: Floats
    earned: Floats
    radius: Floats
    active: Ints  # (1,): how many arms there are so far
    log_horizon: float
    lipschitz: float


@step
def choose(state: ActiveArms, now: Round, rng: Hashes) -> tuple[int, float]:
    leader, best = 0, -math.inf
    for arm in range(state.active[0]):
        upper_bound = state.earned[arm] / max(state.pulls[arm], 1e-300) + 2 * state.radius[arm]
        if upper_bound > best:
            leader, best = arm, upper_bound
    return leader, 1.0


@step
def covering(state: ActiveArms, point: float) -> int:
    """An arm that covers the point, or −1."""
    for arm in range(state.active[0]):
        if state.lipschitz * abs(point - state.point[arm]) <= state.radius[arm]:
            return arm
    return -1


@step
def cover(state: ActiveArms, start: float, end: float, side: float) -> None:
    """Walk from `start` to `end`, in the direction `side` (±1), and put a new arm on any point that no ball covers."""
    point = start + side * _MARGIN
    while side * (end - point) >= 0 and 0 <= point <= 1 and state.active[0] < len(state.point):
        arm = covering(state, point)
        if arm < 0:
            arm = state.active[0]
            state.point[arm], state.active[0] = point, arm + 1
        point = state.point[arm] + side * (state.radius[arm] / state.lipschitz + _MARGIN)


@step
def update(state: ActiveArms, now: Round, arm: int, probability: float, reward: float) -> None:
    """The arm's ball shrinks, so the strips that it has left on either side may need new arms."""
    before = state.radius[arm] / state.lipschitz
    state.pulls[arm] += 1
    state.earned[arm] += reward
    state.radius[arm] = math.sqrt(state.log_horizon / (state.pulls[arm] + 1))
    after = state.radius[arm] / state.lipschitz
    for side in (-1.0, 1.0):
        cover(state, state.point[arm] + side * after, state.point[arm] + side * before, side)


@step
def refresh(state: ActiveArms) -> None:
    """Forgetting only widens the balls, so the line stays covered."""
    for arm in range(state.active[0]):
        state.radius[arm] = math.sqrt(state.log_horizon / (state.pulls[arm] + 1))


class Zooming(Algorithm):
    """Keep a grid on the action's range, scaled to [0, 1], that grows finer only where rewards are high.

    Settings:
        lipschitz: L, the most that the mean reward changes per unit of action.

    Choice:
        argmax_a μ_a + 2 r_a, where an arm that has been played n_a times has the radius r_a = √(ln T / (n_a + 1)).

    Update:
        The count n_a and the mean reward μ_a of the arm played. An arm covers the points within r_a / L of it, and any
        point that is left uncovered becomes a new arm.

    Guarantee:
        No bound is reported. For independent rounds with an L-Lipschitz mean, the paper proves regret of order T^((d +
        1) / (d + 2)) up to logarithms. The zooming dimension d is at most 1 on a line.

    References:
        Kleinberg, Slivkins and Upfal (2008), Multi-armed bandits in metric spaces.
    """

    settings: ClassVar[dict[str, Setting]] = {"lipschitz": positive(None, 1e12)}
    steps = choose, update
    refresh = staticmethod(refresh)
    continuous = True

    def __init__(self, problem: BanditProblem, lipschitz: float | None) -> None:
        problem.line("zooming")
        self.lipschitz = problem.lipschitz_or_default(lipschitz)

    def start(self, horizon: int, rng: Hashes) -> OnlineLearner:
        log_horizon = math.log(max(horizon, 2))
        first = min(math.ceil(self.lipschitz / (2 * math.sqrt(log_horizon))), MAX_ACTIONS)  # enough to cover [0, 1]
        # A new arm lies outside every ball, so the smallest possible radius limits how many there can be.
        room = min(first + 2 + math.ceil(self.lipschitz * math.sqrt((horizon + 1) / log_horizon)), MAX_ACTIONS)
        point, (sums, (pulls, earned)) = np.full(room, np.nan), summed((room,), (room,))
        point[:first] = (np.arange(first) + 0.5) / first
        radius = np.full(room, math.sqrt(log_horizon))
        return OnlineLearner(
            ActiveArms(point, pulls, earned, radius, np.array([first]), log_horizon, self.lipschitz), sums, point
        )
