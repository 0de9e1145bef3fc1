"""The class `linear`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from offbandit.arrays import Floats, Ints
from offbandit.learning.classes.model_based import ModelBasedClass, classification_weights
from offbandit.learning.rows import ScoredBatch
from offbandit.logs.features import Encoder
from offbandit.policies.models import LinearLayer, Model, Singles, model_inputs
from offbandit.specs import Setting, positive


@dataclass(frozen=True)
class LinearClass(ModelBasedClass):
    """The argmax of a linear function of the features for each action.

    Parameters:
        penalty: λ, the strength of the ridge penalty.

    Objective:
        min over W of −Σ_i Σ_a g[i, a] ln softmax(W x_i)[a] + λ |W|² / 2, where g is `classification_weights`, scaled
        to sum to the number of rows. This is multinomial logistic regression in which every action of a row is a label
        with a weight: a convex surrogate for the total score, which is hard to maximise over linear policies.

    Search:
        L-BFGS, from W = 0.

    References:
        Zhao, Zeng, Rush and Kosorok (2012), Estimating individualized treatment rules using outcome weighted learning,
        which makes this reduction for two actions with the hinge loss.
    """

    penalty: float

    settings: ClassVar[Mapping[str, Setting]] = {"penalty": positive(1.0)}
    memorises = False

    def fit_model(self, rows: ScoredBatch, encoder: Encoder) -> tuple[Model, Ints] | None:
        from scipy.optimize import minimize

        outputs, n = np.flatnonzero(rows.observed_actions), len(rows)
        x, g = _design_matrix(model_inputs(encoder, rows.batch.frame)), classification_weights(rows)[:, outputs]
        g *= n / (g.sum() or 1.0)
        row_weight, weighted_inputs = g.sum(axis=1), g.T @ x
        # In these units the loss has about the same curvature along every weight,
        # so rare levels do not slow the descent.
        units = np.sqrt(n / (row_weight @ (x * x) + self.penalty * len(outputs)))

        def loss(flat: Floats) -> tuple[Any, Floats]:
            """The objective divided by the number of rows, and its gradient."""
            weights = flat.reshape(weighted_inputs.shape) * units
            logits = np.ascontiguousarray(weights @ x.T)
            top = logits.max(axis=0)
            odds = np.exp(logits - top, out=logits)
            total = odds.sum(axis=0)
            value = (row_weight * (np.log(total) + top)).sum() + (
                weights * (self.penalty * weights / 2 - weighted_inputs)
            ).sum()
            return value / n, (
                (odds * (row_weight / total) @ x - weighted_inputs + self.penalty * weights) * units
            ).ravel() / n

        found = minimize(
            loss, np.zeros(weighted_inputs.size), jac=True, method="L-BFGS-B", options={"maxiter": 300, "gtol": 1e-6}
        )
        weights = (found.x.reshape(weighted_inputs.shape) * units).T
        return LinearLayer(weights[:-1], weights[-1]), outputs


def _design_matrix(inputs: Singles) -> Any:
    """The inputs and a constant; sparse, if most are the zeros of one-hot categories."""
    from scipy import sparse

    if 5 * np.count_nonzero(used := inputs != 0) > inputs.size:
        return np.column_stack([inputs, np.ones(len(inputs))])
    column, row = np.divmod(np.flatnonzero(used.T), len(inputs))
    entries = sparse.csr_array((inputs[row, column], (row, column)), inputs.shape)
    return sparse.hstack([entries, np.ones((len(inputs), 1))], "csr", np.float64)
