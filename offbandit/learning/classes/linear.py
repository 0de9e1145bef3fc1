"""Linear policies, by weighted multinomial logistic regression."""

from dataclasses import dataclass

import numpy as np

from offbandit.arrays import Floats
from offbandit.learning.classes.base import Fitted, PolicyClass
from offbandit.learning.rows import Rows
from offbandit.logs.features import Encoder
from offbandit.policies.argmax import Argmax, Linear, model_inputs


@dataclass(frozen=True)
class Linears(PolicyClass):
    penalty: float

    def learn(self, rows: Rows) -> Fitted:
        from scipy.optimize import minimize

        sample, outputs = rows.sample, np.flatnonzero(rows.sample.logged)
        encoder = Encoder.fit(sample.batch.frame, self.scope.features, self.scope.categorical)
        x = np.column_stack([model_inputs(encoder, sample.batch.frame), np.ones(len(sample))])
        gains = sample.scores[:, outputs] - sample.scores[:, outputs].min(axis=1, keepdims=True)
        gains *= sample.weight[:, None] * len(x) / (gains.sum() or 1.0)
        mass = gains.sum(axis=1, keepdims=True)

        def loss(flat: Floats) -> tuple[float, Floats]:
            weights = flat.reshape(-1, len(outputs))
            logits = x @ weights
            logits -= logits.max(axis=1, keepdims=True)
            total = (odds := np.exp(logits)).sum(axis=1, keepdims=True)
            value = (mass * np.log(total)).sum() - (gains * logits).sum() + self.penalty * flat @ flat / 2
            return value, (x.T @ (odds * (mass / total) - gains)).ravel() + self.penalty * flat

        found = minimize(loss, np.zeros(x.shape[1] * len(outputs)), jac=True, method="L-BFGS-B").x.reshape(
            -1, len(outputs)
        )
        return Fitted(Argmax(sample.batch.actions, rows.order, encoder, Linear(found[:-1], found[-1]), outputs))
