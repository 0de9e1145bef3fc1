"""The sparse model for each kind of reward. One that is usually 0 gets a model of whether it pays and one of how much.

    μ_a(x) = floor_a + P(r ≠ floor_a | x, a) · E[r − floor_a | r ≠ floor_a, x, a]

Whether someone buys is far less noisy than what they spend, and an effect on the logit grows with the chance of buying,
as many real effects do. The size is modelled on the log scale, and brought back by the smearing estimate (Duan 1983).
"""

from dataclasses import replace

import numpy as np

from offbandit.arrays import Floats, largest_by, least_by
from offbandit.learning.classes.effect.examples import EffectExamples
from offbandit.learning.classes.effect.sparse import IDENTITY, LOGIT, SparseFit, fit_sparse
from offbandit.policies.models import Chain, Scaling
from offbandit.policies.terms import TwoPart

_MIN_SIZES = 30  # rows that paid, for each action on average. With fewer, all sizes are taken to be their mean


def fit_rewards(rows: EffectExamples, rng: np.random.Generator) -> SparseFit:
    """A model of each action's mean reward."""
    if (found := _floors(rows)) is None:
        return fit_sparse(rows, IDENTITY, rng)
    floors, way = found
    size, rows = way * (rows.reward - floors[rows.action]), replace(rows, baseline=None)
    model = fit_sparse(replace(rows, reward=np.sign(size)), LOGIT, rng).model
    paid = replace(rows, reward=np.log(size, out=np.zeros(len(rows)), where=size > 0)).take(size > 0)
    if len(paid) >= _MIN_SIZES * rows.actions and np.ptp(paid.reward) > 1e-6:
        logarithm = fit_sparse(paid, IDENTITY, rng)
        paid = replace(paid, reward=paid.reward - paid.own(logarithm.table(paid)))
        model = TwoPart(model, logarithm.model)
    factor = way * np.average(np.exp(paid.reward), weights=paid.weight)
    return SparseFit(Chain((model, Scaling(np.full(rows.actions, factor), floors))))


def _floors(rows: EffectExamples) -> tuple[Floats, int] | None:
    """The value that most rewards have, for each action, and 1 or −1 as the others lie above or below it; or None.

    It may differ by action because a cost has been subtracted.
    """
    low, high = rows.reward.min(), rows.reward.max()
    if low < high and ((rows.reward == low) | (rows.reward == high)).all():
        return np.full(rows.actions, low), 1
    for extreme, way, default in ((least_by, 1, low), (largest_by, -1, high)):
        floors = extreme(rows.action, rows.reward, rows.actions)
        is_floor = rows.reward == floors[rows.action]
        # An action's one extreme row always lies on its floor, so it is no evidence.
        if np.average(is_floor, weights=rows.weight) - rows.actions / len(rows) >= 0.5 and not is_floor.all():
            return np.where(np.isfinite(floors), floors, default), way
    return None
