"""Reward models q(context, action), cross-fitted so that no row is predicted by a model that saw it.

The rows are dealt into two folds, and each fold is predicted by a model that was fitted on the other. Otherwise a model
that had memorised the rewards would make the residuals r − q, and so the interval, look too small.

Chernozhukov and others (2018), "Double/debiased machine learning for treatment and structural parameters".
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from offbandit.arrays import Floats, Ints, total_by
from offbandit.engine import Threads
from offbandit.errors import InputError
from offbandit.logs.actions import UNKNOWN
from offbandit.logs.batch import Batch
from offbandit.logs.columns import numbers
from offbandit.logs.costs import Costs
from offbandit.logs.features import Encoder
from offbandit.logs.log import Log
from offbandit.logs.roles import unique
from offbandit.logs.slots import Slots
from offbandit.policies.distributions import Predict
from offbandit.policies.objects import resolve_object
from offbandit.policies.specs import is_array
from offbandit.reward_models.examples import Examples, Predictor, Regression

TRAINING_ROWS = 200_000  # over both folds. A sample is enough: a poor model widens an interval, but adds no bias.
_SCORED_ROWS = 1 << 15
MODELS = "boosting, linear, forest, mean, columns:PREFIX, python:MODULE:OBJECT or pickle:FILE"

Read = Callable[[Batch], Any]  # from a batch to a model's inputs
Recipe = tuple[Read, Callable[[Examples], Regression]]  # and how to fit a regression on those


class ModelFit(NamedTuple):
    """Mean squared errors on rows that the model was not fitted on, as shares of the rewards' variance."""

    error: float = 1.0
    within_actions: float = 1.0  # that of each action's own mean

    @property
    def unexplained(self) -> float:
        """The share of the variance that the model leaves."""
        return min(self.error, 1.0)


@dataclass(frozen=True, eq=False)
class RewardModel:
    """A fitted model of one metric."""

    name: str
    columns: tuple[str, ...]
    read: Read
    folds: tuple[Regression, ...]  # the one that predicts each fold; or a single one for all rows
    seed: int
    fit: ModelFit = field(default_factory=ModelFit)  # see `scored`
    costs: Costs | None = None  # with these, the fitted q is of the gross, and it predicts value × q + sign × cost
    sign: int = 0

    def priced(self, costs: Costs | None, sign: int = 0) -> "RewardModel":
        """The same fit as a model of the gross, given None; of value × reward; or with the cost's sign, of the net."""
        return replace(self, costs=costs, sign=sign)

    def on(self, batch: Batch, made: dict[object, Predict] | None = None) -> Predict:
        """Predictions for this batch, each made only when it is first asked for.

        Callers that share `made` share the predictions of one fit, however each has priced it.
        """
        made = {} if made is None else made
        predict = made[self.read, self.folds] = made.get((self.read, self.folds)) or self._fitted_on(batch)
        if self.costs is None:
            return predict
        value, cost = self._money(batch)
        rows = np.arange(len(batch)) % len(cost)
        return lambda action: np.where(action == UNKNOWN, 0.0, value * predict(action) + cost[rows, action])

    def table(self, batch: Batch) -> Floats:
        """The prediction for every row and action, (n, K)."""
        actions = len(batch.actions)
        table = np.empty((len(batch), actions))
        for members, predictor in self._by_fold(batch):
            table[members] = predictor(*np.divmod(np.arange(len(members) * actions), actions)).reshape(-1, actions)
        if self.costs is None:
            return table
        value, cost = self._money(batch)
        return value[:, None] * table + cost

    def _fitted_on(self, batch: Batch) -> Predict:
        parts = list(self._by_fold(batch))
        known = np.full((len(batch.actions) + 1, len(batch)), np.nan)
        known[UNKNOWN] = 0.0

        def predict(action: Ints) -> Floats:
            values: Floats = known[action, np.arange(len(batch))]
            for members, predictor in parts:
                if len(indices := np.flatnonzero(np.isnan(values[members]))):
                    rows = members[indices]
                    known[action[rows], rows] = values[rows] = predictor(indices, action[rows])
            return values

        return predict

    def _by_fold(self, batch: Batch) -> Iterator[tuple[Ints, Predictor]]:
        inputs, fold = self.read(batch), batch.cv_fold(self.seed) % len(self.folds)
        for number, regression in enumerate(self.folds):
            if len(members := np.flatnonzero(fold == number)):
                yield members, regression(inputs[members])

    def _money(self, batch: Batch) -> tuple[Floats, Floats]:
        assert self.costs is not None
        return self.costs.values(batch.frame), self.sign * self.costs.table(batch.frame, batch.actions)


