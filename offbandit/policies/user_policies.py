"""The user's own Python objects as policies: functions, and fitted scikit-learn classifiers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from offbandit.errors import InputError, listing, users_code
from offbandit.logs.actions import UNKNOWN, Cells, Positions
from offbandit.logs.batch import Batch
from offbandit.logs.columns import numbers, require_column
from offbandit.logs.features import Encoder
from offbandit.logs.log import Log
from offbandit.logs.roles import unique
from offbandit.policies.base import Policy
from offbandit.policies.categories import library, underscored
from offbandit.policies.contexts import Contexts
from offbandit.policies.distributions import ActionDistribution, from_actions, from_columns, listed_pages
from offbandit.policies.user_models import UserModel, learned_levels, readers

_SAMPLE_ROWS = 5_000  # on which a user's model is tried before the scan, so that a wrong one fails at once
_CLICKS = ({0, 1}, {-1, 0}, {-1, 1})  # the usual codings of a reward or cost with two values


@dataclass(frozen=True)
class FunctionPolicy(Policy):
    """A function from a polars frame to an action for each row, or a column of probabilities for each action."""

    function: Callable[[pl.DataFrame], Any]
    name: str
    given: tuple[str, ...]  # the columns that it is handed
    declared: tuple[str, ...]  # those that the user named as context

    @classmethod
    def on(cls, function: Callable[[pl.DataFrame], Any], name: str, log: Log | Contexts) -> "FunctionPolicy":
        """It gets the features; if none are named, every column that is not recorded with or after the action."""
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

    def choose(self, batch: Batch) -> ActionDistribution:
        frame = batch.frame.select(self.given) if self.given else pl.DataFrame(height=len(batch))
        with users_code(f"Policy {self.name}"):
            answer = self.function(frame)
            return _distribution(
                frame.select(answer).to_series() if isinstance(answer, pl.Expr) else answer, batch, self.name
            )


@dataclass(frozen=True)
class ModelReader:
    """A fitted model, with the columns that it is handed and the form that they take."""

    model: UserModel
    given: tuple[str, ...]
    names: tuple[str, ...]  # what the model calls those columns; none if it reads an array

    @classmethod
    def on(
        cls, model: Any, what: str, log: Log | Contexts, columns: Mapping[str, str], inner: Any = None
    ) -> "ModelReader":
        """With no `columns` by name, it reads the features. `inner` is the part of it that knows the categories."""
        if not columns:
            log.require_features(what)
        given = tuple(columns.values()) or log.roles.features
        log.roles.refuse_outcomes(given, log.columns, what)
        reader = cls(UserModel.of(model, what), given, tuple(columns))
        if not columns:
            return reader
        sample = reader.inputs(log.sample(_SAMPLE_ROWS, given).frame)
        with reader.model.running():
            levels = learned_levels(model if inner is None else inner, sample)
        return replace(reader, model=replace(reader.model, levels=levels))

    def call(self, method: str, batch: Batch) -> Any:
        return self.model.call(method, self.inputs(batch.frame))

    def inputs(self, frame: pl.DataFrame) -> Any:
        """A frame under the model's own names, or else an array."""
        frame = pl.DataFrame({n: frame[c] for n, c in zip(self.names or self.given, self.given, strict=True)})
        if self.names:
            return frame
        nested = any(dtype.is_nested() for dtype in frame.dtypes)
        return Encoder.fit(frame, self.given).codes(frame) if nested else frame.to_numpy()


@dataclass(frozen=True)
class FittedPolicy(Policy):
    """A policy that plays a model which the user has fitted."""

    name: str
    reader: ModelReader

    @property
    def columns(self) -> tuple[str, ...]:
        return self.reader.given

    @property
    def may_be_fitted(self) -> bool:
        return True


