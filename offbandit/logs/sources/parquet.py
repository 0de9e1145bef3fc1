"""Parquet files, read by row group and only in the columns asked for."""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from itertools import accumulate
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from offbandit.errors import InputError, first_line
from offbandit.logs.sources.files import File, digest
from offbandit.logs.sources.table import FRAME_ROWS, Source, Table, conformed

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
            stored = set(parquet.schema_arrow.names) if stretch.file.partition else columns
            constants = {name: pl.lit(stretch.file.partition[name]) for name in columns if name not in stored}
            names = [name for name in columns if name in stored]
            for batch in parquet.iter_batches(rows, stretch.groups, names, use_threads=False):
                frame = pl.DataFrame(batch) if names else pl.DataFrame(height=batch.num_rows)
                yield conformed(frame.with_columns(**constants) if constants else frame, schema)


class ParquetSource(Source):
    def __init__(self, files: list[File], name: str) -> None:
        self.name, self.paths, self._files = name, [file.path for file in files], files
        self._stretches: list[Stretch] = []
        self._layouts: list[tuple[Any, File]] = []  # each distinct schema, with the first file that has it
        for file in files:
            with _opened(file, None) as parquet:
                self._stretches += _stretches(file, parquet.metadata)
                if not any(parquet.schema_arrow.equals(layout) for layout, _ in self._layouts):
                    self._layouts.append((parquet.schema_arrow, file))
        self._partitions = list(dict.fromkeys(key for file in files for key in file.partition))
        stored = [name for layout, _ in self._layouts for name in layout.names]
        self.columns = list(dict.fromkeys(stored + self._partitions))

    def load(self, columns: Sequence[str], labels: Collection[str] = ()) -> Table:
        schemas = [(self._schema(layout, file, columns), file) for layout, file in self._layouts]
        schema = {name: _common_type(name, [(types[name], file) for types, file in schemas]) for name in columns}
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
        stored = [name for name in columns if name in layout.names]
        if repeated := [name for name in stored if layout.get_field_index(name) < 0]:
            raise InputError(f"{file.path} has two columns named {repeated[0]!r}. Rename one.")
        schema = dict(pl.Schema(pa.schema([layout.field(name) for name in stored])))
        return schema | {name: self._partition_type(name, file) for name in columns if name not in schema}

    def _partition_type(self, name: str, file: File) -> pl.DataType:
        lacking = (
            [other for other in self._files if name not in other.partition] if name in self._partitions else [file]
        )
        if lacking:
            raise InputError(f"{lacking[0].path} has no column {name!r}, which other files have. Leave that file out.")
        values = {value for other in self._files if (value := other.partition[name]) is not None}
        if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", value) for value in values):
            return pl.Int64()
        return pl.Date() if all(map(_is_date, values)) else pl.String()


@contextmanager
def _opened(file: File, metadata: Any) -> Iterator[Any]:
    try:
        with file.open() as stream:
            # Buffered reads keep memory flat, however long a row group is.
            yield pq.ParquetFile(stream, metadata=metadata, buffer_size=1 << 20, pre_buffer=False)
    except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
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


def _common_type(name: str, types: list[tuple[pl.DataType, File]]) -> pl.DataType:
    if all(dtype == types[0][0] for dtype, _ in types):
        return types[0][0]
    plain = [pl.String() if dtype in (pl.Categorical, pl.Enum) else dtype for dtype, _ in types]
    try:
        return pl.concat([pl.DataFrame(schema={name: dtype}) for dtype in plain], how="vertical_relaxed").dtypes[0]
    except pl.exceptions.PolarsError as error:
        found = "; ".join(f"{dtype} in {file.path}" for dtype, file in types[:5])
        raise InputError(f"Column {name!r} has types that do not go together: {found}. Give it one type.") from error


def _is_date(text: str) -> bool:
    try:
        return date.fromisoformat(text).isoformat() == text
    except ValueError:
        return False
