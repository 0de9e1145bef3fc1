"""The reports of `evaluate` and `learn`."""

from collections.abc import Iterator
from itertools import groupby

from offbandit.errors import counted
from offbandit.findings import Findings, Record
from offbandit.reports import curve, evaluation, learning
from offbandit.reports.html import charts
from offbandit.reports.html.page import Figure, Page, PageTable, Section
from offbandit.reports.wording import action_count, decimals, number, span

_MAX_FIGURES = 8
_MAX_SERIES = 4
_MAX_LINES = 60
_MAX_DRAWN = 64


def evaluate_page(findings: Findings) -> Page:
    """The verdict, the lifts, the segments, and how far to trust them."""
    facts, sentences = findings.facts, evaluation.verdicts(findings) + evaluation.next_steps(findings)
    subject = f"{facts['log']}, {counted(findings.rows, 'row')}, {action_count(facts)}"
    return Page(
        subject,
        sentences + curve.sentences(findings),
        list(_evaluation_sections(findings)),
        evaluation.method_note(findings),
    )


def _evaluation_sections(findings: Findings) -> Iterator[Section]:
    records = evaluation.shown(findings)
    whole = [record for record in records if record["segment"] is None]
    yield Section("Requirements", [evaluation.gate_line(gate) for gate in findings.details.get("gates", [])])
    if curve.has_curve(findings):
        yield Section(
            "Gain by budget",
            [curve.note(findings) or ""],
            list(_curves(findings)),
            [PageTable.of(curve.rows(findings))],
        )
    yield Section("Lift", figures=[*_lifts(findings, whole), *_by_action(findings)], tables=[_table(findings, whole)])
    if cut := [record for record in records if record["segment"] and record["policy"] != findings.facts["baseline"]]:
        yield Section("Segments", figures=list(_segments(findings, cut)), tables=[_table(findings, cut)])
    yield Section("How far to trust it", figures=[*_weights(findings), *_agreement(findings), *_over_time(findings)])


def _curves(findings: Findings) -> Iterator[Figure]:
    """The net gain, and where the budget is money also the gross."""
    for net in (True, False)[: 1 + curve.is_priced(findings)]:
        points = curve.points(findings, net)
        rows = [{"series": "ranked"} | {key: p[key] for key in ("x", "value", "low", "high")} for p in points]
        rows += [{"series": "untargeted", "x": point["x"], "value": point["untargeted"]} for point in points]
        peak = findings.facts["curve"]["peak"] if net else None
        x_format = ",~f" if curve.is_priced(findings) else ".0%"
        chart = charts.lines(rows, curve.axis_title(findings), "gain", x_format=x_format, mark=peak and peak["spend"])
        caption = (
            "Untargeted is the same budget spent on rows drawn at random."
            + " The upright line is the peak." * bool(peak)
        )
        yield Figure(curve.title(findings, net), chart, caption)


def _forest(findings: Findings, records: list[Record], keys: list[str], title: str) -> Figure:
    metric, records = records[0]["metric"], records[:_MAX_LINES]
    keys = [key for key in keys if key == keys[0] or len({record[key] for record in records}) > 1]
    rows = [
        {"label": ", ".join(record[key] for key in keys), "verdict": evaluation.outcome(record)}
        | {"value": record["lift"], "low": record["lift_low"], "high": record["lift_high"]}
        for record in records
    ]
    axis = f"lift over {findings.facts['baseline']}; {evaluation.direction(findings, metric)}"
    return Figure(title, charts.intervals(rows, axis, evaluation.lift_axis(records)))


def _lifts(findings: Findings, records: list[Record]) -> Iterator[Figure]:
    rivals = [record for record in records if record["policy"] != findings.facts["baseline"]]
    for metric, group in groupby(rivals, lambda record: record["metric"]):
        yield _forest(findings, list(group), ["policy", "estimator"], f"{metric} per {findings.facts['per']}")


def _segments(findings: Findings, records: list[Record]) -> Iterator[Figure]:
    main = evaluation.main_records(findings)
    ranked = [record["policy"] for record in evaluation.best_first(findings, main)]
    pairs = [(policy, metric) for policy in ranked for metric in findings.facts["metrics"]]
    records = evaluation.by_first_estimator(records)
    groups = ([record for record in records if (record["policy"], record["metric"]) == pair] for pair in pairs)
    for group in [group for group in groups if group][:_MAX_FIGURES]:
        yield _forest(findings, group, ["segment"], f"{group[0]['policy']}: {group[0]['metric']}")


def _table(findings: Findings, records: list[Record]) -> PageTable:
    keys, baseline = evaluation.varying_fields(records), findings.facts["baseline"]
    groups = ([record for record in records if record["metric"] == metric] for metric in findings.facts["metrics"])
    return PageTable.of(row for group in groups for row in evaluation.lift_rows(group, baseline, keys))


def _by_action(findings: Findings) -> Iterator[Figure]:
    if cells := evaluation.by_action(findings):
        rows = [{"series": "", "x": action} | {key: r[key] for key in ("value", "low", "high")} for action, r in cells]
        metric = cells[0][1]["metric"]
        yield Figure(f"{metric} by action", charts.lines(rows, "action", metric), "The band is each point's interval.")


