"""The choice among several classes by cross-validation."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from offbandit.arrays import Bools, Floats, total_by
from offbandit.engine import Threads, progress
from offbandit.learning.classes.base import Fitted, PolicyClass
from offbandit.learning.rows import ScoredBatch, TrainingRows
from offbandit.logs.batch import Batch
from offbandit.logs.roles import unique

# A finite class gives rules that can be read and checked, which is worth a small loss. So it ties with the best class
# if it is behind by no more than either of these: the first gap is within noise, and the second too small to matter.
TIE_ERRORS = 0.5  # standard errors of the paired difference
TIE_SHARE = 0.02  # of the best class's lead over the simplest


@dataclass(frozen=True)
class ClassSelection(PolicyClass):
    """The simplest candidate that ties with the best in cross-validation, fitted again on all rows."""

    candidates: tuple[PolicyClass, ...]

    ignores_row_offsets = False  # a candidate may be a regression

    @property
    def columns(self) -> tuple[str, ...]:
        return unique(column for candidate in self.candidates for column in candidate.columns)

    @property
    def inputs(self) -> tuple[str, ...]:
        return unique(column for candidate in self.candidates for column in candidate.inputs)

    def require_storable(self) -> None:
        for candidate in self.candidates:
            candidate.require_storable()

    def with_rules(self) -> PolicyClass:
        return replace(self, candidates=tuple(candidate.with_rules() for candidate in self.candidates))

    def learn(self, rows: TrainingRows) -> Fitted:
        sample = rows.sample
        candidates = simplest_first(self.candidates, sample.batch)
        finite = np.array([each.log_size(sample.batch) is not None for each in candidates])
        if len(candidates) == 1 or not (folds := _validation_folds(sample.batch, self.scope.seed)):
            return candidates[0].learn(rows)
        totals, weight = _cross_validate(candidates, sample, folds)
        scores = totals.sum(axis=1) / weight.sum()
        behind = scores.max() - scores
        errors = np.linalg.norm(totals[scores.argmax()] - totals - behind[:, None] * weight, axis=1) / weight.sum()
        ties = behind <= finite * np.maximum(TIE_ERRORS * errors, TIE_SHARE * behind[0]) + 1e-12
        chosen = candidates[int(ties.argmax())]
        fitted = chosen.learn(rows)
        tried = tuple(
            {"class": each.name, "score": float(score), "error": float(error), "chosen": each is chosen}
            for each, score, error in zip(candidates, scores, errors, strict=True)
        )
        # Any candidate might have been chosen, so the certificate's union bound must cover all of them.
        log_size = None if fitted.log_size is None else fitted.log_size + math.log(len(candidates))
        return replace(fitted, log_size=log_size, tried=tried)


def simplest_first(candidates: Sequence[PolicyClass], batch: Batch) -> list[PolicyClass]:
    """By the number of their policies. Infinite classes keep the order in which they were given."""
    return sorted(candidates, key=lambda each: math.inf if (size := each.log_size(batch)) is None else size)


def _validation_folds(batch: Batch, seed: int) -> list[Bools]:
    """The validation rows of each fit. Short logs get more folds, to waste no rows; for long ones, one is enough."""
    count = 5 if len(batch) <= 3_000 else 3
    fold = (batch.draw(seed, "validation") * count).astype(np.int64)
    folds = [fold == number for number in range(count if len(batch) <= 60_000 else 1)]
    return [held for held in folds if 0 < held.sum() < len(batch)]


def _cross_validate(candidates: list[PolicyClass], sample: ScoredBatch, folds: list[Bools]) -> tuple[Floats, Floats]:
    """Each candidate's total score on each validation unit, (candidates, units), and the units' weights.

    Rows are summed within a unit because only units are independent, which the standard errors need.
    """
    scores, validated = np.zeros((len(candidates), len(sample))), np.any(folds, axis=0)

    def trials() -> Iterator[tuple[int, Bools, TrainingRows, ScoredBatch]]:
        for held in folds:
            fitting, validation = TrainingRows(sample.take(~held)), sample.take(held)
            for index in reversed(range(len(candidates))):  # the slowest starts first
                yield index, held, fitting, validation

    def run(trial: tuple[int, Bools, TrainingRows, ScoredBatch]) -> None:
        index, held, fitting, validation = trial
        policy = candidates[index].learn(fitting).policy
        scores[index, held] = policy.choose(validation.batch).average(validation.scores)

    for done, _ in enumerate(Threads().map(run, trials()), start=1):
        progress.get()("Choosing a class", done, len(folds) * len(candidates))
    units, unit = np.unique(sample.batch.key[validated], return_inverse=True)
    totals = [total_by(unit, (values * sample.weight)[validated], len(units)) for values in (*scores, 1.0)]
    return np.array(totals[:-1]), totals[-1]
