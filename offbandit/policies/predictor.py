"""Play a policy on a table of contexts, and give the probability with which each action was drawn.

Those probabilities are the propensities of the next log, so they must be exact.
"""

import secrets
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from offbandit.arrays import BATCH_CELLS, Floats, Ints
from offbandit.engine import Threads, progress
from offbandit.errors import InputError, listing
from offbandit.findings import Notice
from offbandit.logs.actions import UNKNOWN, Actions, Cells
from offbandit.logs.batch import Batch
from offbandit.logs.columns import require_key, unescaped
from offbandit.logs.features import Feature
from offbandit.logs.hashing import mix, uniform
from offbandit.logs.slots import Slots
from offbandit.logs.sources.table import Table
from offbandit.options import require_known
from offbandit.policies.base import Policy, Uniform
from offbandit.policies.contexts import CONTEXT_ROLES, PRICING_ROLES, Contexts
from offbandit.policies.distributions import ActionDistribution, Deterministic, Window
from offbandit.policies.fingerprint import content_hashes, label_hashes
from offbandit.policies.rankings import RankingRule, by_rank
from offbandit.policies.scoring import LearnedScorer, ScoringPolicy
from offbandit.policies.shift import ShiftCheck, UnseenCounts


@dataclass(frozen=True)
class TrainingRecord:
    """What a learned policy brings from its training log. Any other policy has the defaults."""

    actions: Actions | None = None
    scorer: LearnedScorer | None = None
    features: tuple[Feature, ...] | None = None  # that tell one row from another
    check: ShiftCheck | None = None
    gains: Callable[[pl.DataFrame], pl.DataFrame] | None = None  # from the table to the columns that `scores` adds
    gain_columns: tuple[str, ...] = ()  # those that it reads


