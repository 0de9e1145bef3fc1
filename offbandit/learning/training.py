"""One fit: score the training rows, find the best policy of the class, and record what the policy must remember."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from offbandit.arrays import Floats
from offbandit.errors import InputError, listing
from offbandit.evaluation.settings import EvaluationSettings
from offbandit.findings import Notice
from offbandit.learning import holdout
from offbandit.learning.classes import PolicyClass, under
from offbandit.learning.classes.base import Fitted
from offbandit.learning.leaves import leaf_totals
from offbandit.learning.problem import Constraint, LearningProblem, NetScorer
from offbandit.learning.rows import ScoredBatch, ScoredStream, TrainingRows
from offbandit.learning.scoring import MAX_ROWS, OBJECTIVES, Scorer, columns_scored, default_rows
from offbandit.logs.actions import Cells, Positions
from offbandit.logs.batch import Batch
from offbandit.logs.columns import is_text
from offbandit.logs.costs import Costs
from offbandit.logs.log import Log
from offbandit.logs.roles import unique
from offbandit.logs.stream import Favour
from offbandit.policies.base import Logged, Policy, Uniform
from offbandit.policies.fingerprint import Split
from offbandit.policies.learned import Argmax, LearnedPolicy, RestrictedPolicy
from offbandit.policies.loggers import action_factors
from offbandit.policies.partitions import PartitionPolicy
from offbandit.policies.scoring import LearnedScorer
from offbandit.policies.shift import training_inputs
from offbandit.policies.targeting import Gains, Learned, Mixture, leading
from offbandit.policies.trained import TrainedPolicy

_RARE, _MIN_FAVOUR = 0.1, 1.25  # the share of the rows that pay, and the least gain that is worth a second sample
_MAX_LEAF_MEANS = 1 << 22  # leaves times actions, for a policy file to hold each one's gain


@dataclass(frozen=True)
class LearningSettings:
    """The options of `learn`, validated."""

    policy_class: PolicyClass
    objective: str
    holdout: float  # the share of the rows
    max_rows: int | None  # held in memory
    evaluation: EvaluationSettings  # for the hold-out
    baseline: dict[str, Policy]  # empty for the default
    members: tuple[Policy, ...]  # of a finite class
    refit: bool = False
    randomises: bool = True  # whether the policy may
    spending: tuple[Constraint, ...] = ()  # the capacities and the budget
    control: int | None = None
    draws_curve: bool = False

    def __post_init__(self) -> None:
        if self.objective not in OBJECTIVES:
            raise InputError(f"There is no objective {self.objective!r}. Choose from: {listing(OBJECTIVES)}.")
        if not 0 <= self.holdout < 1:
            raise InputError(f"`holdout` is {self.holdout:g}. Give a share from 0 to just under 1, such as 0.3.")
        if self.max_rows is not None and self.max_rows < 100:
            raise InputError(f"`max_rows` is {self.max_rows}. Give at least 100.")
        if self.evaluation.gates and not self.holdout:
            raise InputError(
                "`require` is checked on held-out rows, and `holdout` is 0. Leave that out; to save a policy that was "
                "fitted on all rows, give `refit=True`."
            )

    def problem(self, log: Log) -> LearningProblem | None:
        """The costs and constraints, if there are any."""
        default = Logged() if log.design.has_logging_policy else Uniform()
        baseline, evaluation = next(iter(self.baseline.values()), default), self.evaluation
        checking = evaluation.alpha, self.holdout * log.rows
        return LearningProblem.of(log, self.spending, evaluation.gates, baseline, *checking, self.randomises)


@dataclass(frozen=True)
class Training:
    """A policy, and the rows and scores that it was learned from."""

    log: Log  # the whole of it
    split: Split
    count: int  # of the training rows
    sample: Batch  # a plain one of those
    rows: TrainingRows
    scorers: tuple[Scorer, ...]  # of the gross reward, and then of each guarded metric
    problem: LearningProblem | None
    fitted: Fitted
    regresses: bool  # the class read only the logged rewards, and no scores
    notices: list[Notice]

    @classmethod
    def run(cls, log: Log, split: Split, settings: LearningSettings) -> "Training":
        """Learn from the rows that the split does not hold out."""
        seed, policy_class, problem = settings.evaluation.seed, settings.policy_class, settings.problem(log)
        columns = columns_scored(log, unique([*policy_class.columns, *(problem.columns if problem else ())]))
        count, training = holdout.check_sides(log, split), log.keep(split.trained, split.columns)
        is_constrained = bool(problem and problem.constraints)
        regresses = not (policy_class.reads_scores or is_constrained) and log.design.has_logging_policy
        # The size is that of a sample of the whole log, of which only the training rows are kept.
        size = settings.max_rows or (MAX_ROWS if regresses and log.catalogue.column else default_rows(log))
        draw = partial(training.sample, -(size * log.rows // -count), columns, seed, regresses)
        sample = plain = draw()
        # A guardrail's margin is worked out from a plain sample.
        if policy_class.favours_rare_rewards and not (problem and problem.guardrails):
            favour = _favouring_rare_rewards(log, plain, count)
            sample = draw(favour) if favour else plain
        factors, notices = action_factors(training)
        reward, *guarded = (
            Scorer.fit(log, outcome, sample, settings.objective, seed, count, factors)
            for outcome in (problem.outcomes if problem else (log.reward,))
        )
        # A rare harm has a utility near 1, so its `ips` scores would be nearly all noise unless they are centred.
        scorers = reward, *(replace(each, level=each.outcome.utility(each.outcome.mean)) for each in guarded)
        used = tuple(replace(scorer, model=None) for scorer in scorers) if regresses else scorers
        score = NetScorer(problem, used) if problem else used[0]
        rows = TrainingRows(
            score(sample), ScoredStream(training, columns, score, count) if count > len(sample) else None
        )
        fitted = under(policy_class, problem).learn(rows)
        return cls(log, split, count, plain, rows, scorers, problem, fitted, regresses, [*notices, *fitted.notices])

    @property
    def policy(self) -> Learned | Mixture:
        assert isinstance(self.fitted.policy, Learned | Mixture)
        return self.fitted.policy

    def trained(self, control: int | None) -> TrainedPolicy:
        """The policy, with what it must remember of its training rows."""
        log, policy, frame = self.log, self.policy, self.sample.frame
        footprint = holdout.footprint_of(log, self.split, self.sample, log.roles.context, policy.inputs)
        own, gains = leading(policy), self.gains(control)
        read = unique([*policy.inputs, *(gains.columns(own) if gains else ())])
        text_columns = tuple(column for column in read if is_text(frame[column]))
        readers = gains and gains.model, own.policy if isinstance(own, RestrictedPolicy) else own
        found = (training_inputs(each, frame) for each in readers if isinstance(each, LearnedPolicy | LearnedScorer))
        inputs = tuple({each.name: each for inputs in found for each in inputs}.values())
        name = self.fitted.policy_class.name
        return TrainedPolicy(name, policy, log.roles.available, text_columns, footprint, inputs, gains)

    def gains(self, control: int | None) -> Gains | None:
        """None if the class has no estimate of the rewards. With no control, gains are over the best constant."""
        log, policy, model = self.log, leading(self.policy), self.fitted.reward_model
        if isinstance(log.actions, Cells | Positions):
            return None
        control = int(self.rows.order[0]) if control is None else control
        known = control, log.gross.span, log.costs or Costs()
        if model is not None:
            return Gains(*known, None if isinstance(policy, Argmax) else model, None)
        if isinstance(policy, PartitionPolicy) and len(policy.plays) * len(log.actions) <= _MAX_LEAF_MEANS:
            return Gains(*known, None, _leaf_means(policy, (*self.rows.sample.outcomes, self.rows.sample)[0]))
        return None


def _favouring_rare_rewards(log: Log, sample: Batch, count: int) -> Favour | None:
    """How much likelier each row should be for up to half of the sample to have paid; None if that gains little.

    Where few rows pay, nearly all that a log tells is in those rows, so a long log's sample should keep all it can.
    """
    gross = log.gross
    usual = gross.low if gross.mean - gross.low < gross.high - gross.mean else gross.high
    rare = float(np.mean(sample.metrics[gross.name] != usual))
    if not (log.design.has_logging_policy and 0 < rare < _RARE and count > _MIN_FAVOUR * len(sample)):
        return None
    favour, name = min(0.5 / rare, count / len(sample)), gross.name
    return lambda batch: np.where(batch.metrics[name] == usual, (1 - rare * favour) / (1 - rare), favour)


def _leaf_means(policy: PartitionPolicy, rows: ScoredBatch) -> Floats:
    """(leaves, K): each action's mean score in each leaf; or over all rows, where the leaf never logged it."""
    leaf, leaves, actions = policy.locate(rows.batch.frame), len(policy.plays), len(policy.actions)

    def totals(scores: Floats) -> list[Floats]:
        everywhere = replace(rows, scores=scores * rows.offered, batch=replace(rows.batch, candidates=None))
        return np.hsplit(leaf_totals(everywhere, np.arange(actions), leaf, leaves), 2)

    (sums, counts), (weights, _) = totals(rows.scores), totals(np.ones(rows.scores.shape))
    is_known = (weights > 0) & ((counts > 0) | rows.full_information)
    overall = np.where(rows.observed_actions, rows.means, np.nan)
    return np.asarray(np.divide(sums, weights, out=np.tile(overall, (leaves, 1)), where=is_known))
