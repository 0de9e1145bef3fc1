"""The best of a list of policies."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from offbandit.arrays import Floats
from offbandit.learning.classes.base import Fitted, PolicyClass
from offbandit.learning.rows import Rows, Scored
from offbandit.logs.batch import Batch
from offbandit.logs.roles import unique
from offbandit.policies.base import Policy


@dataclass(frozen=True)
class Finite(PolicyClass):
    policies: Mapping[str, Policy]

    @property
    def columns(self) -> tuple[str, ...]:
        return unique(column for policy in self.policies.values() for column in policy.columns)

    def log_size(self, batch: Batch) -> float:
        return math.log(len(self.policies))

    def learn(self, rows: Rows) -> Fitted:
        policies, order = list(self.policies.values()), rows.order

        def earned(part: Scored) -> Floats:
            earnings = part.earnings(order)
            return np.array([policy.choose(part.batch).average(earnings).sum() for policy in policies])

        return Fitted(policies[int(rows.fold(earned).argmax())], math.log(len(policies)))
