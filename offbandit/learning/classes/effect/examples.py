"""The rows from which an effect is learned, and the weights that keep the baseline from posing as one."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from offbandit.arrays import Bools, Floats, Ints, total_by
from offbandit.learning.classes.model_based import MAX_INPUT_VALUES
from offbandit.learning.rows import ScoredBatch, mapper
from offbandit.logs.batch import Batch
from offbandit.logs.features import Encoder
from offbandit.policies.models import Model, Singles, model_inputs

_BLOCK = 4096  # rows whose terms stay in the processor's cache
_MAX_WEIGHT = 10  # times the action's mean weight, so that one row with a tiny propensity cannot carry a term


@dataclass(frozen=True)
class EffectExamples:
    """n observed rewards, sorted by action. Their weights make the log look like a trial with fixed odds.

    The baseline is what all actions share in a context. Under these weights a mistake in it moves every action's model
    alike, so the differences between the models stay unbiased.
    """

    inputs: Singles  # (n, inputs)
    action: Ints  # from 0 to `actions` − 1
    reward: Floats
    weight: Floats  # scaled so that their sum for each action is its effective number of rows
    sample_weight: Floats
    draw: Floats  # in [0, 1), and the same for all the rows of a unit. It assigns the folds
    baseline: Floats | None  # a prediction of the reward from the context alone, by a model that did not see the row
    actions: int

    @classmethod
    def of(cls, rows: ScoredBatch, encoder: Encoder, seed: int) -> "EffectExamples":
        """The logged rewards; or if there is only a matrix of scores, each offered action's less its row's mean."""
        batch, observed, feedback = rows.batch, rows.observed_actions, rows.feedback
        draw = batch.draw(seed, "effect")
        if feedback is None:
            kept = batch.draw(seed, "pairs") < MAX_INPUT_VALUES / encoder.width / rows.scores.size
            action, row = np.nonzero((rows.offered & observed & kept[:, None]).T)
            reward, weight = rows.scores[row, action] - rows.scores.mean(axis=1)[row], batch.row_weight[row]
        else:
            row = batch.action.argsort(kind="stable")
            action, reward, weight = batch.action[row], feedback.reward[row], _balancing_weights(batch)[row]
        action, count = (observed.cumsum() - 1)[action], int(observed.sum())
        inputs = model_inputs(encoder, batch.frame.select(encoder.columns)[row])
        baseline = None if feedback is None or feedback.baseline is None else feedback.baseline[row]
        weight = _effective(weight, action, reward, count)
        return cls(inputs, action, reward, weight, batch.row_weight[row], draw[row], baseline, count)

    def __len__(self) -> int:
        return len(self.action)

    def take(self, rows: Bools) -> "EffectExamples":
        """Some of the rows."""
        arrays = (each[rows] for each in (self.action, self.reward, self.weight, self.sample_weight, self.draw))
        baseline = None if self.baseline is None else self.baseline[rows]
        return EffectExamples(self.inputs.T.compress(rows, axis=1).T, *arrays, baseline, self.actions)  # type: ignore[call-arg, arg-type]

    @cached_property
    def shares(self) -> Floats:
        """(K,): each action's share of the weight."""
        return total_by(self.action, self.weight, self.actions) / float(self.weight.sum())

    @cached_property
    def by_action(self) -> list[slice]:
        """The rows of each action."""
        return [slice(*ends) for ends in pairwise(self.action.searchsorted(np.arange(self.actions + 1)).tolist())]

    def blocks(self, action: int) -> Iterator[slice]:
        """An action's rows, in short runs."""
        rows = self.by_action[action]
        return (slice(start, min(start + _BLOCK, rows.stop)) for start in range(rows.start, rows.stop, _BLOCK))

    def table(self, model: Model) -> Floats:
        """(n, K): a model's outputs."""
        blocks = [block for action in range(self.actions) for block in self.blocks(action)]
        return np.vstack(list(mapper(len(self) > 8 * _BLOCK)(lambda block: model(self.inputs[block]), blocks)))

    def own(self, table: Floats) -> Floats:
        """Each row's entry for its own action, from an (n, K) table."""
        return np.asarray(table[np.arange(len(self)), self.action])


def _balancing_weights(batch: Batch) -> Floats:
    """h(x) / p, under which every action sees the same contexts, whatever the function h.

    Where the probability μ of every action is known, h = 1 / Σ_a (1 / μ(a | x)) gives the least variance (Li and Li
    2019, Propensity score weighting for causal inference with multiple treatments). With two actions the weight is
    then 1 − p, and the fit is that of the R-learner. Otherwise h is 1 over the number of actions on offer.
    """
    offered = len(batch.actions) if batch.candidates is None else batch.candidates.counts
    if batch.logging is not None:
        inverse = np.divide(1, batch.logging, out=np.zeros_like(batch.logging), where=batch.logging > 0)
        weight = 1 / inverse.sum(axis=1) / batch.propensity
    elif len(batch.actions) == 2 and batch.propensity.max() < 1:
        weight = 1 - batch.propensity
    else:
        weight = 1 / batch.propensity / offered
    count = len(batch.actions)
    means = total_by(batch.action, weight, count) / np.maximum(total_by(batch.action, None, count), 1)
    return np.asarray(np.minimum(weight, _MAX_WEIGHT * means[batch.action]) * batch.row_weight)


def _effective(weight: Floats, action: Ints, reward: Floats, actions: int) -> Floats:
    """w · Σ w e² / Σ w² e² within each action, where e is the reward less its mean.

    A weighted mean then has the variance that a likelihood with these weights claims for it.
    """
    noise = (reward - np.average(reward, weights=weight)) ** 2 + 1e-30
    return np.asarray(
        weight * (total_by(action, weight * noise, actions) / total_by(action, weight**2 * noise, actions))[action]
    )
