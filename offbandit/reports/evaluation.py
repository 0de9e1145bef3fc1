"""An evaluation's outcome in plain sentences, and its table of lifts, for the terminal and the HTML report alike."""

from statistics import median

from offbandit.errors import listing, rounded_percent
from offbandit.findings import Findings, Record
from offbandit.reports.wording import decimals, net_formula, number, percent, span
from offbandit.spelling import spelled

SHOWN_CONSTANTS, SHOWN_POLICIES = 10, 20
_SORTED_FROM = 4  # policies, with the baseline. Fewer stay in the order in which they were given
_OUTCOMES = ("better", "likely better", "inconclusive", "likely worse", "worse", "no verdict")


def outcome(record: Record) -> str:
    """The verdict in a word, or in two where only the second answer decides."""
    if record["verdict"] not in ("better", "worse") and record["likely"] in ("better", "worse"):
        return f"likely {record['likely']}"
    return record["verdict"] or "no verdict"


def shown(findings: Findings) -> list[Record]:
    """The records to show people. Many policies are sorted from the best, and only the first are kept."""
    main, facts = main_records(findings), findings.facts
    if len(main) < _SORTED_FROM and not facts.get("listing"):
        return findings.results
    first = [facts["baseline"], *(("logged", "uniform") if facts.get("listing") else ())]
    ranked = [record["policy"] for record in best_first(findings, main) if record["policy"] not in first]
    most = SHOWN_CONSTANTS if facts.get("listing") else SHOWN_POLICIES
    rank = {name: index for index, name in enumerate(dict.fromkeys(first + ranked[:most]))}
    blocks = {key: index for index, key in enumerate(dict.fromkeys(map(block_of, findings.results)))}
    kept = [record for record in findings.results if record["policy"] in rank]
    return sorted(kept, key=lambda record: (blocks[block_of(record)], rank[record["policy"]]))


def hidden_note(findings: Findings) -> str | None:
    """What `shown` leaves out."""
    if len(shown(findings)) == len(findings.results):
        return None
    kind = f"{SHOWN_CONSTANTS} constant actions" if findings.facts["listing"] else f"{SHOWN_POLICIES} policies"
    return spelled(f"The best {kind} are shown; `to_csv()` gives all.")


def block_of(record: Record) -> tuple[str | None, str]:
    """The segment and the metric, within which records are comparable."""
    return record["segment"], record["metric"]


def main_records(findings: Findings) -> list[Record]:
    """The whole log, on the reward, by the first estimator that has intervals."""
    whole = [record for record in findings.results if block_of(record) == block_of(findings.results[0])]
    return by_first_estimator(whole)


def by_first_estimator(records: list[Record]) -> list[Record]:
    """For each metric, the records of the first estimator that has intervals."""
    first: dict[str, str] = {}
    for record in sorted(records, key=lambda record: record["low"] is None):
        first.setdefault(record["metric"], record["estimator"])
    return [record for record in records if record["estimator"] == first[record["metric"]]]


def best_first(findings: Findings, records: list[Record]) -> list[Record]:
    """Records of one metric by value, with those that have none last."""
    sign = 1 if findings.facts["metrics"][records[0]["metric"]] == "min" else -1
    return sorted(records, key=lambda record: float("inf") if record["value"] is None else sign * record["value"])


def verdicts(findings: Findings) -> list[str]:
    """The decision first, then what qualifies it."""
    rivals = _rivals(findings)
    if not rivals:
        alone = f"There is no policy to compare with {_called(findings.facts['baseline'])}."
        return [] if findings.facts.get("curve") else [alone]
    lead = rivals[0]
    verdict = _verdict(lead, findings, len(rivals))
    if click_model := findings.facts.get("click_model"):
        verdict = f"{verdict.removesuffix('.')}, under the {click_model} click model."
    sentences = [verdict, *_caveat(lead, findings), *_parts_of_net(lead, findings)]
    if others := [record["policy"] for record in rivals[1:] if record["verdict"] == "better"]:
        sentences.append(f"Also better: {listing(others, 4)}.")
    return [*_gate_outcome(findings), *sentences, *_shortlist(findings), *_harms(findings, lead)]


