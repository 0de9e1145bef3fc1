"""How far the chosen policy can be from the best of a finite class, by Hoeffding's inequality and a union bound."""

import math

import numpy as np

from offbandit.findings import Record
from offbandit.learning.classes.base import Fitted
from offbandit.learning.rows import ScoredBatch, TrainingRows
from offbandit.learning.training import Training
from offbandit.logs.log import Log
from offbandit.policies.logging import LoggingPolicy


def certify(training: Training, confidence: float) -> tuple[Record | None, str | None]:
    """A bound on the policy's regret within its class, or the reason why there is none. An infinite class has neither.

    Let Π be fixed before the rewards are seen, and the n rows be independent. With utilities in [0, 1], `ips` scores
    lie in [0, b], where b is 1 over the least propensity. So with probability 1 − δ, each policy's mean score is
    within

        e = b √(ln(2|Π|/δ) / 2n)

    of its value. The argmax of those scores is then within 2e of the best policy. A policy that was chosen by `dr`
    scores is within 2e plus its shortfall from that argmax in mean `ips` score.
    """
    log, fitted, rows, scorer = training.log, training.fitted, training.rows, training.scorers[0]
    if fitted.log_size is None:
        return None, None
    if obstacle := _obstacle(log):
        return None, obstacle
    if not (least := _least_propensity(log)):
        return None, "the logging policy's least propensity is not known. Declare `min_propensity`"
    ips_rows = scorer.without_model(rows)
    ips_rows = ips_rows.where(fitted.selection_rows) if fitted.selection_rows else ips_rows
    count = int(ips_rows.fold(len) if fitted.selection_rows else ips_rows.count)
    error = math.sqrt((math.log(2 / (1 - confidence)) + fitted.log_size) / (2 * count)) / least
    regret = 2 * error + (_shortfall(fitted, ips_rows) / count if scorer.model and 2 * error < 1 else 0.0)
    span = log.reward.span
    return {
        "log_size": fitted.log_size,
        "rows": count,
        "range": span / least,
        "range_known": log.reward.bounded,
        "confidence": confidence,
        "error": error * span,
        "regret": regret * span,
        "vacuous": regret >= 1,
    }, None


def _obstacle(log: Log) -> str | None:
    """The first assumption of the bound that this log breaks."""
    roles, design = log.roles, log.design
    estimated = (design.has_logging_policy and not design.states_propensities) or roles.propensity == "shares"
    obstacles = {
        "the rows of a `unit` are not independent": log.unit,
        "with `sample_weight` the rows are not a plain sample": roles.sample_weight,
        "with `available` the fallback for an action that is not on offer depends on the rewards": roles.available,
        "with `logger` the rows do not count equally": roles.logger,
        "with `reward_value` or `action_cost` the scores are not those that the bound is for": log.costs,
        "the propensities are only estimated": estimated,
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)


def _least_propensity(log: Log) -> float:
    """The least probability that the logging policy could have given any action in any row; 0 if that is not known."""
    if not log.design.has_logging_policy:
        return 1.0
    logging_policy = LoggingPolicy.of(log)
    if logging_policy.fixed is not None:
        return float(logging_policy.fixed.min())
    if not (logging_policy.two_actions or log.roles.logging is not None):
        return logging_policy.min_propensity
    return float(log.fold(lambda batch: np.min(logging_policy.probabilities(batch)), min, wide=True))  # type: ignore[arg-type]


def _shortfall(fitted: Fitted, ips_rows: TrainingRows) -> float:
    """The best total `ips` score in the class, less that of the policy which the `dr` scores chose."""
    policies = fitted.policy_class.learn(ips_rows).policy, fitted.policy

    def gap(rows: ScoredBatch) -> float:
        best, chosen = (policy.choose(rows.batch).average(rows.scores).sum() for policy in policies)
        return float(best - chosen)

    return max(float(ips_rows.fold(gap)), 0.0)
