"""Convert the fitted steps before a pipeline's last into the models of `offbandit.policies.preprocessing`.

Some training rows go through the original steps alongside. They show what no attribute does: which steps work in
float32, and which give a sparse matrix.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from offbandit.arrays import Floats, Ints
from offbandit.errors import InputError
from offbandit.policies.models import Activation, Chain, Concatenation, LinearLayer, Model
from offbandit.policies.preprocessing import (
    Arithmetic,
    Bins,
    Encoding,
    FiniteCheck,
    Imputation,
    Monomials,
    OneHot,
    Rounding,
    Selection,
)


@dataclass(frozen=True)
class StepColumn:
    """One column between two steps. Text gets its codes as the steps name its levels."""

    name: str = "a derived column"
    is_text: bool = False
    levels: dict[str, int] = field(default_factory=dict)

    def code(self, value: Any) -> float:
        """The number that stands for a value of this column."""
        if value is None or (isinstance(value, float | np.floating) and np.isnan(value)):
            return np.nan
        if self.is_text:
            return self.levels.setdefault(str(value), len(self.levels))
        if not isinstance(value, int | float | np.number | np.bool_):
            raise InputError(f"It encodes or fills {self.name} with {value!r}. Make that column text, or use numbers.")
        return float(value)

    def codes(self, values: Any) -> Floats:
        return np.array([self.code(value) for value in values], dtype=np.float64)


class StepInputs(NamedTuple):
    """What a step is handed."""

    sample: Any  # a frame, an array or a sparse matrix
    columns: Sequence[StepColumn]

    @property
    def dtype(self) -> Any:
        return self.sample.dtype if hasattr(self.sample, "dtype") else np.asarray(self.sample[:1]).dtype

    def take(self, indices: Ints) -> "StepInputs":
        sample = getattr(self.sample, "iloc", self.sample)[:, indices.tolist()]
        return StepInputs(sample, [self.columns[index] for index in indices])


def sklearn_name(model: Any) -> str:
    """The name of a scikit-learn class. It is empty for a user's subclass, which may work in its own way."""
    return type(model).__name__ if type(model).__module__.startswith("sklearn.") else ""


def flattened(model: Any) -> list[Any]:
    """The steps of a pipeline and of those inside it, without "passthrough"."""
    if sklearn_name(model) != "Pipeline":
        return [] if model is None or isinstance(model, str) else [model]
    return [inner for _, step in model.steps for inner in flattened(step)]


def unconvertible(steps: Sequence[Any]) -> Iterator[Any]:
    """The transformers, among or inside these, that have no stored form. They need not be fitted yet."""
    for step in steps:
        if (name := sklearn_name(step)) == "ColumnTransformer":
            inner = [*(each for _, each, _ in step.transformers), step.remainder]
            yield from unconvertible([part for each in inner for part in flattened(each)])
        elif name == "FeatureUnion":
            yield from unconvertible([part for _, each in step.transformer_list for part in flattened(each)])
        elif name == "FunctionTransformer":
            yield from [step] * (step.func not in _FUNCTIONS or bool(step.kw_args))
        elif name not in _CONVERTERS or not isinstance(getattr(step, "missing_values", 0), str | int | float):
            yield step


def converted_steps(steps: Sequence[Any], inputs: StepInputs) -> tuple[list[Model], StepInputs]:
    """The models that do these fitted steps in turn, and what comes out of the last."""
    models: list[Model] = []
    for step in steps:
        sample, name = step.transform(inputs.sample), sklearn_name(step)
        parts, columns = (_CONVERTERS | _BRANCHING)[name](step, inputs)
        outputs = StepInputs(sample, [*columns, *(StepColumn() for _ in range(sample.shape[1] - len(columns)))])
        if outputs.dtype == np.float32:
            parts = [model for part in parts for model in (part, Rounding())]
        models += [finite_check(step, inputs), *parts] if name in _NEED_VALUES else parts
        inputs = outputs
    return models, inputs


def finite_check(step: Any, inputs: StepInputs) -> Model:
    """For a step that refuses missing values."""
    return FiniteCheck(type(step).__name__, tuple(column.name for column in inputs.columns))


def encoding(index: int, column: StepColumn, categories: Any, values: Any, other: Any) -> Model:
    """A value, or a row of them, for each category; and `other` for the rest, or None to refuse those."""
    codes, first = np.unique(column.codes(categories), return_index=True)
    rows = np.asarray(values, dtype=np.float64).reshape(len(categories), -1)[first]
    last = np.full((1, rows.shape[1]), 0.0 if other is None else other, dtype=np.float64)
    return Encoding(column.name, index, codes, np.vstack([rows, last]), other is None)


# Each converter gives the models of one step, and those of its first outputs that are still columns of the inputs.
Converted = tuple[list[Model], Sequence[StepColumn]]


