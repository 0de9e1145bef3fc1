"""One run of an algorithm, driven through a compiled loop in chunks; and many runs, spread over cores or a cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from scipy.special import stdtrit

from offbandit.arrays import Bools, Floats, Hashes, Ints
from offbandit.engine import Cluster, Engine, Watch
from offbandit.errors import InputError
from offbandit.logs.batch import Batch
from offbandit.online.algorithm import NEVER, Algorithm
from offbandit.online.feedback import HEAD, IMMEDIATE, LEARNED, TAIL, Queue, Timing
from offbandit.online.loops import LoggedRows, RunState, Totals, Trajectory, replay_loop, simulation_loop
from offbandit.online.rewards import BERNOULLI, RewardDistribution

Item = TypeVar("Item")
Output = TypeVar("Output")

MAX_ROUNDS = 10**10
MAX_PENDING_CELLS = 1 << 27  # rounds that wait for their reward, times the numbers in the context of each
NO_TIMES = np.zeros(1)
CHUNK_ROUNDS = 1 << 15  # simulated rounds between reports of progress, since a compiled loop cannot be interrupted


class Run:
    """One run of an algorithm. `rounds` counts the rounds played so far, out of `horizon`.

    Each method takes a batch with `contexts`, which is that batch in the algorithm's representation. `times` gives each
    of its rows' time in seconds, where the timing needs that.
    """

    def __init__(self, algorithm: Algorithm, horizon: int, rng: Hashes, timing: Timing = IMMEDIATE) -> None:
        self.algorithm, self.horizon, self.rng = algorithm, horizon, rng
        self.learner, self.rounds = algorithm.start(horizon, rng), 0
        self.queue, self.memory = Queue.empty(timing), algorithm.forgetting.memory(self.learner.sums)
        self._batch: Batch | None = None  # that the queue's rows are of
        self._carried: tuple[Batch, Any] | None = None  # earlier rows whose feedback is pending, with their contexts

    @property
    def learned(self) -> int:
        """The rounds whose feedback the algorithm has had, those of a warm start included."""
        return int(self.queue.cursor[LEARNED])

    def play(
        self,
        batch: Batch,
        contexts: Any,
        rewards: RewardDistribution,
        rows: Ints,
        reward_rng: Hashes,
        draws: int = 1,
        times: Floats = NO_TIMES,
    ) -> Trajectory:
        """Simulate one round on each of these rows of the batch.

        Args:
            rewards: the distribution of each action's reward in each row of the batch.
            rows: (rounds,), the row that comes up in each round.
            reward_rng: the generator from which rewards are drawn.
            draws: how often to ask an algorithm that gives no probability, in order to find one.
        """
        trajectory, done = Trajectory(np.empty(len(rows), np.int64), *np.empty((4, len(rows)))), 0
        while done < len(rows):
            self.resume()
            with self._chunk(batch, contexts, len(rows) - done, times) as run:
                written, loop = Trajectory._make(column[done:] for column in trajectory), self._simulation
                played = loop(run, rewards, rows[done:], written, reward_rng, draws, self.rounds)
            self.rounds, done = self.rounds + played, done + played
        return trajectory

    def match(
        self,
        batch: Batch,
        contexts: Any,
        rows: LoggedRows,
        order: Ints,
        kept: Bools,
        totals: Totals,
        times: Floats = NO_TIMES,
    ) -> int:
        """Replay logged rows up to the horizon, adding to `totals`. Returns how many of `order` it went through.

        `order` indexes the rows of the batch that this run meets, and `kept` says which of those survived thinning.
        """
        algorithm, given = self.algorithm, len(order)
        waits = (
            not (algorithm.representation.columns or algorithm.full_information or len(rows.predicted))
            and batch.available is None
        )
        while len(order) and self.rounds < self.horizon:
            self.resume()
            with self._chunk(batch, contexts, len(order), times) as run:
                done = algorithm.loop(replay_loop)(run, rows, order, kept, totals, self.horizon, waits)
            self.rounds, order, kept = int(totals.cursor[0]), order[done:], kept[done:]
        return given - len(order)

    def feed(self, batch: Batch, contexts: Any, rows: Ints, arm: Ints, probability: Floats, reward: Floats) -> None:
        """Update the algorithm at once with choices that were made elsewhere. No other feedback may be pending."""
        queue = self.queue = self.queue.with_room(len(rows))
        entries: tuple[Any, ...] = rows, arm, probability, reward, -1, 0.0, True
        for column, values in zip(queue[:7], entries, strict=True):
            column[: len(rows)] = values
        queue.cursor[[HEAD, TAIL]], self._batch = (0, len(rows)), batch
        nothing, rewards = np.empty(0, np.int64), RewardDistribution(np.zeros((1, 1)), BERNOULLI)
        with self._chunk(batch, contexts, 0, NO_TIMES) as run:
            self._simulation(run, rewards, nothing, Trajectory(nothing, *np.empty((4, 0))), self.rng, 1, self.rounds)

    def ask(self, batch: Batch, contexts: Any) -> tuple[int, float]:
        """The arm for a batch's only row, and its probability. The timing must hold all feedback back."""
        rewards = RewardDistribution(np.zeros((1, len(batch.actions))), BERNOULLI)
        trajectory = self.play(
            batch, contexts, rewards, np.zeros(1, np.int64), np.zeros(1, np.uint64), self.algorithm.draws
        )
        arm, self.queue.cursor[[HEAD, TAIL]] = int(self.queue.arm[self.queue.cursor[HEAD]]), 0
        return arm, float(trajectory.probability[0])

    def resume(self) -> None:
        """Let the learner do its work between chunks, if that is due."""
        if self.learned >= self.learner.pause:
            self.learner.resume(self.learned)

    @property
    def _simulation(self) -> Any:
        return self.algorithm.loop(simulation_loop)

    @contextmanager
    def _chunk(self, batch: Batch, contexts: Any, rows: int, times: Floats) -> Iterator[RunState]:
        """What a loop needs to go through at most so many rows of a batch."""
        learner, algorithm = self.learner, self.algorithm
        self._carry_over(batch)
        entries = len(batch.actions) if algorithm.full_information and batch.rewards is not None else 1
        self.queue = self.queue.with_room(len(batch.actions))
        pending = self.queue.pending.stop - self.queue.pending.start
        now = earlier = learner.begin(batch, contexts, pending + rows * entries), algorithm.offered(learner, batch)
        if self._carried:
            earlier = learner.begin(*self._carried, pending), algorithm.offered(learner, self._carried[0])
        feedback = earlier[0], earlier[1], self.queue, self.memory, learner.pause
        yield RunState(
            learner.state, now[0], now[1], learner.points, algorithm.full_information, self.rng, times, *feedback
        )
        if self._carried:
            learner.end(self._carried[0], earlier[0])
        learner.end(batch, now[0])

    def _carry_over(self, batch: Batch) -> None:
        """On moving to another batch, keep the rows whose feedback has yet to arrive."""
        previous, self._batch, row = self._batch, batch, self.queue.row[self.queue.pending]
        if previous is batch or previous is None:
            return
        carried, self._carried = self._carried, None
        if not len(row):
            return
        (before, old), (last, new) = (
            np.unique(each, return_inverse=True) for each in (-1 - row[row < 0], row[row >= 0])
        )
        rows = Batch.concat([*([carried[0].take(before)] if carried else []), previous.take(last)])
        if len(rows) * self.algorithm.representation.width > MAX_PENDING_CELLS:
            raise InputError(
                f"The rewards of {len(rows):,} rounds would be on their way at once, which is too many to hold. "
                "Lower `delay` or `update_every`."
            )
        row[:] = -1 - np.concatenate([old, len(before) + new])
        self._carried = rows, self.algorithm.representation(rows)


