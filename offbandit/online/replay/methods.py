"""The methods of replay. Each brings every algorithm to one horizon, and estimates its mean reward.

    auto   As exact, but c is raised while the bias from that stays within the noise. The intervals allow for the bias.
    exact  Rejection sampling, with c the least propensity. The rounds are distributed as those of a live run.
    dr     Rejection sampling, with c a quantile of the propensities, and doubly robust scores. It gives more rounds,
        with some bias.
    model  Contexts are drawn from the log, and rewards from a model fitted to it. It allows any horizon, and is only as
        right as the model.

rejection.py explains c, and gives the sources. acceptance.py chooses it for `auto`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from offbandit.arrays import Floats
from offbandit.engine import Engine, Watch
from offbandit.errors import InputError
from offbandit.estimators import doubly_robust
from offbandit.logs.batch import Batch
from offbandit.logs.log import Log
from offbandit.logs.survey import Outcome
from offbandit.online.algorithm import Algorithm
from offbandit.online.compiled import contiguous
from offbandit.online.deployment import Deployment
from offbandit.online.replay.acceptance import Acceptance, nearly_exact
from offbandit.online.replay.intervals import ReplayEstimate, Trace, groups
from offbandit.online.replay.rejection import STAGES, RejectionSampler, RowStream, add_rounds, new_totals
from offbandit.online.replay.summary import LogSummary
from offbandit.online.representations import Representation
from offbandit.online.rewards import BERNOULLI, RewardDistribution
from offbandit.online.runs import CHUNK_ROUNDS, map_runs, stage_ends
from offbandit.online.sampling import generator
from offbandit.policies.distributions import Deterministic
from offbandit.reward_models.crossfit import TRAINING_ROWS, RewardModel, fit_reward_model
from offbandit.specs import Setting, parse_spec, real

MIN_RESAMPLES = 10  # with fewer, Student's t for the variance from learning would be far above the normal's 1.96
MAX_MODEL_CELLS = 1 << 24  # rows times actions in the sample that a reward model is fitted on
MAX_STATE_CELLS = 1 << 24  # numbers in the algorithms' states that one thread holds at once
_SPARE = 1.2  # `auto` aims at this many times the horizon that was asked for, so that every run reaches it
_METHODS: dict[str, dict[str, Setting]] = {"auto": {}, "exact": {}, "dr": {"quantile": real(0.25, 0, 1)}, "model": {}}


@dataclass(frozen=True)
class ModelSimulator:
    """Plays rounds on contexts that are drawn from a sample of the log, with rewards from a model."""

    batch: Batch
    algorithms: dict[str, Algorithm]
    contexts: dict[Representation, Any]
    rewards: RewardDistribution
    logged_reward: Floats  # (n,), scaled to [0, 1]
    parts: Floats  # (2, n, K): the model's gross and the cost, or empty; see `parts_of`
    horizon: int
    seed: int
    deployment: Deployment

    @classmethod
    def of(
        cls,
        batch: Batch,
        algorithms: dict[str, Algorithm],
        model: RewardModel,
        outcome: Outcome,
        horizon: int,
        seed: int,
        deployment: Deployment,
    ) -> "ModelSimulator":
        """Rewards of 0 or 1 are simulated as Bernoulli draws. Others get the model's own residuals as their noise."""
        means, reward = contiguous(outcome.utility(model.table(batch)).clip(0, 1)), outcome.utility(batch.reward)
        residuals = reward - Deterministic(batch.action).average(means)
        rewards = RewardDistribution(means, BERNOULLI if np.isin(reward, (0, 1)).all() else residuals)
        contexts = {each: each(batch) for each in {algorithm.representation for algorithm in algorithms.values()}}
        parts = np.empty((0, *means.shape))
        if model.costs:
            parts = np.array(
                np.broadcast_arrays(model.priced(None).table(batch), model.costs.table(batch.frame, batch.actions))
            )
        return cls(
            replace(batch, rewards=means), algorithms, contexts, rewards, reward, parts, horizon, seed, deployment
        )

    def traces(self, runs: Sequence[tuple[str, int]], watch: Watch) -> list[tuple[Trace, Trace]]:
        """For each algorithm's name and run number: what its choices earned by the model, and by the logged rewards."""
        return [self._run(self.algorithms[name], number, watch) for name, number in runs]

    def _run(self, algorithm: Algorithm, number: int, watch: Watch) -> tuple[Trace, Trace]:
        batch, rng, group = self.batch, np.random.default_rng([self.seed, number]), groups(self.batch)
        run = self.deployment.run(algorithm, self.horizon, self.seed, number)
        probabilities = None if batch.sample_weight is None else batch.sample_weight / batch.sample_weight.sum()
        predicted, checked = new_totals(self.horizon, len(self.parts)), new_totals(self.horizon)
        reward_rng = generator(self.seed, number, "nature")
        for first in range(0, self.horizon, CHUNK_ROUNDS):
            rows = rng.choice(len(batch), min(CHUNK_ROUNDS, self.horizon - first), p=probabilities)
            trajectory = run.play(batch, self.contexts[algorithm.representation], self.rewards, rows, reward_rng)
            # The weight is 0 unless the action played is the logged one, so one prediction serves for both.
            weight, q = (trajectory.action == batch.action[rows]) / batch.propensity[rows], trajectory.mean
            row_groups = group[rows]
            add_rounds(predicted, first, row_groups, q)
            predicted.parts[:] += self.parts[:, rows, trajectory.action].sum(axis=1)
            add_rounds(checked, first, row_groups, doubly_robust(weight, self.logged_reward[rows], q, q))
            watch.advance(len(rows))
        by_model, by_log = (Trace(each.scores, each.weights, parts=predicted.parts) for each in (predicted, checked))
        return by_model, by_log


