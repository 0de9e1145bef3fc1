"""A Qini curve in a terminal."""

from collections.abc import Iterator

import numpy as np
from rich.console import RenderableType
from rich.text import Text

from offbandit.findings import Findings, Record
from offbandit.reports import curve
from offbandit.reports.terminal.drawing import fitted, plain
from offbandit.reports.wording import decimals, number

_HEIGHT, _WIDTH = 11, 61
_STYLES = {"●": "blue", "░": "dim blue", "·": "yellow", "─": "dim"}


def render_curve(findings: Findings, width: int) -> Iterator[RenderableType]:
    """The chart of the net gain, and a table of some budgets. Nothing if the findings have no curve."""
    if not curve.has_curve(findings):
        return
    yield from ("", plain(curve.title(findings, net=True), "bold"))
    yield from _chart(findings, curve.points(findings, net=True), min(max(width - 14, 20), _WIDTH))
    yield from ("", fitted(curve.rows(findings), width, (">untargeted", ">gross gain"), {}))


def _chart(findings: Findings, points: list[Record], width: int) -> Iterator[Text]:
    x, value, low, high, untargeted = (
        np.array([point[key] for point in points], dtype=float) for key in ("x", "value", "low", "high", "untargeted")
    )
    least, most = (float(extreme([0 * x, value, low, high, untargeted])) for extreme in (np.nanmin, np.nanmax))
    step = (most - least) / (_HEIGHT - 1) or 1.0
    # Lines are whole steps from 0, so that one of them is the control's level.
    levels = np.arange(round(most / step), round(least / step) - 1, -1)[:, None]
    value, low, high, untargeted = (
        np.round(np.interp(np.linspace(x[0], x[-1], width), x, each) / step) for each in (value, low, high, untargeted)
    )
    marks = [levels == value, levels == untargeted, (low <= levels) & (levels <= high), levels == 0 * value]
    cells = np.select(marks, ["●", "·", "░", "─"], " ")
    labels = [
        number(level * step, decimals((0, most - least)), True) if level else "0" for level in levels[:, 0].tolist()
    ]
    margin = max(map(len, labels))
    for line, (label, row) in enumerate(zip(labels, cells.tolist(), strict=True)):
        is_marked = line in (0, len(labels) - 1) or label == "0"
        axis = f"{label:>{margin}} ┤" if is_marked else f"{'':>{margin}} │"
        yield Text.assemble((axis, "dim"), *((cell, _STYLES.get(cell, "")) for cell in "".join(row).rstrip()))
    first, last = (curve.budget(findings, end) for end in (x[0], x[-1]))
    yield plain(f"{'':>{margin}}  {first}{curve.axis_title(findings):^{width - len(first) - len(last)}}{last}", "dim")
    yield plain(f"{'':>{margin}}  ● ranked   ░ its interval   · untargeted", "dim")
