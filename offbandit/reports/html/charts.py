"""The kinds of chart, in altair. All are as narrow as a phone, and none relies on colour alone.

Users' labels enter only as data, never as field names or expressions.
"""

from collections.abc import Sequence
from typing import Any

import altair as alt

from offbandit.findings import Record
from offbandit.reports.data import plain_values
from offbandit.reports.wording import printable

WIDTH = 350
INK, FAINT = "#1f2933", "#9aa5b1"
_COLOURS = ["#1f6feb", "#d1600f", "#1a7f37", "#8250df", "#bf3989", "#57606a", "#0a8f9e", "#9a6700"]
_DASHES = [[1, 0], [7, 3], [2, 2], [9, 3, 2, 3], [4, 4], [12, 3], [1, 4], [6, 2, 1, 2, 1, 2]]
_SHAPES = ["circle", "square", "triangle-up", "diamond", "cross", "triangle-down", "triangle-left", "triangle-right"]
_VERDICT_COLOURS = {"better": "#1a7f37", "worse": "#cf222e", "inconclusive": "#8a6100"}
_VERDICT_COLOURS |= {"likely better": "#4d7c5a", "likely worse": "#a5484f"}
_ROW_HEIGHT = 36


def themed(chart: Any) -> Any:
    """The chart in the report's fonts and colours."""
    return (
        chart.configure(font="Helvetica, Arial, sans-serif")
        .configure_axis(labelFontSize=11, titleFontSize=11, titleFontWeight="normal", gridColor="#eef1f4", tickCount=5)
        .configure_legend(orient="bottom", title=None, labelFontSize=11, labelLimit=160, columns=2, symbolSize=220)
        .configure_view(stroke=None)
    )


def intervals(
    rows: Sequence[Record], title: str, axis: tuple[float, float] | None = None, mark: float | None = 0
) -> Any:
    """Rows of label, value, low, high and verdict. An interval that runs past the axis ends in an arrow."""
    least, most = axis or _extent([row[key] for row in rows for key in ("low", "value", "high")])

    def drawn(row: Record) -> Record:
        ends = {key: None if row[key] is None else min(max(row[key], least), most) for key in ("low", "high")}
        return row | ends | {"below": ends["low"] != row["low"], "above": ends["high"] != row["high"]}

    base, scale = _rows(list(map(drawn, rows))), alt.Scale(domain=[least, most], nice=False, padding=6)
    inked = base.encode(color=alt.Color("colour:N", scale=None))

    def along(field: str) -> Any:
        return alt.X(f"{field}:Q", scale=scale, title=printable(title))

    layers = [
        inked.mark_rule(strokeWidth=2.5, yOffset=7).encode(x=along("low"), x2="high:Q"),
        inked.mark_point(filled=True, size=70, opacity=1, yOffset=7).encode(x=along("value")),
        *(
            inked.transform_filter(f"datum.{cut}")
            .mark_point(shape=f"triangle-{way}", filled=True, size=80, opacity=1, yOffset=7)
            .encode(x=along(end))
            for cut, way, end in (("below", "left", "low"), ("above", "right", "high"))
        ),
        _labels(base),
        inked.mark_text(align="right", dy=-7, fontWeight="bold").encode(x=alt.value(WIDTH), text="verdict:N"),
    ]
    reference = [] if mark is None else [_data([{"at": mark}]).mark_rule(color=FAINT).encode(x=along("at"))]
    return alt.layer(*reference, *layers).properties(width=WIDTH, height=_ROW_HEIGHT * len(rows))


def dots(rows: Sequence[Record], title: str) -> Any:
    """Rows of label, series and value: several marks on each label's line."""
    base, series = _rows(rows), list(dict.fromkeys(printable(row["series"]) for row in rows))
    marks = base.mark_point(size=80, strokeWidth=1.8, opacity=1, yOffset=7).encode(
        x=alt.X("value:Q", scale=alt.Scale(zero=False, padding=10), title=printable(title)),
        shape=alt.Shape("series:N", scale=alt.Scale(domain=series, range=_SHAPES), legend=alt.Legend(columns=4)),
        color=alt.Color("series:N", scale=alt.Scale(domain=series, range=_COLOURS)),
    )
    height = _ROW_HEIGHT * len({row["label"] for row in rows})
    return alt.layer(marks, _labels(base, WIDTH)).properties(width=WIDTH, height=height)


def bars(rows: Sequence[Record], title: str, number_format: str = ",f") -> Any:
    """Rows of label and value."""
    base = _rows(rows)
    x = alt.X("value:Q", title=printable(title), axis=alt.Axis(format=number_format))
    marks = base.mark_bar(height=10, yOffset=7, color=_COLOURS[0]).encode(x=x)
    return alt.layer(marks, _labels(base, WIDTH)).properties(width=WIDTH, height=_ROW_HEIGHT * len(rows))