@dataclass(frozen=True)
class ReplayMethod:
    """The name of a method, and for `dr` the quantile of the propensities that it takes as c."""

    name: str
    quantile: float = 0.0

    @property
    def has_model(self) -> bool:
        return self.name in ("dr", "model")

    @classmethod
    def parse(cls, spec: str | None, log: Log) -> "ReplayMethod":
        """Read a spec. Only a reward model cancels the error of estimated propensities, so `dr` is their default."""
        estimated = log.design.needs_reward_model
        name, settings = parse_spec(spec or ("dr" if estimated else "auto"), _METHODS, "replay method")
        method = cls(name, **settings)
        if estimated and not method.has_model:
            raise InputError(
                f"`method={name!r}` needs the true propensities, and `propensity='estimate'` gives only a model of "
                "them. Use `method='dr'`."
            )
        if method.has_model and not log.design.has_logging_policy:
            raise InputError(f"With `rewards` every reward is known, so `method={name!r}` adds nothing. Leave it out.")
        return method


@dataclass(frozen=True)
class ReplayOutcome:
    """What a method found, on rewards scaled to [0, 1]."""

    horizon: int
    max_rounds: int  # about the most rounds that the log can give
    acceptance: float | None  # c; None under `model`
    estimates: dict[str, ReplayEstimate]  # empty if no round survived
    # under `model`, its own curves; `estimates` then check them against the log
    claimed: dict[str, Floats] | None = None
    model: str | None = None  # the name of the reward model, if there is one
    lost: float | None = (
        None  # under `dr`, if c is above some propensities: the share of uniform play's rounds that go missing
    )
    rows: int | None = None  # how many rows the runs went through on average; None if they drew from the whole log
    lost_by: dict[str, float] = field(default_factory=dict)  # λ of each algorithm that loses any; see acceptance.py

    def allowing_for_runs(self, share: float) -> "ReplayOutcome":
        """Widen the intervals for a log in which a share ρ of the rows repeat the action of the row before.

        As for a series with autocorrelation ρ, the variance is up to (1 + ρ) / (1 − ρ) times larger.
        """
        factor = math.sqrt((1 + share) / (1 - share))
        wider = {name: replace(each, influence=factor * each.influence) for name, each in self.estimates.items()}
        return replace(self, estimates=wider)


