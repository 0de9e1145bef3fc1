"""Linear policies, by multinomial logistic regression in which every action of a row is a label with a weight."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from offbandit.arrays import Floats, Ints
from offbandit.learning.classes.modelled import Modelled, gains
from offbandit.learning.rows import Scored
from offbandit.logs.features import Encoder
from offbandit.policies.argmax import Model, Singles, model_inputs
from offbandit.policies.models import Linear


@dataclass(frozen=True)
class Linears(Modelled):
    penalty: float

    def model(self, rows: Scored, encoder: Encoder) -> tuple[Model, Ints] | None:
        from scipy.optimize import minimize

        outputs, n = np.flatnonzero(rows.logged), len(rows)
        x, gain = _design(model_inputs(encoder, rows.batch.frame)), gains(rows)[:, outputs]
        gain *= n / (gain.sum() or 1.0)
        mass, pull = gain.sum(axis=1), gain.T @ x
        # In these units every weight has a like curvature, so rare levels do not slow the descent.
        units = np.sqrt(n / (mass @ (x * x) + self.penalty * len(outputs)))

        def loss(flat: Floats) -> tuple[Any, Floats]:
            """−Σ gain · ln softmax(weights x) + penalty |weights|² / 2, for each row, and its gradient."""
            weights = flat.reshape(pull.shape) * units
            logits = np.ascontiguousarray(weights @ x.T)
            top = logits.max(axis=0)
            odds = np.exp(logits - top, out=logits)
            total = odds.sum(axis=0)
            value = (mass * (np.log(total) + top)).sum() + (weights * (self.penalty * weights / 2 - pull)).sum()
            return value / n, ((odds * (mass / total) @ x - pull + self.penalty * weights) * units).ravel() / n

        found = minimize(loss, np.zeros(pull.size), jac=True, method="L-BFGS-B", options={"maxiter": 300, "gtol": 1e-6})
        weights = (found.x.reshape(pull.shape) * units).T
        return Linear(weights[:-1], weights[-1]), outputs


def _design(inputs: Singles) -> Any:
    """The inputs and a constant; sparse, if most are the zeros of one-hot categories."""
    from scipy import sparse

    if 5 * np.count_nonzero(used := inputs != 0) > inputs.size:
        return np.column_stack([inputs, np.ones(len(inputs))])
    column, row = np.divmod(np.flatnonzero(used.T), len(inputs))
    entries = sparse.csr_array((inputs[row, column], (row, column)), inputs.shape)
    return sparse.hstack([entries, np.ones((len(inputs), 1))], "csr", np.float64)
