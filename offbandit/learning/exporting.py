"""Convert fitted scikit-learn, LightGBM and XGBoost models to the plain arrays that a policy file holds.

A pickle runs code when it is opened, and may not load under the next version of its library. So the common kinds of
model are converted to those of `offbandit.policies.models`. Other kinds can be used, but not saved.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from offbandit.arrays import Floats
from offbandit.errors import InputError
from offbandit.learning.transformers import (
    StepColumn,
    StepInputs,
    converted_steps,
    encoding,
    finite_check,
    flattened,
    sklearn_name,
    unconvertible,
)
from offbandit.logs.columns import is_text
from offbandit.logs.features import Encoder, Feature
from offbandit.policies.base import Policy
from offbandit.policies.boosters import read_lightgbm, read_xgboost
from offbandit.policies.categories import library, named_frame, own_levels
from offbandit.policies.models import (
    ACTIVATIONS,
    CATEGORY_SPAN,
    Activation,
    Chain,
    Concatenation,
    Ensemble,
    LinearLayer,
    MixedEnsemble,
    Model,
)
from offbandit.policies.preprocessing import Imputation, Rounding, Selection, StoredClassifier, TableModel
from offbandit.policies.trees import TreeArrays, read_histogram_boosting, read_tree
from offbandit.policies.user_models import UserModel, picks_columns
from offbandit.policies.user_policies import ClassifierPolicy

STORABLE = (
    "scikit-learn's linear models, trees, forests, gradient boosting and multi-layer perceptrons, and LightGBM's and "
    "XGBoost's trees; alone, or after the usual encoders, imputers and scalers"
)
_CHECKED_ROWS = 2_000
_TOLERANCE = 1e-4  # relative to the largest output. XGBoost adds up its trees in float32
_LINKS = ("identity", "exp", "logistic")

Trees = tuple[Sequence[TreeArrays], Floats]  # and the value from which each output starts


@dataclass(frozen=True, eq=False)
class UnstorableModel(Model):
    """A fitted model that cannot be converted. It predicts through its own methods, and cannot be saved."""

    fitted: UserModel
    cause: str = ""  # if it is of a kind that usually can be

    @property
    def model(self) -> Any:
        return self.fitted.model

    def read(self, encoder: Encoder, frame: pl.DataFrame) -> Any:
        return frame.select(encoder.columns) if picks_columns(self.model) else super().read(encoder, frame)

    def __call__(self, inputs: Any) -> Floats:
        model = self.model
        if hasattr(model, "predict_proba") and _classifies(model):
            return np.asarray(self.fitted.call("predict_proba", inputs))
        predicted = np.reshape(self.fitted.call("predict", inputs), (-1, 1))
        return np.asarray(predicted == model.classes_ if _classifies(model) else predicted, dtype=np.float64)


def can_export(model: Any) -> bool:
    """Whether this kind of model or pipeline can be converted. It need not be fitted yet."""
    return _obstacle(model) is None


def require_exportable(model: Any, class_name: str) -> None:
    """Refuse a policy class whose model no policy file could hold."""
    if (part := _obstacle(model)) is not None:
        raise InputError(
            f"A policy file holds only data, and class {class_name} cannot be stored so, because of its "
            f"{' '.join(repr(part).split())[:80]}. It can hold {STORABLE}. Choose among those, or leave out `output` "
            "and use the policy from Python."
        )


def exported(model: Any) -> Model:
    """A model that was fitted on `model_inputs`, as plain arrays.

    A classifier has an output for each class, highest for the class that it predicts. A regressor has one output,
    before any link function.
    """
    return _converted(model, _unnamed(np.zeros((1, model.n_features_in_), dtype=np.float32)))


def stored_model(fitted: UserModel, inputs: Any) -> Model:
    """The user's model as plain arrays, if those predict as it does on its training inputs; or else as it is.

    Those inputs are a frame of the table's own columns, or `model_inputs`. A regressor's link function is kept, so
    that converted copies and unconverted ones can be compared.
    """
    if not can_export(fitted.model):
        return UnstorableModel(fitted)
    rows = _spread(inputs)
    try:
        with fitted.running():
            if isinstance(rows, pl.DataFrame):
                return _checked(_of_table(fitted.model, rows, named_frame(rows, fitted.levels)), rows, fitted, rows)
            return _checked(_converted(fitted.model, _unnamed(rows)), rows, fitted, rows)
    except InputError as error:
        return UnstorableModel(fitted, str(error))


def can_store_fitted(policy: Policy) -> bool:
    """Whether it is a fitted classifier of a kind that `stored_policy` converts."""
    return isinstance(policy, ClassifierPolicy) and can_export(policy.model) and _classifies(policy.model)


def stored_policy(policy: Policy, frame: pl.DataFrame) -> Policy:
    """A fitted classifier as data, if that plays as it does on these rows. Any other policy stays as it is."""
    if not (isinstance(policy, ClassifierPolicy) and can_store_fitted(policy)):
        return policy
    fitted, rows = policy.reader.model, _spread(frame.select(policy.columns))
    inputs = policy.reader.inputs(rows)
    try:
        with fitted.running():
            model = _of_table(fitted.model, rows, named_frame(inputs, fitted.levels) if policy.reader.names else inputs)
            _checked(model, rows, fitted, inputs)
    except InputError:
        return policy
    return StoredClassifier(policy.name, policy.labels, model)


def followed_by(model: Model, step: Model) -> Model:
    """The model, with one more step applied to its outputs."""
    if isinstance(model, TableModel):
        return TableModel(model.features, Chain((model.model, step)))
    return Chain((model, step))


# The whole model, and its check


def _spread(inputs: Any) -> Any:
    return inputs[np.unique(np.linspace(0, len(inputs) - 1, _CHECKED_ROWS).astype(np.int64))]


def _unnamed(sample: Any) -> StepInputs:
    return StepInputs(sample, [StepColumn() for _ in range(sample.shape[1])])


def _of_table(model: Any, rows: pl.DataFrame, sample: Any) -> TableModel:
    """`sample` is the rows as the model takes them."""
    if nested := [values.name for values in rows if values.dtype.is_nested()]:
        raise InputError(f"Its column {nested[0]!r} holds lists or structs.")
    columns = [StepColumn(repr(values.name), is_text(values)) for values in rows]
    converted = _converted(model, StepInputs(sample, columns), has_gaps=True)
    features = tuple(
        Feature(values.name, (), "category", tuple(column.levels))
        if column.is_text
        else Feature(values.name, (), "date" if values.dtype.is_temporal() else "number")
        for values, column in zip(rows, columns, strict=True)
    )
    return TableModel(features, converted)


def _converted(model: Any, inputs: StepInputs, has_gaps: bool = False) -> Model:
    *transformers, last = flattened(model)
    steps, inputs = converted_steps(transformers, inputs)
    steps += _last_step(last, inputs, has_gaps or bool(steps))
    if _classifies(last) and steps[-1].width(len(inputs.columns)) < len(last.classes_):
        steps.append(LinearLayer(np.array([[0.0, 1.0]]), np.zeros(2)))  # one margin stands for two classes
    return Chain(tuple(steps)) if len(steps) > 1 else steps[0]


def _checked(converted: Model, rows: Any, fitted: UserModel, inputs: Any) -> Model:
    """The converted model, once it does on `rows` what the original does on `inputs`, which are the same rows."""
    if isinstance(converted, TableModel):  # so that no file is written which would be refused on reading
        converted.outputs(Encoder(converted.features))
    else:
        converted.width(rows.shape[1])
    ours, predicted = converted(rows), np.ravel(fitted.call("predict", inputs))
    if _classifies(fitted.model):
        rankings = predicted[:, None] == fitted.model.classes_, UnstorableModel(fitted)(inputs)
        if all(_ranks_alike(ours, theirs) for theirs in rankings):
            return converted
    else:
        for link in _LINKS:
            with np.errstate(over="ignore"):
                linked = ACTIVATIONS[link](ours)
            if np.allclose(linked, predicted[:, None], 0, _TOLERANCE * np.abs(predicted).max()):
                return converted if link == "identity" else followed_by(converted, Activation(link))
    raise InputError("As plain data, it did not predict on its training rows what it does itself.")


def _ranks_alike(ours: Floats, theirs: Any) -> bool:
    """Whether no row has a class that they put clearly above another, and we put clearly below it."""
    if ours.shape != theirs.shape or not np.isfinite(ours).all():
        return False
    order = np.lexsort((ours, np.round(theirs.astype(np.float64), 6)))  # their ties go in our order
    rising = np.take_along_axis(ours, order, axis=1)
    return bool((np.diff(rising) >= -_TOLERANCE * np.abs(ours).max()).all())


# The last step


def _last_step(model: Any, inputs: StepInputs, has_gaps: bool) -> list[Model]:
    """`has_gaps` unless the inputs are `model_inputs`, which are float32 and never missing."""
    from sklearn.utils import get_tags

    if library(model):
        return [*_category_codes(model, inputs), *_booster(model, inputs)]
    name = sklearn_name(model)
    checks = [finite_check(model, inputs)] if has_gaps and not get_tags(model).input_tags.allow_nan else []
    if name not in _TREES:
        return [*checks, _LAYERS[name](model)]
    if not has_gaps:
        return [ensemble(*_TREES[name](model))]
    rounding = [] if name.startswith("Hist") else [Rounding()]
    return [*checks, *rounding, mixed_ensemble(*_TREES[name](model))]


def _category_codes(model: Any, inputs: StepInputs) -> list[Model]:
    """A booster reads a pandas categorical by its codes in training. A new level counts as missing."""
    if "category" not in map(str, getattr(inputs.sample, "dtypes", ())):
        return []
    known = own_levels(model, pl.from_pandas(inputs.sample))
    parts = (
        encoding(index, column, known[name].values, np.arange(len(known[name].values)), np.nan)
        if name in known
        else Selection(np.array([index]))
        for index, (name, column) in enumerate(zip(inputs.sample.columns, inputs.columns, strict=True))
    )
    return [Concatenation(tuple(parts))]


def _booster(model: Any, inputs: StepInputs) -> list[Model]:
    from scipy.sparse import issparse

    if library(model) == "lightgbm":  # it reads an array of whole numbers as float32
        is_whole = isinstance(inputs.sample, np.ndarray) and inputs.dtype.kind in "iu"
        return [*[Rounding()] * is_whole, mixed_ensemble(*read_lightgbm(model))]
    # XGBoost takes what a sparse matrix leaves out for missing, and so are all its zeros.
    markers = [np.float32(each) for each in (model.missing, 0 if issparse(inputs.sample) else np.nan) if each == each]
    zeros = np.zeros(len(inputs.columns))
    gaps = (Imputation(zeros + marker, zeros + np.nan) for marker in markers)
    return [Rounding(), *gaps, mixed_ensemble(*read_xgboost(model))]


def ensemble(trees: Sequence[TreeArrays], offsets: Floats) -> Ensemble:
    """The model whose outputs are `offsets` plus the sum of the trees, in the form that a policy file holds.

    It tests only thresholds, since its inputs have categories one-hot and no missing values (see `model_inputs`).
    """
    sizes = np.array([len(tree.feature) for tree in trees])
    parts = zip(*((tree.feature, tree.threshold, tree.children, tree.values) for tree in trees), strict=True)
    feature, threshold, children, values = map(np.concatenate, parts)
    roots, leaf = np.cumsum(sizes) - sizes, (feature < 0)[:, None]
    return Ensemble(
        roots,
        np.array([tree.first_output for tree in trees], dtype=np.int64),
        np.maximum(feature, -1).astype(np.int64),
        np.where(leaf[:, 0], 0.0, threshold),
        np.where(leaf, 0, children + np.repeat(roots, sizes)[:, None]).astype(np.int64),
        np.where(leaf, values, 0.0),
        np.array(offsets, dtype=np.float64).ravel(),
    )


def mixed_ensemble(trees: Sequence[TreeArrays], offsets: Floats) -> MixedEnsemble:
    """`ensemble`, for inputs that may be missing or be categories."""
    plain = ensemble(trees, offsets)
    listed = {
        root + node: categories
        for root, tree in zip(plain.roots, trees, strict=True)
        for node, categories in tree.left_categories.items()
    }
    keys = (node * CATEGORY_SPAN + categories for node, categories in listed.items())
    return MixedEnsemble(
        plain,
        np.concatenate([tree.missing_left for tree in trees]),
        np.concatenate([np.broadcast_to(tree.zero_is_missing, len(tree.feature)) for tree in trees]),
        np.isin(np.arange(len(plain.feature)), list(listed)),
        np.unique(np.concatenate([np.empty(0, np.int64), *keys])),
    )


def _linear(model: Any) -> Model:
    weights = np.atleast_2d(model.coef_).T.astype(np.float64)
    return LinearLayer(weights, np.zeros(weights.shape[1]) + model.intercept_)


def _forest(model: Any) -> Trees:
    members = getattr(model, "estimators_", [model])
    trees = [read_tree(tree, 1 / len(members)) for tree in members]
    return trees, np.zeros(trees[0].values.shape[1])


def _boosting(model: Any) -> Trees:
    """The starting value is the model's own prediction at any point, less what the trees add there."""
    rate, origin = model.learning_rate, np.zeros((1, model.n_features_in_), dtype=np.float32)
    trees = [read_tree(tree, rate, output) for stage in model.estimators_ for output, tree in enumerate(stage)]
    names = list(getattr(model, "feature_names_in_", ()))
    given = named_frame(pl.DataFrame(origin, names, orient="row"), {}) if names else origin
    start = np.ravel(model.decision_function(given) if _classifies(model) else model.predict(given))
    return trees, start - ensemble(trees, np.zeros(len(start)))(origin)[0]


