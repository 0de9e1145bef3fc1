"""An unfitted scikit-learn estimator as a policy to evaluate.

In ordinary cross-fitting, each fold is played by a policy fitted on the others. The folds' errors are then correlated:
if two folds favour the same action by chance, each one's policy looks good on the other. That can make the variance up
to twice what an interval allows for. So the folds are put in order, and each is played by a policy fitted only on those
before it. The errors are then martingale differences, for which the intervals hold.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from offbandit.arrays import Ints
from offbandit.errors import InputError
from offbandit.findings import Notice
from offbandit.learning.classes import Scope, parse_class
from offbandit.learning.rows import TrainingRows
from offbandit.learning.scoring import Scorer, columns_scored, default_rows
from offbandit.logs.batch import Batch
from offbandit.logs.log import Log
from offbandit.policies.base import Policy
from offbandit.policies.distributions import ActionDistribution, Deterministic

FOLDS = 4  # the first cannot be evaluated, so more folds would waste fewer rows, at the cost of one more fit each


@dataclass(frozen=True, eq=False)
class CrossFitted(Policy):
    """Plays each fold of one log with the policy that was fitted on the folds before it."""

    name: str
    given: tuple[str, ...]
    policies: tuple[Policy, ...]  # for the folds after the first
    seed: int

    @property
    def columns(self) -> tuple[str, ...]:
        return self.given

    def choose(self, batch: Batch) -> ActionDistribution:
        action, fold = np.empty(len(batch), dtype=np.int64), _fold(batch, self.seed)
        if not fold.all():
            raise InputError(f"Policy {self.name} is not fitted. Fit it on other rows, or give it to learn as a class.")
        for number in np.unique(fold):
            distribution = self.policies[number - 1].choose(batch.take(fold == number))
            assert isinstance(distribution, Deterministic)
            action[fold == number] = distribution.action
        return Deterministic(action)

    def without_training_rows(self, log: Log) -> tuple[Log, list[Notice]]:
        seed = self.seed
        message = (
            f"{self.name} was not fitted, so it was cross-fitted: each of {FOLDS} folds is played by a copy fitted "
            "on the folds before it, and the first is left out of all results. The value is the mean over those "
            "copies; to get one policy to deploy, use learn."
        )
        return log.keep(lambda batch: _fold(batch, seed) > 0), [Notice("cross_fitted", message)]


def cross_fitted(model: Any, log: Log, seed: int) -> Policy:
    """Fit copies of an unfitted classifier or regressor on doubly robust scores, one for each fold but the first."""
    policy_class = parse_class(model, Scope.of(log, seed))
    sample = log.sample(default_rows(log), columns_scored(log, policy_class.columns), seed)
    fold = _fold(sample, seed)
    if len(np.unique(fold)) < FOLDS:
        raise InputError(f"The log is too short to cross-fit {policy_class.name}. Fit it on other rows first.")

    def fitted_before(number: int) -> Policy:
        earlier = sample.take(fold < number)
        scorer = Scorer.fit(log, log.reward, earlier, "dr", seed, len(earlier))
        return policy_class.learn(TrainingRows(scorer(earlier))).policy

    return CrossFitted(policy_class.name, policy_class.columns, tuple(map(fitted_before, range(1, FOLDS))), seed)


def _fold(batch: Batch, seed: int) -> Ints:
    return (batch.draw(seed, "cross-fit") * FOLDS).astype(np.int64)
