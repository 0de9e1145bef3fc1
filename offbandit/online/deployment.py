"""How production would run an algorithm: when it is updated, and what it starts from."""

from dataclasses import dataclass, field

from offbandit.arrays import Floats
from offbandit.errors import InputError
from offbandit.findings import Record
from offbandit.logs.batch import Batch
from offbandit.logs.events.clock import Clock
from offbandit.logs.log import Log
from offbandit.online.algorithm import Algorithm
from offbandit.online.compiled import contiguous
from offbandit.online.feedback import IMMEDIATE, Timing
from offbandit.online.runs import NO_TIMES, Run
from offbandit.online.sampling import generator
from offbandit.online.warm_start import WarmStart


@dataclass(frozen=True)
class Deployment:
    """By default an algorithm starts from nothing, and learns each reward before its next choice."""

    timing: Timing = IMMEDIATE
    warm_start: WarmStart = field(default_factory=WarmStart)
    clock: tuple[str, Clock] | None = None  # the column of times and how to read it, if the timing needs that

    @property
    def is_ideal(self) -> bool:
        """Whether it is the default, which the regret bounds assume."""
        return self.timing == IMMEDIATE and not self.warm_start.parts

    @property
    def facts(self) -> Record:
        """For results. Each option of the timing is given in one unit, and is None in the other."""
        every, period, delay, lag = self.timing
        rounds = {"update_every": None if period else every, "delay": None if lag else delay}
        seconds = {"update_every_seconds": period or None, "delay_seconds": lag or None}
        return rounds | seconds | {"warm_start_rounds": self.warm_start.rounds}

    def run(self, algorithm: Algorithm, horizon: int, seed: int, number: int) -> Run:
        """The run of this number, ready for its first round."""
        return self.warm_start.started(Run(algorithm, horizon, generator(seed, number, "algorithm"), self.timing))

    def times(self, batch: Batch) -> Floats:
        """Each row's time in seconds; or one 0, if times do not matter."""
        if self.clock is None:
            return NO_TIMES
        column, clock = self.clock
        seconds: Floats = contiguous(clock.ticks(batch.frame[column]).to_numpy() / clock.per_second)
        return seconds


def clock_for(log: Log, timing: Timing) -> tuple[str, Clock] | None:
    """`Deployment.clock`. It refuses a duration if the log has no times to measure it in."""
    if not timing.needs_times:
        return None
    if (column := log.roles.time) is None:
        raise InputError("A duration for `update_every` or `delay` needs `time`. Give that, or a number of rounds.")
    times = next(log.batches([column])).frame[column]
    if not (clock := Clock.of(times, times, None)).per_second:
        raise InputError(
            f"{column!r} holds numbers whose unit is not known, so it cannot measure a duration. Convert it to dates "
            "or times, or give `update_every` and `delay` as numbers of rounds."
        )
    return column, clock
