"""The reward models of an evaluation, and whether the estimator `auto` has a use for one."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial

from offbandit.arrays import Floats
from offbandit.errors import InputError
from offbandit.estimators import Estimator
from offbandit.evaluation.scan import EstimatorGroup
from offbandit.evaluation.settings import EvaluationSettings
from offbandit.evaluation.weights import Weighting
from offbandit.logs.batch import Batch
from offbandit.logs.log import Log
from offbandit.policies.base import Logged, Policy
from offbandit.policies.logging import LoggingPolicy
from offbandit.reward_models.crossfit import RewardModel, fit_reward_model, is_ready_made, scored
from offbandit.reward_models.strata import stratum_means

# A model that takes less than this off the variance within actions could narrow an interval by only half as much, which
# is not worth the time of predicting every row.
_MIN_GAIN = 0.01
_MIN_ROWS, _MIN_BOOSTING_ROWS = 20, 500
# A linear model is fitted for each action, on dense inputs. On longer logs boosting comes near it anyway.
_MAX_LINEAR_ACTIONS, _MAX_LINEAR_CELLS = 16, 1 << 19


def estimator_groups(
    log: Log,
    sample: Batch | None,
    policies: dict[str, Policy],
    logging_policy: LoggingPolicy,
    settings: EvaluationSettings,
) -> dict[str, EstimatorGroup]:
    """The estimators by model key, with their fitted models: one for all policies, or one for each."""
    groups: dict[str, EstimatorGroup] = {}
    for name, estimator in settings.estimators.items():
        group = EstimatorGroup({}, {}, _clusters(log, name, estimator))
        groups.setdefault(settings.model_key(name), group).estimators[name] = estimator
    shared = _by_metric(log, lambda metric: shared_model(log, sample, metric, settings))
    for key, group in groups.items() if settings.needs_model(log) else ():
        if key and (estimator := group.estimators[key]).overrides("training_weights"):
            assert sample is not None
            group.models.update(_own_models(log, sample, policies, logging_policy, estimator, settings.seed))
            continue
        for metric in log.profile.outcomes if not key or group.estimators[key].uses_model else ():
            if model := shared(metric):
                group.models.update({(name, metric): model for name in policies})
    return groups


def _by_metric(log: Log, fit: Callable[[str], RewardModel | None]) -> Callable[[str], RewardModel | None]:
    """Each metric's model, fitted once. The net shares the gross's, times the value; a known cost needs none."""
    fit, pricing = cache(fit), log.pricing

    def model_of(metric: str) -> RewardModel | None:
        if pricing is None or metric not in (pricing.net, pricing.cost):
            return fit(metric)
        gross = fit(pricing.gross) if metric == pricing.net else None
        return gross and gross.priced(pricing.costs)

    return cache(model_of)


def is_useful(model: RewardModel, log: Log) -> bool:
    """Whether the features tell enough, beyond the action, to be worth a try. It does not see the lift's sign or size.

    Features that explain little of each row may still explain much of a unit's mean, so with units any model is tried.
    """
    return model.fit.error < (1 - _MIN_GAIN) * model.fit.within_actions or log.unit is not None


def _clusters(log: Log, name: str, estimator: Estimator) -> tuple[str, ...] | None:
    """The features that define an action's cluster, if the estimator weighs clusters."""
    if estimator.clusters is None:
        return None
    if not log.design.has_logging_policy or log.roles.logger or log.roles.click_model:
        raise InputError(f"The estimator {name} cannot be combined with `rewards`, `logger` or pages. Use another.")
    if not (clusters := estimator.clusters or log.action_features):
        raise InputError(f"The estimator {name} needs the actions' clusters. Write mips:by=FIELD, or give `items`.")
    return clusters


def shared_model(log: Log, sample: Batch | None, metric: str, settings: EvaluationSettings) -> RewardModel | None:
    """The model of one of the log's own outcomes that all policies use, or None if there is no use for one."""
    is_needed = settings.names_model or log.design.needs_reward_model
    if settings.fitted is not None and not is_needed:
        model = settings.fitted.get(metric) or (
            settings.fitted.get(log.reward.name) if metric == log.gross.name else None
        )
        return model and model.priced(None)
    assert sample is not None
    if settings.names_model or (is_needed and not settings.adjusts):
        return scored(fit_reward_model(log, sample, metric, settings.seed), sample, metric)
    if not settings.adjusts or (is_ready_made(log) and metric != log.gross.name and not is_needed):
        return None
    models = [scored(model, sample, metric) for model in _candidates(log, sample, metric, settings.seed, is_needed)]
    best = min(models, key=lambda model: model.fit.error, default=None)
    return best if best and (is_needed or is_useful(best, log)) else None


def _candidates(log: Log, sample: Batch, metric: str, seed: int, is_needed: bool) -> Iterator[RewardModel]:
    """The models among which `auto` chooses, by their error on rows that they were not fitted on."""
    roles = log.roles
    if roles.model is not None:
        yield fit_reward_model(log, sample, metric, seed)
        return
    if roles.strata:
        yield stratum_means(log, metric)
    is_small = len(log.actions) <= _MAX_LINEAR_ACTIONS and len(sample) * len(roles.covariates) <= _MAX_LINEAR_CELLS
    is_small, has_inputs = is_small or log.catalogue.has_features, roles.features or log.catalogue.has_features
    suitable = {"linear": is_small, "boosting": len(sample) >= _MIN_BOOSTING_ROWS or not is_small}
    for name in (name for name, suits in suitable.items() if suits and has_inputs and len(sample) >= _MIN_ROWS):
        # Nobody asked for this model, so a log that is too small or too wide for it still gets its answer.
        with suppress(*(() if is_needed else (InputError,))):
            yield fit_reward_model(log, sample, metric, seed, spec=name)


def _own_models(
    log: Log, sample: Batch, policies: dict[str, Policy], logging_policy: LoggingPolicy, estimator: Estimator, seed: int
) -> Iterator[tuple[tuple[str, str], RewardModel]]:
    """A model for each policy and metric, fitted with the estimator's training weights for that policy."""
    weighting = Weighting(sample, logging_policy)
    for name, policy in policies.items():
        if policy != Logged():
            emphasis = estimator.training_weights(weighting.of_policy(policy).weight, sample.propensity.copy())
            models = _by_metric(log, partial(_emphasised, log, sample, seed, emphasis))
            yield from (((name, metric), model) for metric in log.profile.outcomes if (model := models(metric)))


def _emphasised(log: Log, sample: Batch, seed: int, emphasis: Floats | None, metric: str) -> RewardModel:
    return scored(fit_reward_model(log, sample, metric, seed, emphasis), sample, metric)
