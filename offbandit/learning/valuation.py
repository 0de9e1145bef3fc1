"""The value of a learned policy: `evaluate`, on rows that neither the fitting nor any choice has seen."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from statistics import NormalDist

import numpy as np

from offbandit.arrays import Floats, Ints, total_by
from offbandit.diagnostics import propensities
from offbandit.evaluation.curve import can_have_curve, gain_curve
from offbandit.evaluation.evaluate import evaluate
from offbandit.evaluation.models import is_useful
from offbandit.evaluation.settings import EvaluationSettings
from offbandit.findings import Findings, Record
from offbandit.learning.classes import under
from offbandit.learning.classes.constant import ConstantClass
from offbandit.learning.classes.constrained import UnmetConstraintError
from offbandit.learning.spending import spending_records
from offbandit.learning.training import LearningSettings, Training
from offbandit.logs.actions import Cells
from offbandit.logs.batch import Batch
from offbandit.logs.log import Log
from offbandit.logs.segments import Segments
from offbandit.policies import rules
from offbandit.policies.base import Policy
from offbandit.policies.partitions import PartitionPolicy, Tree
from offbandit.policies.scoring import LearnedScorer
from offbandit.policies.targeting import Gains, Learned, Mixture, leading, leaf_actions, shared_partition
from offbandit.reward_models.crossfit import RewardModel, scored

LEARNED = "learned"
MAX_RULES = 1_000  # listed, commonest first
MAX_RULES_WITH_LIFT = 64  # that get a lift. The intervals hold jointly, so each further one widens them all
_LIFT = ("lift", "lift_low", "lift_high", "verdict", "likely", "likely_low", "likely_high")


@dataclass(frozen=True)
class Valuation:
    """The evaluations that `learn` makes of a policy."""

    training: Training
    settings: LearningSettings
    log: Log  # the hold-out, or the whole log
    evaluation: EvaluationSettings  # with no rules to check

    @classmethod
    def of(cls, training: Training, settings: LearningSettings) -> "Valuation":
        """On the hold-out; or for a constant action, on the whole log if that is sharper."""
        log, split, asked = training.log, training.split, settings.evaluation
        cleared = propensities.taken_for_context(log, settings.policy_class.inputs)
        evaluation = replace(asked, gates=[], cleared=cleared, fitted=_training_models(training, asked))
        held_out = cls(training, settings, log.keep(split.held, split.columns), evaluation)
        return held_out._on_all_rows(training.policy) or held_out

    def _on_all_rows(self, policy: Learned | Mixture | None) -> "Valuation | None":
        """The valuation of a constant on the whole log. None for another policy, or if the hold-out is sharper.

        Intervals at the error rate α / K hold for all K constants together, and so for whichever one was chosen.
        """
        log, alpha, quantile = self.training.log, 1 - self.settings.evaluation.confidence, NormalDist().inv_cdf
        is_constant = isinstance(policy, Tree) and policy.root == 0 and policy.logged is None
        if (
            is_constant
            and quantile(alpha / 2 / len(log.actions)) ** 2 * self.training.split.share < quantile(alpha / 2) ** 2
        ):
            return replace(self, log=log, evaluation=replace(self.evaluation, confidence=1 - alpha / len(log.actions)))
        return None

    @property
    def baseline(self) -> dict[str, Policy]:
        return self.settings.baseline

    def findings(self) -> Findings:
        """Evaluate the policy, and the best constant in training if there is one, against the baseline.

        The paired lift of the policy over that constant tells whether personalising pays. It is a separate comparison,
        whose interval is not corrected for the others.
        """
        policy, constant, asked = self.training.policy, self._constant(), self.settings.evaluation
        name, policies, paired = None, dict[str, Policy]({LEARNED: policy}), None
        if constant is not None:
            name, same = _constant_name(constant), _constant_name(constant) == _constant_name(policy)
            policies[str(name)] = policy if same else constant
            if not same:
                record = self._learned(evaluate(self._common, policies, replace(self.evaluation, by=()), name))[None]
                paired = {key: record[key] for key in _LIFT}
        evaluation = replace(self.evaluation, aside=tuple(policies)[1:], gates=asked.gates)
        found = evaluate(self.log, policies | self.baseline, evaluation, next(iter(self.baseline), None))
        gates = [gate for gate in found.details["gates"] if gate["policy"] == LEARNED]
        facts = {
            "constant": name,
            "versus_constant": paired,
            "constant_on_all_rows": None if paired is None else self._fallback(found, constant),
            "valued_on": "all rows" if self.log is self.training.log else "held-out rows",
            "confidence": asked.confidence,
            "passed": all(gate["met"] for gate in gates) if asked.gates else None,
        }
        spending = spending_records(self.log, policy, self.training.problem, asked.alpha)
        found = replace(
            found, facts=found.facts | facts, details=found.details | {"gates": gates, "spending": spending}
        )
        return self._with_curve(found)

    def lifts(self, partition: PartitionPolicy) -> dict[int, Record]:
        """The lift over the baseline within each leaf. The intervals hold jointly over the leaves."""
        labels = tuple(map(str, range(min(len(partition.plays), MAX_RULES_WITH_LIFT + 1))))
        evaluation = replace(self.evaluation, by=(), segments=(_LeafSegments("", labels, np.asarray, partition),))
        policies = {LEARNED: self.training.policy} | self.baseline
        findings = evaluate(self.log, policies, evaluation, next(iter(self.baseline), None))
        by_leaf = {int(leaf): record for leaf, record in self._learned(findings).items() if leaf is not None}
        return {leaf: {key: r[key] for key in _LIFT} for leaf, r in by_leaf.items() if leaf < MAX_RULES_WITH_LIFT}

    def _fallback(self, findings: Findings, constant: Learned | Mixture | None) -> Record | None:
        """Where the hold-out does not show the policy to be better, the best constant's lift on the whole log."""
        if self._learned(findings)[None]["verdict"] == "better" or not (whole := self._on_all_rows(constant)):
            return None
        assert constant is not None
        evaluation, baseline = replace(whole.evaluation, by=()), next(iter(self.baseline), None)
        record = self._learned(evaluate(whole.log, {LEARNED: constant} | self.baseline, evaluation, baseline))[None]
        return {key: record[key] for key in _LIFT}

    def _constant(self) -> Learned | Mixture | None:
        """The best policy that ignores the context. Under constraints it may draw its action, or there may be none."""
        training = self.training
        if isinstance(leading(training.policy), LearnedScorer):
            return None
        if training.problem is None and training.fitted.constant:
            return training.fitted.constant
        if _constant_name(training.policy):
            return training.policy
        problem = training.problem and replace(training.problem, randomises=not isinstance(self.log.actions, Cells))
        with suppress(UnmetConstraintError):
            found = under(ConstantClass("constant", self.settings.policy_class.scope), problem).learn(training.rows)
            assert isinstance(found.policy, Tree | Mixture)
            return found.policy
        return None

    def _with_curve(self, findings: Findings) -> Findings:
        """With the Qini curve of the policy's estimated gains, always on the hold-out."""
        training, control = self.training, self.settings.control
        if control is None or not (self.settings.draws_curve and can_have_curve(self.log)):
            return findings
        if (gains := training.gains(control)) is None or not gains.columns(policy := leading(training.policy)):
            return findings
        held = training.log.keep(training.split.held, training.split.columns)
        evaluation = replace(self.evaluation, confidence=self.settings.evaluation.confidence)
        curve = gain_curve(held, partial(_gains_of, gains, policy), gains.columns(policy), control, evaluation)
        facts, details = findings.facts | {"curve": curve.facts}, findings.details | {"curve": curve.records}
        return replace(findings, facts=facts, details=details)

    @property
    def _common(self) -> Log:
        """The rows that the comparison with the baseline uses."""
        return next((policy.without_training_rows(self.log)[0] for policy in self.baseline.values()), self.log)

    def _learned(self, findings: Findings) -> dict[str | None, Record]:
        """The learned policy's record in each segment, for the reward and the first estimator that has intervals."""
        records = [r for r in findings.results if (r["policy"], r["metric"]) == (LEARNED, self.log.reward.name)]
        first = max(records, key=lambda record: self.evaluation.estimators[record["estimator"]].has_interval)
        return {record["segment"]: record for record in records if record["estimator"] == first["estimator"]}


