"""The user's own scikit-learn classifier or regressor as a policy class."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offbandit.arrays import Floats, Ints
from offbandit.engine import Threads
from offbandit.errors import InputError
from offbandit.findings import Notice
from offbandit.learning.classes.base import Fitted, PolicyClass, Scope
from offbandit.learning.classes.model_based import MAX_INPUT_VALUES, ModelBasedClass, classification_weights
from offbandit.learning.exporting import require_exportable, stored_model
from offbandit.learning.rows import ScoredBatch, TrainingRows
from offbandit.logs.features import Encoder
from offbandit.policies.models import Concatenation, Model, model_inputs
from offbandit.policies.user_models import MIN_ROWS, UserModel, fit_copy, picks_columns, resample_indices

_MAX_EXAMPLES = 50_000  # for a classifier, or one for each row if that is more. It bounds the time of a fit
_MIN_TARGET = 0.01  # for a regressor, since Poisson, gamma and log models need positive targets


def class_of_model(model: Any, name: str, scope: Scope) -> PolicyClass:
    """The policy class of an instance of a scikit-learn classifier or regressor, or of a pipeline that ends in one."""
    from sklearn.base import is_classifier, is_regressor

    is_estimator = not isinstance(model, type) and hasattr(model, "__sklearn_tags__")
    if not (is_estimator and (is_classifier(model) or is_regressor(model))):
        raise InputError(
            f"Class {name} is not a scikit-learn classifier or regressor. Give an instance of one, or a name."
        )
    scope.require_features(f"Class {name}")
    kind = ClassifierClass if is_classifier(model) else RegressorClass
    return kind(name, scope, UserModel.of(model, f"Class {name}"))


@dataclass(frozen=True)
class UserModelClass(ModelBasedClass):
    """A class that fits copies of the user's model, and leaves the model itself as it is."""

    template: UserModel

    def require_storable(self) -> None:
        require_exportable(self.template.model, self.name)

    def _fit_examples(
        self, rows: ScoredBatch, encoder: Encoder, row: Ints, target: Any, weight: Floats | None
    ) -> tuple[Model, Ints] | None:
        """A copy fitted on the contexts at `row`, and a classifier's label for each output; None if too few."""
        frame = rows.batch.frame.select(encoder.columns)[row]
        inputs = frame if picks_columns(self.template.model) else model_inputs(encoder, frame)
        if (found := fit_copy(self.template, inputs, target, weight, self.scope.seed % 2**32)) is None:
            return None
        copy, classes = found
        return stored_model(copy, inputs), classes


@dataclass(frozen=True)
class ClassifierClass(UserModelClass):
    """The policies that a classifier can express, by reduction to weighted classification.

    Objective:
        max over classifiers f of Σ_i Σ_a g[i, a] 1[f(x_i) = a], where g is `classification_weights`. So each row is an
        example of every action, with that weight.

    Search:
        The classifier's own. If there are too many examples, light ones are dropped at random, and those that are kept
        weigh more. A classifier that takes no weights gets examples drawn in proportion to them.

    References:
        Zadrozny, Langford and Abe (2003), Cost-sensitive learning by cost-proportionate example weighting.
    """

    def learn(self, rows: TrainingRows) -> Fitted:
        """Learn from `dr` or `ips` scores, whichever leave less noise after thinning.

        `dr` scores give up to K − 1 examples for a row, and `ips` scores at most one. So thinning can add more noise to
        the former than the reward model removed.
        """
        sample, plain = rows.sample, rows.sample.without_model()
        if plain is sample or _noise(sample) <= _noise(plain):
            return super().learn(rows)
        message = f"Class {self.name} was fitted on ips scores, which here give a classifier less noise than dr scores."
        return replace(super().learn(TrainingRows(plain)), notices=(Notice("ips_scores", message),))

    def fit_model(self, rows: ScoredBatch, encoder: Encoder) -> tuple[Model, Ints] | None:
        g = classification_weights(rows)
        row, action = np.nonzero(g)
        weight = g[row, action] * len(rows) / (g.sum() or 1.0)
        probability = _keep_probabilities(weight, min(_max_examples(rows), MAX_INPUT_VALUES // encoder.width))
        kept = resample_indices(probability, self.scope.seed)
        row, action, weight = row[kept], action[kept], (weight / probability)[kept]
        while len(row):
            if found := self._fit_examples(rows, encoder, row, action, weight):
                return found
            examples = np.bincount(action)[action]
            common = examples >= 2 * examples.min()  # an action with too few examples is not played
            row, action, weight = row[common], action[common], weight[common]
        return None


@dataclass(frozen=True)
class RegressorClass(UserModelClass):
    """The argmax of a regressor's predictions, with a copy for each action so that context and action interact.

    Objective:
        For each action a, min over f_a of Σ_i w_i loss(f_a(x_i), y_i), over the rows that show the reward of a. y is
        `ScoredBatch.residual` if there is one, and otherwise Γ[i, a].

    Search:
        The regressor's own. An action with too few rows is not played.

    References:
        Qian and Murphy (2011), Performance guarantees for individualized treatment rules.
    """

    ignores_row_offsets = False

    def fit_model(self, rows: ScoredBatch, encoder: Encoder) -> tuple[Model, Ints] | None:
        batch, residual = rows.batch, rows.residual

        def shown(action: int) -> Ints:
            chosen = rows.offered[:, action] if residual is None else batch.action == action
            return np.flatnonzero(chosen & (batch.row_weight > 0))

        # A number added to every target changes no action's rank.
        shift = _MIN_TARGET - (rows.scores if residual is None else residual).min()

        def fit_action(action: int) -> tuple[Model, Ints] | None:
            row = shown(action)
            target = rows.scores[row, action] if residual is None else residual[row]
            weight = None if batch.sample_weight is None else batch.sample_weight[row] / batch.sample_weight.mean()
            return self._fit_examples(rows, encoder, row, target + shift, weight) if len(row) >= MIN_ROWS else None

        observed = np.flatnonzero(rows.observed_actions).tolist()
        models = {
            action: found[0]
            for action, found in zip(observed, Threads().map(fit_action, observed), strict=True)
            if found
        }
        return (Concatenation(tuple(models.values())), np.array(list(models))) if len(models) > 1 else None


def _max_examples(rows: ScoredBatch) -> int:
    return max(_MAX_EXAMPLES, len(rows))


def _keep_probabilities(weight: Floats, limit: int) -> Floats:
    """The probability of keeping each example, proportional to its weight, so that at most about `limit` are kept."""
    return np.minimum(weight * limit / weight.sum(), 1.0) if len(weight) > limit else np.ones(len(weight))


def _noise(rows: ScoredBatch) -> float:
    """The variance of the actions' total weights: that of the rows themselves, plus Σ g² (1/p − 1) from thinning."""
    g, limit = classification_weights(rows), _max_examples(rows)
    weight = g[g > 0]
    return float(g.var(axis=1).sum() * g.shape[1] + weight**2 @ (1 / _keep_probabilities(weight, limit) - 1))
