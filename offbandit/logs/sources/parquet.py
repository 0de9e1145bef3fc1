"""Parquet files, read by row group and only in the columns asked for."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from offbandit.errors import InputError, first_line
from offbandit.logs import stored
from offbandit.logs.sources.files import File, digest, partition_type
from offbandit.logs.sources.table import FRAME_ROWS, Source, Table, common_type, conformed

_FILES_IN_A_PIECE = 64


@dataclass(frozen=True)
class Stretch:
    """Neighbouring row groups of one file."""

    file: File
    groups: range
    rows: int
    metadata: Any  # kept for a file of many stretches, whose footer is slow to parse

    def __reduce__(self) -> tuple[Any, ...]:
        return Stretch, (self.file, self.groups, self.rows, None)


@dataclass(frozen=True)
class ParquetPiece:
    stretches: tuple[Stretch, ...]
    schema: dict[str, pl.DataType]

    @property
    def rows(self) -> int:
        return sum(stretch.rows for stretch in self.stretches)

    def frames(self, columns: Sequence[str], rows: int) -> Iterator[pl.DataFrame]:
        """Small files are joined into one frame, and a long row group is streamed."""
        held: list[pl.DataFrame] = []
        for stretch in self.stretches:
            for frame in self._read(stretch, columns, rows):
                held.append(frame)
                if 2 * sum(map(len, held)) > rows:
                    yield pl.concat(held, rechunk=True)
                    held = []
        if held:
            yield pl.concat(held, rechunk=True)

    def _read(self, stretch: Stretch, columns: Sequence[str], rows: int) -> Iterator[pl.DataFrame]:
        schema = {name: self.schema[name] for name in columns}
        with _opened(stretch.file, stretch.metadata) as parquet:
            inside = set(parquet.schema_arrow.names) if stretch.file.partition else columns
            constants = {name: stretch.file.constant(name, schema[name]) for name in columns if name not in inside}
            names = [name for name in columns if name in inside]
            unread = stretch.rows
            for batch in parquet.iter_batches(rows, stretch.groups, names, use_threads=False):
                batch.validate(full=True)  # polars panics on text that a damaged file has left invalid
                frame = pl.DataFrame(batch.replace_schema_metadata()) if names else pl.DataFrame(height=batch.num_rows)
                yield conformed(frame.with_columns(**constants) if constants else frame, schema)
                unread -= batch.num_rows
            if unread:
                raise OSError("it does not hold the number of rows that its footer gives")


class ParquetSource(Source):
    def __init__(self, files: list[File], name: str) -> None:
        self.name, self.paths, self._files = name, [file.path for file in files], files
        self._stretches: list[Stretch] = []
        self._layouts: list[tuple[Any, File]] = []  # each distinct schema, with the first file that has it
        records: dict[bytes | None, str] = {}
        for file in files:
            with _opened(file, None) as parquet:
                self._stretches += _stretches(file, parquet.metadata)
                layout = parquet.schema_arrow
                records[(parquet.metadata.metadata or {}).get(stored.KEY)] = file.path
                if not any(layout.equals(known) for known, _ in self._layouts):
                    self._layouts.append((layout, file))
        self.roles = stored.stored_roles(records)
        names = [name for layout, _ in self._layouts for name in layout.names]
        partitions = [key for file in files for key in file.partition]
        self.columns = list(dict.fromkeys(names + partitions))

    def load(self, columns: Sequence[str], labels: Collection[str] = ()) -> Table:
        schemas = [(self._schema(layout, file, columns), file) for layout, file in self._layouts]
        schema = {name: common_type(name, [(types[name], file.path) for types, file in schemas]) for name in columns}
        pieces = [ParquetPiece((), schema)]
        for stretch in self._stretches:
            if 2 * pieces[-1].rows > FRAME_ROWS or len(pieces[-1].stretches) == _FILES_IN_A_PIECE:
                pieces.append(ParquetPiece((), schema))
            pieces[-1] = replace(pieces[-1], stretches=(*pieces[-1].stretches, stretch))
        return Table(schema, pieces)

    def place(self, row: int) -> str:
        index = bisect_right(list(accumulate(stretch.rows for stretch in self._stretches)), row)
        file = self._stretches[index].file
        before = sum(stretch.rows for stretch in self._stretches[:index] if stretch.file is not file)
        return f"row {row - before + 1:,} of {file.path}"

    def fingerprint(self) -> str:
        return digest(self._files)

    def _schema(self, layout: Any, file: File, columns: Sequence[str]) -> dict[str, pl.DataType]:
        inside = [name for name in columns if name in layout.names]
        if repeated := [name for name in inside if layout.get_field_index(name) < 0]:
            raise InputError(f"{file.path} has two columns named {repeated[0]!r}. Rename one.")
        schema = dict(pl.Schema(pa.schema([layout.field(name) for name in inside])))
        return schema | {name: partition_type(name, self._files, file) for name in columns if name not in schema}


@contextmanager
def _opened(file: File, metadata: Any) -> Iterator[Any]:
    try:
        with file.open() as stream:
            # Buffered reads keep memory flat, however long a row group is.
            yield pq.ParquetFile(stream, metadata=metadata, buffer_size=1 << 20, pre_buffer=False)
    except (OSError, pa.ArrowException, UnicodeDecodeError, pl.exceptions.PanicException) as error:
        raise InputError(
            f"{file.path} is not a whole Parquet file: {first_line(error)}\n"
            "  It may be empty, cut short or still being written. Copy or write it again."
        ) from error


def _stretches(file: File, metadata: Any) -> list[Stretch]:
    stretches, first, rows = [], 0, 0
    for group in range(metadata.num_row_groups):
        rows += metadata.row_group(group).num_rows
        if 2 * rows > FRAME_ROWS or (rows and group == metadata.num_row_groups - 1):
            stretches.append(Stretch(file, range(first, group + 1), rows, metadata))
            first, rows = group + 1, 0
    return stretches if len(stretches) > 4 else [replace(stretch, metadata=None) for stretch in stretches]
