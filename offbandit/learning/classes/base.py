"""The interface of every policy class."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from offbandit.arrays import Floats
from offbandit.errors import InputError, listing
from offbandit.findings import Notice
from offbandit.learning.rows import Rows, Scored
from offbandit.logs.batch import Batch
from offbandit.logs.log import Log
from offbandit.policies.base import Policy


@dataclass(frozen=True)
class Scope:
    """What a class may read."""

    features: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    candidates: tuple[str, ...] = ()  # further columns that `by=` may name
    seed: int = 0

    @classmethod
    def of(cls, log: Log, seed: int = 0) -> "Scope":
        return cls(log.roles.context, log.roles.categories, tuple(log.roles.candidates(log.columns)), seed)

    def require_features(self, needer: str) -> None:
        if not self.features:
            raise InputError(
                f"{needer} needs the context. Name it with --features, choosing only columns known before the action. "
                f"Candidates: {listing(self.candidates, 30) or 'none'}."
            )


@dataclass(frozen=True)
class Fitted:
    policy: Policy
    log_size: float | None = None  # ln|Π|, if the policy is the exact argmax over a finite Π
    notices: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class PolicyClass(ABC):
    name: str  # as typed
    scope: Scope

    @property
    def columns(self) -> tuple[str, ...]:
        """What `fit`, and the policies that it gives, read from a batch's frame."""
        return self.scope.features

    @property
    def streams(self) -> bool:
        """Whether it learns from every row of a stream, and not only from the sample."""
        return False

    def log_size(self, batch: Batch) -> float | None:
        """ln|Π| for these contexts and actions, or None if the class is infinite. Rewards are not read."""
        return None

    def fit(self, batch: Batch, scores: Floats) -> Policy:
        """The policy with the highest total of `scores`, which is (rows, actions), on a batch that is not empty.

        Rows count by their sample weight. Unless `batch.rewards` is set, only actions in `batch.action` are played.
        """
        return self.learn(Rows(Scored(batch, scores))).policy

    @abstractmethod
    def learn(self, rows: Rows) -> Fitted: ...

    def require_storable(self) -> None:  # noqa: B027 - most classes are
        """Refuse, before any fitting, if a policy file could not hold the result."""