def _featured(findings: Findings, table: str, most: int, with_logged: bool = True) -> list[Record]:
    records = findings.details.get(table, [])
    ranked = [record["policy"] for record in evaluation.best_first(findings, evaluation.main_records(findings))]
    names = [name for name in ranked if any(record["policy"] == name for record in records)]
    names = [name for name in names if with_logged or name != "logged"][:most]
    return [record for name in names for record in records if record["policy"] == name]


def _weights(findings: Findings) -> Iterator[Figure]:
    records = _featured(findings, "weights", _MAX_SERIES, with_logged=False)
    shares = {(record["policy"], record["weight"]): record["mass"] for record in records}
    heaviest = max((record["weight"] for record in records), default=0)
    steps = [2.0**power for power in range(-3, 64) if 2.0**power <= max(2 * heaviest, 2)]
    rows = [
        {"series": name, "x": f"{step:,g}", "value": shares.get((name, step), 0.0)}
        for name in dict.fromkeys(record["policy"] for record in records)
        for step in steps
    ]
    if rows:
        chart = charts.lines(rows, "importance weight", "share of the estimate", ordinal=True, y_format=".0%")
        yield Figure("Weights", chart, "The further right, the fewer rows the estimate rests on.")


def _agreement(findings: Findings) -> Iterator[Figure]:
    if records := _featured(findings, "agreement", 6, with_logged=False):
        rows = [{"label": r["policy"], "series": r["estimator"], "value": r["value"]} for r in records]
        caption = "Marks far apart mean that the answer depends on the estimator."
        yield Figure("Agreement between estimators", charts.dots(rows, findings.results[0]["metric"]), caption)


def _over_time(findings: Findings) -> Iterator[Figure]:
    records, time = findings.details.get("timeline", []), findings.facts["roles"].get("time")
    rows = [
        {"series": r["policy"], "x": r["period"].removeprefix(f"{time}=")} | {k: r[k] for k in ("value", "low", "high")}
        for r in records
    ]
    if any(row["value"] is not None for row in rows):
        chart = charts.lines(rows, time, findings.results[0]["metric"], ordinal=True)
        yield Figure("Value over time", chart, "Each band holds for its own period, not for all together.")


def learn_page(findings: Findings) -> Page:
    """The learned policy, then its evaluation on the held-out rows."""
    facts, sentences = (
        findings.facts,
        [*learning.verdicts(findings), *curve.sentences(findings), learning.holdout(findings)],
    )
    sections = [Section("The policy", [learning.training(findings)], list(_figures(findings)), list(_rules(findings)))]
    notes = [learning.certificate(findings)]
    if findings.results:
        sections += _evaluation_sections(findings)
        notes.append(evaluation.method_note(findings))
    subject = f"{facts['log']}, {action_count(facts)}"
    return Page(subject, sentences, sections, " ".join(note for note in notes if note))


def _figures(findings: Findings) -> Iterator[Figure]:
    details, metric = findings.details, next(iter(findings.facts["metrics"]))
    if 1 < len(details["tree"]) <= _MAX_DRAWN:
        yield Figure("The learned tree", charts.outline(list(_descent(details["tree"], None, 0, []))))
    if findings.results and 1 < len(rules := details["rules"]) <= _MAX_DRAWN:
        rows = [
            {"label": f"{rule['action']}: {rule['rule']}", "verdict": evaluation.outcome(rule)}
            | {"value": rule["lift"], "low": rule["lift_low"], "high": rule["lift_high"]}
            for rule in rules
        ]
        axis = f"lift in {metric}; {evaluation.direction(findings, metric)}"
        yield Figure("Held-out lift of each rule", charts.intervals(rows, axis, evaluation.lift_axis(rules)))
    if candidates := details["classes"][:_MAX_DRAWN]:
        rows = [
            {"label": item["class"], "value": item["score"], "verdict": "chosen" if item["chosen"] else ""}
            | {"low": item["score"] - (item["error"] or 0), "high": item["score"] + (item["error"] or 0)}
            for item in candidates
        ]
        caption = "Scores on training rows only choose the policy. A line is one standard error of the gap to the best."
        yield Figure(
            "Candidates", charts.intervals(rows, f"score; {evaluation.direction(findings, metric)}", mark=None), caption
        )


def _descent(nodes: list[Record], parent: int | None, depth: int, lines: list[int]) -> Iterator[Record]:
    """Depth first. `lines` collects the nodes in the order drawn."""
    for node in (node for node in nodes if node["parent"] == parent):
        lines.append(node["node"])
        words = f"play {node['action']}" if node["test"] is None else f"{node['test']}?"
        label = words if parent is None else f"{node['branch']}: {words}"
        above = 0 if parent is None else lines.index(parent)
        yield {"label": label, "depth": depth, "leaf": node["test"] is None, "parent": above}
        yield from _descent(nodes, node["node"], depth + 1, lines)


def _rules(findings: Findings) -> Iterator[PageTable]:
    if rules := findings.details["rules"]:
        places = decimals(*((rule["lift_low"], rule["lift_high"]) for rule in rules))
        yield PageTable.of(
            {
                "if": rule["rule"],
                "play": str(rule["action"]),
                ">share": f"{rule['share']:.1%}",
                ">held-out lift": number(rule["lift"], places, signed=True) * bool(findings.results),
                ">interval": span(rule["lift_low"], rule["lift_high"], places, signed=True) * bool(findings.results),
                "verdict": evaluation.outcome(rule) * bool(findings.results),
            }
            for rule in rules
        )