def next_steps(findings: Findings) -> list[str]:
    """For the most promising policy whose lift is still in doubt, unless the log has already found a better one."""
    rivals = _rivals(findings)
    if not rivals or (rivals[0]["verdict"] == "better" and (findings.facts.get("listing") or len(rivals) > 2)):
        return []
    advice = {(item["policy"], item["metric"], item["estimator"]): item for item in findings.details.get("advice", [])}
    for record in rivals:
        if item := advice.get((record["policy"], record["metric"], record["estimator"])):
            return _advised(item, findings.rows) if outcome(record) == "inconclusive" else _to_firm(item, findings.rows)
    return []


def gate_line(gate: Record) -> str:
    """Whether one `require` rule is met, with the interval that decides it."""
    places = decimals((gate["lift_low"], gate["lift_high"]), (0.0, abs(gate["threshold"] or 0.0)))
    lift = f"the lift in {gate['metric']} is {span(gate['lift_low'], gate['lift_high'], places, signed=True)}"
    limit = "" if gate["threshold"] is None else f", against a limit of {number(gate['threshold'], places, True)}"
    reason = "there is no interval" if gate["lift_low"] is None else lift + limit
    state = "Met" if gate["met"] else "Likely met, but not shown" if gate["likely_met"] else "Not shown"
    return f"{state} for {gate['policy']}: {gate['rule']!r}; {reason}."


def method_note(findings: Findings) -> str:
    """How the estimates and intervals were made."""
    facts = findings.facts
    estimators = listing(dict.fromkeys(record["estimator"] for record in findings.results))
    note = f"Estimated by {estimators}"
    note += f" with a {facts['model']} reward model" if facts.get("model") else ""
    note += f", weighing {facts['loggers']:,} loggers" if facts["loggers"] else ""
    note += f". Intervals are {percent(facts['confidence'])} ({facts['interval']})"
    note += f", by {facts['unit']}" if facts["unit"] else ""
    note += f", at all of {facts['looks']:,} looks" if facts["looks"] > 1 else ""
    note += f"{_families(**facts['families'])}."
    note += " The logger is ε-greedy." if facts["epsilon_greedy"] else ""
    if facts["bandwidth"]:
        widened = "and the interval allows for that" if facts["lipschitz"] else "and the interval is for that window"
        note += f" A named number stands for the window of ±{facts['bandwidth']:.3g} around it, {widened}."
    return note


def features_note(findings: Findings) -> str | None:
    """The columns that could be features, if none were named."""
    candidates = findings.facts.get("candidates")
    opening = spelled("No `features` were named.")
    return f"{opening} Candidates: {listing(candidates, 8)}." if candidates else None


def is_undecided(findings: Findings) -> bool:
    """Whether the leading policy is in doubt, so that a narrower interval could help."""
    return any(outcome(record) == "inconclusive" for record in _rivals(findings)[:1])


def _rivals(findings: Findings) -> list[Record]:
    """The main records but the baseline's: by outcome from `better` on, and then by value."""
    records = best_first(findings, main_records(findings))
    rivals = [record for record in records if record["policy"] != findings.facts["baseline"]]
    return sorted(rivals, key=lambda record: _OUTCOMES.index(outcome(record)))


def _families(main: int, further: int) -> str:
    """Which lifts' intervals hold together."""
    if main > 1:
        return f"; the {main:,} main lifts hold jointly" + (
            f", and so do the {further:,} others" if further > 1 else ""
        )
    return f"; the main lift holds alone, and the {further:,} others jointly" if further > 1 else ""


def _called(baseline: str) -> str:
    return "the logging policy" if baseline == "logged" else baseline


def _verdict(record: Record, findings: Findings, rivals: int) -> str:
    name, baseline, result = record["policy"], _called(findings.facts["baseline"]), outcome(record)
    if result == "no verdict":
        return f"No verdict on {name if rivals == 1 else 'any policy'}: see the warnings."
    places, ends = deciding_interval(record)
    per = f"{record['metric']} per {findings.facts['per']}"
    if result == "inconclusive":
        opening = f"The log cannot tell whether {name} beats {baseline}"
        others = "" if rivals == 1 else ", and shows no other policy to be better"
        return f"{opening}{others}: the lift in {per} is {ends}."
    base = _main_record(findings, findings.facts["baseline"])["value"]
    relative = f", or {record['lift'] / abs(base):+.1%}" if base and record["lift"] is not None else ""
    size = f"{number(record['lift'], places, signed=True)} {per} ({ends}){relative}"
    closest = "" if result.endswith("better") or rivals == 1 else "No policy is shown to be better. The best, "
    return f"{closest}{name}{',' if closest else ''} is {result} than {baseline}: {size}."


