"""Linear policies, by multinomial logistic regression in which every action of a row is a label with a weight."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from offbandit.arrays import Floats, Ints
from offbandit.learning.classes.modelled import Modelled, gains
from offbandit.learning.rows import Scored
from offbandit.logs.features import Encoder
from offbandit.policies.argmax import Model, model_inputs
from offbandit.policies.models import Linear


@dataclass(frozen=True)
class Linears(Modelled):
    penalty: float

    def model(self, rows: Scored, encoder: Encoder) -> tuple[Model, Ints] | None:
        from scipy.optimize import minimize

        outputs, n = np.flatnonzero(rows.logged), len(rows)
        x = np.column_stack([model_inputs(encoder, rows.batch.frame), np.ones(n)])
        gain = gains(rows)[:, outputs]
        mass, pull = gain.sum(axis=1), gain.T @ x

        def loss(flat: Floats) -> tuple[Any, Floats]:
            """−Σ gain · ln softmax(weights x) + penalty |weights|² / 2, for each row, and its gradient."""
            weights = flat.reshape(pull.shape)
            logits = weights @ x.T
            top = logits.max(axis=0)
            odds = np.exp(logits - top, out=logits)
            total = odds.sum(axis=0)
            value = (mass * (np.log(total) + top)).sum() + (weights * (self.penalty * weights / 2 - pull)).sum()
            return value / n, (odds * (mass / total) @ x - pull + self.penalty * weights).ravel() / n

        found = minimize(loss, np.zeros(pull.size), jac=True, method="L-BFGS-B", options={"maxiter": 300, "gtol": 1e-6})
        weights = found.x.reshape(pull.shape).T
        return Linear(weights[:-1], weights[-1]), outputs
