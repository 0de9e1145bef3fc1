"""Reward models q(context, action), cross-fitted so that no row is predicted by a model that saw it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from offbandit.arrays import Floats, Ints
from offbandit.engine import Threads, one_thread
from offbandit.errors import InputError, users_code
from offbandit.estimation.boosting import fit_boosting
from offbandit.estimation.examples import Examples, Predictor, Regression
from offbandit.logs.actions import UNKNOWN
from offbandit.logs.batch import Batch
from offbandit.logs.columns import numbers
from offbandit.logs.features import Encoder
from offbandit.logs.log import Log
from offbandit.policies.choice import Predict
from offbandit.policies.custom import load_object, named_frame

TRAINING_ROWS = 200_000  # over both folds
MODELS = "boosting, linear, forest, mean, columns:PREFIX, python:MODULE:OBJECT or pickle:FILE"
_LEAST_ROWS = 5  # for an action to get a model of its own

Read = Callable[[Batch], Any]  # from a batch to a model's inputs


@dataclass(frozen=True)
class RewardModel:
    name: str
    columns: tuple[str, ...]
    read: Read
    folds: tuple[Regression, ...]  # the one that predicts each fold; or a single one for all rows
    seed: int

    def on(self, batch: Batch) -> Predict:
        """Predictions for this batch, each made only when it is first asked for."""
        parts = list(self._by_fold(batch))
        known = np.full((len(batch.actions) + 1, len(batch)), np.nan)
        known[UNKNOWN] = 0.0

        def predict(action: Ints) -> Floats:
            values: Floats = known[action, np.arange(len(batch))]
            for members, predictor in parts:
                if len(places := np.flatnonzero(np.isnan(values[members]))):
                    rows = members[places]
                    known[action[rows], rows] = values[rows] = predictor(places, action[rows])
            return values

        return predict

    def table(self, batch: Batch) -> Floats:
        """(rows, actions)"""
        actions = len(batch.actions)
        table = np.empty((len(batch), actions))
        for members, predictor in self._by_fold(batch):
            table[members] = predictor(*np.divmod(np.arange(len(members) * actions), actions)).reshape(-1, actions)
        return table

    def _by_fold(self, batch: Batch) -> Iterator[tuple[Ints, Predictor]]:
        inputs, fold = self.read(batch), batch.fold(self.seed) % len(self.folds)
        for number, regression in enumerate(self.folds):
            if len(members := np.flatnonzero(fold == number)):
                yield members, regression(inputs[members])


def model_columns(log: Log) -> tuple[str, ...]:
    return tuple(_given_columns(log).values()) or log.roles.context


def fit_reward_model(log: Log, sample: Batch, metric: str, seed: int = 0) -> RewardModel:
    """The model that --model names, fitted on a sample that holds `model_columns`."""
    if given := _given_columns(log):
        return _given_model(log, given, metric)
    spec = log.roles.model if log.roles.model is not None else "boosting" if log.roles.context else "mean"
    name = spec if isinstance(spec, str) else type(spec).__name__
    read, fit = _recipe(spec, log, sample, seed)
    inputs, fold, target = read(sample), sample.fold(seed), sample.metrics[metric]

    def without(number: int) -> Regression:
        rows = np.flatnonzero(fold != number)
        if not len(rows):
            raise InputError("A reward model needs at least two independent rows. Use --estimator snips.")
        weight = None if sample.sample_weight is None else sample.sample_weight[rows]
        return fit(Examples(inputs[rows], sample.action[rows], target[rows], weight, len(sample.actions)))

    return RewardModel(name, log.roles.context, read, tuple(Threads().map(without, (0, 1))), seed)


def _recipe(spec: Any, log: Log, sample: Batch, seed: int) -> tuple[Read, Callable[[Examples], Regression]]:
    if isinstance(spec, str) and spec.startswith(("python:", "pickle:")):
        spec = load_object(spec)
    if spec == "mean":
        return _nothing, _means
    if isinstance(spec, str) and spec in ("boosting", "linear", "forest"):
        if not log.roles.context:
            return _nothing, _means
    elif isinstance(spec, str) or not (hasattr(spec, "fit") and hasattr(spec, "get_params")):
        raise InputError(f"There is no reward model {spec!r}. Use {MODELS}, where the object is a scikit-learn model.")
    context = log.roles.context
    encoder = Encoder.fit(sample.frame, context, log.roles.categories)
    if spec == "boosting":
        return lambda batch: encoder.codes(batch.frame), lambda rows: fit_boosting(rows, encoder.is_category, seed)
    model = _ready_made(spec, seed) if isinstance(spec, str) else spec
    if picks_columns(model):
        return lambda batch: batch.frame.select(context), lambda rows: _per_action(model, rows, named_frame)
    read = (lambda batch: encoder.codes(batch.frame)) if context else _nothing
    return read, lambda rows: _per_action(model, rows, encoder.dense if context else np.asarray)


def picks_columns(model: Any) -> bool:
    """Whether a pipeline starts by choosing columns, and so wants them raw and by name."""
    return picks_columns(model.steps[0][1]) if hasattr(model, "steps") else hasattr(model, "transformers")


def fit_weighted(model: Any, inputs: Any, target: Any, weight: Floats | None) -> Any:
    """Pipelines take the weight by their last step's name."""
    prefix, last = "", model
    while hasattr(last, "steps"):
        prefix, last = f"{prefix}{last.steps[-1][0]}__", last.steps[-1][1]
    return model.fit(inputs, target, **({} if weight is None else {f"{prefix}sample_weight": weight}))


