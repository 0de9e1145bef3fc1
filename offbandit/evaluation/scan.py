"""Every batch of an evaluation, through steps 1 to 3: weights, scores and statistics."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from offbandit.estimators import Estimator
from offbandit.evaluation.products import ProductCollector, Products, Source
from offbandit.evaluation.scores import MetricScorer, RewardScale
from offbandit.evaluation.statistics import Grouping, SufficientStatistics, Summariser
from offbandit.evaluation.tail import Tail
from offbandit.evaluation.weights import ClusterWeighting, ImportanceWeights, Weighting, for_costs
from offbandit.logs.batch import Batch
from offbandit.logs.costs import Pricing
from offbandit.logs.design import Design
from offbandit.logs.segments import Segments
from offbandit.policies.base import ActionColumn, Constant, Logged, Policy, SqlRule, Uniform
from offbandit.policies.distributions import Predict
from offbandit.reward_models.crossfit import RewardModel

Weigh = Callable[[Batch], Weighting]


@dataclass(frozen=True)
class StatisticsKey:
    """What a `SufficientStatistics` is about."""

    part: str  # see `Weighting.parts`
    policy: str
    metric: str
    cut: int  # the index in `Scan.cuts`
    model: str  # see `EvaluationSettings.model_key`


Statistics = dict[StatisticsKey, SufficientStatistics]


@dataclass(frozen=True)
class ScanTotals:
    """What a scan keeps of some rows."""

    statistics: Statistics
    products: Products

    def __add__(self, other: "ScanTotals") -> "ScanTotals":
        statistics = {key: ours + other.statistics[key] for key, ours in self.statistics.items()}
        return ScanTotals(statistics, self.products + other.products)


@dataclass(frozen=True)
class EstimatorGroup:
    """Estimators that use the same reward models, and so the same moments."""

    estimators: dict[str, Estimator]
    models: dict[tuple[str, str], RewardModel]  # by policy and metric; empty if none is needed
    clusters: tuple[str, ...] | None = None  # the action features by which its weights are marginalised


class Cut(NamedTuple):
    """One way to cut the log into segments, and how its rows are weighted."""

    segments: Segments | None  # None leaves the log whole
    weigh: Weigh


@dataclass(frozen=True)
class Scan:
    """The function from a batch to its statistics, for every policy, metric and segment. It can travel to a cluster."""

    policies: dict[str, Policy]
    baseline: str
    design: Design
    scales: dict[str, RewardScale]  # by metric, with the reward first
    tails: dict[str, Tail]  # by metric, for those whose tail may be yet to come
    groups: dict[str, EstimatorGroup]  # by model key
    cuts: list[Cut]
    all_constants: bool = False  # whether to add the statistics that `split_by_action` takes
    draws: bool = False  # see `MetricScorer`
    rivals: tuple[str, ...] = ()  # the policies whose `Products` are wanted
    share: float = 1.0  # of the rows that go into those
    pricing: Pricing | None = None
    knows_costs: bool = False  # whether a policy's cost is summed over its actions, and not weighted

    def __call__(self, batch: Batch) -> ScanTotals:
        scorers = self._scorers(batch)
        groupings = [Grouping.of(batch, cut.segments) for cut in self.cuts]
        carries = {metric: tail.carries_variance(batch) for metric, tail in self.tails.items()}
        summarisers = {
            metric: [Summariser(scorer, grouping, carries.get(metric)) for grouping in groupings]
            for metric, scorer in scorers.items()
        }
        reward = next(iter(scorers.values()))
        collector = ProductCollector(batch, reward, self._sources, self.share) if self.rivals else None
        found: Statistics = {}
        for weigh in dict.fromkeys(cut.weigh for cut in self.cuts):
            weighting, cuts = weigh(batch), [number for number, cut in enumerate(self.cuts) if cut.weigh is weigh]
            found.update(self._of_policies(weighting, cuts, summarisers, collector if 0 in cuts else None))
            for cut in cuts if self.all_constants else ():
                weights, by_action = weighting.of_constants(), groupings[cut].by_action(batch)
                for metric, scorer in scorers.items():
                    summarise = Summariser(scorer, by_action, carries.get(metric))
                    found[StatisticsKey("constants", "", metric, cut, "")] = summarise(weights, None, {})
        return ScanTotals(found, collector.products() if collector else Products({}))

    def _scorers(self, batch: Batch) -> dict[str, MetricScorer]:
        # Predictions are kept only where all policies use one fit, since a model for each would fill the memory.
        made: dict[object, Predict] | None = {} if self.pricing and list(self.groups) == [""] else None
        return {name: MetricScorer(batch, self.design, scale, self.draws, made) for name, scale in self.scales.items()}

    def _of_policies(
        self,
        weighting: Weighting,
        cuts: list[int],
        summarisers: dict[str, list[Summariser]],
        collector: ProductCollector | None,
    ) -> Iterator[tuple[StatisticsKey, SufficientStatistics]]:
        pricing, spending = self.pricing, self._spending(weighting.batch)
        for part, name, rewarded, groups in self._weights(weighting):
            spent = spending(rewarded)
            for metric, by_cut in summarisers.items():
                scorer, weights = by_cut[0].scorer, spent if pricing and metric == pricing.cost else rewarded
                if weights is None:
                    continue
                scores = {key: scorer.with_model(weights, group.models.get((name, metric))) for key, group in groups}
                for key, group in groups:
                    for cut in cuts:
                        statistics = by_cut[cut](weights, scores[key], group.estimators)
                        if pricing and spent and metric == pricing.net:
                            joint = by_cut[cut].with_cost(weights, scores[key], summarisers[pricing.cost][cut], spent)
                            statistics = replace(statistics, joint=joint)
                        yield StatisticsKey(part, name, metric, cut, key), statistics
                if collector and scorer is collector.scorer:
                    collector.add(part, name, weights, {key: each for key, each in scores.items() if each})

    def _spending(self, batch: Batch) -> Callable[[ImportanceWeights], ImportanceWeights | None]:
        """From the weights for the rewards to those for the actions' costs."""
        if not (self.pricing and self.knows_costs):
            return lambda weights: weights
        costs = self.scales[self.pricing.cost].scaled(self.pricing.costs.table(batch.frame, batch.actions))
        return lambda weights: for_costs(weights, costs, batch)

    def _weights(
        self, weighting: Weighting
    ) -> Iterator[tuple[str, str, ImportanceWeights, list[tuple[str, EstimatorGroup]]]]:
        """Each part of each policy's weights, with the groups that use them."""
        for clusters in dict.fromkeys(group.clusters for group in self.groups.values()):
            groups = [(key, group) for key, group in self.groups.items() if group.clusters == clusters]
            own = (
                weighting if clusters is None else ClusterWeighting(weighting.batch, weighting.logging_policy, clusters)
            )
            yield from ((*part, groups) for part in own.parts(self.policies, self.baseline))

    @property
    def _sources(self) -> list[Source]:
        """Where each rival's lift is found. A lift over the logging policy comes with the other policy's value."""
        if self.policies[self.baseline] == Logged():
            return [("value", name, 1) for name in self.rivals]
        mirrored = ("value", self.baseline, -1)
        return [mirrored if self.policies[name] == Logged() else ("difference", name, 1) for name in self.rivals]

    @property
    def is_wide(self) -> bool:
        """Whether it makes arrays of rows by actions, for which batches must be short."""
        alone = Uniform if self.policies[self.baseline] == Logged() else Logged  # a difference from it is dense
        narrow = Logged | Constant | ActionColumn | SqlRule | alone
        has_models = any(group.models or group.clusters for group in self.groups.values())
        return has_models or not all(isinstance(policy, narrow) for policy in self.policies.values())
