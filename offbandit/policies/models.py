"""The models that a policy file can hold. They predict from plain arrays, so no library's upgrade can break them.

Each maps (rows, inputs) to (rows, outputs), and they compose as the layers of a network do. To add one, subclass
`Model` as a dataclass of arrays and list it in `file_format.py`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from offbandit.arrays import Bools, Floats, Ints
from offbandit.logs.features import Encoder

MAX_UNITS = 20_000  # centres of a kernel, or outputs of a hidden layer
CATEGORY_SPAN = 2**31  # both LightGBM and XGBoost keep a category's code below this

Singles = NDArray[np.float32]


class Model(ABC):
    """A function from (rows, inputs) to (rows, outputs)."""

    reads_table = False  # its inputs are a frame of the table's own columns

    @abstractmethod
    def __call__(self, inputs: Any) -> Floats: ...

    def width(self, inputs: int) -> int:
        """The number of outputs for so many inputs. Raises ValueError if arrays read from a file do not fit."""
        raise ValueError("the model is not plain data")

    def outputs(self, encoder: Encoder) -> int:
        """`width`, for the inputs that `read` gives."""
        return self.width(encoder.width)

    def read(self, encoder: Encoder, frame: pl.DataFrame) -> Any:
        """The inputs that it takes for these rows."""
        return model_inputs(encoder, frame)


def model_inputs(encoder: Encoder, frame: pl.DataFrame) -> Singles:
    """The features as float32, which scikit-learn's trees read, so a stored tree splits exactly where it did."""
    inputs: Singles = encoder.dense(encoder.codes(frame), np.float32)
    return inputs


def ensure(holds: Any, what: str) -> None:
    """Raise ValueError unless a condition on a policy file holds. `what` describes the damage."""
    if not holds:
        raise ValueError(what)


def within(indices: Any, count: int) -> bool:
    """Whether the array has one dimension, and every entry lies from 0 to count − 1."""
    return bool(indices.ndim == 1 and ((indices >= 0) & (indices < count)).all())


@dataclass(frozen=True, eq=False)
class LinearLayer(Model):
    """x · weights + offsets."""

    weights: Floats  # (inputs, outputs)
    offsets: Floats

    def __call__(self, inputs: Any) -> Floats:
        return np.asarray(inputs @ self.weights + self.offsets)

    def width(self, inputs: int) -> int:
        ensure(self.offsets.ndim == 1 and self.weights.shape == (inputs, len(self.offsets)), "weights of a wrong shape")
        return len(self.offsets)


@dataclass(frozen=True, eq=False)
class Bilinear(Model):
    """[1, x]ᵀ · weights · [1, v], where x is the first inputs and v the rest. It has one output."""

    weights: Floats  # (1 + len(x), 1 + len(v))

    def __call__(self, inputs: Any) -> Floats:
        first = len(self.weights) - 1
        by_row = inputs[:, :first] @ self.weights[1:].astype(inputs.dtype) + self.weights[0].astype(inputs.dtype)
        return np.asarray(by_row[:, 0] + np.einsum("ij,ij->i", by_row[:, 1:], inputs[:, first:]), np.float64)[:, None]

    def width(self, inputs: int) -> int:
        shape = self.weights.shape
        ensure(len(shape) == 2 and min(shape) > 0 and sum(shape) == inputs + 2, "weights of a wrong shape")
        return 1


@dataclass(frozen=True, eq=False)
class RBFFeatures(Model):
    """Gaussian radial basis functions: exp(−‖x − c‖²) for each centre c. Scale x first to set their width."""

    centres: Floats  # (centres, inputs)

    def __call__(self, inputs: Any) -> Floats:
        closeness = inputs @ (2 * self.centres.T)
        closeness -= np.square(inputs).sum(axis=1, keepdims=True)
        closeness -= np.square(self.centres).sum(axis=1)
        return np.asarray(np.exp(closeness, out=closeness))

    def width(self, inputs: int) -> int:
        ensure(self.centres.shape[1:] == (inputs,) and len(self.centres) <= MAX_UNITS, "centres of a wrong shape")
        return len(self.centres)


@dataclass(frozen=True, eq=False)
class Scaling(Model):
    """x × factors + offsets, input by input."""

    factors: Floats
    offsets: Floats

    def __call__(self, inputs: Any) -> Floats:
        return np.asarray(inputs * self.factors + self.offsets)

    def width(self, inputs: int) -> int:
        ensure(self.factors.shape == self.offsets.shape == (inputs,), "factors of a wrong shape")
        return inputs


ACTIVATIONS: dict[str, Any] = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "logistic": lambda x: (1 + np.tanh(x / 2)) / 2,
    "exp": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
}


@dataclass(frozen=True, eq=False)
class Activation(Model):
    """One of `ACTIVATIONS`, applied to each input."""

    name: str

    def __call__(self, inputs: Any) -> Floats:
        return np.asarray(ACTIVATIONS[self.name](inputs))

    def width(self, inputs: int) -> int:
        ensure(self.name in ACTIVATIONS and inputs <= MAX_UNITS, "an unknown activation")
        return inputs


