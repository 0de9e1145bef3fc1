"""An earlier log, as feedback for an algorithm to start from.

The logging policy chose each action in some contexts more than in others, so an action's plain mean reward is biased.
A row is therefore kept with probability min(c_a / p, 1), which shows each action a in contexts as they really come. The
algorithm is told the propensity min(p, c_a), with which the row was both logged and kept.

c_a is the largest value at which at most 5% of the contexts are short of rows for that action. A log that is uniform,
or whose propensities do not depend on the context, keeps every row.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offbandit.arrays import Floats
from offbandit.errors import InputError, counted, listing
from offbandit.findings import Notice
from offbandit.learning.holdout import footprint_of
from offbandit.logs.actions import UNKNOWN, Cells, Positions
from offbandit.logs.batch import Batch
from offbandit.logs.candidates import Candidates
from offbandit.logs.hashing import uniform
from offbandit.logs.log import Log
from offbandit.logs.roles import unique
from offbandit.online.algorithm import Algorithm
from offbandit.online.problem import SAMPLE_ROWS, ProblemFacts
from offbandit.online.representations import Representation
from offbandit.online.runs import Run
from offbandit.policies.fingerprint import Split

MAX_CELLS = 1 << 27  # the rows that are kept, times the numbers that the algorithms read of each
_MAX_SHORT = 0.05
_ROUNDING = 1.01  # propensities this close count as equal


@dataclass(frozen=True)
class WarmStart:
    """The rows that were kept, in order, with rewards in [0, 1]; and each part in every representation."""

    parts: tuple[tuple[Batch, dict[Representation, Any]], ...] = ()
    notices: tuple[Notice, ...] = ()

    @classmethod
    def of(cls, earlier: Log | None, facts: ProblemFacts, algorithms: Iterable[Algorithm]) -> "WarmStart":
        """Read the earlier log once, for all the runs of these algorithms."""
        if earlier is None:
            return cls()
        readers = list({algorithm.representation: None for algorithm in algorithms})
        width, parts, rows, clipped = sum(min(each.width, 64) + 4 for each in readers), [], 0, 0
        for batch in kept_rows(earlier, facts, readers):
            rows, clipped = rows + len(batch), clipped + int(((batch.reward < 0) | (batch.reward > 1)).sum())
            if rows * width > MAX_CELLS:
                raise InputError(
                    f"`warm_start` gives over {MAX_CELLS // width:,} rounds, the limit. Give its latest rows."
                )
            parts.append((batch, {each: each(batch) for each in readers}))
        message = f"Each run starts from {rows:,} of the {counted(earlier.rows, 'row')} of {earlier.source.name}."
        if rows < earlier.rows:
            message += " The others are left out, so that the logging policy's choices do not bias the start."
        if clipped:
            message += f" {clipped:,} of their rewards lie outside the range here, and count as its nearest end."
        return cls(tuple(parts), (*map(_about_warm_start, earlier.notices), Notice("warm_start", message)))

    @property
    def rounds(self) -> int:
        return sum(len(batch) for batch, _ in self.parts)

    def started(self, run: Run) -> Run:
        """The run, after it has learned from these rows."""
        for batch, contexts in self.parts:
            learn_from(run, batch, contexts[run.algorithm.representation])
        return run


def learn_from(run: Run, batch: Batch, contexts: Any) -> None:
    """Update a run with rows whose rewards are scaled. A real number counts for the algorithm's nearest point."""
    arm, points = batch.action, run.learner.points
    if len(points) and batch.point is not None and isinstance(cells := batch.actions, Cells):
        order = points.argsort()[: np.isfinite(points).sum()]
        borders = (points[order][1:] + points[order][:-1]) / 2
        arm = order[borders.searchsorted((batch.point - cells.low) / (cells.high - cells.low))]
    run.feed(batch, contexts, np.arange(len(batch)), arm, batch.propensity, batch.reward.clip(0, 1))


def kept_rows(earlier: Log, facts: ProblemFacts, readers: list[Representation]) -> Iterator[Batch]:
    """The rows that survive thinning, in order of time, with the actions and the reward's scale of `facts`."""
    columns = unique(column for each in readers for column in each.columns)
    _check(earlier, facts, columns)
    levels, heaviest = _levels(earlier), earlier.survey.heaviest_row
    widest = max(readers, key=lambda each: each.width)
    for whole in earlier.by_time(columns).batches(columns, wide=widest.width > 1):
        batch = whole if whole.rewards is None else _one_action_each(whole)
        told = np.minimum(batch.propensity, levels[batch.action])
        chance = _ROUNDING * told / batch.propensity * batch.row_weight / heaviest
        kept = _draws(batch, "warm start") < chance
        scaled = replace(batch, propensity=told, reward=facts.outcome.utility(batch.reward), sample_weight=None)
        if kept.any():
            yield from widest.slices(_recoded(scaled.take(kept), facts))


