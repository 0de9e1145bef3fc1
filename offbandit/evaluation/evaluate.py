"""An evaluation from start to end: would these policies have done better than the baseline, and how sure is that?

`scan_log` takes every batch through three steps: weights, scores and statistics. `Comparer` does the fourth, the
interval, on the merged statistics. The rest of this file gathers the results.
"""

from dataclasses import replace

from offbandit.diagnostics.propensities import taken_for_context
from offbandit.errors import InputError
from offbandit.evaluation.compare import Comparison
from offbandit.evaluation.comparer import Comparer
from offbandit.evaluation.curve import curve_of
from offbandit.evaluation.curve.priorities import Priority
from offbandit.evaluation.details import agreement, timeline, weight_histogram
from offbandit.evaluation.planning import ScanResult, columns_read, scan_log
from offbandit.evaluation.power import advise
from offbandit.evaluation.settings import EvaluationSettings
from offbandit.evaluation.shortlist import contenders
from offbandit.evaluation.warnings import warnings_of
from offbandit.findings import Findings, Notice, Record
from offbandit.logs.actions import Positions
from offbandit.logs.columns import require_column
from offbandit.logs.description import describe
from offbandit.logs.log import Log
from offbandit.policies.base import Logged, Policy, Uniform

MAX_DETAILED = 12  # policies that get advice and a histogram of weights
MAX_CURVES = 4  # policies in the report's timeline


def evaluate(
    log: Log,
    policies: dict[str, Policy],
    settings: EvaluationSettings,
    baseline: str | None = None,
    priority: Priority | None = None,
) -> Findings:
    """Estimate each policy's value and lift. With no policies but the baseline, every constant one is tried.

    `baseline` names one of the policies. By default it is the logging policy, or with full information the uniform one.
    With a `priority`, its Qini curve is added, and takes the place of the constant policies.
    """
    has_no_rival = not policies.keys() - {baseline}
    constants = has_no_rival and priority is None
    if has_no_rival and settings.gates:
        raise InputError("`require` needs the policy that it is about. Name it with `policies`.")
    baseline = log.design.default_baseline if baseline is None else baseline
    standard: dict[str, Policy] = {"logged": Logged()} if log.design.has_logging_policy else {}
    standard["uniform"] = Uniform()
    policies = {baseline: policies.get(baseline) or standard[baseline]} | (standard if constants else {}) | policies

    log.table(columns_read(log, policies, settings) + log.roles.covariates + (priority.columns if priority else ()))
    notices = []
    for policy in policies.values():
        log, left_out = policy.without_training_rows(log)
        notices += left_out
    if constants and (obstacle := _no_constants(log)):
        constants, notices = False, [*notices, Notice("not_listed", f"No constant policy is listed, as {obstacle}.")]
    scanned = scan_log(log, policies, baseline, constants, settings)
    comparer = Comparer(log, scanned, baseline, settings)
    comparisons = list(comparer.comparisons(comparer.subsets, list(scanned.policies)))
    records = [comparison.record() for comparison in comparisons]
    _mark_contenders(comparer, comparisons, records)

    featured = _featured(log, comparisons, list(policies) if not constants else [baseline, "uniform"])
    details = {
        "advice": _advice(comparisons, records, featured[:MAX_CURVES] if constants else featured, settings),
        "gates": _gates(comparer, comparisons),
        "weights": weight_histogram(comparisons, featured),
        "agreement": agreement(comparisons, featured),
        "timeline": timeline(comparer, featured[:MAX_CURVES]),
    }
    notices = [*log.notices, *notices, *scanned.faults, *scanned.notices, *warnings_of(log, comparisons, policies)]
    facts = describe(log) | {"baseline": baseline, "listing": constants} | _method(comparer, comparisons)
    facts |= {"passed": all(gate["met"] for gate in details["gates"]) if settings.gates else None}
    if priority:
        details["curve"], facts["curve"] = curve = curve_of(log, priority, _after(scanned, log, settings))
        notices += _curve_notices(curve.facts)
    return Findings("evaluate", records[0]["rows"], records, notices, facts, details)


