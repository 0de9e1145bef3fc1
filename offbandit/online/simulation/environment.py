"""An environment is a table of contexts with every action's mean reward, and an order in which its rows come up."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from offbandit.arrays import Floats, Ints
from offbandit.logs.batch import Batch
from offbandit.logs.log import Log
from offbandit.logs.survey import Outcome
from offbandit.online.rewards import BERNOULLI, RewardDistribution
from offbandit.online.runs import CHUNK_ROUNDS
from offbandit.policies.base import Policy

ALL = "all"  # the class of all policies, whose best plays the best action in every round


@dataclass(frozen=True)
class RoundProcess:
    """How rounds are drawn from an environment's table. This base draws rows independently, with Bernoulli rewards.

    Attributes:
        definition: regret is against the best policy in expectation if "stochastic", or in hindsight if "adversarial".
        independent: rounds are independent and identically distributed, as some bounds assume.
    """

    definition = "stochastic"
    independent = True

    def order(self, rows: int, horizon: int, rng: np.random.Generator) -> Iterator[Ints]:
        """The index of the row that comes up in each round, in chunks, for a table of so many `rows`."""
        for start in range(0, horizon, CHUNK_ROUNDS):
            yield rng.integers(0, rows, min(CHUNK_ROUNDS, horizon - start))

    def rewards(self, means: Floats, horizon: int, rng: np.random.Generator) -> RewardDistribution:
        """The distribution of rewards for one run, given the table's (rows, actions) means."""
        return RewardDistribution(means, BERNOULLI)

    def outcome(self, of_means: Outcome) -> Outcome:
        """What a log of the drawn rewards would show, given what the table of means does."""
        level = of_means.utility(of_means.mean)
        return replace(of_means, deviation=of_means.span * math.sqrt(level * (1 - level)))

    def with_offers(self, batch: Batch) -> Batch:
        """The whole table, with the actions that each row offers."""
        return batch


@dataclass(frozen=True)
class Environment:
    """A table of contexts and mean rewards, how rounds are drawn from it, and its defaults for a simulation."""

    log: Log
    process: RoundProcess
    policy_class: str  # for greedy and explore-exploit
    against: str  # the class whose best policy regret is measured against
    algorithms: tuple[str, ...]  # run when none is named
    experts: dict[str, Policy] = field(default_factory=dict)
    lipschitz: float | None = None
    is_data: bool = False  # the rows are the user's data, so a model must not be trained on those that are played
