"""The outcome of a replay or a simulation in plain sentences, for the terminal and the HTML report alike."""

from offbandit.errors import counted, listing
from offbandit.findings import Findings, Record
from offbandit.reports.wording import decimals, number, percent, span

_OBSTACLES = {
    "propensity_mismatch": "the propensities contradict the log",
    "unsupported": "the logging policy left some actions untried",
    "few_rounds": "too few rounds can be replayed",
    "few_units": "the log has too few independent units",
    "model_bias": "the ranking is only as right as the reward model",
    "replay_bias": "dr gains its extra rounds at some bias",
    "one_seed": "one seed cannot show how much learning varies",
}
_SECONDS = {"day": 86_400, "hour": 3_600, "minute": 60}
_COMPARATORS = {"all": "the best action in every round", "constant": "the best constant action"}


def replay_sentences(findings: Findings) -> list[str]:
    """The decision first, then what qualifies it."""
    facts = findings.facts
    ranked = [record for record in findings.results if record["role"] != "reference" and record["value"] is not None]
    deployable = [record for record in ranked if record["role"] == "algorithm"]
    if facts["obstacles"]:
        reason = next(_OBSTACLES[code] for code in _OBSTACLES if code in facts["obstacles"])
        likely = _likely(deployable[0], findings) if deployable else []
        return [f"No winner is named: {reason}. See the warnings.", *likely, *_recommendation(findings, deployable)]
    lead, over = (deployable or ranked)[0], f"over {counted(facts['horizon'], 'round')}"
    name, earned = lead["algorithm"], _earned(lead, findings)
    if len(deployable) < 2:
        opening = f"{name} averages {earned} {over}."
    elif facts["winner"]:
        opening = f"{name} is the best of these {len(deployable)} algorithms {over}: {earned}."
    else:
        tied = listing((record["algorithm"] for record in deployable[1:] if record["contender"]), 5)
        opening = f"No winner {over}: {name} leads with {earned}, but the log cannot tell it from {tied}."
    return [
        opening,
        *_against_logging_policy(lead, deployable),
        *_against_fixed(findings),
        *_recommendation(findings, deployable),
    ]


def replay_note(findings: Findings) -> str:
    """How the replay and its intervals were made."""
    facts = findings.facts
    model = f" with a {facts['model']} reward model" if facts["model"] else ""
    order = f", in order of {facts['time']}" if facts["time"] and facts["method"] != "model" else ""
    text = f"Replayed by the {facts['method']} method{model}{order}, with {counted(facts['seeds'], 'seed')}. "
    text += f"Intervals are {percent(facts['confidence'])}{', by ' + facts['unit'] if facts['unit'] else ''}"
    text += (
        ", and include the log's own noise."
        if facts["obstacles"]
        else "; the verdicts hold jointly, and so do the shortfalls."
    )
    text += _production(facts)
    if facts["bandwidth"]:
        widened = ", and the intervals allow for that" if facts["lipschitz"] else ""
        text += f" A named number earns the mean of its cell, one of {facts['actions']:,}{widened}."
    return text


def parts_of_net(findings: Findings, record: Record) -> dict[str, str]:
    """A record's gross and cost as cells by heading; none unless the reward is a net."""
    net = findings.facts.get("net")
    return (
        {f">{net[part]}": f"{record[part]:.4g}" if record[part] is not None else "–" for part in ("gross", "cost")}
        if net
        else {}
    )


def _earned(record: Record, findings: Findings) -> str:
    places, metric = decimals((record["low"], record["high"])), next(iter(findings.facts["metrics"]))
    per = "slot" if findings.facts["per"] == "slot" else "round"
    return f"{number(record['value'], places)} {metric} per {per} ({span(record['low'], record['high'], places)})"


def _recommendation(findings: Findings, deployable: list[Record]) -> list[str]:
    """Which algorithm to deploy, and the most that this choice may cost."""
    facts = findings.facts
    if not (name := facts["recommended"]):
        return []
    lead, saved = deployable[0], [f"It is saved to {facts['output']}."] if facts["output"] else []
    loss = f"{lead['shortfall']:.2g} {next(iter(facts['metrics']))} per round worse than the best of them"
    if facts["obstacles"]:
        why = f", on weak evidence. It may average {loss}" if len(deployable) > 1 else ", on weak evidence"
    else:
        why = "" if facts["winner"] or len(deployable) == 1 else f". At worst it averages {loss}"
    caveat = " But the logging policy did better over this horizon." if lead["verdict"] == "worse" else ""
    return [f"Recommended: {name}{why}.{caveat}", *saved]