def _means(rows: Examples) -> Regression:
    means = rows.action_means()
    return lambda inputs: lambda rows, action: means[action]


def _ready_made(name: str, seed: int) -> Any:
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.linear_model import Ridge

    forest = RandomForestRegressor(50, min_samples_leaf=20, max_features=0.5, max_samples=0.5, random_state=seed)
    return Ridge(alpha=10.0) if name == "linear" else forest


def _per_action(template: Any, rows: Examples, prepare: Callable[[Any], Any]) -> Regression:
    """A copy of the model for each action, so that context and action interact. Rare actions share one of all rows."""
    from sklearn.base import clone, is_classifier

    classifies = is_classifier(template)

    def fitted(chosen: Ints) -> Any:
        model, weight = clone(template), None if rows.weight is None else rows.weight[chosen]
        model.set_params(**{k: 0 for k, v in model.get_params().items() if k.endswith("random_state") and v is None})
        if classifies and np.ptp(rows.reward[chosen]) == 0:
            return float(rows.reward[chosen[0]])
        with users_code("The reward model"), one_thread():
            return fit_weighted(model, prepare(rows.inputs[chosen]), rows.reward[chosen], weight)

    def expected(model: Any, inputs: Any) -> Any:
        if isinstance(model, float):
            return model
        with users_code("The reward model"), one_thread():
            values = (
                model.predict_proba(prepare(inputs)) @ model.classes_ if classifies else model.predict(prepare(inputs))
            )
        if not np.isfinite(values).all():
            raise InputError("The reward model predicted a value that is not a finite number.")
        return np.ravel(values)

    common = np.bincount(rows.action, minlength=rows.actions) >= _LEAST_ROWS
    shared = None if common.all() else fitted(np.arange(len(rows.action)))
    models = [fitted(np.flatnonzero(rows.action == code)) if own else shared for code, own in enumerate(common)]

    def predict(inputs: Any, places: Ints, action: Ints) -> Floats:
        values, order = np.empty(len(action)), np.argsort(action, kind="stable")
        for chosen in np.split(order, np.flatnonzero(np.diff(action[order])) + 1):
            values[chosen] = expected(models[action[chosen[0]]], inputs[places[chosen]])
        return values

    return lambda inputs: partial(predict, inputs)


def _given_columns(log: Log) -> dict[str, str]:
    spec = log.roles.model
    if not (isinstance(spec, str) and spec.startswith("columns:")):
        return {}
    return log.roles.labelled_columns(spec.removeprefix("columns:"), log.columns, f"--model {spec}")


def _given_model(log: Log, given: dict[str, str], metric: str) -> RewardModel:
    """Predictions that the log already holds, a column for each action."""
    name, by_code = log.roles.model, {log.actions.code(label): column for label, column in given.items()}
    if metric != log.roles.outcome:
        raise InputError(f"--model {name} predicts only the reward, not --metric {metric}. Evaluate that on its own.")
    if lacking := [label for code, label in enumerate(log.actions.labels) if code not in by_code]:
        raise InputError(f"--model {name} has no column for the action {lacking[0]!r}.")
    columns = tuple(by_code[code] for code in range(len(log.actions)))

    def read(batch: Batch) -> Floats:
        table = np.column_stack([numbers(batch.frame[column]) for column in columns])
        if not np.isfinite(table).all():
            raise InputError(f"--model {name} has a missing or infinite prediction. Fill it in.")
        return table

    return RewardModel(name, columns, read, (lambda table: lambda rows, action: table[rows, action],), 0)


def _nothing(batch: Batch) -> Floats:
    return np.zeros((len(batch), 1))
