"""How rewards reach an algorithm in production: late, in batches, and with the old ones forgotten.

Every loop puts a round's feedback in a queue, and `release` hands the algorithm what is due. So delays, batches, warm
starts and forgetting are written once, here, and work for every algorithm.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from offbandit.arrays import Bools, Floats, Ints
from offbandit.errors import InputError
from offbandit.logs.events.clock import seconds_in
from offbandit.online.compiled import step
from offbandit.specs import Setting, positive, whole

HEAD, TAIL, LEARNED, PUBLISHED = range(4)  # the entries of `Queue.cursor`
MAX_LAG = 10**9  # rounds
_MIN_ROOM = 4096
_WINDOW_BLOCKS = 16
_DISCOUNT_STEP = 0.03  # the share of its weight that old feedback loses at a time


class Timing(NamedTuple):
    """When the algorithm is updated, and how long a reward takes to arrive. Each is in rounds, or else in seconds."""

    every: int = 1
    period: float = 0.0
    delay: int = 0
    lag: float = 0.0

    @classmethod
    def of(cls, update_every: Any, delay: Any) -> "Timing":
        """From the options, each None, a whole number of rounds, or a duration.

        >>> Timing.of("100", "1h")
        Timing(every=100, period=0.0, delay=0, lag=3600.0)
        """
        return cls(*_rounds_or_seconds(update_every, "`update_every`", 1), *_rounds_or_seconds(delay, "`delay`", 0))

    @property
    def needs_times(self) -> bool:
        return bool(self.period or self.lag)


IMMEDIATE = Timing()


def _rounds_or_seconds(given: Any, option: str, least: int) -> tuple[int, float]:
    if given is None:
        return least, 0.0
    if (seconds := seconds_in(given)) is not None and seconds >= 0:
        return least, seconds
    if (text := str(given).strip()).isdecimal() and least <= int(text) <= MAX_LAG:
        return int(text), 0.0
    raise InputError(
        f"{option} is {text[:40]!r}. Give a number of rounds from {least} to {MAX_LAG:,}, or a duration such as 1h."
    )


class Queue(NamedTuple):
    """The feedback that the algorithm has yet to get: the entries from `cursor[HEAD]` up to `cursor[TAIL]`."""

    row: Ints  # of the current batch; or −1 − i, for row i of those that were carried over from earlier batches
    arm: Ints
    probability: Floats
    reward: Floats
    round: Ints  # how many rounds had been played when it came
    time: Floats
    closes: Bools  # it is the last entry of a round. With full information a round has several
    cursor: Ints  # also the rounds learned from, and the rounds played at the latest update
    published: Floats  # (1,): the time of the latest update
    timing: Timing

    @classmethod
    def empty(cls, timing: Timing, room: int = _MIN_ROOM) -> "Queue":
        (row, arm, rounds), (probability, reward, time) = np.zeros((3, room), np.int64), np.zeros((3, room))
        cursor, published = np.zeros(4, np.int64), np.full(1, -np.inf)
        return cls(row, arm, probability, reward, rounds, time, np.zeros(room, bool), cursor, published, timing)

    @property
    def pending(self) -> slice:
        return slice(int(self.cursor[HEAD]), int(self.cursor[TAIL]))

    def with_room(self, entries: int) -> "Queue":
        """This queue, or a copy with its entries at the front and room for at least so many more."""
        if self.cursor[TAIL] + entries <= len(self.row):
            return self
        count = self.pending.stop - self.pending.start
        larger = Queue.empty(self.timing, max(2 * count + entries, _MIN_ROOM))
        for new, old in zip(larger[:7], self[:7], strict=True):
            new[:count] = old[self.pending]
        self.cursor[[HEAD, TAIL]] = 0, count
        return larger._replace(cursor=self.cursor, published=self.published)


@step
def push(queue: Queue, row: int, arm: int, probability: float, reward: float, stamp: tuple[int, float, bool]) -> None:
    """Add an entry, which there must be room for. `stamp` has its `round`, `time` and `closes`."""
    at = queue.cursor[TAIL]
    queue.row[at], queue.arm[at], queue.probability[at], queue.reward[at] = row, arm, probability, reward
    queue.round[at], queue.time[at], queue.closes[at] = stamp
    queue.cursor[TAIL] += 1


@step
def publish(queue: Queue, rounds: int, time: float) -> None:
    """Note the latest update before this moment. Periods are counted from 1970, so days start at midnight UTC."""
    timing = queue.timing
    if timing.period:
        start = np.floor(time / timing.period) * timing.period
        if start > queue.published[0]:
            queue.cursor[PUBLISHED], queue.published[0] = rounds, start
    elif timing.every == 1 or rounds % timing.every == 0:
        queue.cursor[PUBLISHED], queue.published[0] = rounds, time


@step
def is_due(queue: Queue) -> bool:
    """Whether the oldest entry had arrived by the latest update. One that never has to wait has a negative round."""
    at, timing = queue.cursor[HEAD], queue.timing
    if at == queue.cursor[TAIL]:
        queue.cursor[HEAD] = queue.cursor[TAIL] = 0
        return False
    has_arrived = queue.round[at] + timing.delay <= queue.cursor[PUBLISHED]
    return bool(queue.round[at] < 0 or (has_arrived and queue.time[at] + timing.lag <= queue.published[0]))


class Memory(NamedTuple):
    """What an algorithm has learned, as sums over rounds, and how those are aged once in every `period` rounds."""

    sums: Floats
    period: int  # 0 if nothing is forgotten
    factor: float  # by which a discount multiplies the sums
    blocks: Floats  # (blocks, sums): for a window, what each of the latest periods added
    earlier: Floats  # the sums when this period began


@step
def forget(memory: Memory, learned: int) -> None:
    """Discount the sums; or put the period just ended into the window, and take the oldest one out."""
    sums = memory.sums
    if not len(memory.blocks):
        for index in range(len(sums)):
            sums[index] *= memory.factor
        return
    block = memory.blocks[learned // memory.period % len(memory.blocks)]
    for index in range(len(sums)):
        added, remaining = sums[index] - memory.earlier[index], sums[index] - block[index]
        # Rounding must not leave a trace of what is gone, since an arm with no rounds is treated apart.
        sums[index] = memory.earlier[index] = remaining if abs(remaining) > 1e-9 * abs(block[index]) else 0.0
        block[index] = added


@dataclass(frozen=True)
class Forgetting:
    """The settings `discount` and `window`, which every built-in algorithm takes.

    With a discount γ, feedback that is s rounds old counts γˢ (Garivier and Moulines 2011, On upper-confidence bound
    policies for switching bandit problems). With a window W, only the latest W rounds count. Ageing all the sums costs
    as much as many rounds, so it is done in steps: of 3% for a discount, and of W / 16 rounds for a window.
    """

    discount: float | None = None
    window: int | None = None

    def __post_init__(self) -> None:
        if self.discount and self.window:
            raise InputError("discount= and window= are two ways to forget. Give only one of them.")

    def __bool__(self) -> bool:
        return self.span < math.inf

    @property
    def span(self) -> float:
        """About how many rounds are remembered."""
        return self.window or (1 / (1 - self.discount) if self.discount and self.discount < 1 else math.inf)

    @property
    def blocks(self) -> int:
        return round(self.window / self._period) if self.window else 0

    @property
    def _period(self) -> int:
        return max(int(min(self.span / _WINDOW_BLOCKS if self.window else self.span * _DISCOUNT_STEP, 1e18)), 1)

    def memory(self, sums: Floats) -> Memory:
        """For a learner with these sums, which must all be 0."""
        period, earlier = self._period if self and len(sums) else 0, np.zeros(len(sums) if self.window else 0)
        return Memory(sums, period, float(self.discount or 1) ** period, np.zeros((self.blocks, len(sums))), earlier)


FORGETTING: dict[str, Setting] = {"discount": positive(None, 1), "window": whole(None, 1, MAX_LAG)}


def summed(*shapes: tuple[int, ...]) -> tuple[Floats, list[Floats]]:
    """A flat array of zeros for `OnlineLearner.sums`, and views of it with these shapes for the state."""
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    sums = np.zeros(ends[-1])
    return sums, [part.reshape(shape) for part, shape in zip(np.split(sums, ends[:-1]), shapes, strict=True)]
