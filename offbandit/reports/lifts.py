"""The table of values and lifts, as both the terminal and the HTML report show it."""

from statistics import median

from offbandit.findings import Findings, Record
from offbandit.reports.decision import main_records
from offbandit.reports.wording import decimals, number, span


def varying(records: list[Record]) -> list[str]:
    """The fields that tell these records apart."""
    keys = ("metric", "segment", "policy", "estimator")
    return [key for key in keys if key == "policy" or len({record[key] for record in records}) > 1]


def rows(records: list[Record], baseline: str, keys: list[str]) -> list[dict[str, str]]:
    """Cells by heading, for records of one metric. A heading that starts with > is over numbers."""
    whole = [record for record in records if record["segment"] is None] or records
    places = decimals(*((record["low"], record["high"]) for record in whole))
    return [{key: record[key] or "all" for key in keys} | _cells(record, baseline, places) for record in records]


def direction(findings: Findings, metric: str) -> str:
    return f"{'lower' if findings.facts['metrics'][metric] == 'min' else 'higher'} is better"


def axis(records: list[Record]) -> tuple[float, float]:
    """For drawing lifts. It holds 0 and every estimate, but one huge interval does not flatten the others."""
    spans = [
        (record["lift_low"], record["lift_high"]) for record in records if record["lift_low"] != record["lift_high"]
    ]
    estimates = [0.0, *(record["lift"] or 0.0 for record in records)]
    if not spans:
        return (min(estimates), max(estimates)) if any(estimates) else (-1.0, 1.0)
    reach = 2 * median(high - low for low, high in spans)
    low, high = min(*estimates, *(low for low, _ in spans)), max(*estimates, *(high for _, high in spans))
    return max(low, min(estimates) - reach), min(high, max(estimates) + reach)


def by_action(findings: Findings) -> list[tuple[float, Record]]:
    """For a real-valued action with no policy named: each cell's centre and record."""
    if not (findings.facts.get("listing") and findings.facts["bandwidth"]):
        return []
    cells = [record for record in main_records(findings) if record["policy"].startswith("constant:")]
    return sorted(((float(r["policy"].removeprefix("constant:")), r) for r in cells), key=lambda cell: cell[0])


def _cells(record: Record, baseline: str, places: int) -> dict[str, str]:
    compared = record["policy"] != baseline
    return {
        ">value": number(record["value"], places),
        ">interval": span(record["low"], record["high"], places),
        ">lift": number(record["lift"], places, signed=True) if compared else "",
        ">lift interval": span(record["lift_low"], record["lift_high"], places, signed=True) if compared else "",
        "verdict": (record["verdict"] or "no verdict") if compared else "baseline",
        ">eff. rows": f"{'weak: ' if record['weak'] else ''}{record['ess']:,.0f}",
    }
