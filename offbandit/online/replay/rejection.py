"""Replay by rejection sampling, which every method but `model` uses. The log streams past many runs at once.

A row whose action was logged with propensity p is kept with probability min(c / p, 1); this is called thinning. A kept
row becomes a round if the algorithm chooses its action. If c is at most every propensity, then whatever the algorithm
chooses, a row is accepted with probability p · c / p = c. So the accepted rounds are distributed as those of a live
run. With a larger c there are more rounds, but rarely logged actions are accepted too seldom.

It assumes that rows are independent, and that an action changes only its own row's reward.

References:
    Li, Chu, Langford and Wang (2011), Unbiased offline evaluation of contextual-bandit-based news article
        recommendation algorithms.
    Dudík, Erhan, Langford and Li (2012), Sample-efficient nonstationary policy evaluation for contextual bandits.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from offbandit.arrays import Bools, Floats, Hashes, Ints, total_by
from offbandit.engine import Watch, prefetched
from offbandit.logs.batch import Batch
from offbandit.logs.design import Design
from offbandit.logs.log import Log
from offbandit.online.algorithm import Algorithm
from offbandit.online.compiled import compiled, contiguous
from offbandit.online.deployment import Deployment
from offbandit.online.loops import LoggedRows, Totals
from offbandit.online.replay.intervals import GROUPS, Trace, groups
from offbandit.online.representations import Representation
from offbandit.online.rewards import NO_NOISE, RewardDistribution
from offbandit.online.runs import Run, stage_ends
from offbandit.online.sampling import generator, hash_to_unit, random
from offbandit.reward_models.crossfit import RewardModel

STAGES = 25  # the points of a learning curve


class Subsample(NamedTuple):
    """The rows that one run meets, when it needs only a share s of the log.

    Each unit is hashed to a position on a circle of length 1, and a run takes the units in an arc of length s. The
    seeds' arcs start at evenly spaced points, so that they overlap as little as they can.

    A resample imitates a fresh log instead. It has its own positions, and takes a unit twice with probability s²/2 and
    once with probability s − s². The number of copies then has both mean and variance s, as a Poisson count does.
    """

    share: float
    start: float  # the offset of the arc
    resampled: bool
    salt: Hashes  # (1,): seeds the hash that gives the positions
    rng: Hashes  # for thinning

    @classmethod
    def of(cls, seed: int, number: int, seeds: int, share: float) -> "Subsample":
        """The subsample of run `number`. Numbers from `seeds` upwards are the resamples."""
        resampled = number >= seeds
        salt = generator(seed, number if resampled else "all", "places")
        return cls(share, 0.0 if resampled else number / seeds, resampled, salt, generator(seed, number, "thinning"))

    def select(self, keys: Hashes, survival: Floats) -> tuple[Ints, Bools]:
        """The indexes of the rows that the run meets, in order, and whether each survives thinning.

        `keys` identifies each row's unit, and `survival` is its probability of being kept.
        """
        order, kept = np.empty(2 * len(keys), np.int64), np.empty(2 * len(keys), bool)
        count = compiled(_selection_loop)(self, keys, survival, order, kept)
        return order[:count], kept[:count]


def _selection_loop() -> Callable[[Subsample, Hashes, Floats, Ints, Bools], int]:
    def select_rows(subsample: Subsample, keys: Hashes, survival: Floats, order: Ints, kept: Bools) -> int:
        twice = subsample.share**2 / 2 if subsample.resampled else 0.0
        count, at_all = 0, subsample.share - twice
        for row in range(len(keys)):
            position = hash_to_unit(keys[row] * np.uint64(0x9E3779B97F4A7C15) + subsample.salt[0]) + subsample.start
            position -= position >= 1
            for _ in range(int(position < at_all) + int(position < twice)):
                order[count], kept[count] = row, survival[row] >= 1 or random(subsample.rng) < survival[row]
                count += 1
        return count

    return select_rows


@dataclass(frozen=True)
class RowStream:
    """The log's batches in the order of the replay."""

    log: Log
    columns: tuple[str, ...]
    shuffled: Batch | None = None  # the whole log in a random order, if its own order could not be used

    def batches(self, widest: Representation, wide: bool, skip: int = 0) -> Iterator[Batch]:
        """The rows after the first `skip`, in parts that are short enough for the `widest` representation."""
        if self.shuffled is not None:
            return widest.slices(self.shuffled.take(slice(skip, None)))
        whole = self.log.batches(self.columns, wide=wide or widest.width > 1, skip=skip)
        return (part for batch in whole for part in widest.slices(batch))


@dataclass(frozen=True)
class PreparedBatch(ABC):
    """A batch with all that runs need of it, computed once for all of them."""

    batch: Batch
    contexts: dict[Representation, Any]
    rows: LoggedRows
    survival: Floats  # (n,): c / p, the probability that each row survives thinning
    times: Floats  # see `Run`

    @abstractmethod
    def advance(self, run: Run, totals: Totals, order: Ints, kept: Bools) -> int:
        """Take a run through the rows in `order`, up to its horizon. Returns how many of them it went through."""


class BanditBatch(PreparedBatch):
    """Each row shows one action's reward, and becomes a round only if the algorithm chooses that action."""

    def advance(self, run: Run, totals: Totals, order: Ints, kept: Bools) -> int:
        contexts = self.contexts[run.algorithm.representation]
        return run.match(self.batch, contexts, self.rows, order, kept, totals, self.times)


