"""Follow a policy, and now and then fit a new one on the rounds so far, such as with a policy class of `learn`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from offbandit.arrays import Bools, Floats, Hashes, Ints
from offbandit.learning.classes import PolicyClass
from offbandit.logs.actions import Actions
from offbandit.logs.batch import Batch
from offbandit.logs.candidates import Candidates
from offbandit.logs.catalogue import Catalogue
from offbandit.logs.design import KnownPropensities
from offbandit.online.algorithm import NEVER, Algorithm, OnlineLearner, Round
from offbandit.online.compiled import step
from offbandit.online.experts import Advice, Experts, follow
from offbandit.online.feedback import Forgetting
from offbandit.online.representations import Representation
from offbandit.policies.base import Policy, Uniform

MEMORY = 100_000  # the latest rows on which an algorithm that goes on refitting does so, to bound time and memory
_DISCOUNTED_SPANS = 5  # feedback that is older than this many times 1 / (1 − γ) has under 1% of the weight
_MAX_PARTS = 256
_TIE_BREAK = 1e-7
_ROW = "\0row"  # a frame with no columns would have no height


class FeedbackBuffer(NamedTuple):
    """The advice of the policy in use, and room to store the feedback of one chunk of rounds."""

    advice: Advice
    row: Ints
    arm: Ints
    probability: Floats
    reward: Floats
    used: Ints  # (1,): how many updates are stored


@step
def choose(state: None, now: Round, rng: Hashes) -> tuple[int, float]:
    return follow(now.contexts.advice, now.row, 0, rng)


@step
def store_feedback(state: None, now: Round, arm: int, probability: float, reward: float) -> None:
    """The update step. Compiled code cannot fit a model, so it only stores the feedback for `RefittingLearner`."""
    buffer, i = now.contexts, now.contexts.used[0]
    if i < len(buffer.row):
        buffer.row[i], buffer.arm[i] = now.row, arm
        buffer.probability[i], buffer.reward[i] = probability, reward
        buffer.used[0] += 1


@dataclass(frozen=True, eq=False)
class RawColumns(Representation):
    """Names the columns that a fit reads. It computes nothing, since each run fits a policy of its own."""

    names: tuple[str, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        return self.names

    @property
    def width(self) -> int:
        return 128  # keeps batches short: each new policy is asked about a whole one

    def __call__(self, batch: Batch) -> None:
        return None


@dataclass(frozen=True, eq=False)
class History:
    """The feedback of n rounds, with their contexts. It is plain data, so that a file can hold it."""

    frame: pl.DataFrame  # the columns that a fit reads
    offered: Bools  # (n, K)
    action: Ints
    probability: Floats
    rewards: Floats  # (n, 1), or with full information (n, K)

    def __len__(self) -> int:
        return len(self.action)

    @classmethod
    def concat(cls, parts: Sequence["History"]) -> "History":
        frame = pl.concat([part.frame for part in parts], how="vertical_relaxed")
        names = "offered", "action", "probability", "rewards"
        return cls(frame, *(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def latest(self, count: int) -> "History":
        rows = slice(max(len(self) - count, 0), None)
        return History(
            self.frame[rows], self.offered[rows], self.action[rows], self.probability[rows], self.rewards[rows]
        )

    def batch(self, actions: Actions, catalogue: Catalogue, discount: float | None) -> tuple[Batch, Floats]:
        """The rounds as a batch, with their (n, K) scores: every action's reward if shown, else `ips` scores."""
        row, reward = np.arange(len(self)), self.rewards[:, 0]
        candidates = None if self.offered.all() else Candidates.from_mask(self.offered)
        weight = None if discount is None else np.maximum(discount ** row[::-1], 1e-12)
        batch = Batch(self.frame, actions, row, self.action, reward, self.probability, {}, None, weight, candidates)
        batch = replace(batch, catalogue=catalogue)
        if self.rewards.shape[1] > 1:
            return replace(batch, rewards=self.rewards), self.rewards
        # Centring leaves the best policy the same in expectation, and makes weighted scores far less noisy.
        return batch, KnownPropensities().score_matrix(batch, reward, np.full(self.offered.shape, reward.mean()))


