"""The class `auto`, and how a problem's costs and constraints reach any class."""

from dataclasses import dataclass, replace

import numpy as np

from offbandit.engine import progress
from offbandit.findings import Record
from offbandit.learning.classes.base import ClassSpec, Fitted, PolicyClass
from offbandit.learning.classes.constant import ConstantClass
from offbandit.learning.classes.constrained import ConstrainedClass, UnmetConstraintError, predicted_rows
from offbandit.learning.classes.selection import TIE_ERRORS, TIE_SHARE, ClassSelection, simplest_first
from offbandit.learning.problem import LearningProblem
from offbandit.learning.rows import ScoredBatch, TrainingRows

RULE_CLASSES = ("table", "tree:depth=1,min_leaf=0.02", "tree:depth=2,min_leaf=0.02")
FULL_INFORMATION_CLASSES = ("linear", "regression")

_COMPARED_ROWS = 30_000  # predictions have no noise, so these are enough to tell how well a rule follows them
_LONG_LOG = 2  # times the rows in memory. From here, rules that are fitted to the scores of every row are better


@dataclass(frozen=True)
class AutoClass(PolicyClass):
    """The class `effect`, or a constant, a table or a shallow tree that does as well by that model's own estimates.

    Policies that the user lists are a finite class, and cross-validation chooses between that and this. Where actions
    have features, it is the class `scorer`, which can play new ones.

    Objective:
        max over policies π of Σ_i w_i μ(x_i, π(x_i)), where μ is the stack of models of the class `effect`.

    Search:
        Each class of rules that suits the log is fitted to μ, which has far less noise than the scores. The smallest
        one that keeps 98% of the model's gain over the best constant is taken. A constant is also kept if that gain
        is under half a standard error of the log's mean reward, which no hold-out could show. With full information the
        scores hold every reward, so there the choice is by cross-validation, with `linear` and `regression`.

    References:
        Hahn, Murray and Carvalho (2020), Bayesian regression tree models for causal inference, for fitting the fit.
    """

    effect: PolicyClass
    rules: tuple[PolicyClass, ...]  # the constant first
    others: tuple[PolicyClass, ...]  # for full information
    needs_rules: bool = False
    problem: LearningProblem | None = None

    takes_members = True
    favours_rare_rewards = True
    ignores_row_offsets = False

    @classmethod
    def from_spec(cls, spec: ClassSpec) -> PolicyClass:
        scope = spec.scope

        def parsed(*names: str) -> tuple[PolicyClass, ...]:
            return tuple(spec.parse(name, scope, spec.members) for name in names)

        if scope.needs_scorer or (scope.action_features and not spec.members):
            return spec.parse("scorer", scope)
        own = spec.parse("constant", scope)
        if scope.features:
            rules, others = (own, *parsed(*RULE_CLASSES)), parsed(*FULL_INFORMATION_CLASSES)
            own = cls(spec.text, scope, spec.parse("effect", scope), rules, others)
        return _WithMembers(spec.text, scope, (own, *parsed("finite"))) if spec.members else own

    def with_rules(self) -> PolicyClass:
        return replace(self, needs_rules=True, others=())

    def learn(self, rows: TrainingRows) -> Fitted:
        sample = rows.sample
        if sample.feedback is None or not self.effect.suits(sample.batch):
            suited = tuple(each for each in (*self.rules, *self.others) if each.suits(sample.batch))
            return under(ClassSelection(self.name, self.scope, suited), self.problem).learn(rows)
        fits = [self.effect.learn(TrainingRows(outcome)) for outcome in sample.outcomes or (sample,)]
        models, best = [fitted.reward_model for fitted in fits if fitted.reward_model], fits[0]
        some = sample.batch.draw(self.scope.seed, "rules") < _COMPARED_ROWS / len(sample)
        some = some if some.any() else ~some
        compared = sample if some.all() or self._is_constrained else sample.take(some)
        believed = predicted_rows(compared, models, self.problem)
        if self.problem:
            constrained = ConstrainedClass(self.effect.name, self.scope, self.effect, self.problem)
            best = constrained.of_models(best, models, believed, compared, np.ones(len(compared), dtype=bool))
        fitted, tried = self._choose(best, believed, compared, _standard_error(sample))
        if fitted is not best and rows.count > _LONG_LOG * len(sample) and not self._is_constrained:
            fitted = fitted.policy_class.learn(rows)
        else:
            fitted = replace(fitted, sampled=best.sampled)
        return replace(fitted, log_size=None, tried=tried, reward_model=models[0])

    @property
    def _is_constrained(self) -> bool:
        return bool(self.problem and self.problem.constraints)

    def _follow(self, rules: PolicyClass, believed: ScoredBatch, rows: ScoredBatch) -> Fitted:
        """The best policy of a class of rules by the model's estimates."""
        if self.problem and self.problem.constraints:
            return ConstrainedClass(rules.name, self.scope, rules, self.problem).solved(believed, rows)
        return rules.learn(TrainingRows(believed))

    def _choose(
        self, best: Fitted, believed: ScoredBatch, rows: ScoredBatch, error: float
    ) -> tuple[Fitted, tuple[Record, ...]]:
        """The simplest rules that tie with the model's own policy, or else that; and the estimated value of each."""
        classes = simplest_first([each for each in self.rules if each.suits(rows.batch)], rows.batch)
        fits, failure = [], None
        for done, each in enumerate(classes, start=1):
            try:
                fits.append(self._follow(each, believed, rows))
            except UnmetConstraintError as error_of_class:
                failure = error_of_class
            progress.get()("Looking for rules", done, len(classes))
        if not (fits := fits if self.needs_rules else [*fits, best]):
            raise failure or AssertionError
        fewest = min(len(fitted.notices) for fitted in fits)  # a notice says that a guardrail was missed
        values = [(believed.value(fitted.policy), fitted) for fitted in fits if len(fitted.notices) == fewest]
        top = max(value for value, _ in values)

        def allowed(fitted: Fitted) -> float:
            noise = TIE_ERRORS * error if isinstance(fitted.policy_class, ConstantClass) else 0.0
            return max(TIE_SHARE * (top - values[0][0]), noise) + 1e-12

        chosen = next(fitted for value, fitted in values if top - value <= allowed(fitted))
        return chosen, tuple(
            {"class": fitted.policy_class.name, "score": value, "error": None, "chosen": fitted is chosen}
            for value, fitted in values
        )


@dataclass(frozen=True)
class _WithMembers(ClassSelection):
    """`auto`, beside the user's own policies."""

    takes_members = True


def under(policy_class: PolicyClass, problem: LearningProblem | None) -> PolicyClass:
    """The class, made to maximise the problem's net within its constraints."""
    if problem is None:
        return policy_class
    if isinstance(policy_class, AutoClass):
        return replace(policy_class, problem=problem)
    if isinstance(policy_class, ClassSelection):
        return replace(policy_class, candidates=tuple(under(each, problem) for each in policy_class.candidates))
    return ConstrainedClass(policy_class.name, policy_class.scope, policy_class, problem)


def _standard_error(rows: ScoredBatch) -> float:
    """Of the mean reward, once the baseline is taken out."""
    assert rows.residual is not None
    errors = rows.weight * (rows.residual - np.average(rows.residual, weights=rows.weight))
    return float(np.linalg.norm(errors) / rows.weight.sum())