@dataclass(frozen=True)
class ReplayExperiment:
    """The algorithms to compare on a log, and how many runs of what length each gets."""

    stream: RowStream
    summary: LogSummary
    algorithms: dict[str, Algorithm]
    horizon: int | None
    seeds: int
    seed: int
    engine: Engine
    deployment: Deployment

    def run(self, method: ReplayMethod) -> ReplayOutcome:
        """Replay every algorithm. Rows are kept in proportion to sample weight, so c is divided by the largest."""
        log, summary = self.stream.log, self.summary
        heaviest = log.survey.heaviest_row
        if not method.has_model:
            weight, chosen = summary.weight / heaviest, Acceptance(summary.min_propensity)
            if method.name == "auto" and log.design.has_logging_policy:
                chosen = nearly_exact(log, chosen.rate, weight, self.horizon and round(_SPARE * self.horizon + 100))
            return self._matched(chosen.rate / heaviest, chosen.rate * weight * (1 - chosen.uniform_lost), None, chosen)
        sample = log.sample(min(TRAINING_ROWS, MAX_MODEL_CELLS // len(log.actions)), self.stream.columns, self.seed)
        model = fit_reward_model(log, sample, log.reward.name, self.seed)
        if method.name == "model":
            return self._modelled(sample, model)
        acceptance = _quantile(log, method.quantile) / heaviest
        expected = summary.rows * _uniform_rate(sample, acceptance)
        replayed = self._matched(acceptance, expected, model, Acceptance(acceptance))
        if acceptance * heaviest <= summary.min_propensity * (1 + 1e-6):
            return replayed
        lost = max(1 - expected / (acceptance * summary.weight), 0.0)
        return replace(replayed, lost=lost, lost_by=dict.fromkeys(self.algorithms, lost))

    def _matched(
        self, acceptance: float, expected: float, model: RewardModel | None, loss: Acceptance
    ) -> ReplayOutcome:
        """Replay by rejection sampling, where the whole log gives `expected` rounds on average.

        The horizon is set beforehand, because algorithms tune themselves to it. If any run falls short of it, all start
        again: with a larger share of the log if there is more, and otherwise with a shorter horizon.
        """
        # The number of rounds is binomial. Margins of 3 and 4 standard deviations make it rare to have to start again.
        spare = 3 * math.sqrt(expected * max(1 - expected / self.summary.rows, 0))
        max_rounds = int(max(expected - spare, expected / 2) + 1e-9)
        horizon = min(self.horizon or max_rounds, int(expected + 1e-9))
        share = min((horizon + 4 * math.sqrt(horizon * self.stream.log.profile.dependence) + 4) / expected, 1.0)
        numbers = range(self.seeds + (max(2 * self.seeds, MIN_RESAMPLES) if self.seeds > 1 else 0))
        at_once = max(MAX_STATE_CELLS // (1 + sum(algorithm.state_size for algorithm in self.algorithms.values())), 1)
        while horizon:
            sampler = RejectionSampler(
                self.stream, self.algorithms, model, acceptance, horizon, share, self.seeds, self.seed, self.deployment
            )
            watch = Watch("Replaying", len(numbers) * self.summary.rows)
            found = map_runs(sampler.traces, numbers, self.engine, watch, at_once)
            runs, resamples = found[: self.seeds], found[self.seeds :]
            least = min(trace.rounds for traces in runs for trace in traces.values())
            if least == horizon:
                # Runs on separate rows average their variance down to 1 / seeds, and runs on the same rows do not.
                overlap = max(share, 1 / self.seeds)
                rounds = stage_ends(horizon, STAGES) / overlap
                estimates = {
                    name: ReplayEstimate.of([t[name] for t in runs], [t[name] for t in resamples], overlap, rounds)
                    for name in self.algorithms
                }
                rows = round(np.mean([trace.rows for traces in runs for trace in traces.values()]))
                missing = {name: np.mean([t[name].missing for t in runs], axis=0) for name in self.algorithms}
                lost_by = {name: loss.lost(horizon, each) for name, each in missing.items() if loss.most_lost}
                outcome = ReplayOutcome(horizon, max(max_rounds, horizon), acceptance, estimates)
                return replace(outcome, model=model.name if model else None, rows=rows, lost_by=lost_by)
            if share < 1:
                share = min(1.2 * share * horizon / max(least, 1), 1.0)
            else:
                max_rounds = horizon = least - math.isqrt(least) // 2
        return ReplayOutcome(0, 0, acceptance, {})

    def _modelled(self, sample: Batch, model: RewardModel) -> ReplayOutcome:
        """The value is the model's. Its interval comes from doubly robust scores of the same choices."""
        horizon, log = self.horizon or self.summary.rows, self.stream.log
        simulator = ModelSimulator.of(sample, self.algorithms, model, log.reward, horizon, self.seed, self.deployment)
        runs = [(name, number) for name in self.algorithms for number in range(self.seeds)]
        found = map_runs(simulator.traces, runs, self.engine, Watch("Replaying", len(runs) * horizon))
        # Only about one round in K plays the logged action, and so meets a real reward.
        rounds = np.minimum(stage_ends(horizon, STAGES) * self.seeds, len(sample)) / len(log.actions)
        claimed, estimates = {}, {}
        for i, name in enumerate(self.algorithms):
            predicted, checked = zip(*found[i * self.seeds : (i + 1) * self.seeds], strict=True)
            by_model = ReplayEstimate.of(predicted, predicted, 1 / self.seeds, rounds)
            claimed[name] = by_model.value
            estimates[name] = replace(
                ReplayEstimate.of(checked, [], 1 / self.seeds, rounds), resamples=by_model.resamples
            )
        return ReplayOutcome(horizon, horizon, None, estimates, claimed, model.name)


def _quantile(log: Log, share: float) -> float:
    """A quantile of the logged propensities."""
    odds = log.profile.propensities
    return float(np.quantile(odds.least, share, weights=odds.weight, method="inverted_cdf"))


def _uniform_rate(sample: Batch, acceptance: float) -> float:
    """The share of rows that become rounds for an algorithm that plays uniformly."""
    offers = len(sample.actions) if sample.available is None else sample.available.sum(axis=1)
    return float((np.minimum(acceptance * sample.row_weight / sample.propensity, 1) / offers).mean())
