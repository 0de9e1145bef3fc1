"""Give each event to the last decision with its key at or before its time, and total each decision's events.

An event counts if its delay is at most the window. A decision whose window is still open has had less time to earn
than the others, which would favour the action that pays sooner. So such decisions are left out, with their events.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from offbandit.arrays import Floats, Ints
from offbandit.engine import Threads, progress
from offbandit.errors import InputError, counted
from offbandit.logs.columns import numbers, require_key
from offbandit.logs.database import Database, database, whole_runs
from offbandit.logs.events.clock import Clock
from offbandit.logs.events.settings import Aggregate, EventSettings
from offbandit.logs.features import level_text
from offbandit.logs.rules import Rule
from offbandit.logs.sources.store import Store, StoredFrame
from offbandit.logs.sources.table import Table

_PEEKED_ROWS = 1024
_MATCHED_ROWS = 1 << 15  # in a frame of totals. Each batch of decisions reads a whole one, or two
_TOTALS: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "any": pl.Expr.max,
    "count": pl.Expr.sum,
    "sum": pl.Expr.sum,
    "max": pl.Expr.max,
    "first": lambda values: values.drop_nulls().first(),
}


class EventTotals(NamedTuple):
    """The aggregates of some decisions that have events: `row`, and a column for each, in order of row."""

    first: int
    last: int
    frame: StoredFrame


@dataclass(frozen=True)
class EventTiming:
    """When decisions were made, and which have had their whole window. All is in ticks of the clock."""

    clock: Clock
    window: float
    until: float
    first: float  # decision
    last: float  # decision
    last_event: float

    def is_open(self, ticks: pl.Series) -> pl.Series:
        """With no window, only a decision after `until` is. One with no time is left for validation to refuse."""
        latest = self.until - (self.window if math.isfinite(self.window) else 0)
        return (ticks > (math.floor(latest) if ticks.dtype.is_integer() else latest)).fill_null(False)


@dataclass
class Matches:
    """The outcome of a join."""

    timing: EventTiming | None  # None for a join by key alone
    totals: list[EventTotals] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    windows: dict[str, float] = field(default_factory=dict)  # round lengths
    delays: Floats = field(default_factory=lambda: np.zeros((2, 1)))  # events up to each: all, and of the older half


@dataclass(frozen=True)
class Matcher:
    """Joins two tables, which hold the columns that the settings and the rules name."""

    decisions: Table
    events: Table
    settings: EventSettings
    aggregates: list[tuple[Aggregate, Rule]]
    location: Callable[[int], str]  # of an event
    timezone: str | None

    def run(self) -> Matches:
        """Each log is read a few times, in only those columns. Memory does not grow with either."""
        found = Matches(timing := self._timing(), counts=Counter({"events": self.events.rows}))
        if timing:
            found.windows = timing.clock.usual_windows(timing.until - timing.first)
            found.delays = np.zeros((2, len(found.windows) + 1))
        with database() as engine:
            engine.stream("given", self._event_frames(timing, found.counts))
            distinct = self._load_events(engine, found.counts)
            engine.stream("log", self._decision_frames(timing, found.counts))
            store = Store()
            for matched in whole_runs(engine.frames(self._query, _MATCHED_ROWS), "row"):
                if (totals := self._totals(matched, found)).height:
                    found.totals.append(EventTotals(totals["row"][0], totals["row"][-1], store.keep(totals)))
        found.counts["unmatched"] = max(distinct - found.counts["matched"], 0)
        return found

    @property
    def _keys(self) -> str:
        return ", ".join(f"k{place}" for place in range(len(self.settings.event_key)))

    def _load_events(self, engine: Database, counts: Counter[str]) -> int:
        """Keep the first of the events that share an id, and return how many are left."""
        once = "QUALIFY id IS NULL OR row_number() OVER (PARTITION BY id ORDER BY time, number) = 1"
        distinct = int(engine.run(f"CREATE TABLE events AS FROM given {once if self.settings.event_id else ''}"))
        counts["repeated"] = counts["events"] - counts["invalid"] - distinct
        if not self.settings.event_id and any(each.function in ("count", "sum") for each, _ in self.aggregates):
            counts["alike"] = distinct - engine.run("SELECT count(DISTINCT content) FROM events")
        return distinct

    @property
    def _query(self) -> str:
        """Each matched event with its decision, in order. Only decisions whose key some event has are ever held."""
        if self.settings.is_row_key:
            matched = f"(SELECT *, 1 AS ties FROM log) d JOIN events e USING ({self._keys}) WHERE e.time >= d.time"
        else:
            same = " AND ".join(f"e.{key} = d.{key}" for key in self._keys.split(", "))
            matched = f"""events e ASOF JOIN (
                SELECT {self._keys}, time, max(row) AS row, count(*) AS ties
                FROM log SEMI JOIN events USING ({self._keys}) WHERE time IS NOT NULL GROUP BY ALL
            ) d ON {same} AND e.time >= d.time"""
        values = ", ".join(f"v{place}" for place in range(len(self.aggregates)))
        return f"SELECT row, ties, d.time AS decided, e.time, {values} FROM {matched} ORDER BY row, e.time, number"

    def _totals(self, matched: pl.DataFrame, found: Matches) -> pl.DataFrame:
        """Count what becomes of these events, and total those that count."""
        found.counts.update(matched=matched.height, tied=int((matched["ties"] > 1).sum()))
        if timing := found.timing:
            delay, is_open = matched["time"] - matched["decided"], timing.is_open(matched["decided"])
            in_time = (delay <= timing.window) & (matched["time"] <= timing.until)
            found.counts.update(of_open=int(is_open.sum()), late=int((~is_open & ~in_time).sum()))
            bins = np.searchsorted(list(found.windows.values()), delay.to_numpy())
            is_old = (matched["decided"] <= (timing.first + timing.until) / 2).to_numpy()
            found.delays += [np.bincount(some, minlength=found.delays.shape[1]) for some in (bins, bins[is_old])]
            matched = matched.filter(~is_open & in_time)
        found.counts["counted"] += matched.height
        totals = (_TOTALS[each.function](pl.col(f"v{place}")) for place, (each, _) in enumerate(self.aggregates))
        return matched.group_by("row", maintain_order=True).agg(*totals).fill_null(0)

    def _timing(self) -> EventTiming | None:
        ours, theirs = self.settings.decision_time, self.settings.event_time
        if not (ours and theirs):
            return None
        pairs = (self.decisions, ours), (self.events, theirs)
        samples = [table.only([name]).head(_PEEKED_ROWS).to_series() for table, name in pairs]
        clock = Clock.of(samples[0], samples[1], self.timezone)
        (first, last), (_, last_event) = (_extent(table, name, clock) for table, name in pairs)
        given, zone = self.settings.until, getattr(samples[0].dtype, "time_zone", None)
        until = max(last, last_event) if given is None else clock.instant(given, zone)
        return EventTiming(clock, clock.length(self.settings.window), until, first, last, last_event)

    def _decision_frames(self, timing: EventTiming | None, counts: Counter[str]) -> Iterator[pl.DataFrame]:
        keys, time = self.settings.decision_key, self.settings.decision_time
        for frame, row in self.decisions.frames(list(dict.fromkeys([*keys, time or keys[0]]))):
            ticks = timing.clock.ticks(frame[time]) if timing and time else pl.zeros(len(row), pl.Int64, eager=True)
            counts["open"] += int(timing.is_open(ticks).sum()) if timing else 0
            progress.get()("Joining events", int(row[-1]) + 1, self.decisions.rows)
            yield pl.DataFrame(self._keyed(frame, keys) | {"time": ticks, "row": row})

    def _event_frames(self, timing: EventTiming | None, counts: Counter[str]) -> Iterator[pl.DataFrame]:
        settings, schema = self.settings, self.events.schema
        frames = self.events.frames(list(schema)) if self.events.rows else [(pl.DataFrame(schema=schema), np.arange(0))]
        for frame, row in frames:
            time = settings.event_time
            ticks = timing.clock.ticks(frame[time]) if timing and time else pl.zeros(len(row), pl.Int64, eager=True)
            values = {f"v{place}": _values(*pair, frame) for place, pair in enumerate(self.aggregates)}
            faults = {
                f"{each} is not a finite number": ~v.is_finite().fill_null(True)
                for (each, _), v in zip(self.aggregates, values.values(), strict=True)
            }
            is_valid = self._valid(faults | {f"{time!r} is missing, or is no time": ticks.is_null()}, row)
            counts["invalid"] += int((~is_valid).sum())
            columns = self._keyed(frame, settings.event_key) | {"time": ticks, "number": pl.Series(row)} | values
            columns |= (
                {"id": _as_key(frame[settings.event_id], [schema[settings.event_id]])}
                if settings.event_id
                else {"content": frame.hash_rows()}
            )
            yield pl.DataFrame(columns).filter(is_valid)

    def _valid(self, faults: dict[str, pl.Series], row: Ints) -> pl.Series:
        for cause, is_wrong in faults.items():
            if is_wrong.any() and not self.settings.drops_invalid:
                raise InputError(
                    f"In the events, {cause} at {self.location(int(row[is_wrong.arg_true()[0]]))}. Correct them, or "
                    "leave such events out with `drop_invalid=True`."
                )
        return ~pl.DataFrame(faults).select(pl.any_horizontal(pl.all())).to_series()

    def _keyed(self, frame: pl.DataFrame, names: tuple[str, ...]) -> dict[str, pl.Series]:
        """The keys in one type for both logs, so that 7 in one finds "7" in the other."""
        pairs = zip(self.settings.decision_key, self.settings.event_key, strict=True)
        types = [(self.decisions.schema[ours], self.events.schema[theirs]) for ours, theirs in pairs]
        return {f"k{place}": _as_key(frame[name], types[place]) for place, name in enumerate(names)}


def refuse_ambiguous(found: Matches, settings: EventSettings, names: tuple[str, str]) -> None:
    """Raise if the join cannot be what was meant. `names` are those of the two logs."""
    counts, key = found.counts, ", ".join(map(repr, settings.decision_key))
    if counts["events"] > counts["invalid"] and not counts["matched"]:
        timed = ", at or before its time" if found.timing else ""
        raise InputError(f"No event of {names[1]} has the {key} of a decision in {names[0]}{timed}. Check `event_key`.")
    # A double request now and then is ordinary, and crediting the later row moves a value by under this share.
    if counts["tied"] > 0.01 * counts["matched"]:
        same, remedy = ("and time", "a finer `time`") if found.timing else ("", "`time` and `event_time`")
        raise InputError(
            f"{counted(counts['tied'], 'event')} of {names[1]} could belong to several decisions with the same "
            f"{key} {same}".rstrip()
            + f". Give `event_key` the columns that tell those apart, or give {remedy}."
        )


def _values(aggregate: Aggregate, rule: Rule, frame: pl.DataFrame) -> pl.Series:
    """Each event's number: null where it has none, and NaN where it has something else."""
    values = rule(frame).alias(str(aggregate)) if frame.height else pl.Series(dtype=pl.Boolean)
    found = pl.Series(numbers(values))
    if aggregate.function in ("any", "count"):
        return found.sign().abs().set(values.is_null(), 0.0)
    return found.set(values.is_null(), None)


def _as_key(values: pl.Series, types: Sequence[pl.DataType]) -> pl.Series:
    """`types` are those of the key in each log. Where one holds numbers, the other's "7.0" is 7."""
    require_key(values.name, values.dtype, "The key")
    if all(dtype.is_integer() and dtype != pl.Int128 for dtype in types):
        return values
    text = level_text(values)
    return text.str.replace(r"^(-?[0-9]+)\.0+$", "$1") if any(dtype.is_numeric() for dtype in types) else text


def _extent(table: Table, time: str, clock: Clock) -> tuple[float, float]:
    """The least and the largest tick."""

    def ends(frame: pl.DataFrame, _: Ints) -> list[float]:
        ticks = clock.ticks(frame[time])
        return [ticks.min(), ticks.max()] if ticks.count() else []  # type: ignore[list-item]

    found = table.fold([time], ends, list.__iadd__, Threads(), "Reading times") if table.rows else []
    return min(found, default=math.inf), max(found, default=-math.inf)