def stage_ends(horizon: int, stages: int) -> Ints:
    """The rounds at which a curve is read: ⌈T i / stages⌉ for i from 1 to `stages`, without repeats."""
    return np.unique(-(-horizon * np.arange(1, stages + 1) // stages))


def check_count(value: Any, option: str, most: int) -> None:
    """Refuse a value of an option that is not a whole number from 1 to `most`."""
    if not isinstance(value, int | np.integer) or not 1 <= value <= most:
        raise InputError(f"{option} is {value!r}. It must be a whole number from 1 to {most:,}.")


def map_runs(
    work: Callable[[Sequence[Item], Watch], list[Output]],
    items: Sequence[Item],
    engine: Engine,
    watch: Watch,
    most: int = NEVER,
) -> list[Output]:
    """Do `work` on all the items, and return its outputs in the items' order.

    The items of one task share a single pass over the log. So there are as few tasks as possible: one for each thread,
    or more if that would put over `most` items in one.
    """
    remote = isinstance(engine, Cluster)
    tasks = min(len(items), max(engine.threads, -(-len(items) // most)))
    outputs: list[Any] = [None] * len(items)

    def played(task: int) -> list[Output]:
        try:
            return work(items[task::tasks], watch)
        except BaseException as error:
            if not remote:  # a worker may try again
                watch.stop = watch.stop or error
            raise

    with watch:
        for task, found in enumerate(engine.map(played, range(tasks))):
            outputs[task::tasks] = found
            watch.advance(watch.total // tasks if remote else 0)
    return outputs


def t_quantile(tail: float, degrees: int) -> float:
    """The value that Student's t exceeds with probability `tail`. It suits a variance taken from a few runs."""
    return float(-stdtrit(degrees, tail))
