"""Any scikit-learn model as a reward model, and how such models are copied and fitted."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from offbandit.arrays import Floats, Ints
from offbandit.engine import one_thread
from offbandit.errors import InputError, users_code
from offbandit.estimation.examples import Examples, Regression

_LEAST_ROWS = 5  # for an action to get a model of its own


def picks_columns(model: Any) -> bool:
    """Whether a pipeline starts by choosing columns, and so wants them raw and by name."""
    return picks_columns(model.steps[0][1]) if hasattr(model, "steps") else hasattr(model, "transformers")


def fit_weighted(model: Any, inputs: Any, target: Any, weight: Floats | None) -> Any:
    """Pipelines take the weight by their last step's name."""
    prefix, last = "", model
    while hasattr(last, "steps"):
        prefix, last = f"{prefix}{last.steps[-1][0]}__", last.steps[-1][1]
    return model.fit(inputs, target, **({} if weight is None else {f"{prefix}sample_weight": weight}))


def seeded(template: Any, seed: int) -> Any:
    """An unfitted copy, with this seed wherever it had none."""
    from sklearn.base import clone

    model = clone(template)
    unset = [key for key, value in model.get_params().items() if key.endswith("random_state") and value is None]
    return model.set_params(**dict.fromkeys(unset, seed))


def ready_made(name: str, seed: int) -> Any:
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.linear_model import Ridge

    forest = RandomForestRegressor(50, min_samples_leaf=20, max_features=0.5, max_samples=0.5, random_state=seed)
    return Ridge(alpha=10.0) if name == "linear" else forest


def per_action(template: Any, rows: Examples, prepare: Callable[[Any], Any]) -> Regression:
    """A copy of the model for each action, so that context and action interact. Rare actions share one of all rows."""
    from sklearn.base import is_classifier

    classifies = is_classifier(template)

    def fitted(chosen: Ints) -> Any:
        model, weight = seeded(template, 0), None if rows.weight is None else rows.weight[chosen]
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