def _column_transformer(step: Any, inputs: StepInputs) -> Converted:
    branches = [(name, inner, _indices(step, columns)) for name, inner, columns in step.transformers_]
    return _side_by_side(branches, step.transformer_weights, inputs)


def _feature_union(step: Any, inputs: StepInputs) -> Converted:
    branches = [(name, inner, np.arange(len(inputs.columns))) for name, inner in step.transformer_list]
    return _side_by_side(branches, step.transformer_weights, inputs)


def _indices(step: Any, columns: Any) -> Ints:
    """A `ColumnTransformer` takes names, positions, a mask, or a slice that includes its end if that is a name."""
    position = {name: index for index, name in enumerate(getattr(step, "feature_names_in_", ()))}
    if isinstance(columns, slice):
        stop = position[columns.stop] + 1 if isinstance(columns.stop, str) else columns.stop
        columns = slice(position.get(columns.start, columns.start), stop, columns.step)
    else:
        columns = [position[each] if isinstance(each, str) else each for each in np.atleast_1d(columns).tolist()]
    return np.asarray(np.arange(step.n_features_in_)[columns], dtype=np.int64)


def _side_by_side(branches: list[tuple[str, Any, Ints]], weights: Any, inputs: StepInputs) -> Converted:
    parts: list[Model] = []
    columns: list[StepColumn] = []
    for name, inner, indices in branches:
        if len(indices) and inner != "drop":
            models, outputs = converted_steps(flattened(inner), inputs.take(indices))
            if weights and name in weights:
                models.append(Arithmetic("multiply", np.full(len(outputs.columns), float(weights[name]))))
                models += [Rounding()] * (outputs.dtype == np.float32)
            parts.append(Chain((Selection(indices), *models)))
            columns += outputs.columns
    return [Concatenation(tuple(parts))], columns


def _operations(inputs: StepInputs, *operations: tuple[str, Any]) -> Converted:
    """Each operator with its operands, unless those are None. A scaled column keeps its name."""
    zeros = np.zeros(len(inputs.columns))
    models: list[Model] = [Arithmetic(name, zeros + operands) for name, operands in operations if operands is not None]
    return models, [StepColumn(column.name) for column in inputs.columns]


def _standard_scaler(step: Any, inputs: StepInputs) -> Converted:
    """Unlike the other scalers, it rounds its own numbers to the type of its inputs."""
    dtype = np.float32 if inputs.dtype == np.float32 else np.float64
    mean = step.mean_.astype(dtype) if step.with_mean else None
    return _operations(inputs, ("subtract", mean), ("divide", step.scale_.astype(dtype) if step.with_std else None))


def _robust_scaler(step: Any, inputs: StepInputs) -> Converted:
    return _operations(inputs, ("subtract", step.center_), ("divide", step.scale_))


def _min_max_scaler(step: Any, inputs: StepInputs) -> Converted:
    low, high = step.feature_range if step.clip else (None, None)
    return _operations(inputs, ("multiply", step.scale_), ("add", step.min_), ("maximum", low), ("minimum", high))


def _max_abs_scaler(step: Any, inputs: StepInputs) -> Converted:
    low, high = (-1, 1) if getattr(step, "clip", False) else (None, None)
    return _operations(inputs, ("divide", step.scale_), ("maximum", low), ("minimum", high))


def _binarizer(step: Any, inputs: StepInputs) -> Converted:
    threshold = np.float32(step.threshold) if inputs.dtype == np.float32 else step.threshold
    return _operations(inputs, ("greater", threshold))


def _function(step: Any, inputs: StepInputs) -> Converted:
    if step.func is None:  # which is also how a fitted ColumnTransformer holds "passthrough"
        return [], inputs.columns
    return [Activation(_FUNCTIONS[step.func])], [StepColumn(column.name) for column in inputs.columns]


def _simple_imputer(step: Any, inputs: StepInputs) -> Converted:
    """It drops a column that had no values in training, which is the one whose fill is NaN."""
    fills = np.array([column.code(fill) for column, fill in zip(inputs.columns, step.statistics_, strict=True)])
    kept = np.flatnonzero(~np.isnan(fills) | step.keep_empty_features)
    filled: Model = Chain((Imputation(_markers(step, inputs), fills), Selection(kept)))
    if step.add_indicator:
        filled = Concatenation((filled, *_missing_indicator(step.indicator_, inputs)[0]))
    return [filled], [inputs.columns[index] for index in kept.tolist()]


def _missing_indicator(step: Any, inputs: StepInputs) -> Converted:
    return [Chain((Arithmetic("equal", _markers(step, inputs)), Selection(step.features_.astype(np.int64))))], ()


def _markers(step: Any, inputs: StepInputs) -> Floats:
    return np.array([column.code(step.missing_values) for column in inputs.columns])