@dataclass(eq=False)
class Predictor:
    """One run of a policy over a table."""

    policy: Policy
    name: str
    contexts: Contexts
    training: TrainingRecord
    epsilon: float
    seed: int
    scores: bool
    # These are known once all frames are made.
    notices: list[Notice] = field(default_factory=list)
    draws: bool = False  # whether the actions depended on the seed

    @classmethod
    def on(
        cls,
        policy: Policy,
        name: str,
        contexts: Contexts,
        training: TrainingRecord | None = None,
        /,
        epsilon: float = 0.0,
        seed: int | None = None,
        scores: bool = False,
        **unknown: Any,
    ) -> "Predictor":
        """Check the options, which are those of `offbandit.predict` that do not describe the table."""
        require_known(unknown, ["epsilon", "seed", "scores", *CONTEXT_ROLES], "predict")
        if not 0 <= epsilon <= 1:
            raise InputError(f"`epsilon` is {epsilon:g}. Give the share of rows to explore, from 0 to 1.")
        # With one seed for every call, the same rows would always explore, and the propensities would be false.
        seed = secrets.randbits(48) if seed is None else seed
        predictor = cls(policy, name, contexts, training or TrainingRecord(), float(epsilon), seed, scores)
        predictor._check_options()
        return predictor

    @cached_property
    def table(self) -> Table:
        return self.contexts.table([*self.policy.columns, *self.training.gain_columns])

    @cached_property
    def actions(self) -> Actions:
        """Those that may be played. Empty if they are known only as the policy names them, row by row.

        A policy that was learned over labels has its own. For any other, what the table says comes first.
        """
        contexts, trained = self.contexts, self.training.actions
        if trained and not (self.training.scorer or contexts.roles.actions):
            return trained
        return contexts.actions or trained or Actions.of((), self.policy.labels)

    def collect(self) -> pl.DataFrame:
        """All the frames as one, with the notices as Python warnings."""
        played = pl.concat(self.frames())
        for notice in self.notices:
            warnings.warn(notice.message, stacklevel=3)
        return played

    def frames(self) -> Iterator[pl.DataFrame]:
        """The actions and propensities, in the table's order. A table with no rows gives one empty frame."""
        actions, done = self.actions, 0
        step = max(BATCH_CELLS // (len(actions) or 64), 64)
        parts = (
            (frame[start : start + step], row[start : start + step])
            for frame, row in self.table.frames(list(self.table.schema))
            for start in range(0, len(row), step)
        )
        check, unseen = self.training.check, UnseenCounts(0, Counter(), {}, {})
        self.draws = bool(self.epsilon) or isinstance(actions, Cells)
        for counts, frame in Threads().map(lambda part: (check and check.count(part[0]), self._act(*part)), parts):
            progress.get()("Predicting", done := done + frame.height, self.table.rows)
            unseen = unseen + counts if counts else unseen
            self.draws = self.draws or (frame["propensity"].dtype.is_float() and (frame["propensity"] < 1).any())
            yield frame
        self.notices.extend(check.notices(unseen, self.contexts.roles.allow_unseen) if check else ())
        if not done:
            yield self._output(
                pl.DataFrame(schema=self.table.schema), actions.decode(np.empty(0, np.int64)), np.empty(0)
            )

    def _check_options(self) -> None:
        roles, training = self.contexts.roles, self.training
        if self.scores and not training.gains:
            raise InputError(
                f"Policy {self.name} holds no estimates of gain, so it has no scores to write. Learn one with the "
                "class auto, effect, regression, tree or table; or leave out `scores`."
            )
        if not self.policy.weighs_costs and (stated := [role for role in PRICING_ROLES if role in roles.stated()]):
            raise InputError(
                f"`{stated[0]}` tells a model of effects what to maximise, and would not change what {self.name} "
                "plays. Leave it out."
            )
        for role in ("available", "actions"):
            if getattr(roles, role) and isinstance(training.actions, Cells):
                raise InputError(f"This policy picks real numbers, so it cannot take `{role}`. Leave that out.")
        if training.scorer and training.scorer.position and self.epsilon:
            raise InputError(
                "Exploring slot by slot could show an item twice. Learn with `click_model` to use `epsilon`."
            )
        if roles.id:
            require_key(roles.id, self.table.schema[roles.id], "`id`")
        needs_all = self.epsilon or isinstance(self.policy, Uniform | ScoringPolicy)
        if needs_all and self.table.rows and not (training.actions or self.contexts.actions or len(self.actions) > 1):
            raise InputError(
                f"{'`epsilon`' if self.epsilon else f'Policy {self.name}'} chooses among all the actions, and nothing "
                "says which those are. List them with `actions`, or give `available` or `items`."
            )

    def _act(self, frame: pl.DataFrame, row: Ints) -> pl.DataFrame:
        scorer = self.training.scorer
        batch = self.contexts.batch(frame, row, self.actions, isinstance(scorer or self.policy, ScoringPolicy))
        if scorer and scorer.click_model:
            return self._output(frame, *self._draw_page(scorer, batch))
        distribution = self.policy.choose(batch)
        if isinstance(batch.actions, Cells):
            return self._output(frame, *self._draw_number(distribution, batch, batch.actions))
        if not batch.actions:  # the policy has now named those that it plays on these rows
            batch = replace(batch, actions=Actions(distribution.unseen_actions))
            distribution = self.policy.choose(batch)
        self._require_offered(distribution, batch)
        if isinstance(distribution, Deterministic) and not self.epsilon:
            return self._output(frame, batch.labels(distribution.action), np.ones(len(row)))
        action, propensity = self._draw_action(distribution, batch)
        return self._output(frame, batch.labels(action), propensity)

    def _require_offered(self, distribution: ActionDistribution, batch: Batch) -> None:
        """To move such probability to another action would play a policy that nobody evaluated."""
        if isinstance(distribution, Deterministic):
            action, candidates = distribution.action, batch.candidates
            wrong = action == UNKNOWN if candidates is None else ~candidates.contains(action)
        else:
            offered = np.ones((1, len(batch.actions))) if batch.available is None else batch.available
            wrong = distribution.average(offered) < 1 - 1e-9
        if not wrong.any():
            return
        place, unseen = self.contexts.source.location(int(batch.row[wrong.argmax()])), distribution.unseen_actions
        if batch.candidates is None:
            raise InputError(
                f"Policy {self.name} plays {listing(map(repr, unseen), 5)}, as at {place}, and the actions are "
                f"{listing(map(repr, batch.actions.labels), 8)}. List every action in `actions`."
            )
        raise InputError(
            f"Policy {self.name} plays an action that is not on offer at {place}. Make it keep to "
            f"{self.contexts.catalogue.column!r}, or leave out `available`."
        )

    def _draw_action(self, distribution: ActionDistribution, batch: Batch) -> tuple[Ints, Floats]:
        """An action for each row from (1 − ε) π + ε · uniform over the available actions, and its probability."""
        available = np.ones((len(batch), len(batch.actions))) if batch.available is None else batch.available
        exploration = available / available.sum(axis=1, keepdims=True)
        probabilities = (1 - self.epsilon) * distribution.table(len(batch.actions)) + self.epsilon * exploration
        below = probabilities.cumsum(axis=1)
        action = (self._uniform(batch, "explore")[:, None] * below[:, -1:] < below).argmax(axis=1)
        return action, Deterministic(action).average(probabilities)

    def _draw_page(self, scorer: LearnedScorer, batch: Batch) -> tuple[pl.Series, pl.Series]:
        """A list of actions for each row, and their propensities of the kind that the click model needs."""
        scores, rule = scorer.scores(batch), RankingRule(self.epsilon, None)
        lengths = np.minimum((scores > -np.inf).sum(axis=1), len(scorer.slots))
        slots = Slots(np.nonzero(np.arange(len(scorer.slots)) < lengths[:, None])[1])
        row_draws: Any = self._uniform(batch, "page").view(np.uint64)[:, None]
        shuffled = uniform(mix(mix(row_draws) ^ np.arange(scores.shape[1], dtype=np.uint64)), self.seed, "page")
        explores = (self._uniform(batch, "explore") < self.epsilon)[:, None] & (scores > -np.inf)
        action = by_rank(np.where(explores, shuffled, scores))[slots.page, slots.slot]
        is_cascade = scorer.click_model == "cascade"
        odds = rule.conditional(scores, slots, action) if is_cascade else rule.marginal(scores, slots)
        labels = batch.pairs.ids.gather(batch.pairs.of_actions(action, slots.page))
        propensity = Deterministic(action).average(odds.table(scores.shape[1]))
        pages = pl.DataFrame({"page": slots.page, "action": labels, "propensity": propensity})
        pages = pages.group_by("page", maintain_order=True).all()
        return pages["action"], pages["propensity"]

    def _draw_number(self, distribution: ActionDistribution, batch: Batch, cells: Cells) -> tuple[pl.Series, Floats]:
        """A real-valued action for each row, and its density.

        With probability ε it is uniform over the whole range, and otherwise over the window in which the policy was
        evaluated.
        """
        if not isinstance(distribution, Window):
            cell, probability = self._draw_action(distribution, batch)
            return pl.Series(
                cells.low + (cell + self._uniform(batch, "point")) * cells.width
            ), probability / cells.width
        explores = self._uniform(batch, "explore") < self.epsilon
        start, end = np.where(explores, cells.low, distribution.start), np.where(explores, cells.high, distribution.end)
        point = start + (end - start) * self._uniform(batch, "point")
        own = distribution.of_logged_action(replace(batch, point=point)) / cells.width
        return pl.Series(point), (1 - self.epsilon) * own + self.epsilon / (cells.high - cells.low)

    def _uniform(self, batch: Batch, purpose: str) -> Floats:
        """A number in [0, 1) for each row.

        It is a hash of the row's number, id and content and of the table's length, so one seed gives another table
        other draws.
        """
        content, key = content_hashes(self._hashed, batch.frame), self.contexts.roles.id
        content = content if key is None else mix(content ^ label_hashes(batch.frame[key]))
        return uniform(mix(batch.row.view(np.uint64)) ^ content, self.seed, f"{purpose} {self.table.rows}")

    @cached_property
    def _hashed(self) -> tuple[Feature, ...]:
        """The content of a row: a learned policy's features, or else the plain columns that are read."""
        if self.training.features is not None:
            return self.training.features
        return tuple(
            Feature(name, (), "number" if dtype.is_numeric() else "category")
            for name, dtype in self.table.schema.items()
            if dtype.is_numeric() or dtype in (pl.String, pl.Categorical, pl.Enum)
        )

    def _output(self, frame: pl.DataFrame, action: pl.Series, propensity: Floats | pl.Series) -> pl.DataFrame:
        gains = self.training.gains(frame) if self.scores and self.training.gains else pl.DataFrame()
        written = [action.alias("action"), pl.Series("propensity", propensity), *gains]
        if (key := self.contexts.roles.id) in [column.name for column in written]:
            raise InputError(f"`id={key!r}` has the name of a column that predict writes. Rename it.")
        return pl.DataFrame([frame[key].alias(unescaped(key)), *written] if key else written)
