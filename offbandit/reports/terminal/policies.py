"""`evaluate`, `learn` and `predict` in a terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from offbandit.errors import counted
from offbandit.findings import Findings, Record
from offbandit.reports import curve, evaluation, learning
from offbandit.reports.terminal.curve import render_curve
from offbandit.reports.terminal.drawing import VERDICT_STYLES, conclusion, fitted, grid, hint, plain, sparkline, whisker
from offbandit.reports.wording import action_count, decimals, number, percent, span

_SHOWN_RULES = 32
_SHOWN_ACTIONS = 20


def render_evaluate(findings: Findings, width: int) -> Iterator[RenderableType]:
    """A table for each metric, then the verdict in words."""
    facts = findings.facts
    yield plain(f"{facts['log']}: {counted(findings.rows, 'row')}, {action_count(facts)}", "dim")
    yield from _lift_tables(findings, width)
    if cells := evaluation.by_action(findings):
        yield _by_action(cells)
    if hidden := evaluation.hidden_note(findings):
        yield plain(hidden, "dim")
    yield from render_curve(findings, width)
    sentences: list[str | Text] = [*evaluation.verdicts(findings), *_gates(findings), *evaluation.next_steps(findings)]
    sentences += curve.sentences(findings)
    features = evaluation.features_note(findings) if evaluation.is_undecided(findings) else None
    yield from conclusion(sentences, evaluation.method_note(findings), curve.note(findings), features)


def _gates(findings: Findings) -> list[Text]:
    return [plain(evaluation.gate_line(gate), "green" if gate["met"] else "red") for gate in findings.details["gates"]]


def _lift_tables(findings: Findings, width: int) -> Iterator[RenderableType]:
    records = evaluation.shown(findings)
    for metric in findings.facts["metrics"]:
        yield ""
        yield plain(f"{metric} per {findings.facts['per']}, {evaluation.direction(findings, metric)}", "bold")
        yield _table([record for record in records if record["metric"] == metric], findings.facts["baseline"], width)


def _table(records: list[Record], baseline: str, width: int) -> Table:
    """Within segments the baseline's rows are left out, and in a narrow terminal so are the lesser columns."""
    records = [record for record in records if not (record["segment"] and record["policy"] == baseline)]
    keys, axis = evaluation.varying_fields(records), evaluation.lift_axis(records)
    rows = evaluation.lift_rows(records, baseline, keys)
    for record, row in zip(records, rows, strict=True):
        drawn = record["policy"] != baseline and record["lift_low"] is not None
        row[""] = whisker(record["lift_low"], record["lift"], record["lift_high"], axis, 15) if drawn else ""
    headings = [
        *keys,
        ">value",
        ">interval",
        ">lift",
        ">lift interval",
        "",
        "verdict",
        ">likely interval",
        ">eff. rows",
    ]
    styles = [VERDICT_STYLES.get(row["verdict"], "") for row in rows]
    rows = [{heading: row[heading] for heading in headings} for row in rows]
    return fitted(
        rows, width, (">eff. rows", ">interval", ">lift", "", ">likely interval"), {"": styles, "verdict": styles}
    )


def _by_action(cells: list[tuple[float, Record]]) -> RenderableType:
    values = [record["value"] for _, record in cells]
    known = [value for value in values if value is not None]
    low, high = min(known, default=0.0), max(known, default=0.0)
    bars = "".join(" " if value is None else sparkline([value], low, high) for value in values)
    metric, first, last = cells[0][1]["metric"], cells[0][0], cells[-1][0]
    return plain(f"{metric} by action: {first:.4g} {bars} {last:.4g}  (from {low:.3g} to {high:.3g})")


def render_learn(findings: Findings, width: int) -> Iterator[RenderableType]:
    """The classes tried, the rules, then the hold-out's table and verdict."""
    facts, details = findings.facts, findings.details
    yield plain(f"{facts['log']}: {action_count(facts)}", "dim")
    yield plain(learning.training(findings))
    yield plain(learning.holdout(findings))
    if details["classes"]:
        yield from ("", _classes(details["classes"], "min" in next(iter(facts["metrics"].values()))))
    if rules := details["rules"]:
        yield from ("", _rules(rules if details["tree"] else _first(rules), findings))
        if len(rules) > _SHOWN_RULES and not details["tree"]:
            yield hint("The commonest contexts are shown; `sql=FILE` gives all.")
    if findings.results:
        yield from _lift_tables(findings, width)
    yield from render_curve(findings, width)
    notes = learning.certificate(findings), evaluation.method_note(findings) if findings.results else None
    sentences: list[str | Text] = [*learning.verdicts(findings), *_gates(findings), *curve.sentences(findings)]
    yield from conclusion(sentences, *notes, curve.note(findings), evaluation.features_note(findings))
    if facts["output"]:
        yield plain(f"Wrote {facts['output']}.")


def _first(rules: list[Record]) -> list[Record]:
    return rules if len(rules) <= _SHOWN_RULES else [*rules[: _SHOWN_RULES - 1], rules[-1]]


def _classes(records: list[Record], lower_is_better: bool) -> Table:
    best = sorted(records, key=lambda record: record["score"], reverse=not lower_is_better)[:_SHOWN_RULES]
    places = decimals(*((0.0, record["error"]) for record in records if record["error"]))
    table = grid("candidate", ">score in training" if records[0]["error"] is None else ">validation score", "")
    for record in (record for record in records if record in best or record["chosen"]):
        mark = "" if not record["chosen"] else "chosen" if record is best[0] else "chosen: the simplest of a tie"
        table.add_row(plain(record["class"]), number(record["score"], places), plain(mark, "bold"))
    return table


def _rules(records: list[Record], findings: Findings) -> Table:
    places = decimals(*((record["lift_low"], record["lift_high"]) for record in records))
    table = grid("if", "play", ">share", *((">held-out lift", ">interval", "verdict") if findings.results else ()))
    for record in records:
        lift = number(record["lift"], places, True), span(record["lift_low"], record["lift_high"], places, True)
        action = f"{record['action']:.4g}" if findings.facts["bandwidth"] else record["action"]
        valued = (*lift, evaluation.outcome(record)) if findings.results else ()
        table.add_row(plain(record["rule"]), plain(action), f"{record['share']:.1%}", *valued)
    return table


def render_predict(findings: Findings, width: int) -> Iterator[RenderableType]:
    """How often each action was played."""
    facts, table = findings.facts, grid("action", ">rows", ">share")
    for record in findings.results[:_SHOWN_ACTIONS]:
        action = f"{record['action']:.4g} ± {facts['cell_width'] / 2:.3g}" if facts["cell_width"] else record["action"]
        table.add_row(plain(action), f"{record['rows']:,}", f"{record['share']:.1%}")
    yield table
    if len(findings.results) > _SHOWN_ACTIONS:
        yield hint(f"The commonest {_SHOWN_ACTIONS} actions are shown; `to_csv()` gives all.")
    exploring = f", exploring on {percent(facts['epsilon'])} of them" if facts["epsilon"] else ""
    yield plain(f"Wrote {counted(findings.rows, 'row')} to {facts['output']}{exploring}.")
    if facts["seed"] is not None:
        yield hint(f"The draws came from seed {facts['seed']}. To repeat them on this table, give that as `seed`.")
