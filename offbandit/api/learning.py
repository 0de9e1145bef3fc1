"""`learn` and `load_policy`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Unpack

from offbandit.api.arguments import (
    Classes,
    EstimatorsLike,
    FilePath,
    LogLike,
    Names,
    Policies,
    PolicyLike,
    Scheduler,
    as_log,
    either,
    public,
    several,
    with_metrics,
)
from offbandit.api.keywords import RoleKeywords
from offbandit.errors import InputError
from offbandit.evaluation.control import control_of, find_control
from offbandit.evaluation.gates import Gate
from offbandit.evaluation.planning import columns_read
from offbandit.evaluation.settings import EvaluationSettings
from offbandit.learning import learner
from offbandit.learning.classes import PolicyClass, Scope, parse_class, parse_classes
from offbandit.learning.problem import is_share, spending_constraints
from offbandit.learning.scoring import columns_scored
from offbandit.learning.training import LearningSettings
from offbandit.logs.log import Log
from offbandit.logs.output import atomic, reserve_output
from offbandit.policies.base import Policy
from offbandit.policies.objects import is_unfitted, resolve_object
from offbandit.policies.specs import named_specs, parse_policies, parse_policy
from offbandit.policies.trained import TrainedPolicy, read_policy
from offbandit.reports.result import Result


@dataclass(frozen=True, repr=False)
class Fit(Result):
    """What `learn` found, and the policy that it is about."""

    policy: TrainedPolicy = field(kw_only=True)


@public
def learn(
    log: LogLike,
    classes: Classes = None,
    *,
    policies: Policies = None,
    objective: Literal["dr", "ips"] = "dr",
    holdout: float = 0.3,
    refit: bool = False,
    max_rows: int | None = None,
    budget: float | str | None = None,
    capacity: Names | Mapping[Any, float | str] = None,
    control: Any = None,
    require: Names = None,
    output: FilePath | None = None,
    sql: FilePath | None = None,
    baseline: PolicyLike | None = None,
    estimator: EstimatorsLike = None,
    interval: str = "el",
    confidence: float = 0.95,
    metric: Names = None,
    by: Names = None,
    seed: int = 0,
    scheduler: Scheduler = None,
    policy: Policies = None,
    estimators: EstimatorsLike = None,
    **roles: Unpack[RoleKeywords],
) -> Fit:
    """Find the best policy of a class, and value it on rows that were held out of every step.

    Parameters
    ----------
    log
        Anything that `read_log` takes.
    classes
        A spec such as "tree:depth=2", or a scikit-learn classifier, regressor or `GridSearchCV`; or a list of those to
        choose among. By default "auto".
    policies, policy
        The members of a finite class, given as to `evaluate`.
    objective
        The scores to maximise: doubly robust, or inverse propensity.
    holdout
        The share of rows that are kept to value the policy.
    refit
        Once it is valued, fit the policy again on all rows, and return that one. The value is the earlier fit's.
    budget
        The most to spend on a row on average, in the unit of `action_cost`. Or, as text such as "20%", the greatest
        share of the rows that get any action but the control.
    capacity
        The greatest share of the rows for some actions: "call=10%", or {"call": 0.1}.
    control
        The action that gains are measured from. By default one named like "control" or "none", or else the only action
        that costs nothing.
    require
        Rules as in `evaluate`, such as "unsubscribed<=+0.001". The policy is learned under those on other metrics.
        `Result.passed` says whether the held-out rows show all of them to hold.
    max_rows
        The most rows that are held in memory. A model is fitted on these alone.
    output
        A policy file to write, for `evaluate`, `predict` and `load_policy`.
    sql
        A file in which to write a tree or table as a SQL expression.
    baseline, estimator, estimators, interval, confidence, metric, by, seed
        As in `evaluate`, for the held-out rows.
    scheduler, **roles
        As in `read_log`.

    Returns
    -------
    Fit
        A `Result` whose `policy` is the learned policy, and whose `table` gives its value on the held-out rows.

    Examples
    --------
    >>> import offbandit as ob
    >>> fit = ob.learn("example:newsletter", "tree:depth=2", features=["age", "days_idle"])
    >>> fit.table.filter(policy="learned")["verdict"].item()
    'better'
    """
    for path, option in ((output, "`output`"), (sql, "`sql`")):
        if path:
            reserve_output(path, option)
    members, chosen = either(policies=policies, policy=policy), several(estimator, estimators)
    log = as_log(log, scheduler, **roles)
    gates = [Gate.parse(rule) for rule in several(require)]
    log = with_metrics(log, several(metric), gates)
    evaluation = EvaluationSettings.of(log, chosen, interval, confidence, several(by), gates, seed=seed)
    scope = Scope.of(log, seed)
    given = _members(members, log, scope)
    policy_class = parse_classes(several(classes) or ["finite" if given else "auto"], scope, given)
    rival = {
        name: parse_policy(spec, name, log, _refuse_unfitted)
        for name, spec in named_specs(None if baseline is None else [baseline])
    }
    if sql and log.roles.available:
        raise InputError("`sql` cannot be combined with `available`: SQL cannot say what is on offer. Use predict.")
    fixed = tuple(member for member in given.values() if isinstance(member, Policy))
    if output:
        policy_class.require_storable()
    policy_class = policy_class.with_rules() if sql else policy_class
    settings = LearningSettings(policy_class, objective, holdout, max_rows, evaluation, rival, fixed, refit, not sql)
    settings = _with_targeting(log, settings, budget, capacity, control)

    learned, findings = learner.learn(log, settings)
    if sql:
        with atomic(sql) as draft:
            draft.write_text(learned.to_sql() + "\n", encoding="utf-8")
    if output:
        learned.save(output)
    facts = findings.facts | {"output": output and os.fspath(output)}
    return Fit(replace(findings, facts=facts), seed, log.source, policy=learned)


@public
def load_policy(path: FilePath) -> TrainedPolicy:
    """Open a file that `learn` wrote. It holds only data, so this runs no code from it.

    Parameters
    ----------
    path
        The policy file.

    Returns
    -------
    TrainedPolicy
        With `predict(table)`, `save(path)` and `to_sql()`. `evaluate` and `predict` take it.

    Examples
    --------
    >>> import tempfile
    >>> import offbandit as ob
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = f"{folder}/mail.policy"
    ...     fit = ob.learn("example:newsletter", "table", features="device", objective="ips", output=path)
    ...     ob.load_policy(path).columns
    ('device',)
    """
    return read_policy(path)


def _with_targeting(log: Log, settings: LearningSettings, budget: Any, capacity: Any, given: Any) -> LearningSettings:
    """With the control, the budget and the capacities. These are the first settings that need the log's actions."""
    read = columns_read(log, settings.baseline, settings.evaluation)
    log.table(columns_scored(log, settings.policy_class.columns) + read)  # so that text is parsed only once
    control = control_of(log, given) if is_share(budget) else find_control(log, given)
    spending = tuple(spending_constraints(log, budget, capacity, control))
    # Among many numbered actions, 0 is seldom a control.
    is_evident = control is not None and (len(log.actions) == 2 or isinstance(log.actions.labels[control], str))
    draws_curve = bool(is_evident or given is not None or log.costs or spending)
    return replace(settings, spending=spending, control=control, draws_curve=draws_curve)


def _members(specs: Any, log: Log, scope: Scope) -> dict[str, Policy | PolicyClass]:
    """The members of a finite class by name. An unfitted model among them stands for a class, and is fitted later."""
    members: dict[str, Policy | PolicyClass] = {}
    for name, spec in named_specs(specs):
        spec = resolve_object(spec)
        if name in members:
            raise InputError(f"Two policies are named {name!r}. Name each, as in NAME=SPEC.")
        members |= (
            {name: parse_class(spec, scope)}
            if is_unfitted(spec)
            else parse_policies({name: spec}, log, _refuse_unfitted)
        )
    return members


def _refuse_unfitted(model: Any, log: Log) -> Policy:
    raise InputError(f"The baseline {type(model).__name__} is not fitted. Fit it on other rows, or give it as a class.")