def _training_models(training: Training, evaluation: EvaluationSettings) -> dict[str, RewardModel]:
    """The estimator `auto` uses the reward models of training, which saw more rows than the hold-out has, or none."""
    models = {
        scorer.outcome.name: scored(scorer.model, training.sample, scorer.outcome.name)
        for scorer in training.scorers
        if scorer.model and evaluation.adjusts
    }
    return {name: model for name, model in models.items() if is_useful(model, training.log)}


def _constant_name(policy: Learned | Mixture) -> str | None:
    """Such as constant:mail. None unless every member is a tree with one leaf."""
    if not (isinstance(tree := shared_partition(policy), Tree) and tree.root == 0):
        return None
    kind, offered = (
        "random" if isinstance(policy, Mixture) else "constant",
        "" if tree.logged is None else " if offered",
    )
    return f"{kind}:{leaf_actions(policy, 0)}{offered}"


def _gains_of(gains: Gains, policy: Learned, batch: Batch) -> Floats:
    """An action that nothing is known of is never worth its cost."""
    table = gains.table(policy, batch.frame)
    return np.where(np.isnan(table), np.nanmin(table, initial=0.0) - 1, table)


def rule_records(
    whole: Learned | Mixture, policy: PartitionPolicy, sample: Batch, lifts: dict[int, Record]
) -> list[Record]:
    """Each leaf's rule, action, share of the sample and lift.

    Of a long table, this lists the commonest cells, which come first, and the last leaf, which is for unseen contexts.
    """
    count = len(policy.plays)
    weight = total_by(policy.locate(sample.frame), sample.sample_weight, count)
    return [
        {"leaf": leaf, "rule": rules.rule(policy, leaf), "action": leaf_actions(whole, leaf)}
        | {"share": float(weight[leaf] / weight.sum())}
        | lifts.get(leaf, dict.fromkeys(_LIFT))
        for leaf in dict.fromkeys([*range(min(count, MAX_RULES)), count - 1])
    ]


@dataclass(frozen=True)
class _LeafSegments(Segments):
    """A segment for each leaf. Leaves beyond the labels share the last one."""

    policy: PartitionPolicy

    def of(self, batch: Batch) -> Ints:
        return np.minimum(self.policy.locate(batch.frame), len(self.labels) - 1)
