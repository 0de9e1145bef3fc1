"""Where parsed rows wait to be read again: the first few in memory, the rest in a spool."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import polars as pl

from offbandit.logs.sources.frames import FramePiece
from offbandit.logs.sources.spool import Spool, SpoolPiece
from offbandit.logs.sources.table import FRAME_ROWS, Piece, Table, conformed

_IN_MEMORY = 8 << 20
_PIECE_BYTES = 16 << 20


class Kept(NamedTuple):
    piece: Piece
    size: float


class Store:
    """Threads may keep frames at once."""

    def __init__(self) -> None:
        self._size = 0.0

    def keep(self, frame: pl.DataFrame) -> Kept:
        self._size += (size := frame.estimated_size())
        if self._size <= _IN_MEMORY or not frame.height:
            return Kept(FramePiece(frame), size)
        return Kept(SpoolPiece(spool := self._spool, spool.write(frame, [frame.height])), size)

    @cached_property
    def _spool(self) -> Spool:
        return Spool()


@dataclass(frozen=True)
class Joined:
    """Neighbouring pieces read as one, because each batch has a fixed cost."""

    parts: tuple[Piece, ...]
    schema: dict[str, pl.DataType]

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    def frames(self, columns: Sequence[str], rows: int) -> Iterator[pl.DataFrame]:
        schema = {name: self.schema[name] for name in columns}
        frames = (conformed(frame, schema) for part in self.parts for frame in part.frames(columns, part.rows))
        return pl.concat(frames, rechunk=True).iter_slices(rows)


def table_of(schema: dict[str, pl.DataType], kept: Iterable[Kept]) -> Table:
    groups: list[list[Piece]] = []
    rows, size = 0, 0.0
    for piece, piece_size in kept:
        if piece.rows:
            rows, size = rows + piece.rows, size + piece_size
            if not groups or rows > FRAME_ROWS or size > _PIECE_BYTES:
                groups.append([])
                rows, size = piece.rows, piece_size
            groups[-1].append(piece)
    return Table(schema, [Joined(tuple(group), schema) for group in groups])
