"""The runs of a simulation. Those with one number meet the same contexts, whatever the algorithm."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offbandit.arrays import Floats, Ints
from offbandit.engine import Watch
from offbandit.logs.batch import Batch
from offbandit.online.algorithm import Algorithm
from offbandit.online.chance import generator
from offbandit.online.loops import Moves
from offbandit.online.payoffs import Payoffs, height
from offbandit.online.runs import Run
from offbandit.online.simulation.environment import World
from offbandit.online.simulation.regret import Standard
from offbandit.online.views import View


@dataclass(frozen=True)
class Trials:
    algorithms: dict[str, Algorithm]
    world: World
    batch: Batch  # the environment's whole table
    seen: dict[View, Any]
    means: Floats
    standard: Standard
    ends: Ints
    seed: int

    def moves(self, algorithm: Algorithm, number: int, draws: int = 1) -> Iterator[tuple[Payoffs, Ints, Moves]]:
        """Stretch by stretch: the rows that came up, and what happened."""
        horizon, rng = int(self.ends[-1]), np.random.default_rng([self.seed, 2, number])
        payoffs, nature = self.world.payoffs(self.means, horizon, rng), generator(self.seed, number, "nature")
        run = Run(algorithm, horizon, generator(self.seed, number, "algorithm"))
        batch = replace(self.batch, rewards=payoffs.means)
        for rows in self.world.order(len(batch), horizon, rng):
            yield payoffs, rows, run.play(batch, self.seen[algorithm.view], payoffs, rows, nature, draws)

    def regret(self, algorithm: Algorithm, number: int, watch: Watch) -> Floats:
        """At the end of each stage."""
        regret, done = self.standard.hindsight.copy(), 0
        for payoffs, rows, moves in self.moves(algorithm, number):
            tent = payoffs.tent
            best = height(tent, tent.peak) if tent.slope else self.standard.by_row[rows]
            so_far = np.concatenate([[0.0], np.cumsum(best - moves.mean)])
            regret += so_far[np.clip(self.ends - done, 0, len(rows))]
            done += len(rows)
            watch.advance(len(rows))
        return regret

    def regrets(self, runs: Sequence[tuple[str, int]], watch: Watch) -> list[Floats]:
        return [self.regret(self.algorithms[name], number, watch) for name, number in runs]
