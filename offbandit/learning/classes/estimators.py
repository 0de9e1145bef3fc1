"""Any scikit-learn classifier as a cost-sensitive learner, and any regressor as a model of each action's reward."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offbandit.arrays import Floats, Ints
from offbandit.engine import Threads, one_thread
from offbandit.errors import InputError, users_code
from offbandit.estimation.regressors import fit_weighted, picks_columns, seeded
from offbandit.findings import Notice
from offbandit.learning.classes.base import Fitted
from offbandit.learning.classes.modelled import Modelled, gains
from offbandit.learning.exporting import STORABLE, can_export, exported
from offbandit.learning.rows import Rows, Scored
from offbandit.logs.features import Encoder
from offbandit.policies.argmax import Model, model_inputs
from offbandit.policies.custom import named_frame
from offbandit.policies.models import Beside

_MOST_EXAMPLES = 50_000
_MOST_VALUES = 1 << 26  # examples times inputs
_LEAST_ROWS = 5  # for an action to get a regressor


@dataclass(frozen=True)
class Estimators(Modelled):
    template: Any

    def require_storable(self) -> None:
        if not can_export(self.template):
            raise InputError(
                f"A policy file holds only data, and class {self.name} cannot be stored so. It can hold scikit-learn's "
                f"{STORABLE}. Choose one of those, or leave out -o and use the policy from Python."
            )

    def fitted(self, rows: Scored, encoder: Encoder, row: Ints, target: Any, weight: Floats | None) -> Any:
        """A copy of the model. If it takes no weights, the examples are drawn in proportion to them."""
        model = seeded(self.template, seed := self.scope.seed % 2**32)
        if weight is not None and not _takes_weights(model):
            drawn = _drawn(weight * min(len(row), len(rows)) / weight.sum(), seed)
            row, target, weight = row[drawn], target[drawn], None
        frame = rows.batch.frame.select(encoder.columns)[row]
        inputs = named_frame(frame) if picks_columns(model) else model_inputs(encoder, frame)
        with users_code(f"Class {self.name}"), one_thread():
            fit_weighted(model, inputs, target, weight)
        return model


@dataclass(frozen=True)
class Classifiers(Estimators):
    """Each row is an example of every action, weighted by its gain, so the likeliest label is the best action."""

    def learn(self, rows: Rows) -> Fitted:
        """Doubly robust scores make an example of every action. Thinning those can add more noise than they saved."""
        sample, plain = rows.sample, rows.sample.without_model()
        if plain is sample or _noise(sample) <= _noise(plain):
            return super().learn(rows)
        message = f"Class {self.name} was fitted on ips scores, which here give a classifier less noise than dr scores."
        return replace(super().learn(Rows(plain)), notices=(Notice("ips_scores", message),))

    def model(self, rows: Scored, encoder: Encoder) -> tuple[Model, Ints] | None:
        gain = gains(rows)
        row, action = np.nonzero(gain)
        weight = gain[row, action] * len(rows) / (gain.sum() or 1.0)
        chance = _chances(weight, min(_most_examples(rows), _MOST_VALUES // encoder.width))
        kept = _drawn(chance, self.scope.seed)
        row, action, weight = row[kept], action[kept], (weight / chance)[kept]
        outputs, label = np.unique(action, return_inverse=True)
        if len(outputs) < 2:
            return None
        model = self.fitted(rows, encoder, row, label, weight)
        return exported(model), outputs[np.asarray(model.classes_, dtype=np.int64)]


@dataclass(frozen=True)
class Regressors(Estimators):
    """A copy for each action, so that context and action interact. An action with too few rows is not played."""

    def model(self, rows: Scored, encoder: Encoder) -> tuple[Model, Ints] | None:
        batch, observed = rows.batch, rows.observed

        def shown(action: int) -> Ints:
            return np.flatnonzero(rows.offered[:, action] if observed is None else batch.action == action)

        def of(action: int) -> Model:
            row = shown(action)
            target = rows.scores[row, action] if observed is None else observed[row]
            weight = None if batch.sample_weight is None else batch.sample_weight[row] / batch.sample_weight.mean()
            return exported(self.fitted(rows, encoder, row, target, weight))

        outputs = [action for action in np.flatnonzero(rows.logged).tolist() if len(shown(action)) >= _LEAST_ROWS]
        return (Beside(tuple(Threads().map(of, outputs))), np.array(outputs)) if len(outputs) > 1 else None


def _most_examples(rows: Scored) -> int:
    return max(_MOST_EXAMPLES, len(rows))


def _chances(weight: Floats, most: int) -> Floats:
    """Light examples are thinned, and those kept weigh more, which leaves every expected weight as it was."""
    return np.minimum(weight * most / weight.sum(), 1.0) if len(weight) > most else np.ones(len(weight))


def _noise(rows: Scored) -> float:
    """The variance of the actions' totals: what the rows bring, and what thinning adds."""
    gain, most = gains(rows), _most_examples(rows)
    weight = gain[gain > 0]
    return float(gain.var(axis=1).sum() * gain.shape[1] + weight**2 @ (1 / _chances(weight, most) - 1))


def _takes_weights(model: Any) -> bool:
    from sklearn.utils.validation import has_fit_parameter

    return _takes_weights(model.steps[-1][1]) if hasattr(model, "steps") else has_fit_parameter(model, "sample_weight")


def _drawn(expected: Floats, seed: int) -> Ints:
    """Places drawn so that each comes up its expected number of times, rounded up or down at random."""
    rounded = np.floor(expected + np.random.default_rng(seed).random(len(expected)))
    return np.repeat(np.arange(len(expected)), rounded.astype(np.int64))