@dataclass(frozen=True, eq=False)
class Ensemble(Model):
    """A sum of decision trees, with all their nodes in shared arrays. Children come after their parent.

    Each tree adds the values of the leaf that a row reaches to consecutive outputs, starting at its `first_output`.
    """

    roots: Ints
    first_output: Ints  # of each tree
    feature: Ints  # of each node; −1 at a leaf
    threshold: Floats
    children: Ints  # (nodes, 2): where the feature is at most the threshold, and where it is above
    values: Floats  # (nodes, outputs of one tree)
    offsets: Floats

    def __call__(self, inputs: Any) -> Floats:
        from offbandit.policies.tree_traversal import add_leaves

        scores = np.tile(self.offsets, (len(inputs), 1))
        nodes = self.feature, self.threshold, self.children, self.values
        add_leaves(np.ascontiguousarray(inputs, np.float32), self.roots, self.first_output, *nodes, scores)
        return scores

    def width(self, inputs: int) -> int:
        nodes = len(self.feature)
        shapes = self.feature.shape, self.threshold.shape, self.children.shape, self.values.shape[:1]
        ensure(shapes == ((nodes,), (nodes,), (nodes, 2), (nodes,)), "trees of a wrong shape")
        ensure(self.values.ndim == 2 and self.offsets.ndim == 1, "trees of a wrong shape")
        ensure(within(self.roots, nodes) and within(self.feature + 1, inputs + 1), "a tree that points outside itself")
        inner = np.flatnonzero(self.feature >= 0)
        below = self.children[inner]
        ensure(((below > inner[:, None]) & (below < nodes)).all(), "a tree that loops or points outside itself")
        ensure(np.bincount(np.append(below, self.roots)).max(initial=0) <= 1, "trees that share nodes")
        room = len(self.offsets) - self.values.shape[1] + 1
        ensure(self.first_output.shape == self.roots.shape and within(self.first_output, room), "a tree with no output")
        return len(self.offsets)


@dataclass(frozen=True, eq=False)
class MixedEnsemble(Model):
    """An `Ensemble` whose inputs are float64, and may be missing or be the codes of categories."""

    trees: Ensemble
    missing_left: Bools  # of each node, as are the next two
    zero_is_missing: Bools
    tests_category: Bools
    left_categories: Ints  # node × CATEGORY_SPAN + code, ascending. Any other code goes right

    def __call__(self, inputs: Any) -> Floats:
        from offbandit.policies.tree_traversal import add_mixed_leaves

        trees, inputs = self.trees, np.ascontiguousarray(inputs, np.float64)
        scores = np.tile(trees.offsets, (len(inputs), 1))
        nodes = trees.roots, trees.first_output, trees.feature, trees.threshold, trees.children, trees.values
        tests = self.missing_left, self.zero_is_missing, self.tests_category, self.left_categories
        add_mixed_leaves(inputs, *nodes, *tests, CATEGORY_SPAN, scores)
        return scores

    def width(self, inputs: int) -> int:
        shapes = {self.missing_left.shape, self.zero_is_missing.shape, self.tests_category.shape}
        ensure(shapes == {self.trees.feature.shape}, "trees of a wrong shape")
        keys = self.left_categories
        ensure(keys.ndim == 1 and (keys[1:] > keys[:-1]).all(), "categories out of order")
        return self.trees.width(inputs)


@dataclass(frozen=True, eq=False)
class Chain(Model):
    """The steps in turn, each reading the outputs of the one before."""

    steps: tuple[Model, ...]

    def __call__(self, inputs: Any) -> Floats:
        return np.asarray(reduce(lambda values, step: step(values), self.steps, inputs))

    def width(self, inputs: int) -> int:
        return reduce(lambda width, step: step.width(width), self.steps, inputs)

    def read(self, encoder: Encoder, frame: pl.DataFrame) -> Any:
        return self.steps[0].read(encoder, frame) if self.steps else super().read(encoder, frame)


@dataclass(frozen=True, eq=False)
class Sum(Model):
    """The sum of the parts' outputs."""

    parts: tuple[Model, ...]

    def __call__(self, inputs: Any) -> Floats:
        return np.asarray(sum(part(inputs) for part in self.parts))

    def width(self, inputs: int) -> int:
        ensure(len(widths := {part.width(inputs) for part in self.parts}) == 1, "parts of unlike widths")
        return widths.pop()


@dataclass(frozen=True, eq=False)
class Concatenation(Model):
    """The parts' outputs, side by side."""

    parts: tuple[Model, ...]

    def __call__(self, inputs: Any) -> Floats:
        return np.hstack([part(inputs) for part in self.parts])

    def width(self, inputs: int) -> int:
        ensure(self.parts, "a model with no parts")
        return sum(part.width(inputs) for part in self.parts)

    def outputs(self, encoder: Encoder) -> int:
        """All the parts are handed what the first one reads."""
        if not all(part.reads_table for part in self.parts or [self]):
            return self.width(encoder.width)
        return sum(part.outputs(encoder) for part in self.parts)

    def read(self, encoder: Encoder, frame: pl.DataFrame) -> Any:
        return self.parts[0].read(encoder, frame)
