"""The bandit problem that algorithms are built for: a log's actions and contexts, and the user's policies."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from offbandit.arrays import Bools
from offbandit.errors import InputError
from offbandit.findings import Notice
from offbandit.learning.classes import PolicyClass, Scope, parse_class
from offbandit.learning.classes.constant import ConstantClass
from offbandit.learning.classes.finite import FiniteClass
from offbandit.learning.classes.table import TableClass
from offbandit.logs.actions import Actions, Cells
from offbandit.logs.batch import Batch
from offbandit.logs.catalogue import ID, Catalogue, pair_encoder
from offbandit.logs.columns import require_column
from offbandit.logs.features import Encoder
from offbandit.logs.log import Log
from offbandit.logs.roles import unique
from offbandit.logs.survey import Outcome
from offbandit.online.experts import Experts
from offbandit.online.representations import (
    NO_CONTEXT,
    Discretisation,
    DistinctContexts,
    FeatureVectors,
    PairFeatures,
    Representation,
)
from offbandit.policies.base import Constant, Policy
from offbandit.policies.specs import parse_policies

SAMPLE_ROWS = 50_000  # the contexts from which features are scaled and other settings are worked out
_SAMPLE_PAIRS = 200_000
MAX_ACTIONS = 10_000
MAX_EXPERTS = 10_000


Measurement = TypeVar("Measurement")


@dataclass(frozen=True)
class ProblemFacts:
    """What is stated about a problem, as plain data that a file can hold."""

    actions: Actions
    outcome: Outcome  # the range of the reward
    scope: Scope  # the features, and the seed for the sample of contexts and for classes that draw at random
    catalogue: Catalogue
    models_pairs: bool  # as `Log` has it
    default_class: str  # the spec of the policy class for algorithms that name none
    lipschitz: float | None  # the Lipschitz constant of the mean reward if known, with reward and action in [0, 1]


@dataclass
class BanditProblem:
    """All that an algorithm may know before its first round. It never reads an action's rewards from here.

    What is measured on the log is kept. So algorithms that ask for the same representation share its computation, and a
    saved algorithm can be built again without the log.

    Attributes:
        facts: the actions, the range of the reward and the names of the features.
        policies: the user's policies by name. They are the experts, and the members of the class `finite`.
        source: the log whose contexts are measured; None for a problem that was read from a file.
        measurements: by name; see `measured`.
    """

    facts: ProblemFacts
    policies: dict[str, Policy]
    source: Log | None
    measurements: dict[str, Any] = field(default_factory=dict)
    _sample: Batch | None = None

    @classmethod
    def of(
        cls, log: Log, policies: dict[str, Policy], default_class: str | None, seed: int, lipschitz: float | None = None
    ) -> "BanditProblem":
        """The problem of a log. `lipschitz` is on the scale [0, 1], and by default is as the log's roles declare it."""
        roles, scope, actions = log.roles, Scope.of(log, seed), log.actions
        scope = replace(scope, needs_scorer=None) if roles.position else scope  # each slot is a round here
        usual = "finite" if policies else "tree:depth=2" if roles.features else "constant"
        if roles.lipschitz and isinstance(actions, Cells):
            lipschitz = _scaled(roles.lipschitz, actions, log.reward)
        stated = actions, log.reward, scope, log.catalogue, log.models_pairs, default_class or usual, lipschitz
        return cls(ProblemFacts(*stated), policies, log)

    def __post_init__(self) -> None:
        if self.actions > MAX_ACTIONS:
            raise InputError(f"There are {self.actions:,} actions, and the limit here is {MAX_ACTIONS:,}. Group them.")
        if len(self.policies) > MAX_EXPERTS:
            raise InputError(f"There are {len(self.policies):,} policies, and the limit is {MAX_EXPERTS:,}.")

    @property
    def log(self) -> Log:
        if self.source is None:
            raise InputError("The file does not hold what this algorithm needs. Give the spec that it was saved with.")
        return self.source

    @property
    def actions(self) -> int:
        return len(self.facts.actions)

    @property
    def lipschitz(self) -> float | None:
        return self.facts.lipschitz

    @property
    def constants(self) -> dict[str, Policy]:
        """The policies that always play one action, by name."""
        return {f"constant:{label}": Constant(label) for label in self.facts.actions.labels}

    @cached_property
    def experts(self) -> Experts:
        """The policies given, or else every constant action."""
        return Experts(self.policies or self.constants, self.actions)

    def sample(self, columns: Iterable[str]) -> Batch:
        """A random sample of rows with at least these columns. The log is read again only for a new column."""
        held = [] if self._sample is None else self._sample.frame.columns
        if self._sample is None or not set(columns := tuple(columns)) <= set(held):
            self._sample = self.log.sample(SAMPLE_ROWS, unique([*held, *columns]), self.facts.scope.seed)
        return self._sample

    def measured(self, name: str, kind: type[Measurement], measure: Callable[[], Measurement]) -> Measurement:
        """What `measure` finds on the log. It is called only if nothing of this name and type is known."""
        if not isinstance(found := self.measurements.get(name), kind):
            found = self.measurements[name] = measure()
        return found

    def distinct_contexts(self, by: Iterable[str]) -> Discretisation:
        """A cell for each distinct value of the columns `by`, or a single cell if there are none."""

        def measure() -> DistinctContexts:
            columns = unique(require_column(column, self.log.columns, "by=") for column in by)
            self.log.roles.refuse_outcomes(columns, self.log.columns, "by=")
            return DistinctContexts.of(self.log, columns)

        by = tuple(by)
        return self.measured(f"values of {'+'.join(by)}", DistinctContexts, measure) if by else NO_CONTEXT

    def features(self, needer: str) -> FeatureVectors:
        """The log's features as vectors. If it has none, the error says that `needer` needs them."""
        if self.source is not None:
            self.source.require_features(needer)
        return self._features

    @cached_property
    def pair_features(self) -> PairFeatures:
        """The products of the context's and the actions' features. An action with none is known by its id."""
        if isinstance(self.facts.actions, Cells):
            raise InputError("Shared weights are for actions with features, and not for `action_range`.")

        def measure() -> Encoder:
            log, roles = self.log, self.log.roles
            sample = self.sample([*roles.context, *log.catalogue.columns])
            pairs = sample.take(slice(None, None, len(sample) * self.actions // _SAMPLE_PAIRS + 1)).pairs
            named = log.action_features
            encoder, context = pair_encoder(pairs, np.arange(len(pairs)), roles.context, named, roles.categories)
            return Encoder(tuple(each for each in encoder.features[context:] if each.column != ID or not named))

        own = self.measured("features of actions", Encoder, measure)
        return PairFeatures(self._features, own, self.facts.catalogue.columns, self.actions)

    def policy_class(self, spec: Any) -> PolicyClass:
        """The class of `learn` that a spec names, or the default class for None."""
        return parse_class(spec or self.facts.default_class, self.facts.scope, self.policies)

    def members(self, policy_class: PolicyClass) -> Representation | None:
        """The representation whose policies are just those of this class, or None unless it is a fixed finite set."""
        if isinstance(policy_class, ConstantClass | TableClass):
            return self.distinct_contexts(policy_class.columns)
        return self.experts if isinstance(policy_class, FiniteClass) else None

    def line(self, needer: str) -> Cells:
        """The cells of a continuous action. If the action is discrete, the error says that `needer` needs a number."""
        if not isinstance(cells := self.facts.actions, Cells):
            raise InputError(
                f"{needer} needs an action that is a real number. In a log, declare that with `action_range=(LO, HI)`; "
                "in a simulation, use lipschitz or needle."
            )
        return cells

    def lipschitz_or_default(self, given: float | None) -> float:
        """The scaled constant that an algorithm tunes to: its own setting, else the problem's, else 1."""
        return _scaled(given, self.line("lipschitz="), self.facts.outcome) if given else self.lipschitz or 1.0

    @cached_property
    def _features(self) -> FeatureVectors:
        context, categorical = self.facts.scope.features, self.facts.scope.categorical
        return FeatureVectors(
            self.measured("features", Encoder, lambda: Encoder.fit(self.sample(context).frame, context, categorical))
        )


def _scaled(lipschitz: float, cells: Cells, outcome: Outcome) -> float:
    """Convert a Lipschitz constant from reward per unit of action to the scale on which both are in [0, 1]."""
    return lipschitz * (cells.high - cells.low) / outcome.span


# Rows that train a model are lost to the run, so training takes only this share of them, up to this number.
TRAINING_SHARE = 0.2
TRAINING_ROWS = 100_000


def prepare_policies(
    specs: Any, log: Log, seed: int, holds_out: bool = True
) -> tuple[dict[str, Policy], Log, list[Notice]]:
    """Parse the user's policies, and fit those that are unfitted models.

    A policy looks too good on the rows that it was trained on. So with `holds_out`, models are fitted on a share of the
    rows, and the run leaves out those rows and the training rows of any policy from `learn`. A built-in environment has
    no need of that, because its table is the whole population.

    Returns:
        The policies by name, the part of the log to run on, and notices about the rows left out.
    """
    share = min(TRAINING_SHARE, TRAINING_ROWS / log.rows) if holds_out else 1.0
    trained: list[Policy] = []

    def fit(model: Any, log: Log) -> Policy:
        policy_class = parse_class(model, Scope.of(log, seed))
        training = log.keep(partial(_trains, share, seed, True))
        rows = Batch.concat(training.fold(lambda batch: [batch], columns=policy_class.columns))
        observed = log.reward.utility(log.design.observed(rows, log.reward.name))
        scores = log.design.score_matrix(rows, observed, np.zeros((len(rows), len(log.actions))))
        trained.append(policy_class.fit(rows, scores))
        return trained[-1]

    policies, notices = parse_policies(specs, log, fit), []
    log.table([*log.roles.context, *(column for policy in policies.values() for column in policy.columns)])
    if trained and holds_out:
        log = log.keep(partial(_trains, share, seed, False))
        notices.append(Notice("training_rows", f"Models were fitted on {share:.0%} of the rows, which are left out."))
    for policy in policies.values() if holds_out else ():
        log, left_out = policy.without_training_rows(log)
        notices += left_out
    return policies, log, notices


def _trains(share: float, seed: int, wanted: bool, batch: Batch) -> Bools:
    return np.asarray((batch.draw(seed, "training") < share) == wanted)