def _ranks(step: Any, index: int, categories: Any) -> tuple[Ints, int | None]:
    """Each category's number. Infrequent ones share the last, which is also returned if there are any."""
    rare = getattr(step, "infrequent_categories_", None)
    rare = set(map(str, () if rare is None or rare[index] is None else rare[index]))
    is_rare = np.array([str(category) in rare for category in categories], dtype=bool)
    frequent = int((~is_rare).sum())
    return np.where(is_rare, frequent, (~is_rare).cumsum() - 1), frequent if rare else None


def _one_hot_encoder(step: Any, inputs: StepInputs) -> Converted:
    parts = []
    for index, (column, categories) in enumerate(zip(inputs.columns, step.categories_, strict=True)):
        rank, infrequent = _ranks(step, index, categories)
        output = np.arange(rank.max() + 1)  # for each rank; −1 sets none
        if step.drop_idx_ is not None and step.drop_idx_[index] is not None:
            dropped = rank[step.drop_idx_[index]]
            output = np.where(output == dropped, -1, output - (output > dropped))
        as_infrequent = step.handle_unknown != "ignore" and infrequent is not None
        other = None if step.handle_unknown == "error" else output[infrequent] if as_infrequent else -1
        parts.append(Chain((encoding(index, column, categories, output[rank], other), OneHot(int(output.max()) + 1))))
    return [Concatenation(tuple(parts))], ()


def _ordinal_encoder(step: Any, inputs: StepInputs) -> Converted:
    parts, other = [], None if step.handle_unknown == "error" else step.unknown_value
    for index, (column, categories) in enumerate(zip(inputs.columns, step.categories_, strict=True)):
        known = categories[categories == categories]  # NaN, if it is a category, is the last and has its own value
        values = [*_ranks(step, index, known)[0], *[step.encoded_missing_value] * (len(categories) - len(known))]
        parts.append(encoding(index, column, categories, values, other))
    return [Concatenation(tuple(parts))], [StepColumn(column.name) for column in inputs.columns]


def _target_encoder(step: Any, inputs: StepInputs) -> Converted:
    """With several classes, each column has an encoding for each class in turn."""
    parts, count = [], len(step.encodings_) // len(inputs.columns)
    for index, (column, categories) in enumerate(zip(inputs.columns, step.categories_, strict=True)):
        values = np.column_stack(step.encodings_[index * count : (index + 1) * count])
        parts.append(encoding(index, column, categories, values, step.target_mean_))
    return [Concatenation(tuple(parts))], ()


def _discretizer(step: Any, inputs: StepInputs) -> Converted:
    parts: list[Model] = []
    for index, edges in enumerate(step.bin_edges_):
        bins = Bins(index, edges[1:-1].astype(np.float64))
        parts.append(bins if step.encode == "ordinal" else Chain((bins, OneHot(len(edges) - 1))))
    return [Concatenation(tuple(parts))], ()


def _polynomial(step: Any, inputs: StepInputs) -> Converted:
    return [Monomials(step.powers_.astype(np.int64))], ()


def _projection(step: Any, inputs: StepInputs) -> Converted:
    weights = step.components_.T.astype(np.float64)
    weights = weights / np.sqrt(step.explained_variance_) if getattr(step, "whiten", False) else weights
    return [LinearLayer(weights, -getattr(step, "mean_", np.zeros(len(weights))) @ weights)], ()


def _selector(step: Any, inputs: StepInputs) -> Converted:
    kept = step.get_support(indices=True).astype(np.int64)
    return [Selection(kept)], [inputs.columns[index] for index in kept]


Converter = Callable[[Any, StepInputs], Converted]
_FUNCTIONS: dict[Any, str] = {None: "identity", np.log: "log", np.log1p: "log1p", np.sqrt: "sqrt", np.exp: "exp"}
_BRANCHING: dict[str, Converter] = {"ColumnTransformer": _column_transformer, "FeatureUnion": _feature_union}
_NEED_VALUES: dict[str, Converter] = {
    "Binarizer": _binarizer,
    "KBinsDiscretizer": _discretizer,
    "PolynomialFeatures": _polynomial,
    "PCA": _projection,
    "TruncatedSVD": _projection,
}
_CONVERTERS: dict[str, Converter] = {
    "StandardScaler": _standard_scaler,
    "RobustScaler": _robust_scaler,
    "MinMaxScaler": _min_max_scaler,
    "MaxAbsScaler": _max_abs_scaler,
    "FunctionTransformer": _function,
    "SimpleImputer": _simple_imputer,
    "MissingIndicator": _missing_indicator,
    "OneHotEncoder": _one_hot_encoder,
    "OrdinalEncoder": _ordinal_encoder,
    "TargetEncoder": _target_encoder,
    **dict.fromkeys(["VarianceThreshold", "SelectKBest", "SelectPercentile", "SelectFromModel", "RFE"], _selector),
    **_NEED_VALUES,
}