@dataclass(frozen=True)
class FullInformationBatch(PreparedBatch):
    """Each row shows every action's reward, so every kept row becomes a round."""

    rewards: RewardDistribution

    def advance(self, run: Run, totals: Totals, order: Ints, kept: Bools) -> int:
        first, used = run.rounds, np.flatnonzero(kept)[: run.horizon - run.rounds]
        rows = order[used]
        contexts = self.contexts[run.algorithm.representation]
        trajectory = run.play(self.batch, contexts, self.rewards, rows, run.rng, times=self.times)
        add_rounds(totals, first, self.rows.group[rows], trajectory.reward)
        totals.parts[:] += self.rows.parts[:, rows, trajectory.action].sum(axis=1)
        return int(used.max(initial=-1)) + 1


def new_totals(horizon: int, parts: int = 0) -> Totals:
    """The totals of a run that has played no rounds."""
    edges = stage_ends(horizon, STAGES)
    scores, weights = np.zeros((2, len(edges), GROUPS))
    return Totals(edges, scores, weights, np.array([0, 0, -1]), np.zeros(1), np.zeros(parts), np.zeros(2))


def parts_of(batch: Batch, design: Design, model: RewardModel | None) -> Floats:
    """(2, n, K): what a round counts in the gross and in the cost, for each action. Empty if the reward is no net.

    With a model the gross is doubly robust. Without one it is the reward shown, since only matching rows become rounds.
    """
    shape, pricing = (len(batch), len(batch.actions)), batch.pricing
    if pricing is None:
        return np.empty((0, *shape))
    gross = design.observed(batch, pricing.gross)
    gross = design.score_matrix(batch, gross, model.priced(None).table(batch)) if model else gross.reshape(shape[0], -1)
    return np.array([np.broadcast_to(each, shape) for each in (gross, pricing.costs.table(batch.frame, batch.actions))])


def add_rounds(totals: Totals, first: int, group: Ints, scores: Floats) -> None:
    """Add the scores of consecutive rounds, where `first` rounds had been played before them."""
    cell = totals.edges.searchsorted(np.arange(first, first + len(group)), side="right") * GROUPS + group
    for table, values in ((totals.scores, scores), (totals.weights, None)):
        table += total_by(cell, values, table.size).reshape(table.shape)


@dataclass(frozen=True)
class RejectionSampler:
    """Replays every algorithm to one horizon. With a `model`, every row is scored doubly robustly."""

    stream: RowStream
    algorithms: dict[str, Algorithm]
    model: RewardModel | None
    acceptance: float  # c: a row survives thinning with probability c × its sample weight / p
    horizon: int
    share: float  # the share of the log that one run needs
    seeds: int
    seed: int
    deployment: Deployment

    def traces(self, numbers: Sequence[int], watch: Watch) -> list[dict[str, Trace]]:
        """For each run number, the trace of every algorithm. Runs of one number meet the same rows."""
        subsamples = [Subsample.of(self.seed, number, self.seeds, self.share) for number in numbers]
        tables = [{name: self._started(algorithm, n) for name, algorithm in self.algorithms.items()} for n in numbers]
        representations = list({algorithm.representation: None for algorithm in self.algorithms.values()})
        widest = max(representations, key=lambda each: each.width)
        batches = self.stream.batches(widest, wide=bool(self.model or self.stream.log.costs))
        prepared_batches = (self._prepare(batch, representations) for batch in batches)
        ends, start = dict[Run, int](), 0
        # A single run leaves a core free to prepare the next batch.
        for prepared in prefetched(prepared_batches) if self.seeds == 1 else prepared_batches:
            keys = contiguous(prepared.batch.key, np.uint64)
            for subsample, table in zip(subsamples, tables, strict=True):
                order, kept = subsample.select(keys, prepared.survival)
                for run, totals in table.values():
                    if used := prepared.advance(run, totals, order, kept):
                        ends[run] = start + int(order[used - 1]) + 1
                watch.advance(len(keys))
            start += len(keys)
            if all(run.rounds == self.horizon for table in tables for run, _ in table.values()):
                break
        return [
            {
                name: Trace(own.scores, own.weights, run.rounds, ends.get(run, 0), own.parts, own.missing)
                for name, (run, own) in table.items()
            }
            for table in tables
        ]

    def _started(self, algorithm: Algorithm, number: int) -> tuple[Run, Totals]:
        totals = new_totals(self.horizon, len(self.stream.log.own_metrics) - 1)
        return self.deployment.run(algorithm, self.horizon, self.seed, number), totals

    def _prepare(self, batch: Batch, representations: list[Representation]) -> PreparedBatch:
        log, weight = self.stream.log, contiguous(batch.row_weight)
        utility, propensity = log.reward.utility, batch.propensity / weight
        predicted = np.empty((0, 0)) if self.model is None else contiguous(utility(self.model.table(batch)))
        action, reward = contiguous(batch.action, np.int64), utility(batch.reward)
        parts = parts_of(batch, log.design, self.model)
        contexts, survival = {each: each(batch) for each in representations}, self.acceptance / propensity
        times, missing = self.deployment.times(batch), np.maximum(survival - 1, 0)
        rows = LoggedRows(
            action, reward, propensity, weight, groups(batch), predicted, len(batch.actions), missing, parts
        )
        if log.design.has_logging_policy:
            return BanditBatch(batch, contexts, rows, survival, times)
        rewards = contiguous(utility(log.design.observed(batch, log.reward.name)))
        return FullInformationBatch(batch, contexts, rows, survival, times, RewardDistribution(rewards, NO_NOISE))
