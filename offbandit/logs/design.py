"""How a log's rewards were revealed: by a logging policy whose propensities are known or estimated, or in full."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from offbandit.arrays import Bools, Floats, Hashes, Ints, total_by
from offbandit.estimators import doubly_robust
from offbandit.logs.batch import Batch
from offbandit.logs.hashing import quick_hashes
from offbandit.logs.roles import Roles, unique


@dataclass(frozen=True)
class Design(ABC):
    """What differs between the kinds of log. Other code asks `log.design`, and not the roles."""

    has_logging_policy: ClassVar[bool] = True  # each row shows one action, which a policy drew
    states_propensities: ClassVar[bool] = True  # they are a claim of the log's, so the rows can contradict them
    needs_reward_model: ClassVar[bool] = False  # importance weights alone would give too narrow an interval
    default_baseline: ClassVar[str] = "logged"

    @abstractmethod
    def observed(self, batch: Batch, metric: str) -> Floats:
        """Every value of a metric that the batch shows: (n,) for the logged actions, or (n, K) for all."""

    @abstractmethod
    def observed_actions(self, batch: Batch) -> Bools:
        """(K,): the actions whose reward the batch shows in some row."""

    @abstractmethod
    def by_row(self, batch: Batch, of_action: Floats) -> Floats:
        """A number for each action, laid out like `observed`."""

    @abstractmethod
    def score_matrix(self, batch: Batch, observed: Floats, predicted: Floats) -> Floats:
        """(n, K): an unbiased estimate of each action's reward in each row, from `observed` and (n, K) predictions."""

    @abstractmethod
    def action_totals(self, batch: Batch, metric: str) -> Floats:
        """(K,): for each action, the sum of its observed values of a metric, weighted by the sample weights."""

    @abstractmethod
    def feedback_summary(self, batch: Batch, roles: Roles, rows: Ints) -> tuple[Hashes, Floats]:
        """For some rows, a hash of the action and one number for the rewards. Copies of a row agree in both."""

    def propensity_inputs(self, roles: Roles) -> tuple[str, ...]:
        """The columns that a model of the propensities reads."""
        return ()


class KnownPropensities(Design):
    """The usual log: one action in each row, with the probability that it was drawn with."""

    def observed(self, batch: Batch, metric: str) -> Floats:
        return batch.metrics[metric]

    def observed_actions(self, batch: Batch) -> Bools:
        return total_by(batch.action, None, len(batch.actions)) > 0

    def by_row(self, batch: Batch, of_action: Floats) -> Floats:
        return of_action.take(batch.action)

    def score_matrix(self, batch: Batch, observed: Floats, predicted: Floats) -> Floats:
        """The doubly robust score of each constant policy. `predicted` is overwritten."""
        logged = np.arange(len(batch)), batch.action
        q = predicted[logged]
        predicted[logged] = doubly_robust(1 / batch.propensity, observed, q, q)
        return predicted

    def action_totals(self, batch: Batch, metric: str) -> Floats:
        values, weight = batch.metrics[metric], batch.sample_weight
        return total_by(batch.action, values if weight is None else values * weight, len(batch.actions))

    def feedback_summary(self, batch: Batch, roles: Roles, rows: Ints) -> tuple[Hashes, Floats]:
        # The label is hashed, and not its index, since each batch of a survey has its own action set.
        return quick_hashes([batch.frame[str(roles.action)]], rows), batch.reward[rows]


class EstimatedPropensities(KnownPropensities):
    """The propensities come from a model of the features. A reward model cancels their error to first order."""

    states_propensities = False
    needs_reward_model = True

    def propensity_inputs(self, roles: Roles) -> tuple[str, ...]:
        return unique([*roles.context, *roles.groups])


class FullInformation(Design):
    """Each row shows every action's reward, as in a labelled data set. Nothing needs to be weighted."""

    has_logging_policy = False
    states_propensities = False
    default_baseline = "uniform"

    def observed(self, batch: Batch, metric: str) -> Floats:
        assert batch.rewards is not None
        return batch.tables.get(metric, batch.rewards)

    def observed_actions(self, batch: Batch) -> Bools:
        return np.ones(len(batch.actions), dtype=bool)

    def by_row(self, batch: Batch, of_action: Floats) -> Floats:
        return of_action

    def score_matrix(self, batch: Batch, observed: Floats, predicted: Floats) -> Floats:
        return observed

    def action_totals(self, batch: Batch, metric: str) -> Floats:
        return np.asarray(batch.row_weight @ self.observed(batch, metric))

    def feedback_summary(self, batch: Batch, roles: Roles, rows: Ints) -> tuple[Hashes, Floats]:
        factors = np.sqrt(np.arange(len(batch.actions)) + np.pi)  # irrational, so unequal rows get unequal sums
        return np.zeros(len(rows), np.uint64), self.observed(batch, roles.outcome)[rows] @ factors


def design_of(roles: Roles) -> Design:
    """The design that these roles describe."""
    if roles.rewards is not None:
        return FullInformation()
    return EstimatedPropensities() if roles.propensity == "estimate" else KnownPropensities()