Fit = Callable[[Batch, Floats, int], Policy]  # from a batch with its scores, and the number of rounds learned from


def fit_class(policy_class: PolicyClass, batch: Batch, scores: Floats, learned: int) -> Policy:
    """The `Fit` of a policy class, once that is bound."""
    return policy_class.fit(batch, scores)


def growing(growth: float, first: int, forgetting: Forgetting, learned: int) -> int:
    """The next fit comes when the rounds have grown by a factor, or a quarter of what is remembered is new."""
    return max(round(min(learned * growth, learned + forgetting.span / 4)), learned + 1, first)


class RefittingLearner(OnlineLearner):
    """Plays uniformly until its first fit, and afterwards follows the policy that it fitted last.

    Args:
        algorithm: whose representation, forgetting and kind of feedback apply.
        fit: how to get a policy.
        schedule: maps the number of rounds learned from to that of the next fit, or to `NEVER`.
        memory: a fit uses at most this many of the latest rows.
        rng: breaks the ties between actions, once for the whole run.
    """

    def __init__(
        self, algorithm: Algorithm, fit: Fit, schedule: Callable[[int], int], memory: int, rng: Hashes
    ) -> None:
        super().__init__(None)
        self.algorithm, self.fit, self.schedule, self.seed = algorithm, fit, schedule, int(rng[0])
        forgetting = algorithm.forgetting
        self.memory = int(min(memory, forgetting.window or _DISCOUNTED_SPANS * forgetting.span))
        self.policy: Policy = Uniform()
        self.pause, self.parts, self.rows = schedule(0), list[History](), 0
        self.fitted: tuple[History, int] | None = None  # what the policy was fitted on, and after how many rounds

    @property
    def history(self) -> History | None:
        """What the next fit would use."""
        if len(self.parts) > 1 or self.rows > self.memory:
            self.parts = [History.concat(self.parts).latest(self.memory)]
            self.rows = len(self.parts[0])
        return self.parts[0] if self.parts else None

    def begin(self, batch: Batch, contexts: Any, updates: int) -> FeedbackBuffer:
        self.like = batch.actions, batch.catalogue
        advice = Experts({"the fitted policy": self.policy}, len(batch.actions))(batch)
        room = 0 if self.pause == NEVER else updates
        (row, arm), (probability, reward) = np.empty((2, room), np.int64), np.empty((2, room))
        return FeedbackBuffer(advice, row, arm, probability, reward, np.zeros(1, np.int64))

    def end(self, batch: Batch, contexts: FeedbackBuffer) -> None:
        if not (used := int(contexts.used[0])):
            return
        # A simulated round with full information brings K updates, since its batch holds all the rewards.
        entries = len(batch.actions) if self.algorithm.full_information and batch.rewards is not None else 1
        firsts = np.arange(0, used, entries)
        row, arm, probability = contexts.row[firsts], contexts.arm[firsts], contexts.probability[firsts]
        offered = np.ones((len(row), len(batch.actions)), bool) if batch.available is None else batch.available[row]
        frame = batch.frame.select(pl.Series(_ROW, batch.row), *map(batch.frame.get_column, self._columns))[row]
        self.parts.append(History(frame, offered, arm, probability, contexts.reward[:used].reshape(-1, entries).copy()))
        self.rows += len(row)
        if len(self.parts) > _MAX_PARTS or self.rows > 2 * self.memory:
            _ = self.history

    def resume(self, learned: int) -> None:
        if history := self.history:
            self.refit(history, learned)
        self.pause = self.schedule(learned)
        if self.pause == NEVER:
            self.parts, self.rows = [], 0

    def refit(self, history: History, learned: int) -> None:
        """The same arguments give the same policy, so a file need hold only those."""
        batch, scores = history.batch(*self.like, self.algorithm.forgetting.discount)
        ties = _TIE_BREAK * np.random.default_rng(self.seed).random(scores.shape[1])
        self.policy, self.fitted = self.fit(batch, scores + ties, learned), (history, learned)

    @property
    def _columns(self) -> tuple[str, ...]:
        return self.algorithm.representation.columns
