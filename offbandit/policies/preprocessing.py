"""The stored forms of a pipeline's encoders, imputers and scalers, and the model that feeds them a table's columns.

Every value is a float. A missing one is NaN, and text is its index among the levels that some step knows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from offbandit.arrays import Floats, Ints
from offbandit.errors import InputError
from offbandit.logs.actions import Actions
from offbandit.logs.batch import Batch
from offbandit.logs.columns import numbers
from offbandit.logs.features import Encoder, Feature
from offbandit.policies.base import Precomputed
from offbandit.policies.distributions import ActionDistribution, from_actions
from offbandit.policies.models import Model, ensure, within

NEW_LEVEL = -1.0  # the code of text that no step knows
_MAX_INDICATORS, _MAX_POWER = 100_000, 64
_CHUNK_ROWS = 1024  # so that a one-hot encoding of many levels stays small


def _equal(values: Floats, others: Floats) -> Any:
    return (values == others) | (np.isnan(values) & np.isnan(others))


OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "greater": np.greater,
    "equal": _equal,
}


@dataclass(frozen=True, eq=False)
class Arithmetic(Model):
    """One of `OPERATORS`, between each input and its operand.

    A scaler is stored as the very operations that it does. `Scaling` would round otherwise, and a booster's threshold
    can be exactly the scaled value of a training row.
    """

    operator: str
    operands: Floats

    def __call__(self, inputs: Any) -> Floats:
        return np.asarray(OPERATORS[self.operator](inputs, self.operands), dtype=np.float64)

    def width(self, inputs: int) -> int:
        ensure(self.operator in OPERATORS and self.operands.shape == (inputs,), "a malformed operation")
        return inputs


@dataclass(frozen=True, eq=False)
class Rounding(Model):
    """To the nearest float32, where the original works in that."""

    def __call__(self, inputs: Any) -> Floats:
        with np.errstate(over="ignore"):
            return np.asarray(inputs, dtype=np.float32).astype(np.float64)

    def width(self, inputs: int) -> int:
        return inputs


@dataclass(frozen=True, eq=False)
class Selection(Model):
    """Some of the inputs, in this order."""

    indices: Ints

    def __call__(self, inputs: Any) -> Floats:
        return np.asarray(inputs[:, self.indices])

    def width(self, inputs: int) -> int:
        ensure(within(self.indices, inputs), "a selection of inputs that do not exist")
        return len(self.indices)


@dataclass(frozen=True, eq=False)
class Imputation(Model):
    """Each input that equals its marker, which may be NaN, becomes its fill."""

    markers: Floats
    fills: Floats

    def __call__(self, inputs: Any) -> Floats:
        return np.where(_equal(inputs, self.markers), self.fills, inputs)

    def width(self, inputs: int) -> int:
        ensure(self.markers.shape == self.fills.shape == (inputs,), "fills of a wrong shape")
        return inputs


@dataclass(frozen=True, eq=False)
class Encoding(Model):
    """Looks one input up among some categories, and gives that category's row of values."""

    name: str  # of the input, for messages
    index: int
    categories: Floats  # ascending; NaN may come last
    values: Floats  # (categories + 1, outputs); the last row is for any other value
    refuses_others: bool

    def __call__(self, inputs: Any) -> Floats:
        column, count = inputs[:, self.index], len(self.categories)
        row = self.categories.searchsorted(column).clip(max=count - 1)
        is_known = _equal(self.categories[row], column)
        if self.refuses_others and not is_known.all():
            raise InputError(
                f"The model's encoder refuses a value of {self.name} that it was not fitted on, or a missing one. "
                "Correct that column, or fit the encoder with another handle_unknown."
            )
        return np.asarray(self.values[np.where(is_known, row, count)])

    def width(self, inputs: int) -> int:
        ensure(0 <= self.index < inputs and self.categories.ndim == 1 and len(self.categories), "a malformed encoding")
        ensure(np.array_equal(np.unique(self.categories), self.categories, equal_nan=True), "categories out of order")
        ensure(self.values.ndim == 2 and len(self.values) == len(self.categories) + 1, "a malformed encoding")
        return int(self.values.shape[1])


