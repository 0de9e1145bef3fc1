"""Rearrange a table on disk, in bounded memory: deal its rows into buckets, each small enough to sort."""

from collections.abc import Callable

import numpy as np
import polars as pl

from offbandit.arrays import Ints
from offbandit.engine import Threads
from offbandit.errors import InputError
from offbandit.logs.hashing import hash_values
from offbandit.logs.sources.spool import Slice, Spool, SpoolPiece
from offbandit.logs.sources.table import ROW, Table

_BUCKET_CELLS = 1 << 21
_PROBES = 256  # times taken from each frame to place the buckets' edges


def by_unit(table: Table, unit: str) -> Table:
    """Each unit's rows side by side, in one piece."""
    buckets = _bucket_count(table)
    return _dealt(table, unit, lambda frame: (hash_values(frame[unit]) % np.uint64(buckets)).view(np.int64))


def by_time(table: Table, time: str) -> Table:
    """In order of time, and of row within a time."""
    check_time(time, table.schema[time])
    probes, ordered, last = [], True, None
    for frame, row in table.frames([time]):
        times = frame[time].drop_nulls()
        if len(times):
            ordered = ordered and times.is_sorted() and (last is None or last <= times[0])
            last = times[-1]
        probes.append(_moments(frame[time], row).gather_every(max(table.rows // (_PROBES * _bucket_count(table)), 1)))
    if ordered:
        return table
    edges = pl.concat(probes).sort()
    edges = edges.gather_every(max(len(edges) // _bucket_count(table), 1))

    def bucket(frame: pl.DataFrame) -> Ints:
        both = pl.concat([edges, _moments(frame[time], frame[ROW].to_numpy())])
        order = both.arg_sort().to_numpy()
        edges_before = np.empty(len(both), dtype=np.int64)
        edges_before[order] = np.cumsum(order < len(edges))
        return edges_before[len(edges) :]

    return _dealt(table, time, bucket)


def check_time(time: str, dtype: pl.DataType) -> None:
    if not (dtype.is_temporal() or dtype.is_numeric()):
        raise InputError(f"--time needs dates, times or numbers, but column {time!r} holds {dtype}. Convert it first.")


def _moments(times: pl.Series, row: Ints) -> pl.Series:
    """(time, row) pairs. They never tie, so that a million rows of one date still fall into several buckets."""
    return pl.DataFrame({"time": times, "row": row}).to_struct()


def _bucket_count(table: Table) -> int:
    return table.rows * table.width(table.schema) // _BUCKET_CELLS + 1


def _dealt(table: Table, key: str, bucket: Callable[[pl.DataFrame], Ints]) -> Table:
    spool = Spool()

    def deal(frame: pl.DataFrame, row: Ints) -> list[tuple[int, Slice]]:
        frame = frame.with_columns(pl.Series(ROW, row))
        buckets = bucket(frame)
        whole = spool.write(frame[np.argsort(buckets, kind="stable")])
        numbers, sizes = np.unique(buckets, return_counts=True)
        starts = np.cumsum(sizes) - sizes
        return [
            (number, Slice(whole.path, start, size))
            for number, start, size in zip(numbers.tolist(), starts.tolist(), sizes.tolist(), strict=True)
        ]

    slices: dict[int, list[Slice]] = {}
    for number, part in table.fold(list(table.schema), deal, list.__iadd__, Threads(), "Sorting"):
        slices.setdefault(number, []).append(part)
    pieces = [SpoolPiece(spool, tuple(slices[number]), sort_by=(key, ROW)) for number in sorted(slices)]
    return Table(table.schema, pieces, sorted_by=key)
