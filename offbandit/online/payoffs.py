"""The rewards of a world that can answer any action."""

from typing import NamedTuple

import numpy as np

from offbandit.arrays import Floats, Hashes
from offbandit.online.chance import random
from offbandit.online.compiled import step

COINS = np.empty(0)
NO_NOISE = np.zeros(1)


class Tent(NamedTuple):
    """A mean reward over [0, 1] that is flat but for one peak."""

    peak: float = 0.0
    width: float = 0.0  # from the peak to its foot
    slope: float = 0.0  # 0 where the actions are not numbers
    floor: float = 0.0
    reduced: bool = False  # play through the reduction to a bandit


class Payoffs(NamedTuple):
    means: Floats  # (rows, actions)
    noise: Floats  # one of these is added to the mean; with none, the reward is 0 or 1
    tent: Tent = Tent()


@step
def coin(mean: float, rng: Hashes) -> float:
    return 1.0 if random(rng) < mean else 0.0


@step
def realised(payoffs: Payoffs, mean: float, rng: Hashes) -> float:
    if not len(payoffs.noise):
        return coin(mean, rng)
    noise: float = payoffs.noise[int(random(rng) * len(payoffs.noise))]
    return min(max(mean + noise, 0.0), 1.0)


@step
def height(tent: Tent, point: float) -> float:
    return tent.floor + tent.slope * max(tent.width - abs(point - tent.peak), 0.0)


@step
def on_line(tent: Tent, point: float, rng: Hashes) -> tuple[float, float]:
    """The mean reward of what is played, and the reward that the algorithm is told.

    The reduction solves the bandit on the candidates 0, 2ε, 4ε, … with an algorithm for the line. It plays the
    candidate nearest the point, and passes back the real reward with probability 1 − distance / ε, else a fair coin.
    The algorithm then sees the tent exactly, and the bandit earns at least what the algorithm does.
    """
    spacing = 2 * tent.width
    played = spacing * min(int(point / spacing + 0.5), int(1 / spacing + 1e-9)) if tent.reduced else point
    mean = height(tent, played)
    reward = coin(mean, rng)
    return mean, reward if random(rng) < 1 - abs(point - played) / tent.width else coin(0.5, rng)
