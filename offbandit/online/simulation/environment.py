"""An environment is a table of contexts with every action's mean reward, and an order in which its rows come up."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from offbandit.arrays import Floats, Ints
from offbandit.logs.log import Log
from offbandit.online.payoffs import COINS, Payoffs
from offbandit.online.runs import STRETCH
from offbandit.policies.base import Policy

ALL = "all"  # the class of all policies, whose best plays the best action in every round


@dataclass(frozen=True)
class World:
    """How rounds are drawn: here independently, with rewards of 0 or 1."""

    definition = "stochastic"
    independent = True

    def order(self, rows: int, horizon: int, rng: np.random.Generator) -> Iterator[Ints]:
        for start in range(0, horizon, STRETCH):
            yield rng.integers(0, rows, min(STRETCH, horizon - start))

    def payoffs(self, means: Floats, horizon: int, rng: np.random.Generator) -> Payoffs:
        return Payoffs(means, COINS)


@dataclass(frozen=True)
class Environment:
    log: Log
    world: World
    policy_class: str  # for greedy and explore-exploit
    against: str  # the class whose best policy sets the standard
    algorithms: tuple[str, ...]  # run when none is named
    experts: dict[str, Policy] = field(default_factory=dict)
    lipschitz: float | None = None
    is_data: bool = False  # its rows are the user's: finite, and not to be both trained on and played
