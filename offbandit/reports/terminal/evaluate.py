"""`evaluate` in a terminal: a table for each metric, then the verdict in words."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table

from offbandit.errors import counted
from offbandit.findings import Findings, Record
from offbandit.reports import decision, lifts
from offbandit.reports.terminal.drawing import grid, plain, sparkline, whisker

_STYLES = {"better": "green", "worse": "red", "inconclusive": "yellow"}


def render(findings: Findings, width: int) -> Iterator[RenderableType]:
    facts = findings.facts
    yield plain(f"{facts['log']}: {counted(findings.rows, 'row')}, {counted(facts['actions'], 'action')}", "dim")
    yield from tables(findings, width)
    if cells := lifts.by_action(findings):
        yield _curve(cells)
    if facts["listing"] and facts["actions"] > decision.SHOWN_CONSTANTS:
        yield plain(f"The best {decision.SHOWN_CONSTANTS} constant actions are shown; --format csv gives all.", "dim")
    yield ""
    yield from conclusion(findings)


def tables(findings: Findings, width: int) -> Iterator[RenderableType]:
    records = decision.shown(findings)
    for metric in findings.facts["metrics"]:
        yield ""
        yield plain(f"{metric} per {findings.facts['per']}, {lifts.direction(findings, metric)}", "bold")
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
    keys, axis = lifts.varying(records), lifts.axis(records)
    rows = lifts.rows(records, baseline, keys)
    for record, row in zip(records, rows, strict=True):
        drawn = record["policy"] != baseline and record["lift_low"] is not None
        row[""] = whisker(record["lift_low"], record["lift"], record["lift_high"], axis, 15) if drawn else ""
    headings = [*keys, ">value", ">interval", ">lift", ">lift interval", "", "verdict", ">eff. rows"]
    widths = {heading: max(len(heading), *(len(row[heading]) for row in rows)) + 2 for heading in headings}
    widths["policy"] = min(widths["policy"], 26)
    for lesser in (">eff. rows", ">interval", ">lift", ""):
        if sum(widths.values()) - 2 > width:
            del widths[lesser]
    table = grid(*widths)
    for column, heading in zip(table.columns, widths, strict=True):
        column.no_wrap = heading not in keys
    for record, row in zip(records, rows, strict=True):
        style = "" if record["policy"] == baseline else _STYLES.get(record["verdict"], "")
        table.add_row(*(plain(row[heading], style if heading in ("", "verdict") else "") for heading in widths))
    return table


def _curve(cells: list[tuple[float, Record]]) -> RenderableType:
    values = [record["value"] for _, record in cells]
    known = [value for value in values if value is not None]
    low, high = min(known, default=0.0), max(known, default=0.0)
    curve = "".join(" " if value is None else sparkline([value], low, high) for value in values)
    metric, first, last = cells[0][1]["metric"], cells[0][0], cells[-1][0]
    return plain(f"{metric} by action: {first:.4g} {curve} {last:.4g}  (from {low:.3g} to {high:.3g})")
