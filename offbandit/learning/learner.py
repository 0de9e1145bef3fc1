"""From a log to a policy and its value: split the rows, score them, take the argmax, and evaluate on the hold-out."""

from threadpoolctl import threadpool_limits

from offbandit.diagnostics import propensities
from offbandit.errors import InputError
from offbandit.findings import Findings, Notice, Record
from offbandit.learning import holdout
from offbandit.learning.certificate import certify
from offbandit.learning.training import LearningSettings, Training
from offbandit.learning.valuation import MAX_RULES, Valuation, rule_records
from offbandit.logs.description import describe
from offbandit.logs.log import Log
from offbandit.policies import rules
from offbandit.policies.base import Policy
from offbandit.policies.learned import RestrictedPolicy
from offbandit.policies.partitions import PartitionPolicy, Tree
from offbandit.policies.targeting import Mixture, members, shared_partition
from offbandit.policies.trained import TrainedPolicy


def learn(log: Log, settings: LearningSettings) -> tuple[TrainedPolicy, Findings]:
    """The best policy of the class on the training rows, and its evaluation on the hold-out."""
    log, notices, seed_offset = _unseen_by_members(log, settings)
    evaluation, policy_class = settings.evaluation, settings.policy_class
    split = holdout.split_of(log, settings.holdout, evaluation.seed + seed_offset)
    mismatch = _check_propensities(log, policy_class.inputs, evaluation.seed)

    with threadpool_limits(1, "blas"):  # we spread the work over the cores ourselves
        saved = valued = Training.run(log, split, settings)
        valuation = Valuation.of(valued, settings) if split.share else None
        findings = valuation.findings() if valuation else _unvalued(valued, mismatch)
        if settings.refit and valuation:
            saved = Training.run(log, holdout.split_of(log, 0.0, split.seed), settings)
        certificate, obstacle = certify(saved, evaluation.confidence)
        described = _description(saved, valuation if saved is valued else None)

    fitted = saved.fitted
    facts = {
        "class": fitted.policy_class.name,
        "member": _member(saved),
        "objective": _objective(saved),
        "holdout": split.share,
        "split": split.by,
        "training_rows": saved.count,
        "fitted_rows": fitted.sampled or saved.count,
        "refit": None if saved is valued else {"class": valued.fitted.policy_class.name, "training_rows": valued.count},
        "randomised": isinstance(fitted.policy, Mixture),
        "certificate": None if mismatch else certificate,
        "no_certificate": obstacle,
        "sql": _sql(fitted.policy),
    }
    warnings = list(dict.fromkeys([*notices, *findings.warnings, *valued.notices, *saved.notices]))
    facts, details = findings.facts | facts, findings.details | described
    return saved.trained(settings.control), Findings("learn", findings.rows, findings.results, warnings, facts, details)


def _check_propensities(log: Log, inputs: tuple[str, ...], seed: int) -> list[Notice]:
    """Warn of propensities that the log contradicts, and refuse a column that the action changed.

    A policy that reads such a column would look excellent on the log, and could not be deployed.
    """
    return propensities.refuse_changed(log, None, propensities.taken_for_context(log, inputs), seed)


def _unseen_by_members(log: Log, settings: LearningSettings) -> tuple[Log, list[Notice], int]:
    """The rows that no member of a finite class was trained on, notices that say so, and an offset for the seed.

    Those rows are a member's own hold-out. With the seed that chose them, the new split would hold them all out again.
    """
    notices = []
    for member in settings.members:
        log, left_out = member.without_training_rows(log)
        notices += left_out
    return (
        log,
        notices,
        sum(member.fingerprint.rows for member in settings.members if isinstance(member, TrainedPolicy)),
    )


def _unvalued(training: Training, mismatch: list[Notice]) -> Findings:
    log = training.log
    facts = describe(log) | dict.fromkeys(("constant", "versus_constant", "constant_on_all_rows", "valued_on"))
    return Findings("learn", training.count, [], [*log.notices, *mismatch], facts, {"gates": [], "spending": []})


def _description(training: Training, valuation: Valuation | None) -> dict[str, list[Record]]:
    """The tables that describe the policy: its rules, its tree, and the candidates in the reward's own units."""
    reward, first = training.log.reward, shared_partition(training.policy)
    classes = [
        record
        | {"score": reward.from_utility(record["score"]), "error": record["error"] and record["error"] * reward.span}
        for record in training.fitted.tried
    ]
    if first is None:
        return {"rules": [], "tree": [], "classes": classes}
    listed = rule_records(training.policy, first, training.sample, valuation.lifts(first) if valuation else {})
    plays = {record["leaf"]: record["action"] for record in listed}
    nodes = (
        [node | {"action": plays.get(node["leaf"])} for node in rules.nodes(first)] if isinstance(first, Tree) else []
    )
    return {"rules": listed, "tree": nodes, "classes": classes}


def _member(training: Training) -> str | None:
    """Of a finite class."""
    named = [(share, each.name) for share, each in members(training.policy) if isinstance(each, RestrictedPolicy)]
    return rules.drawn(named) if named else None


def _objective(training: Training) -> str:
    """What the policy maximises: a kind of score, or a model's predictions."""
    is_followed = training.fitted.policy_class.gives_rules and training.fitted.sampled
    if training.fitted.reward_model and (is_followed or training.fitted.policy_class.name.startswith("effect")):
        return "effect"
    return "regression" if training.regresses else training.scorers[0].objective


def _sql(policy: Policy) -> str | None:
    """The policy as SQL for the report, if it has few enough rules and SQL can express them."""
    try:
        return rules.as_sql(policy) if isinstance(policy, PartitionPolicy) and len(policy.plays) <= MAX_RULES else None
    except InputError:
        return None
