"""What `learn` hands to the user and a policy file holds."""

import os
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any

import polars as pl

from offbandit.errors import InputError, listing
from offbandit.findings import Notice
from offbandit.logs.batch import Batch
from offbandit.logs.log import Log
from offbandit.logs.roles import unique
from offbandit.policies import rules
from offbandit.policies.base import Policy, require_columns
from offbandit.policies.contexts import Contexts
from offbandit.policies.distributions import ActionDistribution
from offbandit.policies.file_format import POLICY_FILE, TYPES, FileFormat
from offbandit.policies.fingerprint import TrainingFingerprint
from offbandit.policies.learned import Argmax, LearnedPolicy, PolicyWrapper, RestrictedPolicy
from offbandit.policies.models import ensure
from offbandit.policies.partitions import PartitionPolicy
from offbandit.policies.predictor import Predictor, TrainingRecord
from offbandit.policies.scoring import LearnedScorer
from offbandit.policies.shift import ShiftCheck, TrainingInput
from offbandit.policies.targeting import Gains, Mixture, leading, leaf_actions, shared_partition


@dataclass(frozen=True, eq=False, repr=False)
class TrainedPolicy(PolicyWrapper):
    """A learned policy with a record of its training rows, so that it is not scored on them or fed unlike ones."""

    name: str  # of its class
    policy: LearnedPolicy | LearnedScorer | RestrictedPolicy | Mixture
    available: str | None  # the column that listed the available actions
    text_columns: tuple[str, ...]  # those that it reads and that held text, so 007 is not 7
    fingerprint: TrainingFingerprint
    training_inputs: tuple[TrainingInput, ...]
    gains: Gains | None  # None if its class estimates no rewards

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
        return self._check_of(leading(self.policy))

    def _check_of(self, policy: Policy) -> ShiftCheck | None:
        inner = policy.policy if isinstance(policy, RestrictedPolicy) else policy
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
        own, columns = leading(self.policy), self.columns
        scorer = own if isinstance(own, LearnedScorer) else None
        described = {"action_id": scorer.action_id, "action_features": scorer.lists} if scorer else {}
        training = TrainingRecord(own.actions, scorer, self.fingerprint.hasher.read, self.shift_check)
        if options.get("scores") and (gains := self.gains):
            columns, check = unique([*columns, *gains.columns(own)]), self._check_of(gains.model or own)
            training = replace(training, check=check, gains=partial(gains.frame, own), gain_columns=columns)
        require_columns(columns, contexts.columns, self.name)
        text_columns = tuple(column for column in self.text_columns if column in columns)
        contexts = contexts.as_in_training(text_columns, available=self.available, **described)
        return Predictor.on(self, self.name, contexts, training, **options)

    def rules(self) -> list[tuple[str, Any]]:
        """Each leaf's condition and action. A leaf that draws its action has text such as "mail 25%, none 75%"."""
        if (partition := shared_partition(self.policy)) is None:
            raise InputError("Only a constant, a tree or a table has rules. Learn one with `classes='tree'`.")
        return [(rules.rule(partition, leaf), leaf_actions(self.policy, leaf)) for leaf in range(len(partition.plays))]

    def to_sql(self) -> str:
        """The policy as one SQL expression over a row."""
        if isinstance(self.policy, Mixture):
            raise InputError("This policy draws some actions at random, and SQL cannot. Learn it with `sql=FILE`.")
        return rules.as_sql(self.policy)


def _validate(policy: TrainedPolicy) -> None:
    own, gains = leading(policy.policy), policy.gains
    ensure(policy.available != "", "the column of offers has no name")
    ensure({*policy.fingerprint.hasher.columns("place")} <= {*policy.columns}, "it remembers columns that it lacks")
    ensure({*policy.text_columns} <= {*policy.columns, *(gains.columns(own) if gains else ())}, "a column is not read")
    if gains:
        source = gains.model or own
        shape = (len(source.plays), len(own.actions)) if isinstance(source, PartitionPolicy) else None
        is_whole = isinstance(source, Argmax) or (
            shape and gains.leaf_means is not None and gains.leaf_means.shape == shape
        )
        ensure(is_whole and source.actions == own.actions and 0 <= gains.control < len(own.actions), "wrong gains")


FILE_FORMAT = FileFormat(TrainedPolicy, POLICY_FILE, {"trained": TrainedPolicy} | TYPES, {TrainedPolicy: _validate})


def read_policy(path: str | os.PathLike[str]) -> TrainedPolicy:
    """Open a policy file. It holds only data, so this runs no code from it."""
    return FILE_FORMAT.read(path)


def is_storable(policy: Any) -> bool:
    """Whether a policy file could hold this policy or model."""
    return FILE_FORMAT.can_store(policy)