@dataclass(frozen=True, eq=False)
class Bins(Model):
    """How many of the edges one input has reached."""

    index: int
    edges: Floats

    def __call__(self, inputs: Any) -> Floats:
        return np.asarray(self.edges.searchsorted(inputs[:, [self.index]], side="right"), dtype=np.float64)

    def width(self, inputs: int) -> int:
        ensure(0 <= self.index < inputs and self.edges.ndim == 1, "malformed bins")
        return 1


@dataclass(frozen=True, eq=False)
class OneHot(Model):
    """Output k is 1 where its single input is k, and otherwise 0."""

    count: int

    def __call__(self, inputs: Any) -> Floats:
        return np.asarray(inputs == np.arange(self.count), dtype=np.float64)

    def width(self, inputs: int) -> int:
        ensure(inputs == 1 and 0 <= self.count <= _MAX_INDICATORS, "a malformed one-hot encoding")
        return self.count


@dataclass(frozen=True, eq=False)
class Monomials(Model):
    """Products of powers of the inputs."""

    powers: Ints  # (outputs, inputs)

    def __call__(self, inputs: Any) -> Floats:
        products = np.ones((len(inputs), len(self.powers)))
        for output, index in np.argwhere(self.powers):
            products[:, output] *= np.asarray(inputs[:, index], dtype=np.float64) ** self.powers[output, index]
        return products

    def width(self, inputs: int) -> int:
        ensure(self.powers.shape[1:] == (inputs,) and within(self.powers.ravel(), _MAX_POWER), "malformed powers")
        return len(self.powers)


@dataclass(frozen=True, eq=False)
class FiniteCheck(Model):
    """Stands before a step whose original refuses NaN, and whose stored form would give an arbitrary answer."""

    step: str
    names: tuple[str, ...]  # of the inputs

    def __call__(self, inputs: Any) -> Floats:
        if not (finite := np.isfinite(inputs).all(axis=0)).all():
            raise InputError(
                f"The model's {self.step} cannot read a missing or infinite value, and {self.names[finite.argmin()]} "
                "has one. Fill it in, or put an imputer in the pipeline."
            )
        return np.asarray(inputs)

    def width(self, inputs: int) -> int:
        ensure(len(self.names) == inputs, "a check of a wrong shape")
        return inputs


@dataclass(frozen=True, eq=False)
class TableModel(Model):
    """A model that reads the table's own columns, in place of the standardised inputs of `model_inputs`.

    So it can only be the whole of a policy's model, or one part of a `Concatenation` of such models.
    """

    reads_table = True

    features: tuple[Feature, ...]
    model: Model

    def read(self, encoder: Encoder, frame: pl.DataFrame) -> Any:
        return frame.select(encoder.columns)

    def __call__(self, inputs: Any) -> Floats:
        values = np.column_stack([_values(feature, inputs) for feature in self.features])
        starts = range(0, max(len(values), 1), _CHUNK_ROWS)
        return np.concatenate([self.model(values[start : start + _CHUNK_ROWS]) for start in starts])

    def width(self, inputs: int) -> int:
        raise ValueError("a model of the table's columns is out of place")

    def outputs(self, encoder: Encoder) -> int:
        columns = {feature.column for feature in self.features}
        ensure(columns and columns <= set(encoder.columns), "the model reads columns that the policy does not")
        return self.model.width(len(self.features))


def _values(feature: Feature, frame: pl.DataFrame) -> Floats:
    """As `Feature.values`, but a pipeline tells new text, and infinity, from a missing value."""
    raw, values = feature.raw(frame), feature.values(frame)
    if feature.kind != "category":
        return numbers(raw) if raw.dtype.is_float() else values
    is_given = (raw.fill_nan(None) if raw.dtype.is_float() else raw).is_not_null().to_numpy()
    return np.where(np.isnan(values) & is_given, NEW_LEVEL, values)


@dataclass(frozen=True, eq=False)
class StoredClassifier(Precomputed):
    """A classifier that the user fitted, as data. It plays the class with the highest output."""

    name: str
    classes: tuple[Any, ...]
    model: TableModel

    @property
    def columns(self) -> tuple[str, ...]:
        return Encoder(self.model.features).columns

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.columns

    def choose(self, batch: Batch) -> ActionDistribution:
        return from_actions(Actions(self.classes).decode(self.model(batch.frame).argmax(axis=1)), batch, self.name)
