"""Frames parked in a temporary folder: text that was parsed once, and rows being rearranged."""

import itertools
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from offbandit.logs.sources.frames import FramePiece
from offbandit.logs.sources.table import ROW

_OPEN: "weakref.WeakSet[tempfile.TemporaryDirectory[str]]" = weakref.WeakSet()


class Slice(NamedTuple):
    path: Path
    start: int
    rows: int


class Spool:
    """The folder goes when nothing refers to the spool any more. Threads may write at once."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="offbandit-", ignore_cleanup_errors=True)
        self._numbers = itertools.count()
        weakref.finalize(self, self._folder.cleanup)
        _OPEN.add(self._folder)

    def new_path(self) -> Path:
        return Path(self._folder.name, str(next(self._numbers)))

    def write(self, frame: pl.DataFrame) -> Slice:
        frame.write_ipc(path := self.new_path())
        return Slice(path, 0, frame.height)


@dataclass(frozen=True)
class SpoolPiece:
    spool: Spool
    slices: tuple[Slice, ...]
    sort_by: tuple[str, ...] = ()

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.slices)

    def frames(self, columns: Sequence[str], rows: int) -> Iterator[pl.DataFrame]:
        return self._loaded([*columns, *self.sort_by]).frames(columns, rows)

    def __reduce__(self) -> tuple[Any, ...]:
        """A cluster's workers cannot see this machine's folder, so the piece travels with its rows."""
        loaded = self._loaded(None)
        return FramePiece, (loaded.frame, loaded.whole)

    def _loaded(self, columns: Sequence[str] | None) -> FramePiece:
        import pyarrow as pa

        frames = []
        for path, start, rows in self.slices:
            table = pa.ipc.open_file(pa.memory_map(str(path))).read_all().slice(start, rows)
            names = [name for name in table.column_names if columns is None or name in columns or name == ROW]
            frames.append(pl.DataFrame(table.select(names)))
        frame = pl.concat(frames, how="vertical_relaxed")
        return FramePiece(frame.sort(self.sort_by) if self.sort_by else frame, whole=bool(self.sort_by))


def remove_spools() -> None:
    """For a process that is about to end abruptly."""
    for folder in list(_OPEN):
        folder.cleanup()
