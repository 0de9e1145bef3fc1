"""Fitted EconML and causalml models as policies. Neither library is imported: each model says what it was fitted on.

Both number their outputs, and a wrong match of outputs to actions would give a plausible, wrong value. So a model is
played only if it holds its treatments' labels, and those are actions of the log.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from offbandit.arrays import Floats
from offbandit.errors import InputError, listing
from offbandit.logs.actions import UNKNOWN, Actions
from offbandit.logs.batch import Batch
from offbandit.logs.columns import require_column
from offbandit.logs.costs import Costs
from offbandit.logs.log import Log
from offbandit.logs.roles import unique
from offbandit.policies.base import Policy
from offbandit.policies.contexts import Contexts
from offbandit.policies.distributions import ActionDistribution, from_actions
from offbandit.policies.objects import causal_library
from offbandit.policies.user_policies import FittedPolicy, ModelReader, columns_fitted_on

_REMEDY = "give a function that calls it and returns each row's action"


@dataclass(frozen=True)
class EffectPolicy(FittedPolicy):
    """Plays argmax_a v(x) τ(a, x) − c(a, x) among the actions on offer, where τ is the effect over the control.

    v is the reward's value and c the action's cost. If the outcome is itself a cost, τ changes its sign. A tie goes
    to the control.
    """

    weighs_costs = True

    treatments: tuple[Any, ...]  # the control first
    method: str  # that gives the effects
    sign: int
    costs: Costs

    @property
    def columns(self) -> tuple[str, ...]:
        return unique([*self.reader.given, *self.costs.columns])

    @property
    def labels(self) -> tuple[Any, ...]:
        return self.treatments

    def choose(self, batch: Batch) -> ActionDistribution:
        treatments = Actions(self.treatments)
        worth = self.sign * self.costs.values(batch.frame)[:, None] * self._effects(batch)
        net = worth - self.costs.table(batch.frame, treatments)
        if batch.available is not None:
            codes = np.array([batch.actions.code(label) for label in self.treatments])
            net = np.where(batch.available[:, codes] & (codes != UNKNOWN), net, -np.inf)
        return from_actions(treatments.decode(net.argmax(axis=1)), batch, self.name)

    def _effects(self, batch: Batch) -> Floats:
        """(n, treatments), which is 0 for the control."""
        given = np.asarray(self.reader.call(self.method, batch), dtype=np.float64)
        if given.ndim == 3 and given.shape[1] > 1:
            raise InputError(
                f"Policy {self.name} was fitted on {given.shape[1]} outcomes. Fit it on one, or {_REMEDY}."
            )
        table, count = given.reshape(len(given), -1), len(self.treatments)
        if table.shape == (len(batch), count):  # an uplift tree predicts each group's outcome
            table = table[:, 1:] - table[:, :1]
        if table.shape != (len(batch), count - 1):
            raise InputError(
                f"Policy {self.name} gave effects of shape {given.shape} for {len(batch):,} rows and the treatments "
                f"{listing(self.treatments[1:], 8)}. To play it, {_REMEDY}."
            )
        if (wrong := ~np.isfinite(table).all(axis=1)).any():
            raise InputError(
                f"Policy {self.name} has no finite effect at row {batch.row[wrong.argmax()] + 1:,}. Fill in that row's "
                f"missing features, or {_REMEDY}."
            )
        return np.column_stack([np.zeros(len(table)), table])


@dataclass(frozen=True)
class IndexPolicy(FittedPolicy):
    """One of EconML's policy learners, which has made its own choice and predicts that treatment's index."""

    treatments: tuple[Any, ...]

    @property
    def labels(self) -> tuple[Any, ...]:
        return self.treatments

    def choose(self, batch: Batch) -> ActionDistribution:
        index = np.asarray(self.reader.call("predict", batch), dtype=np.int64)
        return from_actions(Actions(self.treatments).decode(index), batch, self.name)


def causal_policy(model: Any, name: str, log: Log | Contexts) -> Policy:
    """The policy of a fitted model from either library."""
    log.actions.require_fixed(what := f"Policy {name}")
    if causal_library(model) == "causalml":
        treatments, inner = _causalml_treatments(model, what), _causalml_learner(model)
        reader, method = ModelReader.on(model, what, log, columns_fitted_on(inner, log), inner), "predict"
    else:
        estimator = getattr(model, "drlearner_", model)  # a policy learner's own model of the effects
        treatments, method = _econml_treatments(estimator, what), "const_marginal_effect"
        reader = ModelReader.on(model, what, log, _econml_columns(estimator, what, log))
    _require_actions(treatments, log, what)
    if hasattr(model, method):
        return EffectPolicy(name, reader, treatments, method, -1 if log.roles.cost else 1, log.costs or Costs())
    return IndexPolicy(name, reader, treatments)


def _econml_treatments(estimator: Any, what: str) -> tuple[Any, ...]:
    """EconML one-hot encodes discrete treatments, and drops the first, which is the control."""
    if categories := getattr(getattr(estimator, "transformer", None), "categories_", None):
        if getattr(estimator, "discrete_treatment", True):
            return tuple(categories[0].tolist())
    elif hasattr(estimator, "predict_value") and hasattr(estimator, "n_outputs_"):
        return tuple(range(estimator.n_outputs_))  # a policy tree or forest that was fitted on a matrix of rewards
    if not getattr(estimator, "discrete_treatment", True):
        raise InputError(
            f"{what} takes its treatment for a real number, so it has no best action among the log's. Fit it with "
            f"discrete_treatment=True, or {_REMEDY}."
        )
    raise InputError(
        f"{what} is not fitted, or does not record its treatments' labels. Fit an estimator that does, such as "
        f"CausalForestDML, on other rows; or {_REMEDY}."
    )


def _econml_columns(estimator: Any, what: str, log: Log | Contexts) -> dict[str, str]:
    """The log's columns by the names in X. None if it reads the features in their order."""
    if not hasattr(estimator, "cate_feature_names"):
        return {}
    names = [] if (found := estimator.cate_feature_names()) is None else list(found)
    if getattr(estimator, "featurizer", None) is None:
        was_array = names == [f"X{index}" for index in range(len(names))] and not set(names) <= set(log.columns)
        return {} if was_array else {name: require_column(name, log.columns, "the model") for name in names}
    # The names are now those of the featurizer's outputs. They cannot give its inputs, but they can check their order.
    log.require_features(what)
    features = list(log.roles.features)

    def gives_names(inputs: list[str]) -> bool:
        try:
            return list(estimator.cate_feature_names(inputs)) == names
        except ValueError:
            return False

    if names and not (gives_names(features) or gives_names([f"X{index}" for index in range(len(features))])):
        raise InputError(
            f"{what} made {listing(names, 8)} from its columns, which does not fit {listing(features, 8)}. Give "
            "`features` the columns of X, in their order."
        )
    return {}


