"""`evaluate`: what other policies would have earned, from a log."""

import os
from typing import Any, Unpack

from offbandit.api.arguments import (
    EstimatorsLike,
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
from offbandit.errors import InputError, listing
from offbandit.evaluation import evaluate as evaluation
from offbandit.evaluation.control import control_of
from offbandit.evaluation.curve import require_curve
from offbandit.evaluation.curve.priorities import Priority, parse_priority
from offbandit.evaluation.gates import Gate
from offbandit.evaluation.planning import columns_read
from offbandit.evaluation.settings import EvaluationSettings
from offbandit.logs.log import Log
from offbandit.policies.base import Policy
from offbandit.policies.specs import named_specs, parse_policies, parse_policy
from offbandit.reports.result import Result


@public
def evaluate(
    log: LogLike,
    policies: Policies = None,
    *,
    baseline: PolicyLike | None = None,
    estimator: EstimatorsLike = None,
    interval: str = "el",
    confidence: float = 0.95,
    metric: Names = None,
    by: Names = None,
    require: Names = None,
    looks: int = 1,
    effect: float | None = None,
    curve: str | None = None,
    control: Any = None,
    seed: int = 0,
    scheduler: Scheduler = None,
    policy: Policies = None,
    estimators: EstimatorsLike = None,
    **roles: Unpack[RoleKeywords],
) -> Result:
    """Estimate each policy's value and its lift over the baseline, with intervals and a verdict.

    Parameters
    ----------
    log
        Anything that `read_log` takes.
    policies, policy
        A spec such as "column:proposed", a function, a scikit-learn model, or an array with each row's action or
        probabilities; a list of those; or a dict from names to them. "column:m*" gives one for each matching column.
        With none, and no `curve`, the uniform policy and every constant action are tried.
    baseline
        The name of one of the policies, or another policy. By default, the logging policy.
    estimator, estimators
        A name in `offbandit.estimators.ESTIMATORS`, your own `Estimator`, or a function from rows to their scores; or
        a list of those. By default "auto": "sndr" where a model of the features narrows the intervals, or else "snips".
    interval
        A name in `offbandit.stats.intervals.METHODS`. Use "pooled" to let `likely` decide the verdicts and the
        rules, or "anytime" for a log that you check without end as it grows.
    confidence
        The level of the intervals. The lifts in the reward hold jointly, and so do all those in further metrics
        and segments.
    metric
        Further outcome columns to report. Add ":min" to one that is better when lower.
    by
        Columns for whose segments the results are also given.
    require
        Rules such as "better" or "latency<=+2%". `Result.passed` says whether all were shown to hold.
    looks
        The most times that you will run this on a growing log. The intervals then hold at all of those looks together.
    effect
        The size of lift for which to work out the rows needed. By default, the estimated lift.
    curve
        A column of scores, or the prefix of a column of estimated gains for each action. The result then has the gain
        at each budget from treating the rows in that order, in `details["curve"]`, and its summary in `facts["curve"]`.
    control
        The action that the curve's gains are measured from. By default one named like "control" or "none", or else the
        only action that costs nothing.
    seed
        Of all random choices.
    scheduler, **roles
        As in `read_log`.

    Returns
    -------
    Result
        `table` has a row for each policy, metric, segment and estimator.

    Examples
    --------
    >>> import offbandit as ob
    >>> result = ob.evaluate("example:newsletter", {"new": "column:proposed"}, require="better")
    >>> result.table.filter(policy="new")["verdict"].item(), result.passed
    ('better', True)
    """
    policies = either(policies=policies, policy=policy)
    gates = [Gate.parse(rule) for rule in several(require)]
    log = as_log(log, scheduler, **roles)
    log = with_metrics(log, several(metric), gates)
    chosen = several(estimator, estimators)
    settings = EvaluationSettings.of(log, chosen, interval, confidence, several(by), gates, effect, seed, looks)

    def cross_fitted(model: Any, log: Log) -> Policy:
        from offbandit.learning import crossfit

        return crossfit.cross_fitted(model, log, seed)

    named = parse_policies(policies, log, cross_fitted)
    baseline_name = None if baseline is None else _baseline_name(baseline, policies)
    if baseline_name is not None and baseline_name not in named:
        try:
            named[baseline_name] = parse_policy(baseline, baseline_name, log, cross_fitted)
        except InputError as error:
            if not isinstance(baseline, str):
                raise
            raise InputError(
                f"`baseline` is a policy's name ({listing(['logged', *named])}) or a spec. {error}"
            ) from None
    rivals = {name: each for name, each in named.items() if name != baseline_name}
    priority = _priority(log, curve, control, rivals, settings)
    return Result(evaluation.evaluate(log, named, settings, baseline_name, priority), seed, log.source)


def _priority(
    log: Log, curve: str | None, control: Any, named: dict[str, Policy], settings: EvaluationSettings
) -> Priority | None:
    if curve is None:
        if control is not None:
            raise InputError(
                "`control` is what the gains of a `curve` are measured from. To compare with an action, "
                "give `baseline='constant:ACTION'`."
            )
        return None
    if not isinstance(curve, str):
        raise InputError("`curve` takes the name of a column of the log, or a prefix. Add the scores to the log.")
    ranked = (name for name in log.columns if name.lower().startswith(curve.strip().lower()))
    log.table([*columns_read(log, named, settings), *log.roles.covariates, *ranked])  # parses text only once
    require_curve(log)
    return parse_priority(curve, log, control_of(log, control), list(named.values()))


def _baseline_name(baseline: PolicyLike, policies: Policies) -> str:
    """A spec is its own name. An object keeps its name among the policies, or else is called "baseline"."""
    if isinstance(baseline, str | os.PathLike):
        return os.fspath(baseline)
    given = dict(named_specs(policies))
    if own := next((name for name, spec in given.items() if spec is baseline), None):
        return own
    if "baseline" in given:
        raise InputError("Another policy is named 'baseline'. Rename it, or give its name as `baseline`.")
    return "baseline"