def _likely(lead: Record, findings: Findings) -> list[str]:
    if lead["likely_value_low"] is None:
        return []
    earned = _earned(lead | {"low": lead["likely_value_low"], "high": lead["likely_value_high"]}, findings)
    verdict = f", and is {lead['likely']} than the logging policy" if lead["likely"] in ("better", "worse") else ""
    return [f"Likely, if the missing rounds pay as the others do: {lead['algorithm']} averages {earned}{verdict}."]


def _production(facts: Record) -> str:
    """How the algorithms were updated, where that is not after every round; and what that stands for in a live run."""
    every, delay = (
        _duration(seconds) if (seconds := facts[f"{name}_seconds"]) else counted(facts[name], "round")
        for name in ("update_every", "delay")
    )
    text = f" Updates come every {every}." if facts["update_every"] != 1 else ""
    text += f" Rewards arrive after {delay}." if facts["delay"] != 0 else ""
    if text and (rows := facts.get("rows_per_round") or 1) >= 1.5:
        text += f" A round is one live decision, and takes about {rows:,.0f} logged rows."
        if None in (facts["update_every"], facts["delay"]):
            text += f" Durations keep the log's calendar, so this is a live run on 1/{rows:,.0f} of its traffic."
    return text


def _duration(seconds: float) -> str:
    unit, size = next(((unit, size) for unit, size in _SECONDS.items() if seconds % size == 0), ("second", 1))
    return f"{seconds / size:,g} {unit}{'s' * (seconds != size)}"


def _against_logging_policy(lead: Record, deployable: list[Record]) -> list[str]:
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


def simulation_sentences(findings: Findings) -> list[str]:
    """The decision first, then how the regrets stand to their bounds."""
    facts, ranked = findings.facts, least_regret_first(findings)
    rivals = [record for record in ranked if not record["full_information"]] or ranked
    lead, after = rivals[0], f"after {counted(facts['rounds'], 'round')}"
    places = decimals((lead["low"], lead["high"])) if facts["seeds"] > 1 and lead["low"] < lead["high"] else 1
    regret = number(lead["regret"], places) + (f" ({span(lead['low'], lead['high'], places)})" * (facts["seeds"] > 1))
    if len(rivals) == 1:
        told = [f"{lead['algorithm']} has a regret of {regret} {after}."]
    elif tied := [record["algorithm"] for record in rivals[1:] if record["contender"]]:
        told = [
            f"{lead['algorithm']} leads {after}, with a regret of {regret}, but {counted(facts['seeds'], 'seed')} "
            f"cannot tell it from {listing(tied, 5)}."
        ]
    else:
        told = [f"{lead['algorithm']} has the least regret {after}: {regret}."]
    if informed := [record["algorithm"] for record in ranked if record["full_information"]]:
        told.append(f"Not deployable, being told every action's reward, which a bandit is not: {listing(informed, 4)}.")
    bounded = [record for record in ranked if record["bound"] is not None]
    if over := [record["algorithm"] for record in bounded if record["regret"] > record["bound"]]:
        told.append(f"Above its bound, which is on the mean of many seeds: {listing(over, 4)}.")
    elif bounded:
        told.append("Every regret that has a bound is under it.")
    return told + ([f"One run is written to {facts['log']}."] if facts["log"] else [])


def simulation_subject(findings: Findings) -> str:
    """The environment and its actions."""
    actions = findings.facts["actions"]
    return f"{findings.facts['environment']}: {counted(actions, 'action') if actions else 'an action from 0 to 1'}"


def simulation_note(findings: Findings) -> str:
    """What the regret is measured against."""
    facts = findings.facts
    spec, hindsight = facts["comparator"], " in hindsight" * (facts["definition"] == "adversarial")
    experts = f"the best of {counted(facts['experts'], 'expert')}"
    standard = experts if spec == "finite" else _COMPARATORS.get(spec, f"the best policy of class {spec}")
    spread = f", with {percent(facts['confidence'])} intervals" if facts["seeds"] > 1 else ""
    return (
        f"Regret is {facts['definition']}, against {standard}{hindsight}: the mean of {counted(facts['seeds'], 'seed')}"
        f"{spread}. A bound is shown only where it is proved against that.{_production(facts)}"
    )


def least_regret_first(findings: Findings) -> list[Record]:
    """A simulation's records, from best to worst."""
    return sorted(findings.results, key=lambda record: record["regret"])
