"""`evaluate` in a terminal: a table for each metric, then the verdict in words."""

from collections.abc import Iterator
from statistics import median

from rich.console import RenderableType
from rich.table import Table

from offbandit.errors import counted
from offbandit.findings import Findings, Record
from offbandit.reports import decision
from offbandit.reports.terminal.drawing import grid, plain, sparkline, whisker
from offbandit.reports.wording import decimals, number, span

_STYLES = {"better": "green", "worse": "red", "inconclusive": "yellow"}


def render(findings: Findings, width: int) -> Iterator[RenderableType]:
    facts = findings.facts
    yield plain(f"{facts['log']}: {counted(findings.rows, 'row')}, {counted(facts['actions'], 'action')}", "dim")
    yield from tables(findings, width)
    if facts["listing"] and facts["bandwidth"]:
        yield _curve(findings)
    elif facts["listing"] and facts["actions"] > decision.SHOWN_CONSTANTS:
        yield plain(f"The best {decision.SHOWN_CONSTANTS} constant actions are shown; --format csv gives all.", "dim")
    yield ""
    yield from conclusion(findings)


def tables(findings: Findings, width: int) -> Iterator[RenderableType]:
    records = decision.shown(findings)
    for metric, direction in findings.facts["metrics"].items():
        yield ""
        yield plain(
            f"{metric} per {findings.facts['per']}, {'lower' if direction == 'min' else 'higher'} is better", "bold"
        )
        yield _table([record for record in records if record["metric"] == metric], findings.facts["baseline"], width)


def conclusion(findings: Findings) -> Iterator[RenderableType]:
    for place, sentence in enumerate(decision.verdicts(findings)):
        yield plain(sentence, "" if place else "bold")
    for gate in findings.details.get("gates", []):
        yield plain(decision.gate_line(gate), "green" if gate["met"] else "red")
    yield from map(plain, decision.next_steps(findings))
    for note in (decision.method_note(findings), decision.features_note(findings)):
        if note:
            yield plain(note, "dim")


def _table(records: list[Record], baseline: str, width: int) -> Table:
    """Within segments the baseline's rows are left out, and in a narrow terminal so are the lesser columns."""
    records = [record for record in records if not (record["segment"] and record["policy"] == baseline)]
    whole = [record for record in records if record["segment"] is None]
    places, axis = decimals(*((record["low"], record["high"]) for record in whole)), _axis(records)
    keys = [key for key in ("segment", "policy", "estimator") if key == "policy" or len({r[key] for r in records}) > 1]
    rows = [{key: record[key] or "all" for key in keys} | _cells(record, baseline, places, axis) for record in records]
    widths = {heading: max(len(heading), *(len(row[heading]) for row in rows)) + 2 for heading in rows[0]}
    widths["policy"] = min(widths["policy"], 26)
    for lesser in (">effective rows", ">interval", ""):
        if sum(widths.values()) > width:
            del widths[lesser]
    table = grid(*widths)
    for column, heading in zip(table.columns, widths, strict=True):
        column.no_wrap = heading not in keys
    for record, row in zip(records, rows, strict=True):
        style = "" if record["policy"] == baseline else _STYLES.get(record["verdict"], "")
        table.add_row(*(plain(row[heading], style if heading in ("", "verdict") else "") for heading in widths))
    return table


def _cells(record: Record, baseline: str, places: int, axis: tuple[float, float]) -> dict[str, str]:
    low, lift, high = record["lift_low"], record["lift"], record["lift_high"]
    compared = record["policy"] != baseline
    return {
        ">value": number(record["value"], places),
        ">interval": span(record["low"], record["high"], places),
        ">lift": number(lift, places, signed=True) if compared else "",
        ">lift interval": span(low, high, places, signed=True) if compared else "",
        "": whisker(low, lift, high, axis, 15) if compared and low is not None else "",
        "verdict": (record["verdict"] or "no verdict") if compared else "baseline",
        ">effective rows": f"{'weak: ' if record['weak'] else ''}{record['ess']:,.0f}",
    }


def _axis(records: list[Record]) -> tuple[float, float]:
    """It holds 0 and every estimate, but one huge interval does not flatten the others."""
    spans = [
        (r["lift_low"], r["lift_high"]) for r in records if r["lift_low"] is not None and r["lift_low"] < r["lift_high"]
    ]
    lifts = [record["lift"] or 0.0 for record in records]
    if not spans:
        return -1.0, 1.0
    reach = 2 * median(high - low for low, high in spans)
    low, high = min(low for low, _ in spans), max(high for _, high in spans)
    return min(max(low, min(lifts) - reach), 0.0), max(min(high, max(lifts) + reach), 0.0)


def _curve(findings: Findings) -> RenderableType:
    cells = [record for record in decision.main_records(findings) if record["policy"].startswith("constant:")]
    known = [record["value"] for record in cells if record["value"] is not None]
    low, high = min(known, default=0.0), max(known, default=0.0)
    curve = "".join(" " if record["value"] is None else sparkline([record["value"]], low, high) for record in cells)
    first, last = (float(cells[end]["policy"].removeprefix("constant:")) for end in (0, -1))
    return plain(f"{cells[0]['metric']} by action: {first:.4g} {curve} {last:.4g}  (from {low:.3g} to {high:.3g})")
