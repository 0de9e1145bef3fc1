"""SQL expressions over one row, as used by --where, `sql:` policies and `sql:` propensities."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from offbandit.errors import InputError, first_line
from offbandit.logs.columns import require_column

_QUOTED_OR_DECIMAL = re.compile(r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|(?<![\w.])(\d+\.\d*|\.\d+)(?![\w.])""")
_MOMENT = re.compile(r"(?:\b(?:date|timestamp)\s*)?('\d{4}-\d\d-\d\d([ T][\d:.]+)?')", re.IGNORECASE)


@dataclass(frozen=True)
class Rule:
    text: str
    names: tuple[str, ...]  # the columns as the rule spells them
    columns: tuple[str, ...]  # and as the log does
    what: str

    @classmethod
    def parse(cls, text: str, columns: Sequence[str], what: str) -> "Rule":
        # polars reads 0.1 as a Decimal and divides it to seven digits; 0.1e0 is a float.
        text = _QUOTED_OR_DECIMAL.sub(lambda match: match[0] + ("e0" if match[1] else ""), text.strip())
        if re.search(r"\b(select|read_(csv|ipc|json|parquet))\b", _QUOTED_OR_DECIMAL.sub("", text), re.IGNORECASE):
            raise InputError(f"{what} holds a query. Give an expression over one row, such as: age > 30")
        try:
            names = tuple(dict.fromkeys(pl.sql_expr(text).meta.root_names()))
        except pl.exceptions.PolarsError as error:
            raise InputError(f"{what} is not a SQL expression: {first_line(error)}") from None
        quoting = f"{what} 'text' in single quotes, or"
        return cls(text, names, tuple(require_column(name, columns, quoting) for name in names), what)

    def __call__(self, frame: pl.DataFrame) -> pl.Series:
        """One value for each row of the frame."""
        inputs = frame.select(**{name: pl.col(column) for name, column in zip(self.names, self.columns, strict=True)})
        text = self.text
        if any(dtype in (pl.Date, pl.Datetime) for dtype in inputs.dtypes):
            # polars compares a date only with a typed literal, and never across time zones: use the column's own clock.
            text = _MOMENT.sub(lambda match: f"{'TIMESTAMP' if match[2] else 'DATE'} {match[1]}", text)
            inputs = inputs.with_columns(pl.selectors.datetime().dt.replace_time_zone(None))
        try:
            if not (expression := pl.sql_expr(text)).meta.is_row_separable(schema=inputs.schema):
                raise InputError(f"{self.what} looks beyond its own row. Aggregates and windows are not allowed.")
            values = inputs.select(expression).to_series()
        except pl.exceptions.PolarsError as error:
            raise InputError(f"{self.what} failed on this log: {first_line(error)}") from None
        return values if self.names else values.new_from_index(0, frame.height)
