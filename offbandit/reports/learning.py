"""What `learn` found, in plain sentences, for the terminal and the HTML report alike."""

import math
from dataclasses import replace

from offbandit.errors import counted
from offbandit.findings import Findings, Record
from offbandit.reports import evaluation
from offbandit.reports.wording import decimals, number, percent
from offbandit.spelling import spelled

_OBJECTIVES = {"dr": "doubly robust scores", "ips": "inverse-propensity scores", "rewards": "every action's reward"}
_OBJECTIVES["regression"] = "a regression of the logged rewards"
_OBJECTIVES["effect"] = "a model of each action's effect"
_SPLITS = {
    "row": "drawn at random",
    "id": "drawn at random",
    "time": "the latest",
    "unit": "whole units drawn at random",
}


def verdicts(findings: Findings) -> list[str]:
    """About the learned policy, and not the best constant that stands beside it. None without a hold-out."""
    if not findings.results:
        return []
    kept = ("learned", findings.facts["baseline"])
    alone = replace(findings, results=[record for record in findings.results if record["policy"] in kept])
    personalising = [_personalising(findings)] if findings.facts["constant"] else []
    spending = [_spending(record, findings) for record in findings.details["spending"]]
    return [*evaluation.verdicts(alone), *spending, *personalising, *_fallback(findings), *evaluation.next_steps(alone)]


def training(findings: Findings) -> str:
    """What was learned, on how many rows, and by which scores."""
    facts = findings.facts
    metric, direction = next(iter(facts["metrics"].items()))
    name = f"{facts['member']}, from {facts['class']}," if facts["member"] else facts["class"]
    rows = counted(facts["fitted_rows"], "row")
    if facts["fitted_rows"] < facts["training_rows"]:
        rows += spelled(f" of {facts['training_rows']:,} (see `max_rows`)")
    aim = f"{'lower' if direction == 'min' else 'higher'} {metric} is better"
    return f"Learned {name} on {rows}, by {_OBJECTIVES[facts['objective']]}; {aim}."


def holdout(findings: Findings) -> str:
    """Which rows the policy was valued on."""
    if not findings.results:
        return "No rows were held out, so no value is given. Evaluate the policy on another log."
    facts = findings.facts
    if facts["valued_on"] == "all rows":
        where = f"all {findings.rows:,} rows, as it is a constant. The intervals allow for its choice among the actions"
    else:
        where = f"{counted(findings.rows, 'held-out row')}, {_SPLITS[facts['split']]}"
    if (earlier := facts["refit"]) is None:
        return f"Valued on {where}."
    fit = f"{earlier['class']} on {counted(earlier['training_rows'], 'row')}"
    return f"This is a refit on all rows, so the values are those of the earlier fit, {fit}. It was valued on {where}."


def _spending(record: Record, findings: Findings) -> str:
    """What the policy uses of a budget or a capacity, with its interval."""
    scale, unit = (100, "%") if record["is_share"] else (1, "")
    limit, value, low, high = (scale * record[key] for key in ("limit", "value", "low", "high"))
    places = decimals((low, high)) if low < high else 2
    amount, ends = f"{number(value, places)}{unit}", f"({number(low, places)}{unit} to {number(high, places)}{unit})"
    if record["constraint"] == "capacity":
        used = f"plays {record['of']} on {amount} of the rows {ends}"
    else:
        used = f"treats {amount} of the rows {ends}" if unit else f"spends {amount} per {findings.facts['per']} {ends}"
    sentence = f"It {used}, against a {record['constraint']} of {limit:.6g}{unit}."
    return sentence + (" That is over the limit: these rows may be unlike the training rows." if low > limit else "")


def _fallback(findings: Findings) -> list[str]:
    """What the whole log shows of the best constant, where the hold-out was too short to decide on the policy."""
    if (record := findings.facts["constant_on_all_rows"]) is None or record["verdict"] != "better":
        return []
    places, ends = evaluation.deciding_interval(record)
    lift = f"{number(record['lift'], places, True)} ({ends})"
    return [f"On all rows, and allowing for its choice, {findings.facts['constant']} beats the baseline: {lift}."]


def _personalising(findings: Findings) -> str:
    """Whether reading the context beats the best constant action."""
    constant, paired = findings.facts["constant"], findings.facts["versus_constant"]
    if paired is None:
        return f"The policy is {constant}: it does not personalise."
    if (result := evaluation.outcome(paired)) == "no verdict":
        return f"No verdict on whether personalising beats {constant}."
    places, ends = evaluation.deciding_interval(paired)
    lift = f"{number(paired['lift'], places, True)} ({ends})"
    opening = {
        "better": "Personalising pays",
        "likely better": "Personalising likely pays",
        "likely worse": "Personalising likely loses",
        "worse": "Personalising loses",
        "inconclusive": "The log cannot tell whether personalising pays",
    }[result]
    best = "the best untargeted policy" if constant.startswith("random:") else "the best single action"
    return f"{opening}: the lift over {constant}, {best} in training, is {lift}."


def certificate(findings: Findings) -> str | None:
    """The bound on how much better the class could have done, or the reason why there is none."""
    found, obstacle = findings.facts["certificate"], findings.facts["no_certificate"]
    if found is None:
        return obstacle and f"There is no Hoeffding certificate: {obstacle}."
    digits = found["log_size"] / math.log(10)
    size = f"{10**digits:,.0f}" if digits < 6 else f"10^{math.ceil(digits)}"
    claim = (
        f"with probability {percent(found['confidence'])}, no policy of the class (at most {size}) beats this one by "
        f"more than {found['regret']:.3g} on the training contexts"
    )
    if found["vacuous"]:
        return f"The Hoeffding certificate is vacuous: {claim}, which is more than the rewards' whole range."
    return f"Hoeffding certificate: {claim}{'' if found['range_known'] else ', if rewards keep to the range seen'}."
