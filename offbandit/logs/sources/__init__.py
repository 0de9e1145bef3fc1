"""Where rows come from. Each format is a `Source` that gives a `Table` in pieces."""

import os
from typing import Any

from offbandit.logs.sources.dialect import Dialect
from offbandit.logs.sources.files import find_files
from offbandit.logs.sources.frames import FrameSource
from offbandit.logs.sources.table import Source


def open_source(data: Any, dialect: Dialect | None = None) -> Source:
    """From a path, folder or glob, a list of those, or a frame."""
    paths = [data] if isinstance(data, str | os.PathLike) else data
    if not (isinstance(paths, list | tuple) and paths and all(isinstance(path, str | os.PathLike) for path in paths)):
        return FrameSource(data)
    files, name = find_files(paths), os.fspath(paths[0])
    if files[0].path.endswith(".csv"):
        import polars as pl

        return FrameSource(pl.concat([pl.read_csv(file.path, infer_schema_length=None) for file in files]))
    import pyarrow.parquet as pq

    from offbandit.logs import stored
    from offbandit.logs.sources.parquet import ParquetSource

    source = ParquetSource(files, name)
    records = {(pq.read_metadata(file.open()).metadata or {}).get(stored.KEY): file.path for file in files}
    source.roles = stored.stored_roles(records)
    return source
