"""The pieces that terminal output is made of. All text goes through `plain`, so a label is never read as markup."""

from collections.abc import Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from offbandit.reports.wording import printable

_BLOCKS = "▁▂▃▄▅▆▇█"


def plain(text: object, style: str = "") -> Text:
    return Text(printable(text), style)


def grid(*headings: str) -> Table:
    """A table. A heading that starts with > is over a column of numbers."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for heading in headings:
        numeric = heading.startswith(">")
        table.add_column(plain(heading.removeprefix(">")), justify="right" if numeric else "left", overflow="fold")
    return table


def whisker(low: float, middle: float | None, high: float, axis: tuple[float, float], width: int) -> str:
    """An interval and its estimate, on an axis whose zero is marked. An arrow shows an end beyond the axis."""

    def place(value: float) -> int:
        return round(min(max((value - axis[0]) / (axis[1] - axis[0] or 1.0), 0.0), 1.0) * (width - 1))

    cells = [" "] * width
    cells[place(low) : place(high) + 1] = "─" * (place(high) - place(low) + 1)
    if axis[0] <= 0 <= axis[1]:
        cells[place(0)] = "┼" if low <= 0 <= high else "│"
    cells[0], cells[-1] = "‹" if low < axis[0] else cells[0], "›" if high > axis[1] else cells[-1]
    if middle is not None:
        cells[place(middle)] = "●"
    return "".join(cells)


def sparkline(values: Sequence[float], low: float, high: float) -> str:
    return "".join(_BLOCKS[round(min(max((value - low) / (high - low or 1.0), 0), 1) * 7)] for value in values)