def model_columns(log: Log) -> tuple[str, ...]:
    """The log's columns that its reward model reads."""
    given = _given_model(log)
    return given.columns if given else _covariates(log)


def _covariates(log: Log) -> tuple[str, ...]:
    return unique([*log.roles.covariates, *(log.catalogue.columns if log.catalogue.has_features else ())])


def is_ready_made(log: Log) -> bool:
    """Whether the roles name predictions of the reward that are already made, and not a model to fit."""
    return is_array(spec := log.roles.model) or (isinstance(spec, str) and spec.startswith("columns:"))


def scored(model: RewardModel, sample: Batch, metric: str) -> RewardModel:
    """The model with its `fit`, as measured on part of a sample. A known cost is no merit of it, and is left out."""
    if sample.pricing and model.costs:
        return replace(model, fit=scored(model.priced(None), sample, sample.pricing.gross).fit)
    rows = sample.take(slice(None, None, len(sample) // _SCORED_ROWS + 1))
    reward, weight, actions = rows.metrics[metric], rows.row_weight, len(rows.actions)
    if not (span := np.ptp(reward)):
        return model
    means = total_by(rows.action, reward * weight, actions) / np.maximum(total_by(rows.action, weight, actions), 1e-300)
    predictions = np.average(reward, weights=weight), model.on(rows)(rows.action), means[rows.action]
    total, error, within = (float(((reward - each) / span) ** 2 @ weight) for each in predictions)
    return replace(model, fit=ModelFit(error / total, within / total))


def fit_reward_model(
    log: Log, sample: Batch, metric: str, seed: int = 0, emphasis: Floats | None = None, spec: Any = None
) -> RewardModel:
    """The model that `spec` or else the roles name, fitted in two folds on a sample that holds `model_columns`.

    `emphasis` multiplies each row's weight in the fit, for an estimator that needs the model right on some rows most.
    For the net, only the gross is fitted, since the value and the cost are known.
    """
    if (pricing := log.pricing) and metric == pricing.net:
        return fit_reward_model(log, sample, pricing.gross, seed, emphasis, spec).priced(pricing.costs, pricing.sign)
    if given := _given_model(log):
        _check_given(log, metric, emphasis)
        return replace(given, read=partial(_per_page, given.read)) if log.roles.click_model else given
    default = "boosting" if log.roles.covariates or log.models_pairs else "mean"
    spec = next(each for each in (spec, log.roles.model, default) if each is not None)
    name = spec if isinstance(spec, str) else type(spec).__name__
    read, fit = _recipe(spec, log, sample, seed)
    inputs, fold, target = read(sample), sample.cv_fold(seed), sample.metrics[metric]

    def without(number: int) -> Regression:
        rows = np.flatnonzero(fold != number)
        if not len(rows):
            raise InputError("A reward model needs at least two independent rows. Use `estimator='snips'`.")
        weight = None if sample.sample_weight is None else sample.sample_weight[rows]
        if emphasis is not None and emphasis[rows].any():  # if no row counts, any model will do
            rows = rows[emphasis[rows] > 0]
            weight = emphasis[rows] * sample.row_weight[rows]
            weight /= weight.mean()  # so that a model's regularisation keeps its strength
        return fit(Examples(inputs[rows], sample.action[rows], target[rows], weight, len(sample.actions)))

    return RewardModel(name, _covariates(log), read, tuple(Threads().map(without, (0, 1))), seed)


def known_model(spec: Any) -> Any:
    """The name of a built-in model to fit, or the scikit-learn model that the spec is or names."""
    spec = resolve_object(spec)
    if isinstance(spec, str) and spec in ("mean", "boosting", "linear", "forest"):
        return spec
    if isinstance(spec, str | type) or not (hasattr(spec, "fit") and hasattr(spec, "get_params")):
        shown = repr(spec) if isinstance(spec, str) else f"of the type {type(spec).__name__}"
        raise InputError(f"There is no reward model {shown}. Use {MODELS}, where the object is a scikit-learn model.")
    return spec


def _recipe(spec: Any, log: Log, sample: Batch, seed: int) -> Recipe:
    spec, context = known_model(spec), log.roles.covariates
    if spec == "mean" or (isinstance(spec, str) and not (context or log.models_pairs)):
        return _nothing, _means
    if log.models_pairs:
        from offbandit.reward_models.pairs import pair_recipe

        return pair_recipe(spec, log, sample, seed)
    if not isinstance(spec, str):
        from offbandit.policies.user_models import picks_columns

        if picks_columns(spec):
            log.require_features("A reward model that picks columns")
    encoder = Encoder.fit(sample.frame, context, unique([*log.roles.categories, log.roles.strata]))
    return recipe_for(spec, encoder, context, seed)


def recipe_for(spec: Any, encoder: Encoder, context: tuple[str, ...], seed: int) -> Recipe:
    """For a `known_model` of these columns, which knows each action by its label alone."""
    # Most evaluations fit no model, so these load only here.
    from offbandit.policies.user_models import UserModel, picks_columns
    from offbandit.reward_models.boosting import fit_boosting
    from offbandit.reward_models.regressors import per_action, ready_made

    if spec == "mean":
        return _nothing, _means
    if spec == "boosting":
        return lambda batch: encoder.codes(batch.frame), lambda rows: fit_boosting(rows, encoder.is_category, seed)
    model = UserModel.of(ready_made(spec, seed) if isinstance(spec, str) else spec, "The reward model")
    if picks_columns(model.model):
        return lambda batch: batch.frame.select(context), lambda rows: per_action(model, rows, lambda frame: frame)
    read = (lambda batch: encoder.codes(batch.frame)) if context else _nothing
    return read, lambda rows: per_action(model, rows, encoder.dense if context else np.asarray)


def _check_given(log: Log, metric: str, emphasis: Floats | None) -> None:
    if metric != log.roles.outcome:
        raise InputError(
            f"The predictions in `model` are for the reward, not for `metric={metric!r}`. Evaluate that on its own."
        )
    if log.roles.click_model == "position":
        raise InputError("`click_model='position'` fits its own model of an item's appeal. Name one to fit as `model`.")
    if emphasis is not None:
        raise InputError(
            "This estimator fits a reward model of its own, so it cannot take ready-made predictions as `model`. Name "
            "a model to fit, or use `estimator='dr'`."
        )


def _per_page(read: Read, batch: Batch) -> Floats:
    """Given predictions are of one slot's reward, and a batch holds that times the number of slots."""
    return np.asarray(read(batch) * Slots.of(batch.frame).length[:, None])


def _means(rows: Examples) -> Regression:
    means = rows.action_means()
    return lambda inputs: lambda rows, action: means[action]


def _given_model(log: Log) -> RewardModel | None:
    """Predictions that are already made, if the roles name any: an array, or a column of the log for each action."""
    spec = log.roles.model
    if is_array(spec):
        from offbandit.policies.arrays import ActionTable

        array = ActionTable.of(spec, log, "`model`")
        return RewardModel("array", array.columns, array.rows, (looked_up,), 0)
    if not is_ready_made(log):
        return None
    labelled = log.roles.labelled_columns(spec.removeprefix("columns:"), log.columns, f"`model={spec!r}`")

    def read(batch: Batch) -> Floats:
        batch.actions.require_fixed(f"`model={spec!r}`")
        by_index = {batch.actions.code(label): column for label, column in labelled.items()}
        if lacking := [label for index, label in enumerate(batch.actions.labels) if index not in by_index]:
            raise InputError(f"`model={spec!r}` has no column for the action {lacking[0]!r}.")
        table = np.column_stack([numbers(batch.frame[by_index[index]]) for index in range(len(batch.actions))])
        if not np.isfinite(table).all():
            raise InputError(f"`model={spec!r}` has a missing or infinite prediction. Fill it in.")
        return table

    return RewardModel(spec, tuple(labelled.values()), read, (looked_up,), 0)


def looked_up(table: Floats) -> Predictor:
    """The regression whose inputs are already the table of predictions."""
    return lambda rows, action: table[rows, action]


def _nothing(batch: Batch) -> Floats:
    return np.zeros((len(batch), 1))
