"""The class `effect`. `two_part` and `sparse` fit its sparse model, `boosted` its trees, and this file stacks them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from offbandit.arrays import Floats, Ints
from offbandit.engine import Threads
from offbandit.learning.classes.effect import boosted
from offbandit.learning.classes.effect.examples import EffectExamples
from offbandit.learning.classes.effect.sparse import SparseFit
from offbandit.learning.classes.effect.two_part import fit_rewards
from offbandit.learning.classes.model_based import ModelBasedClass
from offbandit.learning.classes.regression import base_models, output_groups, weighted_sum
from offbandit.learning.classes.regression.stacking import BaseModelFit, OutputGroup, error_of_means
from offbandit.learning.rows import ScoredBatch
from offbandit.learning.scoring import less_baseline
from offbandit.logs.features import Encoder
from offbandit.policies.models import Chain, Model, Scaling
from offbandit.specs import Setting, one_of

# Beyond this many rows, the sparse model's own fit stands for its left-out one. That flatters it by about twice its
# number of terms, in units of one row's error, which is little beside what another model must gain on such a log.
_MAX_CROSS_FITTED_ROWS = 20_000
_MAX_BOOSTED_ACTIONS = 4  # in the stack, since each takes two fits on all rows
# The fall in squared error, in units of one row's, at which the stack and the sparse model count equally. Four useless
# models gain about 2 between them by luck, and seldom over 8.
_EVEN_GAIN = 8.0
_SHARE_DEVIATION = 0.5  # of the normal prior of each share, which keeps models that are alike from trading places

Member = tuple[Model, Floats]  # a model with an output for each action, and its left-out contrasts


@dataclass(frozen=True)
class EffectClass(ModelBasedClass):
    """The argmax of a model of each action's effect, which is its reward less what all actions share in a context.

    Parameters:
        model: `sparse` is a Bayesian model with a few lines, steps, hinges and products. `boosted` is the R-learner
            with boosted trees. `stack`, the default, averages those two and the models of the class `regression`.

    Objective:
        min over f of Σ_i w_i (r_i − b(x_i) − f(x_i, a_i))², the R-loss. b is the baseline, and the weights w make the
        actions' odds the same in every context. A reward that is usually 0 gets a logistic likelihood instead.

    Search:
        Gibbs sampling for the sparse model. The stack's shares are fitted by non-negative least squares, to
        predictions for rows that the models did not see. Such shares are noisy where the effect is faint, so they move
        away from the sparse model alone only as far as the evidence goes.

    References:
        Nie and Wager (2021), Quasi-oracle estimation of heterogeneous treatment effects.
        Breiman (1996), Stacked regressions.
    """

    model: str

    settings: ClassVar[Mapping[str, Setting]] = {"model": one_of("stack", "stack", "sparse", "boosted")}
    ignores_row_offsets = False
    predicts_rewards = True
    memorises = False
    favours_rare_rewards = True

    def fit_model(self, rows: ScoredBatch, encoder: Encoder) -> tuple[Model, Ints] | None:
        seed, outputs = self.scope.seed, np.flatnonzero(rows.observed_actions)
        examples = EffectExamples.of(rows, encoder, seed)
        if not np.ptp(examples.reward):
            return None
        if self.model == "sparse":
            return fit_rewards(examples, np.random.default_rng(seed)).model, outputs
        sparse, left_out = _cross_fitted(examples, seed)
        residual = less_baseline(examples.reward, left_out @ examples.shares)
        groups, means = output_groups(examples.inputs, residual[:, None], examples.sample_weight, examples.by_action)
        if not error_of_means(groups):
            return sparse.model, outputs
        members = self._boosted(examples, residual - means[examples.action])
        if self.model == "boosted":
            return weighted_sum(
                examples.inputs.shape[1], means, [model for model, _ in members], np.ones(len(members))
            ), outputs
        departure = Chain((sparse.model, Scaling(np.ones(len(means)), -means)))
        members.insert(0, (departure, _contrast(examples, left_out - means)))
        members += [_base_member(examples, groups, fit) for fit in base_models(groups, examples.inputs, seed)]
        models, contrasts = zip(*members, strict=True)
        shares = _shares(residual - means[examples.action], np.column_stack(contrasts), examples.weight)
        return weighted_sum(examples.inputs.shape[1], means, models, shares), outputs

    def _boosted(self, rows: EffectExamples, residual: Floats) -> list[Member]:
        """A list of one model, or of none if the rows are too few or the actions too many."""
        halves = np.bincount(rows.draw < 0.5, minlength=2)
        if 2 * halves.min() < boosted.MIN_ROWS or (self.model == "stack" and rows.actions > _MAX_BOOSTED_ACTIONS):
            return []
        return [boosted.fit_boosted(rows, residual, self.scope.seed)]


def _contrast(rows: EffectExamples, table: Floats) -> Floats:
    """Each row's prediction for its own action, less the mean over all actions. Only that part is an effect."""
    return np.asarray(rows.own(table) - table @ rows.shares)


def _base_member(rows: EffectExamples, groups: list[OutputGroup], fit: BaseModelFit) -> Member:
    """Each action's model saw only its own rows, so only a row's own prediction needs to be the left-out one."""
    table = rows.table(fit.model)
    table[np.arange(len(rows)), rows.action] = np.concatenate(fit.left_out)[:, 0]
    low, high = np.hstack([group.span for group in groups])
    return fit.model, _contrast(rows, table.clip(low, high))


def _cross_fitted(rows: EffectExamples, seed: int) -> tuple[SparseFit, Floats]:
    """The sparse model of all rows, and (n, K) predictions from copies that did not see the row."""
    fold = (rows.draw * (5 if len(rows) <= 3_000 else 3)).astype(np.int64)
    folds = np.unique(fold).tolist() if len(rows) <= _MAX_CROSS_FITTED_ROWS and np.ptp(fold) else []

    def without(number: int) -> SparseFit:
        return fit_rewards(rows if number < 0 else rows.take(fold != number), np.random.default_rng([seed, number + 1]))

    whole, *copies = Threads().map(without, [-1, *folds])
    # A copy has fewer rows than the whole, so it errs more. This much of the whole's own fit makes up for that.
    table, own_share = whole.table(rows), 0.5 / max(len(folds), 1)
    for number, copy in zip(folds, copies, strict=True):
        held = fold == number
        table[held] = own_share * table[held] + (1 - own_share) * copy.table(rows.take(held))
    return whole, table


def _shares(target: Floats, contrasts: Floats, weight: Floats) -> Floats:
    """The shares s ≥ 0 that minimise the R-loss, drawn towards the first model alone: (1 − t) (1, 0, …) + t s.

    t = 1 / (1 + exp((`_EVEN_GAIN` − G) / 2)), where G is what s gains in squared error over that model. G is counted in
    the error of the rows on which the two differ, which allows for rewards of unequal variance.
    """
    from scipy.optimize import nnls

    alone, root = np.eye(contrasts.shape[1])[0], np.sqrt(weight)
    prior = np.sqrt(np.average(target**2, weights=weight)) / _SHARE_DEVIATION * np.eye(len(alone))
    stacked = nnls(np.vstack([contrasts * root[:, None], prior]), np.append(target * root, prior @ alone))[0]
    error, change = target - contrasts @ alone, contrasts @ (stacked - alone)
    noise = np.sum((weight * change * error) ** 2) / (weight @ change**2 + 1e-300)
    gain = weight @ (error**2 - (error - change) ** 2) / (noise + 1e-300)
    return np.asarray(alone + (stacked - alone) * (1 + np.tanh((gain - _EVEN_GAIN) / 4)) / 2)
