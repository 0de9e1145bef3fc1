"""One pass before the replay: what the fixed policies earn, and what the logger and the order of rows allow."""

from dataclasses import dataclass

import numpy as np

from offbandit.arrays import Floats, Ints, total_by
from offbandit.estimation.logger import CERTAIN, Logger
from offbandit.logs.batch import Batch
from offbandit.logs.outcomes import Outcome
from offbandit.online.advice import Experts, averages
from offbandit.online.replay.estimates import GROUPS, groups
from offbandit.policies.choice import Picks


@dataclass(frozen=True)
class Census:
    rows: int
    logged: Floats  # (2, groups): Σ r and Σ 1, by sample weight
    fixed: Floats  # (2, groups, constants + policies): Σ w r and Σ w
    least_chance: float  # of any action on offer, as far as the log shows it
    repeats: float  # Σ 1[the action is the previous row's] / p
    rises: int  # rows whose reward is above the previous row's
    falls: int

    def __add__(self, other: "Census") -> "Census":
        return Census(
            self.rows + other.rows,
            self.logged + other.logged,
            self.fixed + other.fixed,
            min(self.least_chance, other.least_chance),
            self.repeats + other.repeats,
            self.rises + other.rises,
            self.falls + other.falls,
        )

    @property
    def weight(self) -> float:
        return float(self.logged[1].sum())


@dataclass(frozen=True)
class Counter:
    outcome: Outcome
    logger: Logger
    policies: Experts

    def __call__(self, batch: Batch) -> Census:
        group, reward, weight = groups(batch), self.outcome.utility(batch.reward), batch.sample_weight
        inverse = (1.0 if weight is None else weight) / batch.propensity
        earned = reward if weight is None else reward * weight
        return Census(
            rows=len(batch),
            logged=np.array([total_by(group, earned, GROUPS), total_by(group, weight, GROUPS)]),
            fixed=self._fixed(batch, group, reward, inverse),
            least_chance=self._least_chance(batch),
            repeats=float(inverse[1:] @ (batch.action[1:] == batch.action[:-1])),
            rises=int(np.count_nonzero(reward[1:] > reward[:-1])),
            falls=int(np.count_nonzero(reward[1:] < reward[:-1])),
        )

    def _fixed(self, batch: Batch, group: Ints, reward: Floats, inverse: Floats) -> Floats:
        actions = len(batch.actions)
        if batch.available is None and batch.rewards is None and not self.policies.policies:
            cell = group * actions + batch.action
            return np.array([total_by(cell, x, GROUPS * actions) for x in (inverse * reward, inverse)]).reshape(
                2, GROUPS, -1
            )
        if batch.rewards is None:
            weights = Picks(batch.action).table(actions) * inverse[:, None]
            tables = [weights * reward[:, None], weights]
        else:
            tables = [self.outcome.utility(batch.rewards) * inverse[:, None], np.tile(inverse[:, None], actions)]
        advice = self.policies(batch)
        tables = [np.hstack([_of_constants(table, batch), averages(advice, table)]) for table in tables]
        cell = (group[:, None] * (width := tables[0].shape[1]) + np.arange(width)).ravel()
        return np.array([total_by(cell, table.ravel(), GROUPS * width) for table in tables]).reshape(2, GROUPS, -1)

    def _least_chance(self, batch: Batch) -> float:
        if batch.rewards is not None:
            return 1.0
        offered = True if batch.available is None else batch.available
        if (table := self.logger.table(batch)) is not None:
            table = table if batch.available is None else np.broadcast_to(table, batch.available.shape)
            return float(table.min(initial=1.0, where=offered))
        choices = len(batch.actions) if batch.available is None else batch.available.sum(axis=1)
        forced = self.logger.sometimes_certain and ((batch.propensity >= CERTAIN) & (choices > 1)).any()
        return 0.0 if forced else float(batch.propensity.min())


def _of_constants(table: Floats, batch: Batch) -> Floats:
    """A constant action that is not on offer stands for any that is."""
    if batch.available is None:
        return table
    return np.where(batch.available, table, (table.sum(axis=1) / batch.available.sum(axis=1))[:, None])
