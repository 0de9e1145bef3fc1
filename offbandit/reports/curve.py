"""A Qini curve in plain sentences, and its table, for the terminal and the HTML report alike."""

from offbandit.errors import counted
from offbandit.findings import Findings, Record
from offbandit.reports.wording import decimals, number, percent, span
from offbandit.spelling import spelled

_TABLE_ROWS = 10
_WITHHELD = {
    "failed_checks": "The curve has no intervals: the log failed its checks. See the warnings.",
    "finite_sample": "The curve has no intervals: no finite-sample proof covers it. Use the default `interval`.",
    "few_units": "The curve has no intervals: the log has too few independent rows or units.",
    "few_rewards": "The curve has no intervals: too few rows carry the variation in the reward. Collect more.",
    "unsupported": "Part of the ranking has no interval: the logging policy did not try its actions, or the control, "
    "in those rows. Keep the rows that explored with `where`.",
    "unseen": "Some budgets have no interval: the log shows too few of their rows with the rule's action, or with the "
    "control.",
}


def has_curve(findings: Findings) -> bool:
    return bool(findings.details.get("curve") and findings.facts.get("curve"))


def is_priced(findings: Findings) -> bool:
    """Whether the budget is money, so that the net gain differs from the gross."""
    return bool(findings.facts["curve"]["axis"] == "cost")


def title(findings: Findings, net: bool) -> str:
    """What is drawn: the net gain or the gross."""
    facts = findings.facts["curve"]
    kind = "Gain" if not is_priced(findings) else "Net gain" if net else "Gross gain"
    return f"{kind} per {findings.facts['per']} over {facts['control']}, ranked by {facts['score'] or 'estimated gain'}"


def axis_title(findings: Findings) -> str:
    return f"spend per {findings.facts['per']}" if is_priced(findings) else "share treated"


def points(findings: Findings, net: bool) -> list[Record]:
    """The x, value, low, high and untargeted of each budget, for the net gain or the gross."""
    keys = ("net", "net_low", "net_high") if net else ("gain", "low", "high")
    return [
        {"x": record["spend"], "untargeted": record["untargeted"] - (record["gain"] - record[keys[0]])}
        | dict(zip(("value", "low", "high"), map(record.get, keys), strict=True))
        for record in findings.details["curve"]
    ]


def budget(findings: Findings, spend: float) -> str:
    if not is_priced(findings):
        return f"{spend:.0%}"
    return f"{spend:z.3g}" if abs(spend) < 999 else f"{spend:,.0f}"


def rows(findings: Findings) -> list[dict[str, str]]:
    """Cells by heading, for about ten budgets and the peak. A heading that starts with > is over numbers."""
    records, peak, priced = findings.details["curve"], findings.facts["curve"]["peak"], is_priced(findings)
    every = next(step for step in (1, 2, 5) if len(records) - 1 <= step * _TABLE_ROWS or step == 5)
    places = decimals((records[-1]["low"], records[-1]["high"]), (0, max(abs(record["gain"]) for record in records)))
    marks = ["peak" * bool(peak and record["spend"] == peak["spend"]) for record in records]
    return [
        {
            ">spend": budget(findings, record["spend"]) * priced,
            ">treated": f"{record['share']:.0%}",
            ">gross gain" if priced else ">gain": number(record["gain"], places, True),
            ">net gain": number(record["net"], places, True) * priced,
            ">interval": span(record["net_low"], record["net_high"], places, True),
            ">untargeted": number(point["untargeted"], places, True),
            "": mark,
        }
        for index, (record, point, mark) in enumerate(zip(records, points(findings, True), marks, strict=True))
        if mark or index == len(records) - 1 or (index % every == 0 and record["share"])
    ]


def sentences(findings: Findings) -> list[str]:
    """Whether the ranking finds anything, where to stop spending, and what the log could not tell."""
    if not has_curve(findings):
        return []
    facts = findings.facts["curve"]
    withheld = [spelled(_WITHHELD[facts["withheld"]])] if facts["withheld"] else []
    return [*_heterogeneity(facts), *(_peak(findings, facts["peak"]) if facts["peak"] else []), *withheld]


def note(findings: Findings) -> str | None:
    """How the curve was made, if there is one."""
    if not has_curve(findings):
        return None
    facts = findings.facts["curve"]
    model = f"a {facts['model']} reward model" if facts["model"] else "each action's mean reward"
    scores = "every action's reward" if "rewards" in findings.facts["roles"] else f"doubly robust scores with {model}"
    return (
        f"The curve is from {scores}, on {counted(facts['rows'], 'row')}. Its intervals are "
        f"{percent(facts['confidence'])}, each for its own budget."
    )


def _heterogeneity(facts: Record) -> list[str]:
    if facts["verdict"] is None:
        return []
    ends = facts["autoc_low"], facts["autoc_high"]
    if ends[0] == ends[1]:
        return ["The ranking puts no row before another, so it cannot find who gains more."]
    opening = {
        "better": "The ranking finds who gains more",
        "worse": "The ranking is the wrong way round, as its top rows gain less",
        "inconclusive": "The log cannot tell whether the ranking beats a random order",
    }[facts["verdict"]]
    return [
        f"{opening}: AUTOC is {number(facts['autoc'], decimals(ends), True)} ({span(*ends, decimals(ends), True)})."
    ]


def _peak(findings: Findings, peak: Record) -> list[str]:
    records, priced, ends = findings.details["curve"], is_priced(findings), (peak["net_low"], peak["net_high"])
    least, most = (budget(findings, peak[key]) for key in ("spend_low", "spend_high"))
    best = f"The best {'spend' if priced else 'share'} could be from {least} to {most}."
    if not peak["share"]:
        return ["No budget is estimated to pay." + f" {best}" * (least != most)]
    where = f"{peak['share']:.0%} of the rows treated"
    where = (
        f"at {budget(findings, peak['spend'])} per {findings.facts['per']}, with {where}" if priced else f"at {where}"
    )
    size = f"{number(peak['net'], decimals(ends), True)} ({span(*ends, decimals(ends), True)})"
    gain = "net gain" if priced else "gain"
    if ends[0] <= 0:
        opening = f"No budget is shown to pay. The {gain} is highest {where}: {size}."
    elif peak["spend"] == records[-1]["spend"]:
        opening = f"The {gain} is highest at the curve's end, {where}: {size}."
    else:
        opening = (
            f"{'Spending' if priced else 'Treating'} more seems to stop paying {where}. The {gain} there is {size}."
        )
    flattered = "Picking the peak on these rows flatters its gain, and its interval allows for that."
    return [opening, f"{best} {flattered}" if least != most else flattered]