def lines(
    rows: Sequence[Record],
    x_title: str,
    y_title: str,
    *,
    ordinal: bool = False,
    x_format: str | None = None,
    y_format: str = ",f",
    mark: float | None = None,
) -> Any:
    """Rows of series, x and value; perhaps with low and high for a band. An ordinal x keeps the rows' order.

    `mark` is an x at which to draw an upright line.
    """
    series = list(dict.fromkeys(printable(row["series"]) for row in rows))
    least, most = _band_axis(rows)
    cut = [row | {k: min(max(row[k], least), most) for k in ("low", "high") if row.get(k) is not None} for row in rows]
    order = list(dict.fromkeys(printable(row["x"]) for row in rows)) if ordinal else []
    x = (
        alt.X("x:O", scale=alt.Scale(domain=order, type="point"), axis=alt.Axis(labelAngle=-40, labelOverlap=True))
        if ordinal
        else alt.X("x:Q", scale=alt.Scale(nice=False, zero=False), axis=alt.Axis(format=x_format or alt.Undefined))
    )
    legend = alt.Legend(symbolType="stroke", symbolOpacity=1) if len(series) > 1 else None
    base = _data(cut).encode(
        x=x.title(printable(x_title)),
        color=alt.Color("series:N", scale=alt.Scale(domain=series, range=_COLOURS), legend=legend),
    )

    def up(field: str) -> Any:
        scale, axis = alt.Scale(domain=[least, most], nice=False), alt.Axis(format=y_format)
        return alt.Y(f"{field}:Q", scale=scale, axis=axis, title=printable(y_title))

    dashes = alt.StrokeDash("series:N", scale=alt.Scale(domain=series, range=_DASHES), legend=legend)
    band = base.transform_filter("isValid(datum.low)").mark_area(opacity=0.12).encode(y=up("low"), y2="high:Q")
    layers = [band] if any(row.get("low") is not None for row in rows) else []
    layers.append(base.mark_line(strokeWidth=2).encode(y=up("value"), strokeDash=dashes))
    if mark is not None:
        layers.append(_data([{"x": mark}]).mark_rule(color=FAINT).encode(x=x.title(printable(x_title))))
    if len({row["x"] for row in rows}) < 3:
        layers.append(base.mark_point(filled=True).encode(y=up("value")))
    return alt.layer(*layers).properties(width=WIDTH - 45, height=200)


def outline(nodes: Sequence[Record]) -> Any:
    """A tree from the top down, a line for each node. Nodes have label, depth, leaf and their parent's line."""
    placed = [node | {"line": line, "x": 8 + 20 * node["depth"]} for line, node in enumerate(nodes)]
    y = alt.Y("line:Q", axis=None, scale=alt.Scale(domain=[len(nodes) - 0.5, -0.5], nice=False))
    base = _data(placed).encode(x=alt.X("x:Q", axis=None, scale=alt.Scale(domain=[0, WIDTH], nice=False)), y=y)
    branches = base.transform_filter("datum.depth > 0").transform_calculate(stem="datum.x - 20").mark_rule(color=FAINT)
    shape = alt.Shape("leaf:N", scale=alt.Scale(domain=[False, True], range=["diamond", "circle"]), legend=None)
    words = [
        base.transform_filter(f"datum.leaf == {leaf}")
        .mark_text(align="left", dx=10, fontSize=12, fontWeight=weight, limit=WIDTH - 60)
        .encode(text="label:N")
        for leaf, weight in (("true", "bold"), ("false", "normal"))
    ]
    edges = branches.encode(x2="stem:Q"), branches.encode(x=alt.X("stem:Q", axis=None), y2="parent:Q")
    marks = base.mark_point(filled=True, color=INK, opacity=1, size=60).encode(shape=shape)
    return alt.layer(*edges, marks, *words).properties(width=WIDTH, height=24 * len(nodes))


def _data(rows: Sequence[Record]) -> Any:
    values = [
        {key: printable(value) if isinstance(value, str) else value for key, value in row.items()} for row in rows
    ]
    return alt.Chart({"values": plain_values(values)})


def _rows(rows: Sequence[Record]) -> Any:
    line_of = {label: line for line, label in enumerate(dict.fromkeys(row["label"] for row in rows))}
    marked = [
        row | {"line": line_of[row["label"]], "colour": _VERDICT_COLOURS.get(row.get("verdict") or "", INK)}
        for row in rows
    ]
    return _data([row | {"verdict": row.get("verdict") or ""} for row in marked]).encode(y=alt.Y("line:O", axis=None))


def _labels(base: Any, limit: int = WIDTH - 80) -> Any:
    once = base.transform_aggregate(rows="count()", groupby=["line", "label"])
    words = once.encode(x=alt.value(0), text="label:N")
    style = {"align": "left", "dy": -7, "fontSize": 12, "limit": limit}
    return words.mark_text(**style, stroke="white", strokeWidth=4) + words.mark_text(**style, color=INK)


def _extent(values: Sequence[float | None]) -> tuple[float, float]:
    known = [value for value in values if value is not None] or [0.0]
    margin = 0.0 if min(known) < max(known) else abs(known[0]) / 10 or 1.0
    return min(known) - margin, max(known) + margin


def _band_axis(rows: Sequence[Record]) -> tuple[float, float]:
    """It holds every line, and as much of the bands as does not flatten them."""
    least, most = _extent([row["value"] for row in rows])
    low, high = _extent([row.get(key) for row in rows for key in ("low", "value", "high")])
    return max(low, least - (most - least) / 2), min(high, most + (most - least) / 2)
