"""The base of the classes that fit a model f, and play argmax_a f(x)[a]; and two reductions to supervised learning."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from offbandit.arrays import Floats, Ints
from offbandit.errors import InputError
from offbandit.learning.classes.base import Fitted, PolicyClass
from offbandit.learning.classes.constant import ConstantClass
from offbandit.learning.rows import ScoredBatch, TrainingRows
from offbandit.logs.batch import Batch
from offbandit.logs.features import Encoder
from offbandit.policies.learned import Argmax
from offbandit.policies.models import LinearLayer, Model, Singles, model_inputs

MAX_INPUTS = 25_000  # with one for each level of a category
MAX_INPUT_VALUES = 1 << 26  # rows times inputs: 256 MB in single precision. Beyond this, the rows are sampled


@dataclass(frozen=True)
class ModelBasedClass(PolicyClass):
    """A class whose policy is the argmax of a model's outputs. It learns from the rows in memory only."""

    predicts_rewards: ClassVar[bool] = False  # the outputs estimate the rewards, up to a number for each row
    memorises = True

    @abstractmethod
    def fit_model(self, rows: ScoredBatch, encoder: Encoder) -> tuple[Model, Ints] | None:
        """The fitted model, and the action of each of its outputs. None means that the best constant should be played.

        `model_inputs(encoder, frame)` gives the model's inputs. At least two actions have been observed.
        """

    def encoder(self, batch: Batch) -> Encoder:
        """How the features become inputs: numbers are standardised, and categories one-hot."""
        return Encoder.fit(batch.frame, self.scope.features, self.scope.categorical)

    def suits(self, batch: Batch) -> bool:
        return self.encoder(batch).width <= MAX_INPUTS

    def learn(self, rows: TrainingRows) -> Fitted:
        sample = rows.sample
        if (width := (encoder := self.encoder(sample.batch)).width) > MAX_INPUTS:
            raise InputError(
                f"Class {self.name} would read {width:,} inputs, one for each number and each level of a category, "
                f"and the limit is {MAX_INPUTS:,}. Name fewer features."
            )
        if width * len(sample) > MAX_INPUT_VALUES:
            sample = sample.take(sample.batch.draw(self.scope.seed, "wide") < MAX_INPUT_VALUES / width / len(sample))
        found = self.fit_model(sample, encoder) if width and sample.observed_actions.sum() > 1 else None
        constant = ConstantClass(self.name, self.scope).learn(TrainingRows(sample))
        logged = np.flatnonzero(sample.observed_actions)
        means = LinearLayer(np.zeros((width, len(logged))), sample.means[logged]), logged
        argmax = Argmax(sample.batch.actions, rows.order, encoder, *(found or means))
        fitted = Fitted(argmax if found else constant.policy, self, constant=constant.constant, sampled=len(sample))
        return replace(fitted, reward_model=argmax) if self.predicts_rewards else fitted


def classification_weights(rows: ScoredBatch) -> Floats:
    """(n, K): the weight of action a as a label of row i, g[i, a] = w_i (Γ[i, a] − min_b Γ[i, b]).

    Subtracting a number from a whole row changes no policy's rank, and it makes the weights non-negative. So the
    classifier with the highest weighted accuracy is the policy with the highest total score. Actions that were never
    observed get no weight.

    If action a is on offer in a share s of the rows and has the mean score m there, Γ is first replaced by
    m + (Γ − m) / s where a is on offer, and by m elsewhere. Otherwise a classifier would take a rare action for a bad
    one.
    """
    scores, observed = rows.scores, rows.observed_actions
    if rows.batch.available is not None:
        share = np.maximum(np.average(rows.offered, axis=0, weights=rows.weight), 1e-12)
        scores = rows.means + rows.offered * (scores - rows.means) / share
    return np.asarray((scores - scores[:, observed].min(axis=1, keepdims=True)) * observed * rows.weight[:, None])


class DirectionExamples(NamedTuple):
    """Weighted examples for a regressor with an output for each observed action."""

    inputs: Singles  # (examples, inputs)
    labels: Floats  # (examples, outputs), each of length 1
    weight: Floats  # (examples,), with mean 1
    actions: Ints  # of the outputs


def direction_examples(rows: ScoredBatch, encoder: Encoder) -> DirectionExamples | None:
    """One example for each row, however many actions there are; or None if no row prefers any action.

    Let c_i be row i's `classification_weights` less their mean. The example has the weight |c_i| and the label
    u_i = c_i / |c_i|. The weighted mean label of any set of rows is then proportional to Σ c_i, so its largest entry
    belongs to the action with the highest total score.
    """
    weights = classification_weights(rows)[:, actions := np.flatnonzero(rows.observed_actions)]
    length = np.linalg.norm(centred := weights - weights.mean(axis=1, keepdims=True), axis=1)
    if not len(row := np.flatnonzero(length)):
        return None
    inputs, length = model_inputs(encoder, rows.batch.frame.select(encoder.columns)[row]), length[row]
    return DirectionExamples(inputs, centred[row] / length[:, None], length / length.mean(), actions)
