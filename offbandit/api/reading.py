"""`read_log`."""

from collections.abc import Sequence
from typing import Any

from offbandit.logs.log import Log
from offbandit.logs.reading import as_log

Names = str | Sequence[str] | None


def read_log(data: Any, **roles: Any) -> Log:
    """Open and check a log.

    `data` is a path, folder or glob, a list of those, or a polars, pandas or Arrow frame. The roles are the
    command line's options, with underscores: `reward="click"`, `features=["age", "country"]`, `drop_invalid=True`.
    `scheduler` is a Dask client or address. Raises `InputError` if the log cannot be used.
    """
    log = as_log(data, **roles)
    log.table(log.roles.context)
    _ = log.profile
    return log


def several(*given: Any) -> list[Any]:
    """The items of options that take one value or a list, under the command line's name or its plural."""
    lists = (value if isinstance(value, list | tuple) else [value] for value in given if value is not None)
    return [item for items in lists for item in items]
