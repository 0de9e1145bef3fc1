"""The class `regression`. `ridge`, `kernel` and `forest` fit its models, and `stacking` combines them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from offbandit.arrays import Floats, Ints
from offbandit.learning.classes.model_based import ModelBasedClass
from offbandit.learning.classes.regression.forest import forest_models
from offbandit.learning.classes.regression.kernel import kernel_models
from offbandit.learning.classes.regression.ridge import fit_ridge
from offbandit.learning.classes.regression.stacking import BaseModelFit, OutputGroup, error_of_means, stack
from offbandit.learning.rows import ScoredBatch
from offbandit.logs.features import Encoder
from offbandit.policies.models import Chain, LinearLayer, Model, Scaling, Sum, model_inputs
from offbandit.specs import Setting, whole

PRIOR_ROWS = 2.0  # pseudo-observations at the mean of all rows, so that one lucky row cannot make an action best
_CENTRES, _TREES = 400, 50
_MIN_SHARE = 0.01
_MAX_LINEAR_INPUTS = 2_000  # the linear model takes a time that grows as the cube of this


@dataclass(frozen=True)
class RegressionClass(ModelBasedClass):
    """The argmax of a stack of reward models: linear, Gaussian-kernel and extremely randomised trees.

    Parameters:
        centres: The number of rows at which the kernel model has a centre.
        trees: The number of trees for each action; beyond 20 actions there are fewer.

    Objective:
        Play argmax_a m_a + Σ_j s_j f_j(x, a), where m_a is the action's mean, and each model f_j minimises
        Σ_i w_i (y_i − m_a − f_j(x_i, a))² over the rows that show the reward of a. y is `ScoredBatch.residual` if there
        is one, and otherwise Γ[i, a].

    Search:
        Each model is fitted on its own. The shares s_j ≥ 0 are then fitted by least squares, to predictions for rows
        that the models did not see. They need not sum to 1, so on noise the policy falls back to the actions' means.

    References:
        Qian and Murphy (2011), Performance guarantees for individualized treatment rules.
        Breiman (1996), Stacked regressions.
    """

    centres: int
    trees: int

    settings: ClassVar[Mapping[str, Setting]] = {
        "centres": whole(_CENTRES, 1, 4_000),
        "trees": whole(_TREES, 5, 10_000),
    }
    ignores_row_offsets = False
    predicts_rewards = True
    memorises = False

    def fit_model(self, rows: ScoredBatch, encoder: Encoder) -> tuple[Model, Ints] | None:
        inputs, logged = model_inputs(encoder, rows.batch.frame), np.flatnonzero(rows.observed_actions)
        if rows.residual is None:
            target, members = np.where(rows.offered, rows.scores, rows.means)[:, logged], [np.arange(len(rows))]
        else:
            target, members = rows.residual[:, None], [np.flatnonzero(rows.batch.action == each) for each in logged]
        groups, means = output_groups(inputs, target, rows.weight, members)
        if not error_of_means(groups):
            return None
        fits = base_models(groups, inputs, self.scope.seed, self.centres, self.trees)
        return weighted_sum(inputs.shape[1], means, [fit.model for fit in fits], stack(groups, fits)[0]), logged


def output_groups(
    inputs: Any, target: Floats, weight: Floats, members: Sequence[Ints | slice]
) -> tuple[list[OutputGroup], Floats]:
    """A group for each set of rows, with the (n, outputs) targets centred on its means; and all those means."""
    weight = (weight / weight.mean())[:, None]
    overall, low, high = (weight * target).mean(), target.min(), target.max()
    means = [
        overall + (weight[m] * (target[m] - overall)).sum(axis=0) / (weight[m].sum() + PRIOR_ROWS) for m in members
    ]
    groups = [
        OutputGroup(np.asfortranarray(inputs.T[:, m].T), target[m] - mean, weight[m], (low - mean, high - mean))
        for m, mean in zip(members, means, strict=True)
    ]
    return groups, np.concatenate(means)


def base_models(
    groups: list[OutputGroup], inputs: Any, seed: int, centres: int = _CENTRES, trees: int = _TREES
) -> list[BaseModelFit]:
    """The kernel, linear and forest models, each fitted on its own."""
    rng = np.random.default_rng(seed)
    fits = kernel_models(groups, inputs, centres, rng)
    fits += [_linear(groups)] if inputs.shape[1] <= _MAX_LINEAR_INPUTS else []
    return fits + forest_models(groups, fits, trees, rng)


def weighted_sum(width: int, means: Floats, models: Sequence[Model], shares: Floats) -> Model:
    """m + Σ_j s_j f_j(x), on so many inputs. A model with next to no share is left out."""
    scaled = (
        Chain((model, Scaling(np.full(len(means), share), np.zeros(len(means)))))
        for model, share in zip(models, shares, strict=True)
        if share > _MIN_SHARE
    )
    return Sum((LinearLayer(np.zeros((width, len(means))), means), *scaled))


def _linear(groups: list[OutputGroup]) -> BaseModelFit:
    fit = fit_ridge(groups, lambda inputs: np.column_stack([inputs, np.ones(len(inputs))]))
    return BaseModelFit(LinearLayer(fit.weights[:-1], fit.weights[-1]), fit.left_out, fit.error)
