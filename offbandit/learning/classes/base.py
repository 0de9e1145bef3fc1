"""The interface of every policy class."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from offbandit.arrays import Bools, Floats
from offbandit.errors import InputError
from offbandit.findings import Notice, Record
from offbandit.learning.rows import ScoredBatch, TrainingRows, design_of_batch
from offbandit.logs.actions import MAX_OFFERED, Positions
from offbandit.logs.batch import Batch
from offbandit.logs.log import Log
from offbandit.logs.roles import no_features
from offbandit.policies.base import Policy
from offbandit.policies.learned import Argmax
from offbandit.policies.partitions import Tree
from offbandit.specs import Setting

Members = Mapping[str, "Policy | PolicyClass"]  # of a finite class, by name; a class among them is fitted first
ClassParser = Callable[..., "PolicyClass"]  # `parse_class`, handed to the classes that are made of other classes


@dataclass(frozen=True)
class Scope:
    """The columns that a class may read, and the seed of its random choices."""

    features: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()  # features that are categories even if they hold numbers
    candidates: tuple[str, ...] = ()  # further columns that `by=` may name
    seed: int = 0
    action_features: tuple[str, ...] = ()
    lists: tuple[str, ...] = ()  # the column of candidates, if there is one
    needs_scorer: str | None = None  # why no other class can serve this log
    position: str | None = None
    slot_feature: tuple[str, ...] = ()

    @classmethod
    def of(cls, log: Log, seed: int = 0) -> "Scope":
        """The context that the log's roles declare."""
        roles, others = log.roles, tuple(log.roles.candidates(log.columns))
        reason = None
        if roles.click_model or roles.position:
            reason = "could show one item in several slots of a page"
        elif roles.available and isinstance(log.actions, Positions):
            reason = f"needs a fixed set of actions, and this log offers over {MAX_OFFERED:,}, a few in each row"
        described = log.action_features, log.catalogue.columns, reason, roles.position, log.slot_feature
        return cls(roles.context, roles.categories, others, seed, *described)

    def require_features(self, needer: str) -> None:
        """Refuse to go on without features. `needer` starts the message, as in "Class tree"."""
        if not self.features:
            raise no_features(needer, self.candidates)


@dataclass(frozen=True)
class ClassSpec:
    """A parsed spec, with everything else that a class may be built from."""

    text: str  # as typed: "tree:depth=1"
    key: str  # in the registry: "tree"
    settings: dict[str, Any]  # validated, with the defaults filled in
    scope: Scope
    members: Members
    parse: ClassParser


@dataclass(frozen=True)
class Fitted:
    """A learned policy, and what the report and the certificate need to know of how it was found."""

    policy: Policy
    policy_class: "PolicyClass"  # after a choice among classes, the one that was chosen
    log_size: float | None = None  # ln|Π|, if the policy is the exact argmax over a finite Π
    notices: tuple[Notice, ...] = ()
    tried: tuple[Record, ...] = ()  # each candidate's score, if there was a choice
    selection_rows: Callable[[Batch], Bools] | None = None  # the rows of the argmax, if the others fitted the members
    constant: Tree | None = None  # the best constant policy on the same rows, if the search found it on the way
    sampled: int | None = None  # the number of rows that it learned from, if it read only the sample
    reward_model: Argmax | None = None  # whose outputs estimate each action's reward, if the search fitted one


@dataclass(frozen=True)
class PolicyClass(ABC):
    """A set of policies Π, with a way to find the one with the highest total score.

    A subclass declares `settings`, has a field for each, and implements `learn`. Its docstring gives its parameters,
    its objective, how it is searched, and its source.
    """

    name: str  # the spec as typed
    scope: Scope

    settings: ClassVar[Mapping[str, Setting]] = {}
    gives_rules: ClassVar[bool] = False  # its policies are trees or tables, which can be printed and exported as SQL
    reads_scores: ClassVar[bool] = True  # False if the logged rewards are all that it needs
    takes_members: ClassVar[bool] = False  # it uses the policies that the user lists
    favours_rare_rewards: ClassVar[bool] = False  # its sample of a long log should, and be weighted back
    memorises: ClassVar[bool] = False  # its policies may play otherwise on their training rows than on new ones
    ignores_row_offsets: ClassVar[bool] = True  # a number added to all the scores of a row never changes the policy

    @classmethod
    def from_spec(cls, spec: ClassSpec) -> "PolicyClass":
        """Build the class. By default it needs features, and each setting is passed to the field of its name."""
        spec.scope.require_features(f"Class {spec.key}")
        return cls(spec.text, spec.scope, **spec.settings)

    @abstractmethod
    def learn(self, rows: TrainingRows) -> Fitted:
        """Find the best policy for these rows and their scores."""

    def fit(self, batch: Batch, scores: Floats) -> Policy:
        """`learn` for a batch in memory, which must not be empty. `scores` is (n, K), and higher is better.

        Rows count by their sample weight. Only actions whose reward the batch shows are played.
        """
        return self.learn(TrainingRows(ScoredBatch(batch, scores, design_of_batch(batch)))).policy

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that the search, and the policies that it finds, read from a batch's frame."""
        return self.scope.features

    @property
    def inputs(self) -> tuple[str, ...]:
        """Those of `columns` that must have been known before the action."""
        return self.columns

    def log_size(self, batch: Batch) -> float | None:
        """ln|Π| for these contexts and actions, or None if the class is infinite. It must not read the rewards."""
        return None

    def suits(self, batch: Batch) -> bool:
        """Whether `auto` should try this class: the batch has enough rows for it, and the search is affordable."""
        return True

    def require_storable(self) -> None:  # noqa: B027 - most classes are
        """Refuse, before any fitting, if a policy file could not hold the result."""

    def with_rules(self) -> "PolicyClass":
        """The part of this class whose policies are trees or tables. It is refused, before any fitting, if none is."""
        if not self.gives_rules:
            raise InputError(
                f"`sql` needs a class that gives rules, and {self.name} does not. "
                "Use `classes='tree'` or `classes='table'`."
            )
        return self