def _causalml_treatments(model: Any, what: str) -> tuple[Any, ...]:
    """The control and then the groups, in the order of the columns of `predict`."""
    if not hasattr(model, "predict"):
        raise InputError(f"{what} estimates only an average effect. Use a learner that has predict.")
    for attribute in ("t_groups", "unique_treatments", "classes_"):
        if (groups := getattr(model, attribute, None)) is not None:
            labels = [label.item() if isinstance(label, np.generic) else label for label in groups]
            return model.control_name, *(label for label in labels if label != model.control_name)
    raise InputError(
        f"{what} is not fitted, or does not record its treatments' labels. Fit a meta-learner or an uplift tree or "
        f"forest on other rows, or {_REMEDY}."
    )


def _causalml_learner(model: Any) -> Any:
    """A model inside a meta-learner that was handed X as it came, and so knows its columns; or else the model."""
    for attribute in ("models_t", "models_tau_t", "models_tau"):
        if by_group := getattr(model, attribute, None):
            inner = next(iter(by_group.values()))
            return inner[0] if isinstance(inner, list) else inner
    return model


def _require_actions(treatments: tuple[Any, ...], log: Log | Contexts, what: str) -> None:
    actions = log.actions
    if actions and any(actions.code(label) == UNKNOWN for label in treatments):
        raise InputError(
            f"{what} was fitted on the treatments {listing(map(repr, treatments), 8)}, and the actions are "
            f"{listing(map(repr, actions.labels), 8)}, so which is which cannot be known. Fit it on the actions' "
            f"own labels, or {_REMEDY}. If these are further actions, name them in `actions`."
        )
    if isinstance(log, Contexts):  # a log has checked its own
        log.costs.check_labels(actions or Actions(treatments))