def _histogram_boosting(model: Any) -> Trees:
    if model.is_categorical_ is not None:  # it counts a new level as missing, and does not show which it knows
        raise InputError("It splits on categories by itself. Encode them in the pipeline.")
    return read_histogram_boosting(model)


def _perceptron(model: Any) -> Model:
    layers = (
        LinearLayer(w.astype(np.float64), b.astype(np.float64))
        for w, b in zip(model.coefs_, model.intercepts_, strict=True)
    )
    return Chain(tuple(step for layer in layers for step in (layer, Activation(model.activation)))[:-1])


# Which models can be converted


def _both(*kinds: str) -> Iterable[str]:
    return [kind + task for kind in kinds for task in ("Classifier", "Regressor")]


_LINEAR = "LogisticRegression LogisticRegressionCV LinearSVC LinearSVR LinearDiscriminantAnalysis Perceptron "
_LINEAR += "RidgeClassifier RidgeClassifierCV LinearRegression Ridge RidgeCV Lasso LassoCV ElasticNet ElasticNetCV "
_LINEAR += "BayesianRidge HuberRegressor SGDClassifier SGDRegressor"
_LAYERS: dict[str, Callable[[Any], Model]] = {
    **dict.fromkeys(_LINEAR.split(), _linear),
    **dict.fromkeys(_both("MLP"), _perceptron),
}
_TREES: dict[str, Callable[[Any], Trees]] = {
    **dict.fromkeys(_both("DecisionTree", "ExtraTree", "RandomForest", "ExtraTrees"), _forest),
    **dict.fromkeys(_both("GradientBoosting"), _boosting),
    **dict.fromkeys(_both("HistGradientBoosting"), _histogram_boosting),
}


