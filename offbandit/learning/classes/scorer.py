"""The class `scorer`: one model of the reward over the context and the action's features."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from offbandit.arrays import Floats
from offbandit.engine import one_thread
from offbandit.errors import InputError
from offbandit.learning.classes.base import ClassSpec, Fitted, PolicyClass
from offbandit.learning.classes.model_based import MAX_INPUT_VALUES
from offbandit.learning.exporting import exported, followed_by, require_exportable, stored_model
from offbandit.learning.rows import TrainingRows
from offbandit.logs.actions import Actions, Cells
from offbandit.logs.catalogue import FEATURE_LISTS, pair_encoder
from offbandit.logs.features import Encoder, coarsen
from offbandit.logs.slots import SLOT
from offbandit.policies.models import LinearLayer, Model, Singles, Sum, model_inputs
from offbandit.policies.objects import load_object, names_object
from offbandit.policies.scoring import LearnedScorer
from offbandit.policies.user_models import UserModel, fit_copy, picks_columns
from offbandit.reward_models.bilinear import fit_bilinear
from offbandit.specs import text

_BUILT_IN = ("both", "linear", "boosting")
_MIN_BOOSTING_ROWS = 200


@dataclass(frozen=True)
class ScorerClass(PolicyClass):
    """Plays the candidate with the highest predicted reward, so it also serves items that it never saw.

    On pages it ranks the candidates. The slot is then a feature in training, so that no item gets credit for its place.

    Parameters:
        model: `linear` reads the products of the context's and the action's features. `boosting` is gradient boosting.
            `both`, the default, boosts what the linear model leaves. Or a scikit-learn model, as python:MODULE:OBJECT.

    Objective:
        min over f of Σ_i w_i (r_i − f(x_i, a_i))², over the logged pairs. An action is its features, and its id where
        that is frequent. With no logged action, every offered pair counts, with the target Γ[i, a].

    Search:
        Conjugate gradients for the linear model, and boosting that stops when held-out rows gain no more.

    References:
        Chu and Park (2009), Personalized recommendation on dynamic content using predictive bilinear models.
    """

    model: Any = "both"  # a name, or a `UserModel`

    settings = {"model": text("both").also(bare=True)}  # noqa: RUF012
    ignores_row_offsets = False
    reads_scores = False

    @classmethod
    def from_spec(cls, spec: ClassSpec) -> PolicyClass:
        if names_object(model := spec.settings["model"]):
            return cls(spec.text, spec.scope, UserModel.of(load_object(model), f"Class {spec.text}"))
        if model not in _BUILT_IN:
            raise InputError(f"In {spec.text}, model is {model!r}. Use {', '.join(_BUILT_IN)} or python:MODULE:OBJECT.")
        return cls(spec.text, spec.scope, model)

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.scope.features, *self.scope.lists)

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.scope.features

    def require_storable(self) -> None:
        if isinstance(self.model, UserModel):
            require_exportable(self.model.model, self.name)

    def learn(self, rows: TrainingRows) -> Fitted:
        sample, scope, batch = rows.sample, self.scope, rows.sample.batch
        if isinstance(batch.actions, Cells):
            raise InputError(f"Class {self.name} chooses among candidates, so it cannot take `action_range`.")
        if sample.residual is None:
            row, action = np.nonzero(sample.offered & sample.observed_actions)
        else:
            row, action = np.arange(len(batch)), batch.action
        target = sample.scores[row, action] if sample.residual is None else sample.residual
        of_row, categorical = (*scope.features, *scope.slot_feature), (*scope.categorical, *scope.slot_feature)
        chosen = batch.pairs.of_actions(action, row)
        encoder, context = pair_encoder(batch.pairs, chosen, of_row, scope.action_features, categorical)
        kept = batch.draw(scope.seed, "wide")[row] < MAX_INPUT_VALUES / encoder.width / len(row)
        frame = batch.pairs.select(encoder.columns, chosen[kept])
        weight = None if batch.sample_weight is None else batch.sample_weight[row[kept]]
        if isinstance(self.model, UserModel):
            inputs = frame if picks_columns(self.model.model) else model_inputs(encoder, frame)
            model = self._users_own(inputs, target[kept], weight, encoder.width)
        else:
            width = Encoder(encoder.features[:context]).width
            model = self._built_in(model_inputs(encoder, frame), width, target[kept], weight)
        lists = tuple(name for name in scope.lists if name == FEATURE_LISTS)
        slot = SLOT if batch.click_model else scope.position
        slots = tuple(map(str, Actions.of(batch.frame[slot].unique()).labels)) if slot else ()
        layout = slots, scope.position, batch.click_model
        policy = LearnedScorer(batch.actions, encoder, context, model, batch.catalogue.action_id, lists, *layout)
        return Fitted(policy, self, sampled=len(np.unique(batch.row[row[kept]])))

    def _built_in(self, inputs: Singles, context: int, target: Floats, weight: Floats | None) -> Model:
        if self.model == "boosting":
            return _boosted(inputs, target, weight, self.scope.seed)
        linear = fit_bilinear(inputs, context, target, weight)
        if self.model == "linear" or len(target) < _MIN_BOOSTING_ROWS:
            return linear
        return Sum((linear, _boosted(inputs, target - linear(inputs)[:, 0], weight, self.scope.seed)))

    def _users_own(self, inputs: Any, target: Floats, weight: Floats | None, width: int) -> Model:
        from sklearn.base import is_classifier

        if is_classifier(self.model.model) and len(np.unique(target)) > 2:
            raise InputError(f"Class {self.name} is a classifier, and the reward has over two values. Use a regressor.")
        if (found := fit_copy(self.model, inputs, target, weight, self.scope.seed % 2**32)) is None:
            return LinearLayer(np.zeros((width, 1)), np.zeros(1))
        copy, classes = found
        model = stored_model(copy, inputs)
        return model if classes is None else followed_by(model, LinearLayer(np.array([[-1.0], [1.0]]), np.zeros(1)))


def _boosted(inputs: Singles, target: Floats, weight: Floats | None, seed: int) -> Model:
    from sklearn.ensemble import HistGradientBoostingRegressor

    rows = len(target)
    model = HistGradientBoostingRegressor(
        max_iter=300,
        learning_rate=0.1,
        max_leaf_nodes=int(np.clip(rows // 1000, 4, 31)),
        min_samples_leaf=int(np.clip(rows // 500, 5, 200)),
        l2_regularization=10.0,
        early_stopping=rows >= _MIN_BOOSTING_ROWS,
        validation_fraction=0.15,
        n_iter_no_change=10,
        tol=0.0,
        random_state=seed % 2**32,
    )
    if weight is not None:
        coarsen(inputs := inputs.copy())
    with one_thread():
        model.fit(inputs, target, sample_weight=weight)
    return exported(model)