def deciding_interval(record: Record) -> tuple[int, str]:
    """The decimals for a lift, and as text the interval that its outcome rests on."""
    prefix = "likely" if outcome(record).startswith("likely") else "lift"
    ends = record[f"{prefix}_low"], record[f"{prefix}_high"]
    return decimals(ends), span(*ends, decimals(ends), signed=True)


def _main_record(findings: Findings, policy: str) -> Record:
    return next(record for record in main_records(findings) if record["policy"] == policy)


def _parts_of_net(record: Record, findings: Findings) -> list[str]:
    """How much of a net lift is due to the outcome, and how much to the actions' cost."""
    if not (net := findings.facts.get("net")) or outcome(record) == "no verdict" or record["lift"] is None:
        return []
    own = (each for each in findings.results if all(each[key] == record[key] for key in ("policy", "estimator")))
    of_cost = net["sign"] * next(each["lift"] for each in own if block_of(each) == (None, net["cost"]))
    gross, cost = (number(part, deciding_interval(record)[0], True) for part in (record["lift"] - of_cost, of_cost))
    return [f"Its lift is made of {gross} from {net['gross']} and {cost} from {net['cost']}."] if of_cost else []


def _caveat(record: Record, findings: Findings) -> list[str]:
    """In one sentence, what would have to be true for the outcome to be wrong."""
    is_assumed = outcome(record).startswith("likely") or findings.facts["interval"] == "pooled"
    reasons = [_unseen_part(record, findings)] if is_assumed and record["breakeven"] is not None else []
    if record["confounding"] is not None:
        reasons.append(f"something that the features lack changed the actions' odds {record['confounding']:.3g}-fold")
    return [f"That holds unless {', or '.join(reasons)}."] if reasons and outcome(record) != "inconclusive" else []


def _unseen_part(record: Record, findings: Findings) -> str:
    level, name = record["breakeven"], record["unseen_policy"]
    value, average = (_main_record(findings, policy)["value"] for policy in (name, findings.facts["baseline"]))
    low, high = findings.facts["ranges"][record["metric"]]
    claim = (
        f"the {rounded_percent(record['unseen'])} of {_called(name)} that the log may not show averages "
        f"{'over' if level > value else 'under'} {level:.3g} {record['metric']} per {findings.facts['per']}"
    )
    if not low <= level <= high:
        return f"{claim}, which no row does"
    return f"{claim}, {level / average:,.1f} times the baseline's mean" if average and level / average > 0 else claim


def _shortlist(findings: Findings) -> list[str]:
    """Which of several policies could still be the best."""
    judged = [record for record in best_first(findings, main_records(findings)) if record["contender"] is not None]
    names = [record["policy"] for record in judged if record["contender"]]
    if len(names) == len(judged):
        return []
    if len(names) == 1:
        return [f"Of the {len(judged):,} policies, {names[0]} is likely the best."]
    return [f"Of the {len(judged):,} policies, {len(names):,} could still be the best: {listing(names, 6)}."]


def _gate_outcome(findings: Findings) -> list[str]:
    gates = findings.details.get("gates", [])
    failed = [gate for gate in gates if not gate["met"]]
    if not failed:
        return ["Every requirement is met."] if gates else []
    policies = listing(dict.fromkeys(gate["policy"] for gate in failed), 4)
    rules = " or ".join(dict.fromkeys(repr(gate["rule"]) for gate in failed))
    sentences = [f"Do not ship {policies}: the log does not show {rules} to hold."]
    if all(gate["likely_met"] for gate in failed):
        assumption = "if what the log shows seldom or never pays like the rest"
        sentences.append(spelled(f"The gate would pass {assumption}. To assume that, give `interval='pooled'`."))
    return sentences


def _harms(findings: Findings, lead: Record) -> list[str]:
    """Where the leading policy's outcome on another metric or in a segment points another way than its main one."""
    own = [record for record in by_first_estimator(findings.results) if record["policy"] == lead["policy"]]
    if net := findings.facts.get("net"):  # the net has already weighed its parts against each other
        own = [record for record in own if record["metric"] not in (net["gross"], net["cost"])]
    sentences = []
    for result in ("worse", "likely worse", "better", "likely better"):
        parts = [
            f"on {record['metric']}" + (f" where {record['segment']}" if record["segment"] else "")
            for record in own
            if outcome(record) == result
        ]
        if parts and not outcome(lead).endswith(result.removeprefix("likely ")):
            sentences.append(f"But {lead['policy']} is {result} {listing(parts, 4)}.")
    return sentences


