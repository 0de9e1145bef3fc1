"""What `learn` hands to the user and a policy file holds."""

import os
from dataclasses import dataclass
from operator import add
from typing import Any

import polars as pl

from offbandit.errors import InputError, listing
from offbandit.findings import Notice
from offbandit.logs.batch import Batch
from offbandit.logs.log import Log
from offbandit.policies import rules
from offbandit.policies.base import require_columns
from offbandit.policies.contexts import Contexts
from offbandit.policies.distributions import ActionDistribution
from offbandit.policies.file_format import FileFormat
from offbandit.policies.fingerprint import TrainingFingerprint
from offbandit.policies.learned import LearnedPolicy, PolicyWrapper, RestrictedPolicy
from offbandit.policies.models import ensure
from offbandit.policies.partitions import PartitionPolicy
from offbandit.policies.predictor import Predictor, TrainingRecord, no_gains
from offbandit.policies.scoring import LearnedScorer
from offbandit.policies.shift import ShiftCheck, TrainingInput


@dataclass(frozen=True, eq=False, repr=False)
class TrainedPolicy(PolicyWrapper):
    """A learned policy with a record of its training rows, so that it is not scored on them or fed unlike ones."""

    name: str  # of its class
    policy: LearnedPolicy | LearnedScorer | RestrictedPolicy
    available: str | None  # the column that listed the available actions
    text_columns: tuple[str, ...]  # those that it reads and that held text, so 007 is not 7
    fingerprint: TrainingFingerprint
    training_inputs: tuple[TrainingInput, ...]

    @property
    def ranks(self) -> bool:
        return self.policy.ranks

    def __repr__(self) -> str:
        return f"<policy {self.name}: {len(self.policy.actions):,} actions, reads {listing(self.columns) or 'zeros'}>"

    def choose(self, batch: Batch) -> ActionDistribution:
        return self.policy.choose(batch)

    def without_training_rows(self, log: Log) -> tuple[Log, list[Notice]]:
        check, shifted = self.shift_check, []
        if check and self.columns:
            shifted = check.notices(log.fold_context(self.columns, check.count, add), log.roles.allow_unseen)
        log, earlier = self.policy.without_training_rows(log)
        log, notices = self.fingerprint.without_training_rows(log)
        return log, list(dict.fromkeys([*shifted, *earlier, *notices]))

    @property
    def shift_check(self) -> ShiftCheck | None:
        """The check for unseen values. None for the user's own rule or column, which has no training values."""
        inner = self.policy.policy if isinstance(self.policy, RestrictedPolicy) else self.policy
        if isinstance(inner, LearnedPolicy | LearnedScorer):
            return ShiftCheck(inner, {each.name: each for each in self.training_inputs}, self.text_columns)
        return inner.shift_check if isinstance(inner, TrainedPolicy) else None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a policy file, which `evaluate`, `predict` and `load_policy` take."""
        FILE_FORMAT.write(self, path)

    def predict(self, table: Any, **options: Any) -> pl.DataFrame:
        """An `action` and its `propensity` for each row of a frame or file. It takes `offbandit.predict`'s options."""
        contexts, options = Contexts.among(table, options)
        return self.predictor(contexts, **options).collect()

    def predictor(self, contexts: Contexts, **options: Any) -> Predictor:
        """A run over this table, whose roles default to those of training."""
        scorer = self.policy if isinstance(self.policy, LearnedScorer) else None
        described = {"action_id": scorer.action_id, "action_features": scorer.lists} if scorer else {}
        training = TrainingRecord(
            self.policy.actions, scorer, self.fingerprint.hasher.read, self.shift_check, self.gains
        )
        require_columns(self, contexts.columns, self.name)
        contexts = contexts.as_in_training(self.text_columns, available=self.available, **described)
        return Predictor.on(self, self.name, contexts, training, **options)

    def gains(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The estimated gain of each action on each row, which `predict` appends when it is asked for `scores`."""
        raise no_gains(self.name)

    def rules(self) -> list[tuple[str, Any]]:
        """Each leaf's condition and action."""
        if not isinstance(policy := self.policy, PartitionPolicy):
            raise InputError("Only a constant, a tree or a table has rules. Learn one with `classes='tree'`.")
        return [(rules.rule(policy, leaf), rules.played(policy, leaf)) for leaf in range(len(policy.plays))]

    def to_sql(self) -> str:
        """The policy as one SQL expression over a row."""
        return rules.as_sql(self.policy)


def _validate(policy: TrainedPolicy) -> None:
    read = {*policy.text_columns, *policy.fingerprint.hasher.columns("place")}
    ensure(read <= set(policy.columns), "it remembers columns that it does not read")


FILE_FORMAT = FileFormat(TrainedPolicy, _validate)


def read_policy(path: str | os.PathLike[str]) -> TrainedPolicy:
    """Open a policy file. It holds only data, so this runs no code from it."""
    return FILE_FORMAT.read(path)


def is_storable(policy: Any) -> bool:
    """Whether a policy file could hold this policy or model."""
    return FILE_FORMAT.can_store(policy)
