"""The outcome of a replay in plain sentences, for the terminal and the HTML report alike."""

from offbandit.errors import counted, listing
from offbandit.findings import Findings, Record
from offbandit.reports.wording import decimals, number, percent, span

_OBSTACLES = {
    "propensity_mismatch": "the propensities contradict the log",
    "unsupported": "the logger left some actions untried",
    "few_rounds": "too few rounds can be replayed",
    "few_units": "the log has too few independent units",
    "model_bias": "the ranking is only as right as the reward model",
    "replay_bias": "dr gains its extra rounds at some bias",
    "one_seed": "one seed cannot show how much learning varies",
}


def sentences(findings: Findings) -> list[str]:
    """The decision first, then what qualifies it."""
    facts = findings.facts
    ranked = [record for record in findings.results if record["role"] != "reference" and record["value"] is not None]
    deployable = [record for record in ranked if record["role"] == "algorithm"]
    if facts["obstacles"]:
        reason = next(_OBSTACLES[code] for code in _OBSTACLES if code in facts["obstacles"])
        hint = len(deployable) > 1 and facts["obstacles"] in (["model_bias"], ["replay_bias"], ["one_seed"])
        leads = [f"Taken as it stands, {deployable[0]['algorithm']} leads."] if hint else []
        return [f"No winner is named: {reason}. See the warnings.", *leads]
    lead, over = (deployable or ranked)[0], f"over {counted(facts['horizon'], 'round')}"
    name, earned = lead["algorithm"], _earned(lead, findings)
    if len(deployable) < 2:
        opening = f"{name} averages {earned} {over}."
    elif facts["winner"]:
        opening = f"{name} is the best of these {len(deployable)} algorithms {over}: {earned}."
    else:
        tied = listing((record["algorithm"] for record in deployable[1:] if record["contender"]), 5)
        opening = f"No winner {over}: {name} leads with {earned}, but the log cannot tell it from {tied}."
    return [opening, *_against_logger(lead, deployable), *_against_fixed(findings)]


def note(findings: Findings) -> str:
    facts = findings.facts
    model = f" with a {facts['model']} reward model" if facts["model"] else ""
    order = f", in order of {facts['time']}" if facts["time"] and facts["method"] != "model" else ""
    text = f"Replayed by {facts['method']}{model}{order}, with {counted(facts['seeds'], 'seed')}. "
    text += f"Intervals are {percent(facts['confidence'])}{', by ' + facts['unit'] if facts['unit'] else ''}"
    text += (
        ", and include the log's own noise." if facts["obstacles"] else "; the verdicts and the winner hold jointly."
    )
    if facts["bandwidth"]:
        widened = ", and the intervals allow for that" if facts["lipschitz"] else ""
        text += f" A named number earns the mean of its cell, one of {facts['actions']:,}{widened}."
    return text


def _earned(record: Record, findings: Findings) -> str:
    places, metric = decimals((record["low"], record["high"])), next(iter(findings.facts["metrics"]))
    per = "slot" if findings.facts["per"] == "slot" else "round"
    return f"{number(record['value'], places)} {metric} per {per} ({span(record['low'], record['high'], places)})"


def _against_logger(lead: Record, deployable: list[Record]) -> list[str]:
    if lead["verdict"] is None:
        return []
    name, places = lead["algorithm"], decimals((lead["lift_low"], lead["lift_high"]))
    ends = span(lead["lift_low"], lead["lift_high"], places, signed=True)
    others = [record["algorithm"] for record in deployable[1:] if record["verdict"] == "better"]
    also = (
        [f"Shown to beat the logging policy: {listing(others, 5)}."] if others and lead["verdict"] != "better" else []
    )
    if lead["verdict"] == "inconclusive":
        return [f"The log cannot tell whether {name} beats the logging policy: the lift is {ends}.", *also]
    return [
        f"{name} is {lead['verdict']} than the logging policy: {number(lead['lift'], places, True)} ({ends}).",
        *also,
    ]


def _against_fixed(findings: Findings) -> list[str]:
    return [
        f"The best fixed policy, {record['policy']}, averages {_earned(record, findings)} on held-out rows."
        for record in findings.results
        if record["algorithm"] == "best fixed"
    ]