def _to_firm(advice: Record, rows: int) -> list[str]:
    needed = advice["rows_needed"]
    return (
        [f"A firm verdict on {advice['policy']} takes about {needed:,} rows like these."]
        if (needed or 0) > rows
        else []
    )


def _advised(advice: Record, rows: int) -> list[str]:
    name, size, needed = advice["policy"], f"a lift of {advice['effect']:.2g}", advice["rows_needed"]
    if advice["effect"] < 1e-12 and not advice["unsupported"]:
        remedy = spelled("Give `effect=SIZE` to learn the rows needed to rule out that size.")
        return [f"The estimated lift of {name} is 0. {remedy}"]
    if needed is not None:
        more = f"{needed - rows:,} more than now" if needed > rows else "which this log already has"
        first = f"To settle {size} for {name} four times in five takes about {needed:,} rows like these, {more}."
    elif advice["unsupported"]:
        first = f"More rows like these can never settle {name}: the logging policy does not try part of it."
    else:
        first = f"No practical number of rows like these would settle {size} for {name}."
    share, trial = advice["trial_share"], advice["trial_rows"]
    if not (share and trial):
        return [first, f"Let the logging policy explore: play {name} on part of the traffic, and log the propensities."]
    if needed is not None and needed <= trial:
        return [first]
    return [first, f"Or explore: play {name} on {share:.0%} of the traffic, at random, for about {trial:,} rows."]


def varying_fields(records: list[Record]) -> list[str]:
    """The fields that tell these records apart."""
    keys = ("metric", "segment", "policy", "estimator")
    return [key for key in keys if key == "policy" or len({record[key] for record in records}) > 1]


def lift_rows(records: list[Record], baseline: str, keys: list[str]) -> list[dict[str, str]]:
    """Cells by heading, for records of one metric. A heading that starts with > is over numbers."""
    whole = [record for record in records if record["segment"] is None] or records
    places = decimals(*((record["low"], record["high"]) for record in whole))
    return [{key: record[key] or "all" for key in keys} | _cells(record, baseline, places) for record in records]


def direction(findings: Findings, metric: str) -> str:
    """Which way a metric is better, in words."""
    better = f"{'lower' if findings.facts['metrics'][metric] == 'min' else 'higher'} is better"
    is_net = findings.facts.get("net") and metric == next(iter(findings.facts["metrics"]))
    return f"{net_formula(findings.facts['net'])}, {better}" if is_net else better


def lift_axis(records: list[Record]) -> tuple[float, float]:
    """For drawing lifts. It holds 0 and every estimate, but one huge interval does not flatten the others."""
    spans = [
        (record["lift_low"], record["lift_high"]) for record in records if record["lift_low"] != record["lift_high"]
    ]
    estimates = [0.0, *(record["lift"] or 0.0 for record in records)]
    if not spans:
        return (min(estimates), max(estimates)) if any(estimates) else (-1.0, 1.0)
    margin = 2 * median(high - low for low, high in spans)
    low, high = min(*estimates, *(low for low, _ in spans)), max(*estimates, *(high for _, high in spans))
    return max(low, min(estimates) - margin), min(high, max(estimates) + margin)


def by_action(findings: Findings) -> list[tuple[float, Record]]:
    """For a real-valued action with no policy named: each cell's centre and record."""
    if not (findings.facts.get("listing") and findings.facts["bandwidth"]):
        return []
    cells = [record for record in main_records(findings) if record["policy"].startswith("constant:")]
    return sorted(((float(r["policy"].removeprefix("constant:")), r) for r in cells), key=lambda cell: cell[0])


def _cells(record: Record, baseline: str, places: int) -> dict[str, str]:
    compared, is_likely = record["policy"] != baseline, outcome(record).startswith("likely")
    return {
        ">value": number(record["value"], places),
        ">interval": span(record["low"], record["high"], places),
        ">lift": number(record["lift"], places, signed=True) if compared else "",
        ">lift interval": span(record["lift_low"], record["lift_high"], places, signed=True) if compared else "",
        "verdict": outcome(record) if compared else "baseline",
        ">likely interval": span(record["likely_low"], record["likely_high"], places, signed=True) * is_likely,
        ">eff. rows": f"{'weak: ' if record['weak'] else ''}{record['ess']:,.0f}",
    }