@dataclass(frozen=True)
class ClassifierPolicy(FittedPolicy):
    """A fitted model, whose predicted class is the action."""

    @classmethod
    def on(cls, model: Any, name: str, log: Log | Contexts) -> "ClassifierPolicy":
        """Find the columns that the model reads, and check on a sample that it predicts actions."""
        policy = cls(name, ModelReader.on(model, f"Policy {name}", log, columns_fitted_on(model, log)))
        policy._require_actions(log, log.sample(_SAMPLE_ROWS, policy.columns))
        return policy

    @property
    def model(self) -> Any:
        return self.reader.model.model

    @property
    def labels(self) -> tuple[Any, ...]:
        classes = getattr(self.model, "classes_", None)
        return tuple(classes.tolist()) if isinstance(classes, np.ndarray) and classes.ndim == 1 else ()

    def choose(self, batch: Batch) -> ActionDistribution:
        with users_code(f"Policy {self.name}"):
            return _distribution(self.reader.call("predict", batch), batch, self.name)

    def _require_actions(self, log: Log | Contexts, sample: Batch) -> None:
        """A model of the reward is easily taken for a policy, and where actions are numbers it would run as one."""
        from sklearn.base import is_regressor

        model = self.model
        regresses = hasattr(model, "__sklearn_tags__") and is_regressor(model)
        values = self.reader.call("predict", sample) if regresses else getattr(model, "classes_", None)
        if not (isinstance(values, np.ndarray) and values.ndim == 1 and len(values)):
            return
        labels = sorted(set(values.tolist()), key=str)
        if isinstance(log.actions, Positions) and not regresses and len(labels) > 2:
            return
        if cause := _not_actions(labels, regresses, log, sample):
            known = (
                f"The log's actions are {listing(log.actions.labels, 10)}" if log.actions else "`actions` names none"
            )
            raise InputError(
                f"Policy {self.name} predicts {listing(labels, 5)}, {cause}. {known}. If it predicts the reward, give "
                "it as `model`, or to learn as a class. If it scores candidates, play it with greedy or softmax. To "
                "play what it predicts, wrap it in a function that returns each row's action."
            )


def _not_actions(labels: list[Any], regresses: bool, log: Log | Contexts, sample: Batch) -> str | None:
    """Why a model that predicts these labels is not a policy, or None. One that predicts every action passes."""
    actions, values = log.actions, set(labels)
    codes = {actions.code(label) for label in labels}
    if len(codes - {UNKNOWN}) == len(actions) and not (regresses and UNKNOWN in codes):
        return None
    for name, outcome in log.profile.outcomes.items() if isinstance(log, Log) else ():
        clicks = outcome.bounded and {outcome.low, outcome.high} in _CLICKS
        if len(values) > 1 and ((clicks and values in _CLICKS) or values == set(sample.metrics[name].tolist())):
            return f"which look like values of {name!r} and not like actions"
    if all(isinstance(label, bool) for label in labels):
        return "which answer a question and do not name an action"
    if isinstance(actions, Cells) or UNKNOWN not in codes:
        return None
    if values == set(range(len(actions))):
        return "which look like the actions' indices and not their labels"
    return "which are not actions" if regresses or codes == {UNKNOWN} else None


def columns_fitted_on(model: Any, log: Log | Contexts) -> dict[str, str]:
    """The log's columns by the names that the model was fitted on, if it was fitted on any."""
    inner = readers(model)
    names = next((list(each.feature_names_in_) for each in inner if hasattr(each, "feature_names_in_")), [])
    lightgbm = any(library(each) == "lightgbm" for each in inner)
    if lightgbm and names == [f"Column_{index}" for index in range(len(names))]:
        return {}  # its names for the columns of an array

    def source(name: str) -> tuple[str, str]:
        alike = [column for column in log.columns if lightgbm and underscored(column) == name]
        alike = [column for column in alike if column in log.roles.features] or alike
        if len(alike) > 1:
            raise InputError(f"The model's {name!r} could be {listing(map(repr, alike))}. Name one in `features`.")
        return (alike[0], alike[0]) if alike else (name, require_column(name, log.columns, "the model"))

    return dict(source(str(name)) for name in names)


def _distribution(answer: Any, batch: Batch, name: str) -> ActionDistribution:
    """What a function or model returned for a batch, as an action distribution."""
    if batch.click_model and (pages := listed_pages(answer)) is not None and len(pages) == len(batch):
        return from_actions(pages, batch, name)
    if isinstance(answer, Mapping) or hasattr(answer, "columns"):
        labels = list(answer) if isinstance(answer, Mapping) else list(answer.columns)
        columns = {label: np.asarray(answer[label], dtype=np.float64) for label in labels}
        if all(column.shape in ((), (len(batch),)) for column in columns.values()):
            return from_columns({k: np.broadcast_to(v, len(batch)) for k, v in columns.items()}, batch, name)
    elif (shape := (len(answer),) if isinstance(answer, pl.Series) else np.shape(answer)) == (len(batch),):
        return from_actions(_series(answer), batch, name)
    elif shape == (len(batch), len(batch.actions)) and batch.actions.labels == tuple(range(len(batch.actions))):
        return from_columns(dict(enumerate(map(numbers, pl.DataFrame(np.asarray(answer), orient="row")))), batch, name)
    raise InputError(
        f"Policy {name} returned a {type(answer).__name__} of shape {np.shape(answer)} for {len(batch):,} rows. Return "
        "one action for each row, or a dict or frame with a column of probabilities for each action label."
    )


def _series(values: Sequence[Any] | pl.Series) -> pl.Series:
    if isinstance(values, pl.Series):
        return values
    array = np.asarray(values)
    return pl.Series(array.tolist() if array.dtype == object else array, strict=False)
