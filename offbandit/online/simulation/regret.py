"""Regret: the total reward of the best policy of a class, less the total that an algorithm earned.

Both totals are of mean rewards, which leaves the expected regret the same and makes it less noisy.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offbandit.arrays import Floats, Ints, total_by
from offbandit.engine import Watch
from offbandit.errors import InputError
from offbandit.logs.batch import Batch
from offbandit.online.algorithm import Algorithm
from offbandit.online.deployment import Deployment
from offbandit.online.experts import Experts
from offbandit.online.loops import Trajectory
from offbandit.online.problem import BanditProblem
from offbandit.online.representations import ALL_POLICIES, Discretisation, Representation
from offbandit.online.rewards import RewardDistribution, height
from offbandit.online.sampling import generator
from offbandit.online.simulation.environment import ALL, RoundProcess


def comparator_class(spec: str, problem: BanditProblem) -> Representation:
    """The class of policies that the option `against` names."""
    if spec == ALL:
        return ALL_POLICIES
    if problem.log.roles.action_range:
        raise InputError(f"On a line, regret is against the best point. Leave out `against={spec!r}`.")
    if (members := problem.members(problem.policy_class(spec))) is None:
        raise InputError(
            f"`against` needs a class whose best policy is known exactly, which {spec} is not. "
            f"Use {ALL}, constant, table:by=COL or finite."
        )
    return members


@dataclass(frozen=True)
class Comparator:
    """What the best policy of a class earns: the sum of `by_row` over the rounds so far, plus `hindsight`."""

    by_row: Floats  # (rows,): in a stochastic environment, its mean reward in each row; otherwise 0
    hindsight: Floats  # (stages,): in an adversarial one, the best total up to the end of each stage; otherwise 0

    @classmethod
    def of(
        cls, policies: Representation, batch: Batch, means: Floats, process: RoundProcess, ends: Ints
    ) -> "Comparator":
        """Find the best policy: by its mean if rounds are stochastic, else anew on the rounds up to each of `ends`."""
        if process.definition == "stochastic":
            return cls(policies.best(batch, means, np.ones(len(batch))), np.zeros(len(ends)))
        counts, done = np.zeros((len(ends), len(batch))), 0
        for rows in process.order(len(batch), int(ends[-1]), np.random.default_rng(0)):
            stage = ends.searchsorted(np.arange(done, done := done + len(rows)), side="right")
            counts += total_by(stage * len(batch) + rows, None, counts.size).reshape(counts.shape)
        best = [so_far @ policies.best(batch, means, so_far) for so_far in counts.cumsum(axis=0)]
        return cls(np.zeros(len(batch)), np.array(best))

    def reaches(self, other: "Comparator") -> bool:
        """Whether this policy earns at least as much as the other, up to rounding."""
        return bool((self.by_row.mean() + self.hindsight >= other.by_row.mean() + other.hindsight - 1e-12).all())


def proved_bound(
    algorithm: Algorithm, best_policy: Comparator, batch: Batch, means: Floats, process: RoundProcess, ends: Ints
) -> Floats | None:
    """The algorithm's regret bound at each of `ends`, or None where it does not apply.

    It applies if the algorithm forgets nothing, the rounds meet its assumptions, and its own class holds a policy that
    is as good as `best_policy`.
    A round adds at most 1 to the regret, so the bound is capped at the number of rounds.
    """
    bound, comparators = algorithm.bound(ends.astype(np.float64), int(ends[-1])), algorithm.comparators
    if bound is None or algorithm.forgetting or (algorithm.independent and not process.independent):
        return None
    if comparators is ALL_POLICIES:
        return np.minimum(bound, ends)
    comparable = isinstance(comparators, Discretisation | Experts) and batch.point is None
    covers = comparable and Comparator.of(comparators, batch, means, process, ends).reaches(best_policy)
    return np.minimum(bound, ends) if covers else None


@dataclass(frozen=True)
class Simulation:
    """The runs of a simulation. Runs of one number meet the same contexts, whatever the algorithm."""

    algorithms: dict[str, Algorithm]
    process: RoundProcess
    batch: Batch  # the environment's whole table
    contexts: dict[Representation, Any]
    means: Floats  # (rows, actions), scaled to [0, 1]
    best_policy: Comparator
    ends: Ints  # the rounds at which regret is read; the last is the horizon
    seed: int
    deployment: Deployment

    def play(
        self, algorithm: Algorithm, number: int, draws: int = 1
    ) -> Iterator[tuple[RewardDistribution, Ints, Trajectory]]:
        """Make one run. For each chunk of rounds, yield the run's rewards, the rows that came up, and what happened."""
        horizon, rng = int(self.ends[-1]), np.random.default_rng([self.seed, 2, number])
        rewards, reward_rng = self.process.rewards(self.means, horizon, rng), generator(self.seed, number, "nature")
        run = self.deployment.run(algorithm, horizon, self.seed, number)
        batch, contexts = replace(self.batch, rewards=rewards.means), self.contexts[algorithm.representation]
        for rows in self.process.order(len(batch), horizon, rng):
            yield rewards, rows, run.play(batch, contexts, rewards, rows, reward_rng, draws)

    def regret(self, algorithm: Algorithm, number: int, watch: Watch) -> Floats:
        """(stages,): the regret of one run at each of `ends`."""
        regret, done = self.best_policy.hindsight.copy(), 0
        for rewards, rows, trajectory in self.play(algorithm, number):
            tent = rewards.tent
            best = height(tent, tent.peak) if tent.slope else self.best_policy.by_row[rows]
            so_far = np.concatenate([[0.0], np.cumsum(best - trajectory.mean)])
            regret += so_far[np.clip(self.ends - done, 0, len(rows))]
            done += len(rows)
            watch.advance(len(rows))
        return regret

    def regrets(self, runs: Sequence[tuple[str, int]], watch: Watch) -> list[Floats]:
        """The regret for each algorithm's name and run number."""
        return [self.regret(self.algorithms[name], number, watch) for name, number in runs]
