"""The R-learner with boosted trees, for effects that rest on several features at once.

Let r be the reward less a baseline that was fitted on other rows, and e_a the share of action a. Under the examples'
weights, r (1[A = a] − e_a) / e_a has the mean μ_a(x) − Σ_b e_b μ_b(x), whatever the baseline. So trees fitted to
it spend no splits on what the actions share. With two actions this minimises the R-loss of Nie and Wager (2021).
"""

import numpy as np

from offbandit.arrays import Floats
from offbandit.engine import Threads, one_thread
from offbandit.learning.classes.effect.examples import EffectExamples
from offbandit.learning.exporting import exported
from offbandit.logs.features import coarsen
from offbandit.policies.models import Chain, Concatenation, LinearLayer, Model, Sum

MIN_ROWS = 200


def fit_boosted(rows: EffectExamples, residual: Floats, seed: int) -> tuple[Model, Floats]:
    """A model of how far each action departs from its mean, and what it predicts for rows that it did not see.

    `residual` is r less each action's mean. Each half of the rows gets a model, which stops when the other half gains
    no more, and the result is their average. The commonest action needs none, as Σ_a e_a f_a = 0.
    """
    from sklearn.ensemble import HistGradientBoostingRegressor

    shares, first = rows.shares, rows.draw < 0.5
    weight = None if np.ptp(rows.weight) < 1e-9 else rows.weight
    inputs = rows.inputs.astype(np.float64, order="F")
    if weight is not None:
        coarsen(inputs)
    commonest, *others = np.argsort(-shares, kind="stable").tolist()

    def fit(job: tuple[bool, int]) -> Model:
        fitting, action = first == job[0], job[1]
        target = residual * ((rows.action == action) - shares[action]) / shares[action]
        model = HistGradientBoostingRegressor(
            max_iter=300,
            learning_rate=0.1,
            max_leaf_nodes=8,
            min_samples_leaf=max(len(rows) // 100, 20),
            max_bins=63,
            early_stopping=True,
            n_iter_no_change=5,
            tol=0.0,
            random_state=seed % 2**32,
        )
        ours, theirs = (None if weight is None else weight[side] for side in (fitting, ~fitting))
        with one_thread():
            validation = {"X_val": inputs[~fitting], "y_val": target[~fitting], "sample_weight_val": theirs}
            return exported(model.fit(inputs[fitting], target[fitting], ours, **validation))

    models = list(Threads().map(fit, [(half, action) for half in (True, False) for action in others]))
    to_actions = np.eye(rows.actions)[others]
    to_actions[:, commonest] = -shares[others] / shares[commonest]
    halves = [Concatenation(tuple(part)) for part in (models[: len(others)], models[len(others) :])]
    left_out = np.empty((len(rows), len(others)))
    left_out[~first], left_out[first] = halves[0](rows.inputs[~first]), halves[1](rows.inputs[first])
    average = Chain((Sum(tuple(halves)), LinearLayer(to_actions / 2, np.zeros(rows.actions))))
    return average, rows.own(left_out @ to_actions)