def apart_from(earlier: Log, log: Log, seed: int) -> tuple[Log, list[Notice]]:
    """The log without the rows that the earlier one has too, on which an algorithm would know the reward."""
    context = [column for column in earlier.roles.context if column in log.columns]
    sample = earlier.sample(SAMPLE_ROWS, context, seed)
    footprint = footprint_of(earlier, Split("row", None, 0.0, seed), sample, context, context)
    try:
        rest, found = footprint.without_training_rows(log)
    except InputError:
        raise InputError(
            f"{earlier.source.name}, the `warm_start`, holds rows that are in the log too, and they cannot be left "
            "out. An algorithm would know their rewards. Give it earlier rows, in a file of their own."
        ) from None
    message = "The rows that are in the warm start too are left out, since an algorithm would know their rewards."
    return rest, [Notice("warm_start_rows", message)] if found else []


def _about_warm_start(notice: Notice) -> Notice:
    return replace(notice, message=f"In the warm start: {notice.message}")


def _check(earlier: Log, facts: ProblemFacts, columns: tuple[str, ...]) -> None:
    own, theirs = facts.actions, earlier.actions
    if lacking := [column for column in columns if column not in earlier.columns]:
        raise InputError(f"`warm_start` lacks {listing(map(repr, lacking))}, which an algorithm reads. Add it.")
    if earlier.reward.lower_is_better != facts.outcome.lower_is_better:
        raise InputError("One of the log and `warm_start` has a reward, and the other a cost. Give both the same.")
    if type(own) is not type(theirs) or (isinstance(own, Positions) and len(theirs) > len(own)):
        raise InputError(
            "`warm_start` has another kind of action, or longer lists of candidates. Give a log like this one."
        )
    if not isinstance(own, Cells) and (new := [label for label in theirs.labels if own.code(label) == UNKNOWN]):
        raise InputError(f"`warm_start` has the action {new[0]!r}, which is not here. Leave it out.")


def _levels(log: Log) -> Floats:
    """(K,): c_a. At a level c, the share of contexts short is Σ (1/p − 1/c)₊ / Σ 1/p over the action's rows."""
    levels, odds = np.ones(len(log.actions)), log.profile.propensities
    if log.design.has_logging_policy:
        for rows in np.split(np.arange(len(odds.key)), np.flatnonzero(np.diff(odds.action)) + 1):
            inverse, level = odds.inverse[rows].cumsum(), odds.most[rows]
            short = inverse - odds.weight[rows].cumsum() / level
            levels[odds.action[rows[0]]] = level[short <= _MAX_SHORT * inverse[-1]].max(initial=odds.least[rows[0]])
    return levels


def _draws(batch: Batch, purpose: str) -> Floats:
    """A number in [0, 1) for each row. No seed changes it, so a live run starts from the rows that the replay did."""
    return uniform(batch.row.view(np.uint64), 0, purpose)


def _one_action_each(batch: Batch) -> Batch:
    """Rows with every action's reward, as uniform play would have logged them."""
    assert batch.rewards is not None
    action = (_draws(batch, "action") * len(batch.actions)).astype(np.int64)
    reward, propensity = batch.rewards[np.arange(len(batch)), action], np.full(len(batch), 1 / len(batch.actions))
    return replace(batch, action=action, reward=reward, propensity=propensity, rewards=None)


def _recoded(batch: Batch, facts: ProblemFacts) -> Batch:
    """With the indices of the actions of `facts`. An action that the earlier log lacks was not on offer there."""
    actions = facts.actions
    if batch.actions == actions:
        return batch
    if isinstance(actions, Cells):
        assert batch.point is not None
        propensity = batch.propensity * len(batch.actions) / len(actions)
        return replace(batch, actions=actions, action=actions.locate(batch.point), propensity=propensity, logging=None)
    codes = np.array([actions.code(label) for label in batch.actions.labels])
    offered = np.zeros((len(batch), len(actions)), bool)
    offered[:, codes] = True if batch.available is None else batch.available
    candidates = Candidates.from_mask(offered)
    return replace(batch, actions=actions, action=codes[batch.action], candidates=candidates, logging=None)