def _after(scanned: ScanResult, log: Log, settings: EvaluationSettings) -> EvaluationSettings:
    """So that a further pass neither fits the scan's reward model again, nor tests the columns that it cleared."""
    shared = scanned.scan.groups[""].models if "" in scanned.scan.groups else {}
    fitted = {metric: model for (_, metric), model in shared.items()}
    return replace(settings, fitted=fitted, cleared=() if scanned.faults else taken_for_context(log, settings.cleared))


def _curve_notices(facts: Record) -> list[Notice]:
    if facts["verdict"] != "better" and not (facts["peak"] and facts["peak"]["net_low"] > 0):
        return []
    return [Notice("assumes_unseen_rows", f"The curve holds only if {facts['score']} was not fitted on these rows.")]


def _no_constants(log: Log) -> str | None:
    """Why playing one action in every row means nothing on this log."""
    if log.roles.click_model or log.roles.position:
        return "it would show one item in every slot of a page"
    return "few rows offer any one action" if isinstance(log.actions, Positions) else None


def _method(comparer: Comparer, comparisons: list[Comparison]) -> Record:
    """The facts that say how the intervals were made."""
    settings, scanned = comparer.settings, comparer.scanned
    return {
        "comparisons": max(sum(comparer.families.values()), 1),
        "families": comparer.families,
        "interval": settings.method.name,
        "confidence": settings.confidence,
        "looks": settings.looks,
        "by": list(settings.by),
        "model": next((model.name for model in comparer.models(comparisons)), None),
        "epsilon_greedy": scanned.logging_policy.is_epsilon_greedy,
        "loggers": scanned.loggers,
        "ranges": {name: [outcome.low, outcome.high] for name, outcome in comparer.log.profile.outcomes.items()},
    }


def _mark_contenders(comparer: Comparer, comparisons: list[Comparison], records: list[Record]) -> None:
    """Fill in `contender`, for the reward on the whole log."""
    reward = comparer.log.reward
    whole = [(c, r) for c, r in zip(comparisons, records, strict=True) if not c.segment and c.scale.outcome == reward]
    for estimator in comparer.estimators[reward.name]:
        pairs = [
            (c, record) for c, record in whole if c.policy.name == estimator and c.name not in comparer.settings.aside
        ]
        found = contenders(comparer, [comparison for comparison, _ in pairs])
        for comparison, record in pairs:
            record["contender"] = found.get(comparison.name)


def _featured(log: Log, comparisons: list[Comparison], first: list[str]) -> list[str]:
    """The names of these policies, then of the best others."""
    whole = [c for c in comparisons if c.segment is None and c.scale.outcome == log.reward]
    sign = 1 if (whole[0].scale.step > 0) == log.reward.lower_is_better else -1
    ranked = sorted(whole, key=lambda c: float("inf") if c.value is None else sign * c.value)
    return list(dict.fromkeys([*first, *(c.name for c in ranked)]))[:MAX_DETAILED]


def _advice(
    comparisons: list[Comparison], records: list[Record], featured: list[str], settings: EvaluationSettings
) -> list[Record]:
    advice = []
    for comparison, record in zip(comparisons, records, strict=True):
        undecided = record["verdict"] == "inconclusive" and comparison.parts is not None
        if undecided and comparison.segment is None and comparison.name in featured:
            advice.append(advise(comparison, settings.effect if record["metric"] == records[0]["metric"] else None))
            record["rows_needed"] = advice[-1]["rows_needed"]
    return advice


def _gates(comparer: Comparer, comparisons: list[Comparison]) -> list[Record]:
    """Every rule, for every policy but the baseline, on the whole log.

    A policy passes only if all rules hold, so a false pass needs a false result on a rule that truly fails. That has
    probability α however many rules there are (an intersection-union test). So each rule gets the main error rate.
    """
    log, outcomes = comparer.log, []
    for gate in comparer.settings.gates:
        metric = require_column(gate.metric or log.reward.name, list(log.profile.outcomes), "`require`")
        whole = [c for c in comparisons if c.segment is None and c.scale.outcome.name == metric]
        baselines = {c.policy.name: c for c in whole if c.name == comparer.baseline}
        outcomes += [
            gate.check(replace(comparison, joint_alpha=comparer.main_alpha), baselines[comparison.policy.name])
            for comparison in whole
            if comparison.name != comparer.baseline
        ]
    return outcomes
