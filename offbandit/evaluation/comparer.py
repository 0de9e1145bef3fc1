"""Every policy against the baseline, on every metric and segment, by every estimator; and the error rate of each.

The comparisons form two families, and each family shows a false verdict with probability at most α:

    main      the reward, on the whole log, for the policies that were asked about
    further   all other metrics and segments

So asking for more detail never widens the main answer.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from offbandit.arrays import Floats
from offbandit.diagnostics.propensities import weight_tolerance
from offbandit.estimators import AUTO, sndr, snips
from offbandit.evaluation.compare import Comparison
from offbandit.evaluation.estimand import Parts
from offbandit.evaluation.estimate import Estimate
from offbandit.evaluation.interval import Intervals
from offbandit.evaluation.net import CostComparison, NetComparison
from offbandit.evaluation.planning import ScanResult
from offbandit.evaluation.products import PLAIN
from offbandit.evaluation.scan import StatisticsKey
from offbandit.evaluation.settings import EvaluationSettings
from offbandit.logs.actions import Cells
from offbandit.logs.log import Log
from offbandit.policies.base import Logged, ProbabilityColumn, Uniform
from offbandit.reward_models.crossfit import RewardModel
from offbandit.stats.intervals import pooled
from offbandit.stats.multiplicity import correlations, distinct_tests, effective_tests
from offbandit.stats.observations import CONTROL, SCORE
from offbandit.stats.weight_bounds import MARGIN, Tolerance

_PARTS = ("difference", "gain", "loss")
_TRIED_POLICIES = 4  # on which `auto` compares the widths


class Subset(NamedTuple):
    """The whole log, or one segment of it."""

    cut: int = 0  # the index in `Scan.cuts`
    number: int | None = None  # of the segment within that cut
    label: str | None = None


@dataclass(frozen=True)
class Comparer:
    """Makes the comparisons of one evaluation."""

    log: Log
    scanned: ScanResult
    baseline: str
    settings: EvaluationSettings

    @cached_property
    def subsets(self) -> list[Subset]:
        """The whole log, and every segment that was asked for."""
        return [Subset(), *(subset for cut in self.scanned.by for subset in self._segments(cut))]

    @property
    def periods(self) -> list[Subset]:
        return [] if self.scanned.timeline is None else self._segments(self.scanned.timeline)

    def comparisons(self, subsets: list[Subset], names: list[str]) -> Iterator[Comparison]:
        """For the policies of these names, which include the baseline."""
        for subset in subsets:
            for metric, estimators in self.estimators.items():
                is_main = subset.label is None and metric == self.log.reward.name
                for comparison in self._compared(subset, metric, names, estimators):
                    in_main = is_main and comparison.name not in self.settings.aside
                    yield replace(comparison, joint_alpha=self.main_alpha if in_main else self.further_alpha)

    @cached_property
    def estimators(self) -> dict[str, list[str]]:
        """For each metric, the names of the estimators to report. A net's parts follow it, so that they add up."""
        log, asked = self.log, self.settings.asked
        chosen = {
            metric: list(dict.fromkeys(self._chosen(metric) if name == AUTO else name for name in asked))
            for metric in log.profile.outcomes
            if metric not in log.own_metrics[1:]
        }
        return dict.fromkeys(log.own_metrics, chosen[log.reward.name]) | chosen

    @cached_property
    def families(self) -> dict[str, int]:
        """The number of lifts in each family. Equal policies count once, as do estimators that share an interval."""
        kinds = {metric: len(self._kinds(metric)) for metric in self.estimators}
        rivals, aside = self._distinct_rivals, len(self.settings.aside)
        main = rivals * kinds[self.log.reward.name]
        return {"main": main, "further": (rivals + aside) * sum(kinds.values()) * len(self.subsets) - main}

    @cached_property
    def main_alpha(self) -> float:
        """The error rate of each lift in the main family. Alike policies count as fewer, except in a proof."""
        tests, kinds = float(self.families["main"]), self._kinds(self.log.reward.name)
        if self.scanned.scan.rivals and not self.settings.method.finite_sample:
            alpha = self.settings.alpha / max(len(kinds), 1)
            tests = sum(effective_tests(self._correlations(name), alpha) for name in kinds)
        return self.settings.alpha / max(tests, 1)

    @property
    def further_alpha(self) -> float:
        """The error rate of each further lift, by Bonferroni's inequality."""
        return self.settings.alpha / max(self.families["further"], 1)

    def products(self, estimator: str) -> Floats | None:
        """The products of this estimator's scores for `Scan.rivals`; None if the scan kept none."""
        matrices = self.scanned.products.matrices
        key = self.settings.model_key(estimator) if self._is_modelled(estimator) else PLAIN
        return matrices.get(key, matrices.get(PLAIN))

    def models(self, comparisons: list[Comparison]) -> list[RewardModel]:
        """The reward models that these comparisons used."""
        used = (c for c in comparisons if c.policy.has_model or c.intervals.modelled)
        return [model for c in used if (model := self._model(c.policy.name, c.name, c.scale.outcome.name))]

    def _chosen(self, metric: str) -> str:
        """`auto` is sndr if a reward model narrows the intervals, and otherwise snips. It sees only their widths."""
        if self.log.design.needs_reward_model:
            return sndr.name
        if not (self.settings.adjusts and self._model(sndr.name, self.baseline, metric)):
            return snips.name
        names, widths = self._rivals[:_TRIED_POLICIES], {snips.name: 0.0, sndr.name: 0.0}
        for comparison in self._compared(Subset(), metric, names, list(widths)):
            low, high = comparison.lift_ends or (0.0, 1.0)
            widths[comparison.policy.name] += math.log(max(high - low, 1e-300))
        return min(widths, key=widths.__getitem__)

    def _kinds(self, metric: str) -> list[str]:
        """One estimator for each different interval."""
        settings = self.settings
        kinds = {
            (
                settings.model_key(name) if self._is_modelled(name) else None,
                settings.estimators[name].clusters,
                type(settings.estimators[name]).gradient if settings.method.approximate else None,
            ): name
            for name in self.estimators[metric]
            if settings.estimators[name].has_interval
        }
        return list(kinds.values())

    @cached_property
    def _rivals(self) -> list[str]:
        """The policies that were asked about, less any that agree with the baseline in every row."""
        names = self.settings.rivals(self.scanned.policies, self.baseline)
        return names if self.settings.method.finite_sample else [name for name in names if self._differs(name)]

    def _differs(self, name: str) -> bool:
        is_logged = self.scanned.policies[name] == Logged()
        keys = (self._key("difference", name), self._key("value", self.baseline if is_logged else name))
        statistics = next(self.scanned.statistics[key] for key in keys if key in self.scanned.statistics)
        squares = statistics.plain.squares[SCORE] if statistics.exact else statistics.of_rows.squares[CONTROL]
        return bool(squares > MARGIN**2 * statistics.sums["size"].sum())

    @property
    def _distinct_rivals(self) -> int:
        if not self.scanned.scan.rivals or self.settings.method.finite_sample:
            return len(self._rivals)
        return int(distinct_tests(self._correlations(None)).sum())

    def _correlations(self, estimator: str | None) -> Floats:
        products = self.products(estimator) if estimator else self.scanned.products.matrices[PLAIN]
        assert products is not None
        kept = np.isin(self.scanned.scan.rivals, self._rivals)
        return correlations(products[kept][:, kept])

    def _compared(self, subset: Subset, metric: str, names: list[str], estimators: list[str]) -> Iterator[Comparison]:
        """Each at the error rate that it would have alone."""
        pricing, plain = self.log.pricing, self._weighted(subset, metric, names, estimators)
        if pricing is None or metric not in (pricing.net, pricing.cost):
            return plain
        costs = (
            CostComparison(**vars(each), is_constant=self._constant_costs(each))
            for each in self._weighted(subset, pricing.cost, names, estimators)
        )
        if metric == pricing.cost:
            return costs
        return (NetComparison(**vars(w), cost=cost, sign=pricing.sign) for w, cost in zip(plain, costs, strict=True))

    def _constant_costs(self, comparison: Comparison) -> tuple[bool, bool]:
        """Whether the policy, and the baseline, must spend the same in every context."""
        log, outcome = self.log, comparison.scale.outcome
        is_fixed = bool(log.costs and not log.costs.by_row) and log.roles.available is None

        def is_constant(name: str, estimate: Estimate) -> bool:
            policy = self.scanned.policies[name]
            is_blind = is_fixed and estimate.statistics.exact and not policy.columns and policy != Logged()
            return (is_blind or outcome.low == outcome.high) and not estimate.weights.unsupported

        return is_constant(comparison.name, comparison.pair[0]), is_constant(self.baseline, comparison.pair[1])

    def _weighted(self, subset: Subset, metric: str, names: list[str], estimators: list[str]) -> Iterator[Comparison]:
        """From the scan's statistics of one metric as they are."""
        settings, policies = self.settings, self.scanned.policies
        theirs = self._estimates("value", self.baseline, metric, subset, estimators)
        for name in names:
            ours = theirs if name == self.baseline else self._estimates("value", name, metric, subset, estimators)
            # With several loggers, a lift may weight them differently than the two values do.
            first, second = (self._estimates(part, name, metric, subset, estimators) for part in ("first", "second"))
            parts = {key: self._parts(name, metric, subset, key) for key in self.scanned.scan.groups}
            for estimator, estimate in ours.items():
                intervals = self._intervals(estimator, name, metric)
                yield Comparison(
                    name,
                    subset.label,
                    estimate,
                    pair=(first.get(estimator, estimate), second.get(estimator, theirs[estimator])),
                    baseline_name=self.baseline,
                    parts=None if policies[name] == policies[self.baseline] else parts[settings.model_key(estimator)],
                    mirrored=policies[name] == Logged(),
                    intervals=intervals,
                    pooled=replace(
                        intervals, method=pooled, modelled=intervals.modelled or estimate.estimator.uses_model
                    ),
                    alpha=settings.alpha,
                    joint_alpha=settings.alpha,
                    bias=(self._bias(name, metric), self._bias(self.baseline, metric)),
                    trusted=not self.scanned.faults,
                )

    def _estimates(self, part: str, policy: str, metric: str, subset: Subset, names: list[str]) -> dict[str, Estimate]:
        """A policy's value by each of these estimators; empty if the scan has no such part."""
        found: dict[str, Estimate] = {}
        by_model: dict[str, Estimate] = {}
        for name in names:
            model, estimator = self.settings.model_key(name), self.settings.estimators[name]
            if (whole := self.scanned.statistics.get(StatisticsKey(part, policy, metric, subset.cut, model))) is None:
                return {}
            if model in by_model:
                found[name] = replace(by_model[model], name=name, estimator=estimator)
            else:
                statistics, scale = whole.segment(subset.number), self.scanned.scan.scales[metric]
                found[name] = by_model[model] = Estimate.of(statistics, self._tolerance, scale, name, estimator)
        return found

    @cached_property
    def _tolerance(self) -> Tolerance:
        tests = max(len(self.scanned.policies) - 1, 1) * len(self.log.profile.outcomes) * len(self.subsets)
        return weight_tolerance(self.log, tests, strict=self.settings.method.finite_sample)

    def _intervals(self, estimator: str, policy: str, metric: str) -> Intervals:
        model = self._model(estimator, policy, metric) or self._model(estimator, self.baseline, metric)
        scale, unexplained = self.scanned.scan.scales[metric], model.fit.unexplained if model else 1.0
        return Intervals(self.settings.method, scale, self._is_modelled(estimator), unexplained, self.settings.seed)

    def _model(self, estimator: str, policy: str, metric: str) -> RewardModel | None:
        return self.scanned.scan.groups[self.settings.model_key(estimator)].models.get((policy, metric))

    def _parts(self, policy: str, metric: str, subset: Subset, model: str) -> Parts:
        statistics = self.scanned.statistics
        keys = (StatisticsKey(part, policy, metric, subset.cut, model) for part in _PARTS)
        return {key.part: statistics[key].segment(subset.number) for key in keys if key in statistics}

    def _key(self, part: str, policy: str, cut: int = 0) -> StatisticsKey:
        """Of the reward, under any model."""
        return StatisticsKey(part, policy, self.log.reward.name, cut, next(iter(self.scanned.scan.groups)))

    def _segments(self, cut: int) -> list[Subset]:
        """Those that have rows."""
        segments = self.scanned.scan.cuts[cut].segments
        rows = self.scanned.statistics[self._key("value", self.baseline, cut)].sums["rows"]
        return [
            Subset(cut, number, label)
            for number, label in enumerate(segments.labels if segments else ())
            if rows[number]
        ]

    def _is_modelled(self, estimator: str) -> bool:
        """Whether its interval uses the doubly robust score. No proof covers that, as folds share a model."""
        is_wanted = self.settings.estimators[estimator].uses_model or self.log.design.needs_reward_model
        return is_wanted and not self.settings.method.finite_sample

    def _bias(self, name: str, metric: str) -> float:
        """The most that smoothing a real-valued action can move a value: L h / 2.

        The policy plays within the bandwidth h of the number that it names, so on average at most h / 2 away from it,
        and the reward changes by at most L for each unit of distance.
        """
        actions, lipschitz = self.log.actions, self.log.roles.lipschitz
        is_smoothed = not isinstance(self.scanned.policies[name], Logged | Uniform | ProbabilityColumn)
        if not (isinstance(actions, Cells) and lipschitz and is_smoothed and metric == self.log.reward.name):
            return 0.0
        return lipschitz * actions.bandwidth / 2 / abs(self.scanned.scan.scales[metric].step)
