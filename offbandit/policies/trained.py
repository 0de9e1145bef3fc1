"""What `learn` hands to the user, and a policy file holds: a policy, with the memory of its training rows."""

import os
from dataclasses import dataclass
from typing import Any

import polars as pl

from offbandit.errors import InputError, listing
from offbandit.findings import Notice
from offbandit.logs.batch import Batch
from offbandit.logs.columns import is_text
from offbandit.logs.log import Log
from offbandit.policies import rules
from offbandit.policies.choice import Choice
from offbandit.policies.footprint import Footprint
from offbandit.policies.learned import Learned
from offbandit.policies.member import Member, Wrapper
from offbandit.policies.partitions import Partition


@dataclass(frozen=True, eq=False, repr=False)
class TrainedPolicy(Wrapper):
    name: str  # of its class
    policy: Learned | Member
    available: str | None  # the column that listed the actions on offer
    text_columns: tuple[str, ...]  # those that it reads and that held text, so 007 is not 7
    footprint: Footprint

    def __repr__(self) -> str:
        return f"<policy {self.name}: {len(self.policy.actions):,} actions, reads {listing(self.columns) or 'nothing'}>"

    def choose(self, batch: Batch) -> Choice:
        return self.policy.choose(batch)

    def unseen(self, log: Log) -> tuple[Log, list[Notice]]:
        log, earlier = self.policy.unseen(log)
        log, notices = self.footprint.unseen(log)
        schema = log.table(self.columns).schema
        if recast := [name for name in self.text_columns if not is_text(pl.Series(dtype=schema[name]))]:
            message = f"A policy learned {listing(map(repr, recast))} as text, and this log gives numbers"
            notices.append(Notice("recast", f"{message}. If their spelling matters, as in 007, give --categorical."))
        return log, earlier + notices

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a policy file, which `evaluate`, `predict` and `load_policy` take."""
        from offbandit.policies.files import write_policy

        write_policy(self, path)

    def predict(self, table: Any, **options: Any) -> pl.DataFrame:
        """An `action` and its `propensity` for each row of a frame or file. It takes `offbandit.predict`'s options."""
        from offbandit.policies.acting import Acting

        return pl.concat(Acting.on(self, table, **options).frames())

    def rules(self) -> list[tuple[str, Any]]:
        """Each leaf's condition and action."""
        if not isinstance(policy := self.policy, Partition):
            raise InputError("Only a constant, a tree or a table has rules. Learn one with --class tree.")
        return [(rules.rule(policy, leaf), rules.played(policy, leaf)) for leaf in range(len(policy.plays))]

    def to_sql(self) -> str:
        """The policy as one SQL expression over a row."""
        return rules.as_sql(self.policy)