def _obstacle(model: Any) -> Any:
    """The first part of an unknown kind, or with options that the arrays cannot express. None if there is none."""
    *transformers, last = flattened(model)
    is_plain = _is_plain_booster(last) if library(last) else _is_plain_sklearn(last)
    return next(unconvertible(transformers), None if is_plain else last)


def _is_plain_sklearn(model: Any) -> bool:
    categories = getattr(model, "categorical_features", None)
    plain = getattr(model, "init", None) in (None, "zero") and (categories is None or isinstance(categories, str))
    return plain and sklearn_name(model) in _LAYERS | _TREES


def _is_plain_booster(model: Any) -> bool:
    """Trees with one number in each leaf, whose sum decides the prediction in the usual way."""
    kind = type(model)
    if not (kind.__module__.startswith(library(model)) and kind.__name__ in _both("LGBM", "XGB", "XGBRF")):
        return False
    given = model.get_params()
    is_linear = given.get("linear_tree") or given.get("linear_trees") or given.get("booster") == "gblinear"
    is_odd = given.get("multi_strategy") == "multi_output_tree" or given.get("objective") == "binary:logitraw"
    return not (is_linear or is_odd or given.get("reg_sqrt"))


def _classifies(model: Any) -> bool:
    from sklearn.base import is_classifier

    return bool(is_classifier(model))
