"""The decisions, with each aggregate of their events as a further column."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from offbandit.errors import InputError, counted, listing
from offbandit.findings import Notice, Record
from offbandit.logs.events.matching import EventTiming, EventTotals, Matcher, Matches, refuse_ambiguous
from offbandit.logs.events.settings import Aggregate, EventSettings
from offbandit.logs.roles import unique
from offbandit.logs.rules import Rule, naming_strays
from offbandit.logs.sources.base import OPEN, PLAIN, ColumnUses, DerivedSource, Source
from offbandit.logs.sources.table import Piece, Table

_COVERED = 0.95  # of the events, by the window that is suggested
_MIN_OLD_EVENTS = 100


class JoinedSource(DerivedSource):
    """Every decision keeps its row. Those whose window is open are marked, and validation leaves them out."""

    def __init__(
        self, decisions: Source, events: Source, settings: EventSettings, aggregates: dict[str, Aggregate]
    ) -> None:
        super().__init__(decisions)
        self.events, self.settings, self.aggregates = events, settings, aggregates
        self.columns = [*decisions.columns, *aggregates]
        self.has_open_rows = settings.decision_time is not None
        self._rules = [
            (each, Rule.parse(each.text, events.columns, f"{each.function}:")) for each in aggregates.values()
        ]
        self._matches: Matches | None = None

    @property
    def inputs(self) -> Sequence[str]:
        return [*self.source.inputs, *self.events.inputs]

    def load(self, columns: Sequence[str], uses: ColumnUses = PLAIN) -> Table:
        settings, added = self.settings, [*self.aggregates, OPEN]
        needed = unique([*settings.decision_key, settings.decision_time])
        uses = ColumnUses({*uses.labels, *settings.decision_key}, *({*names} - {*needed} for names in uses[1:]))
        table = self.source.load(unique([*(name for name in columns if name not in added), *needed]), uses)
        found = self._matches = self._matches or self._match(table)
        self.follow()
        self.notices, self.facts = (
            [*self.notices, *self.events.notices, *self._notices(found)],
            {"events": self._facts(found)},
        )
        pieces = [
            JoinedPiece(piece, start, self._columns(found, start, start + piece.rows), needed[0])
            for piece, start in table.with_starts()
        ]
        return Table(table.schema | dict.fromkeys(self.aggregates, pl.Float64()) | {OPEN: pl.Boolean()}, pieces)

    def head(self, columns: Sequence[str], rows: int) -> tuple[pl.DataFrame, int]:
        """With rewards of 0, since the join is yet to be made."""
        frame, total = self.source.head([name for name in columns if name not in self.aggregates], rows)
        zeros = {name: np.zeros(frame.height) for name in self.aggregates if name in columns}
        return pl.DataFrame(frame.to_dict() | zeros), total

    def fingerprint(self) -> str:
        return self.source.fingerprint()[:8] + self.events.fingerprint()[:8]

    def delays(self) -> tuple[list[Record], str | None]:
        """For some round lengths, the share of the events that came within it; and the one to suggest as a window.

        A recent decision cannot yet show a long delay, so the older half of the log is used if it has enough events.
        """
        if not (found := self._matches) or not found.timing or not found.delays.any():
            return [], None
        counts = found.delays[int(found.delays[1].sum() >= _MIN_OLD_EVENTS)]
        shares = (counts.cumsum() / counts.sum()).tolist()
        records = [
            {"within": name, "events": int(count), "share": share}
            for name, count, share in zip([*found.windows, "any time"], counts.tolist(), shares, strict=True)
            if count
        ]
        return records, next(
            (name for name, share in zip(found.windows, shares, strict=False) if share >= _COVERED), None
        )

    def _match(self, decisions: Table) -> Matches:
        settings = self.settings
        labels = unique([*settings.event_key, settings.event_id])
        columns = unique([*labels, settings.event_time, *(name for _, rule in self._rules for name in rule.columns)])
        if not decisions.rows:
            raise InputError(f"{self.name} has no rows.")
        events = self.events.load(columns, ColumnUses(labels)).only(columns)
        with naming_strays(self.events.strays, self.events.location):
            found = Matcher(decisions, events, settings, self._rules, self.events.location, self.dialect.timezone).run()
        if found.timing and found.counts["open"] == decisions.rows:
            raise InputError(
                f"The window of every decision in {self.name} is still open at "
                f"{found.timing.clock.written(found.timing.until)}. Give a shorter `window`; or if the events are "
                "complete up to a later time, give that as `until`."
            )
        refuse_ambiguous(found, settings, (self.name, self.events.name))
        return found

    def _columns(self, found: Matches, start: int, end: int) -> "JoinedColumns":
        totals = tuple(each for each in found.totals if each.first < end and start <= each.last)
        return JoinedColumns(tuple(self.aggregates), totals, self.settings.decision_time, found.timing)

    def _facts(self, found: Matches) -> Record:
        timing, settings = found.timing, self.settings
        counts = ("events", "counted", "repeated", "late", "unmatched", "invalid", "of_open", "open")
        return {name: found.counts[name] for name in counts} | {
            "log": self.events.name,
            "key": list(settings.event_key),
            "window": None if settings.window is None else str(settings.window),
            "until": timing and timing.clock.written(timing.until),
            "aggregates": {name: str(each) for name, each in self.aggregates.items()},
        }

    def _notices(self, found: Matches) -> Iterator[Notice]:
        counts, timing, key = found.counts, found.timing, listing(map(repr, self.settings.event_key))
        kinds = {
            "repeated": "repeated",
            "late": "late",
            "unmatched": "unmatched",
            "invalid": "invalid",
            "of_open": "of open decisions",
        }
        shown = ("repeated", "late", "unmatched") if timing else ("repeated", "unmatched")
        others = ", ".join(
            f"{counts[name]:,} {words}" for name, words in kinds.items() if counts[name] or name in shown
        )
        message = f"Of {counted(counts['events'], 'event')}, {counts['counted']:,} count; the rest are {others}."
        if timing and (counts["open"] or math.isfinite(timing.window)):
            message += (
                f" Left out {counted(counts['open'], 'decision')} still open at {timing.clock.written(timing.until)}."
            )
        yield Notice("events_joined", message)
        if counts["alike"]:
            yield Notice(
                "events_alike",
                f"{counted(counts['alike'], 'event')} equal another in every column that is read, and each counts. If "
                "they were delivered twice, name their id with `event_id`.",
            )
        if counts["tied"]:
            yield Notice(
                "events_tied", f"{counted(counts['tied'], 'event')} fit several decisions, and went to the last."
            )
        if timing:
            yield from self._about_time(found, timing)
        else:
            yield Notice(
                "joined_by_key",
                f"Events are joined by {key} alone, as the two logs do not both have a time. Rewards that have yet to "
                "arrive count as 0. To allow for them, give `time`, `event_time` and `window`.",
            )

    def _about_time(self, found: Matches, timing: EventTiming) -> Iterator[Notice]:
        if not math.isfinite(timing.window):
            example = f", such as `window={suggested!r}`" if (suggested := self.delays()[1]) else ""
            message = "Recent decisions have had less time to earn, which favours an action that pays sooner."
            yield Notice("no_window", f"{message} Give a `window`{example}.")
        # Among n events at a steady rate, a gap of 20 times the mean comes once in 500 million.
        usual_gap = (timing.last_event - timing.first) / max(found.counts["matched"], 1)
        if self.settings.until is None and timing.last - timing.last_event > 20 * usual_gap > 0:
            yield Notice(
                "events_end_early",
                f"The events end at {timing.clock.written(timing.last_event)}, well before the last decision. If they "
                "were exported earlier than the decisions, give that time as `until`.",
            )


@dataclass(frozen=True)
class JoinedColumns:
    """What a join adds to some consecutive decisions."""

    names: tuple[str, ...]
    totals: tuple[EventTotals, ...]
    time: str | None
    timing: EventTiming | None

    def of(self, frame: pl.DataFrame, start: int) -> dict[str, pl.Series]:
        """For a frame whose first row is this one of the log."""
        values = np.zeros((len(self.names), frame.height))
        for each in self.totals:
            rows, *columns = each.frame.read(each.frame.columns)
            first, end = rows.search_sorted(pl.Series([start, start + frame.height]))
            values[:, rows[first:end].to_numpy() - start] = [column[first:end].to_numpy() for column in columns]
        is_open = self.timing.is_open(self.timing.clock.ticks(frame[self.time])) if self.timing and self.time else None
        return dict(zip(self.names, map(pl.Series, values), strict=True)) | ({} if is_open is None else {OPEN: is_open})


@dataclass(frozen=True)
class JoinedPiece:
    """A piece of the decisions, with what the join adds."""

    piece: Piece
    start: int
    added: JoinedColumns
    key: str  # a column to read, should no other be wanted

    @property
    def rows(self) -> int:
        return self.piece.rows

    def frames(self, columns: Sequence[str], rows: int) -> Iterator[pl.DataFrame]:
        own, start = [name for name in columns if name not in (*self.added.names, OPEN)], self.start
        if len(own) == len(columns):
            yield from self.piece.frames(own, rows)
            return
        for frame in self.piece.frames(unique([*own, self.added.time or (None if own else self.key)]), rows):
            yield pl.DataFrame(frame.to_dict() | self.added.of(frame, start))
            start += frame.height
