"""SQL expressions over one row, as used by --where, `sql:` policies and `sql:` propensities."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from offbandit.errors import InputError, first_line
from offbandit.logs.columns import require_column

_QUOTED_OR_DECIMAL = re.compile(r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|(?<![\w.])(\d+\.\d*|\.\d+)(?![\w.])""")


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
        if re.search(r"\bselect\b", _QUOTED_OR_DECIMAL.sub("", text), re.IGNORECASE):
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
        try:
            if not pl.sql_expr(self.text).meta.is_row_separable(schema=inputs.schema):
                raise InputError(f"{self.what} looks beyond its own row. Aggregates and windows are not allowed.")
            if not self.names:
                return pl.select(pl.sql_expr(self.text)).to_series().new_from_index(0, frame.height)
            return self._query(inputs)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"{self.what} failed on this log: {first_line(error)}") from None

    def _query(self, inputs: pl.DataFrame) -> pl.Series:
        # A query, unlike a bare expression, knows the columns' types, and so compares dates with '2026-01-31'.
        return inputs.sql(f"SELECT {self.text}\nFROM self").to_series()
