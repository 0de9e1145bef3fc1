"""The user's own Python objects as policies: functions, and fitted scikit-learn classifiers."""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from offbandit.engine import one_thread
from offbandit.errors import InputError, users_code
from offbandit.logs.batch import Batch
from offbandit.logs.columns import numbers, require_column
from offbandit.logs.features import Encoder
from offbandit.logs.log import Log
from offbandit.logs.roles import unique
from offbandit.policies.base import Policy
from offbandit.policies.choice import Choice, named, spread


@dataclass(frozen=True)
class Function(Policy):
    """Takes a polars frame. Returns an action for each row, or a column of probabilities for each action."""

    function: Callable[[pl.DataFrame], Any]
    name: str
    given: tuple[str, ...]
    declared: tuple[str, ...]

    @classmethod
    def on(cls, function: Callable[[pl.DataFrame], Any], name: str, log: Log) -> "Function":
        roles = log.roles
        given = roles.context if roles.features else roles.candidates(log.columns)
        return cls(function, name, unique([*given, roles.id, roles.available]), roles.context)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.given

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.declared

    @property
    def may_be_fitted(self) -> bool:
        return True

    def choose(self, batch: Batch) -> Choice:
        frame = batch.frame.select(self.given) if self.given else pl.DataFrame(height=len(batch))
        with users_code(f"Policy {self.name}"):
            answer = self.function(frame)
            return _choice(
                frame.select(answer).to_series() if isinstance(answer, pl.Expr) else answer, batch, self.name
            )


@dataclass(frozen=True)
class Classifier(Policy):
    """Plays the class that the model predicts."""

    model: Any
    name: str
    given: tuple[str, ...]

    @classmethod
    def on(cls, model: Any, name: str, log: Log) -> "Classifier":
        names = getattr(model, "feature_names_in_", None)
        if names is None:
            log.require_features(f"Policy {name}")
        given = log.roles.features if names is None else [require_column(n, log.columns, "the model") for n in names]
        log.roles.refuse_outcomes(given, log.columns, f"Policy {name}")
        return cls(model, name, tuple(given))

    @property
    def columns(self) -> tuple[str, ...]:
        return self.given

    @property
    def may_be_fitted(self) -> bool:
        return True

    def choose(self, batch: Batch) -> Choice:
        frame, names = batch.frame.select(self.given), getattr(self.model, "feature_names_in_", None)
        if names is not None:
            inputs = named_frame(frame.rename(dict(zip(self.given, names, strict=True))))
        elif any(dtype.is_nested() for dtype in frame.dtypes):
            inputs = Encoder.fit(frame, self.given).codes(frame)
        else:
            inputs = frame.to_numpy()
        with users_code(f"Policy {self.name}"), one_thread():
            return _choice(self.model.predict(inputs), batch, self.name)


def named_frame(frame: pl.DataFrame) -> Any:
    """For a pipeline that picks columns by name. Its steps are written for pandas, where that is installed."""
    return frame.to_pandas() if importlib.util.find_spec("pandas") else frame


def is_unfitted(model: Any) -> bool:
    if not hasattr(model, "__sklearn_tags__") or isinstance(model, type):
        return False
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        check_is_fitted(model)
    except NotFittedError:
        return True
    return False


def names_object(spec: Any) -> bool:
    return isinstance(spec, str) and spec.startswith(("python:", "pickle:"))


def loaded(spec: Any) -> Any:
    """The object that a spec names, or else the spec."""
    return load_object(spec) if names_object(spec) else spec


def load_object(spec: str) -> Any:
    """The object behind python:MODULE:OBJECT or pickle:FILE. Both run the user's code, so both are spelled out."""
    kind, _, target = spec.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    with users_code(f"Loading {spec}"):
        if kind == "pickle":
            import joblib

            return joblib.load(target)
        module, _, name = target.rpartition(":")
        if not (module and name):
            raise InputError(f"{spec} must have the form python:MODULE:OBJECT.")
        if module.endswith(".py"):
            sys.path.append(str(Path(module).resolve().parent))
            module = Path(module).stem
        return reduce(getattr, name.split("."), importlib.import_module(module))


def _choice(answer: Any, batch: Batch, name: str) -> Choice:
    if isinstance(answer, Mapping) or hasattr(answer, "columns"):
        labels = list(answer) if isinstance(answer, Mapping) else list(answer.columns)
        columns = {label: np.asarray(answer[label], dtype=np.float64) for label in labels}
        if all(column.shape in ((), (len(batch),)) for column in columns.values()):
            return spread({k: np.broadcast_to(v, len(batch)) for k, v in columns.items()}, batch.actions, name)
    elif (shape := (len(answer),) if isinstance(answer, pl.Series) else np.shape(answer)) == (len(batch),):
        return named(_series(answer), batch.actions, name)
    elif shape == (len(batch), len(batch.actions)) and batch.actions.labels == tuple(range(len(batch.actions))):
        return spread(
            dict(enumerate(map(numbers, pl.DataFrame(np.asarray(answer), orient="row")))), batch.actions, name
        )
    raise InputError(
        f"Policy {name} returned a {type(answer).__name__} of shape {np.shape(answer)} for {len(batch):,} rows. Return "
        "one action for each row, or a dict or frame with a column of probabilities for each action label."
    )


def _series(values: Sequence[Any] | pl.Series) -> pl.Series:
    if isinstance(values, pl.Series):
        return values
    array = np.asarray(values)
    return pl.Series(array.tolist() if array.dtype == object else array, strict=False)
