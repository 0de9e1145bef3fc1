"""Arrow IPC, as a file (Feather) or a stream. A stream has no index, so the columns in use are copied once."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl
import pyarrow as pa

from offbandit.engine import progress
from offbandit.errors import InputError, first_line
from offbandit.logs.sources.files import File, digest, partition_type
from offbandit.logs.sources.store import Kept, Store, table_of
from offbandit.logs.sources.table import FRAME_ROWS, Source, Table, common_type

_DAMAGE = OSError, pa.ArrowException, UnicodeDecodeError, pl.exceptions.PolarsError, pl.exceptions.PanicException


class ArrowSource(Source):
    def __init__(self, files: list[File], name: str) -> None:
        self.name, self.paths, self._files = name, [file.path for file in files], files
        self._names: list[list[str]] = []
        self._starts: list[int] = []
        for file in files:
            with _opened(file) as (schema, _):
                self._names.append(schema.names)
        stored = [name for names in self._names for name in names]
        self.columns = list(dict.fromkeys(stored + [key for file in files for key in file.partition]))

    def load(self, columns: Sequence[str], labels: Collection[str] = ()) -> Table:
        store, rows, self._starts = Store(), 0, []
        kept: list[Kept] = []
        schemas = [(self._schema(file, columns), file.path) for file in self._files]
        schema = {name: common_type(name, [(types[name], path) for types, path in schemas]) for name in columns}
        for file in self._files:
            self._starts.append(rows)
            for frame in _frames(file, schema):
                kept.append(store.keep(frame))
                progress.get()("Reading rows", rows := rows + frame.height, 0)
        return table_of(schema, kept)

    def place(self, row: int) -> str:
        index = bisect_right(self._starts, row) - 1
        return f"row {row - self._starts[index] + 1:,} of {self._files[index].path}"

    def fingerprint(self) -> str:
        return digest(self._files)

    def _schema(self, file: File, columns: Sequence[str]) -> dict[str, pl.DataType]:
        with _opened(file) as (layout, _):
            if repeated := [name for name in columns if len(layout.get_all_field_indices(name)) > 1]:
                raise InputError(f"{file.path} has two columns named {repeated[0]!r}. Rename one.")
            schema = dict(pl.Schema(pa.schema([field for field in layout if field.name in columns])))
        return schema | {name: partition_type(name, self._files, file) for name in columns if name not in schema}


def _frames(file: File, schema: dict[str, pl.DataType]) -> Iterator[pl.DataFrame]:
    with _opened(file) as (layout, batches):
        stored = [name for name in schema if name in layout.names]
        folders = {name: file.constant(name, dtype) for name, dtype in schema.items() if name not in stored}
        for batch in batches:
            used = batch.select(stored).replace_schema_metadata()
            used.validate(full=True)  # polars trusts what it is handed
            frame = pl.DataFrame(used) if stored else pl.DataFrame(height=batch.num_rows)
            yield from frame.with_columns(**folders).iter_slices(FRAME_ROWS)


@contextmanager
def _opened(file: File) -> Iterator[tuple[Any, Iterator[Any]]]:
    """The schema and the record batches."""
    try:
        with file.open() as stream:
            if stream.read_at(min(6, stream.size()), 0) == b"ARROW1":
                reader = pa.ipc.open_file(stream)
                yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))
            else:
                stream.seek(0)
                reader = pa.ipc.open_stream(stream)
                yield reader.schema, iter(reader)
    except _DAMAGE as error:
        raise InputError(
            f"{file.path} is not a whole Arrow file: {first_line(error)}\n"
            "  It may be empty, cut short or still being written. Copy or write it again."
        ) from error
