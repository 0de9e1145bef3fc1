"""The built-in environments. The seed fixes the table, and each run draws its own rounds from it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from offbandit.arrays import Bools, Floats, Ints
from offbandit.errors import InputError
from offbandit.logs.batch import Batch
from offbandit.logs.candidates import Candidates
from offbandit.logs.log import Log
from offbandit.logs.reading import open_log
from offbandit.online.problem import MAX_EXPERTS
from offbandit.online.representations import CellPolicy, Discretisation
from offbandit.online.rewards import BERNOULLI, NO_NOISE, RewardDistribution, Tent, height
from offbandit.online.runs import CHUNK_ROUNDS
from offbandit.online.simulation.environment import ALL, Environment, RoundProcess
from offbandit.policies.base import Constant, Policy
from offbandit.specs import Setting, one_of, parse_spec, positive, real, whole

DEFAULT_EXPERTS = 16
LINEAR_CONTEXTS = 20_000
PHASE_CONTEXTS = 2_000
MAX_CELLS = 1 << 25  # contexts times actions or experts

_ACTIONS, _GAP = whole(4, 2, 1_000), real(0.2, 0, 1)
SETTINGS: dict[str, dict[str, Setting]] = {
    "contexts": {"contexts": whole(4, 1, 100_000), "actions": _ACTIONS, "gap": _GAP},
    "linear": {"features": whole(5, 1, 500), "actions": _ACTIONS},
    "experts": {
        "experts": whole(64, 1, MAX_EXPERTS),
        "contexts": whole(256, 1, 100_000),
        "actions": _ACTIONS,
        "gap": _GAP,
    },
    "drifting": {
        "features": whole(5, 1, 50),
        "actions": whole(6, 2, 100),
        "phases": whole(5, 1, 100),
        "change": real(0.5, 0, 1),
        "offered": positive(0.7, 1),
    },
    "adversarial": {},
    "lipschitz": {"lipschitz": positive(1.0, 1e6), "width": positive(None, 1), "peak": real(None, 0, 1)},
    "needle": {"reduction": one_of("false", "false", "true")},
}


def built_in(spec: str, horizon: int, seed: int) -> Environment:
    """The environment for a spec such as `contexts:gap=0.1`. Some environments depend on the horizon."""
    name, settings = parse_spec(spec, SETTINGS, "environment")
    if settings.get("contexts", 1) * max(settings.get("actions", 1), settings.get("experts", 1)) > MAX_CELLS:
        raise InputError(f"In {spec}, contexts times actions or experts is over {MAX_CELLS:,}. Lower one.")
    return _MAKERS[name](np.random.default_rng([seed, 1]), horizon, **settings)


def _contexts(rng: np.random.Generator, horizon: int, contexts: int, actions: int, gap: float) -> Environment:
    """A few equally likely contexts. In each, one action pays `gap` more than the rest, and that action varies."""
    best = rng.permutation(actions)[np.arange(contexts) % actions]
    algorithms = "ucb1", "ucb1:by=context", "thompson:by=context", "exp4", "greedy", "explore-exploit"
    table = "table:by=context"
    log, experts = _one_best(best, actions, gap), _among_random(best, actions, DEFAULT_EXPERTS, rng)
    return Environment(log, RoundProcess(), table, table, ("uniform", *algorithms), experts)


def _experts(
    rng: np.random.Generator, horizon: int, experts: int, contexts: int, actions: int, gap: float
) -> Environment:
    """Each expert is a random table from contexts to actions. One of them always names the best action."""
    best = rng.integers(0, actions, contexts)
    algorithms = "uniform", "exp3-experts", "exp4", "greedy", "explore-exploit"
    log = _one_best(best, actions, gap)
    return Environment(log, RoundProcess(), "finite", "finite", algorithms, _among_random(best, actions, experts, rng))


def _linear(rng: np.random.Generator, horizon: int, features: int, actions: int) -> Environment:
    """The mean is ½ + ½ θᵀx, with x and each action's θ on the unit sphere. Experts hold ever rougher copies of θ."""
    x, theta = (_on_sphere(rng.normal(size=(count, features))) for count in (LINEAR_CONTEXTS, actions))
    rough = [theta + blur * rng.normal(size=theta.shape) for blur in rng.permutation(DEFAULT_EXPERTS) / 8]
    experts = _listed([CellPolicy(_LinearLeader(guess), np.arange(actions)) for guess in rough])
    algorithms = "uniform", "ucb1", "linucb", "lints", "squarecb", "exp4"
    return Environment(
        _log(x, (0.5 + 0.5 * x @ theta.T).clip(0, 1)), RoundProcess(), "linear", ALL, algorithms, experts
    )


@dataclass(frozen=True)
class PhasedRounds(RoundProcess):
    """The run is cut into equal phases. Each draws from its own block of the table, and offers its own actions."""

    offered: Bools  # (phases, actions)
    independent = False

    def order(self, rows: int, horizon: int, rng: np.random.Generator) -> Iterator[Ints]:
        for start in range(0, horizon, CHUNK_ROUNDS):
            phase = np.arange(start, min(start + CHUNK_ROUNDS, horizon)) * len(self.offered) // horizon
            yield phase * PHASE_CONTEXTS + rng.integers(0, PHASE_CONTEXTS, len(phase))

    def with_offers(self, batch: Batch) -> Batch:
        return replace(batch, candidates=Candidates.from_mask(self.offered[batch.row // PHASE_CONTEXTS]))


def _drifting(
    rng: np.random.Generator, horizon: int, features: int, actions: int, phases: int, change: float, offered: float
) -> Environment:
    """The mean is ½ + ¼ b + ¼ θᵀx. At each new phase, an action draws its b and θ afresh with probability `change`.

    Each phase offers a random share `offered` of the actions, and at least two.
    """
    theta, level = _on_sphere(rng.normal(size=(phases * actions, features))), rng.uniform(-1, 1, phases * actions)
    drawn = np.arange(phases * actions).reshape(phases, actions)
    latest = np.maximum.accumulate(np.where(rng.random(drawn.shape) < change, drawn, drawn[0]))
    offers = rng.permuted(np.tile(np.arange(actions) < max(round(offered * actions), 2), (phases, 1)), axis=1)
    x = _on_sphere(rng.normal(size=(phases * PHASE_CONTEXTS, features)))
    slopes = x.reshape(phases, PHASE_CONTEXTS, features) @ theta[latest].transpose(0, 2, 1)
    means = ((0.5 + level[latest][:, None] / 4 + slopes / 4) * offers[:, None]).reshape(-1, actions)
    window = max(horizon // (2 * phases), 1)
    algorithms = "uniform", "thompson", f"thompson:window={window}", "linucb", f"linucb:window={window}"
    return Environment(_log(x, means.clip(0, 1)), PhasedRounds(offers), "linear", ALL, algorithms)


@dataclass(frozen=True)
class AlternatingRounds(RoundProcess):
    """The first round pays (½, 0, 0), and the rest (0, 1, 0) and (1, 0, 0) by turns. The leader always loses."""

    definition = "adversarial"
    independent = False

    def order(self, rows: int, horizon: int, rng: np.random.Generator) -> Iterator[Ints]:
        for start in range(0, horizon, CHUNK_ROUNDS):
            rounds = np.arange(start, min(start + CHUNK_ROUNDS, horizon))
            yield np.where(rounds, 2 - rounds % 2, 0)

    def rewards(self, means: Floats, horizon: int, rng: np.random.Generator) -> RewardDistribution:
        return RewardDistribution(means, NO_NOISE)


def _adversarial(rng: np.random.Generator, horizon: int) -> Environment:
    """Three rows in a fixed order, on which following the leader fails."""
    log = _log(np.zeros(3, np.int64), np.array([[0.5, 0, 0], [0, 1, 0], [1, 0, 0]]))
    experts: dict[str, Policy] = {f"constant:{action}": Constant(action) for action in range(3)}
    return Environment(log, AlternatingRounds(), "finite", "finite", ("uniform", "greedy", "exp3", "exp4"), experts)


@dataclass(frozen=True)
class TentRounds(RoundProcess):
    """Each run draws its peak: from the candidates if there are any, else from all of [0, 1]."""

    tent: Tent
    candidates: tuple[float, ...]

    def rewards(self, means: Floats, horizon: int, rng: np.random.Generator) -> RewardDistribution:
        peak = self.candidates[rng.integers(len(self.candidates))] if self.candidates else rng.random()
        tent, cells = self.tent._replace(peak=float(peak)), means.shape[1]
        return RewardDistribution(
            np.array([[height(tent, (cell + 0.5) / cells) for cell in range(cells)]]), BERNOULLI, tent
        )


def _lipschitz(
    rng: np.random.Generator, horizon: int, lipschitz: float, width: float | None, peak: float | None
) -> Environment:
    """One peak with slope L, whose foot and top lie equally far from ½."""
    width = width or min(0.5 / lipschitz, 1.0)
    if lipschitz * width > 1:
        raise InputError(f"A peak of slope {lipschitz:g} and width {width:g} leaves [0, 1]. Lower one of them.")
    tent = Tent(0.0, width, lipschitz, (1 - lipschitz * width) / 2)
    return _line(TentRounds(tent, () if peak is None else (peak,)), horizon)


def _needle(rng: np.random.Generator, horizon: int, reduction: str) -> Environment:
    """The mean is ½ + max(0, ε − |x − x*|), with ε = ½ T^−⅓ and x* one of 0, 2ε, 4ε, … 1."""
    epsilon = horizon ** (-1 / 3) / 2
    candidates = 2 * epsilon * np.arange(int(1 / (2 * epsilon) + 1e-9) + 1)
    return _line(TentRounds(Tent(0.0, epsilon, 1.0, 0.5, reduction == "true"), tuple(candidates)), horizon)


def _line(process: TentRounds, horizon: int) -> Environment:
    """An environment whose action is a number. Algorithms for discrete actions play (T / ln T)^⅓ cells of [0, 1]."""
    cells = min(max(round((horizon / np.log(horizon + 2)) ** (1 / 3)), 2), 1_000)
    frame = pl.DataFrame({"context": 0, "action": 0.5, "reward": [0.0, 1.0], "propensity": 1.0})
    log = open_log(frame, action_range=(0.0, 1.0), bandwidth=0.5 / cells)
    return Environment(log, process, "constant", ALL, ("uniform", "grid", "zooming"), lipschitz=process.tent.slope)


class _NumberedContext(Discretisation):
    """The context is the number of its cell."""

    @property
    def columns(self) -> tuple[str, ...]:
        return ("context",)

    def __call__(self, batch: Batch) -> Ints:
        return batch.frame["context"].cast(pl.Int64).to_numpy()


@dataclass(frozen=True, eq=False)
class _LinearLeader(_NumberedContext):
    """The context is a vector x, and its cell is the action with the highest θᵀx."""

    theta: Floats

    def __call__(self, batch: Batch) -> Ints:
        x = batch.frame["context"].cast(pl.Array(pl.Float64, self.theta.shape[1])).to_numpy()
        return np.asarray((x @ self.theta.T).argmax(axis=1))


def _listed(experts: list[CellPolicy]) -> dict[str, Policy]:
    return {f"expert {number}": expert for number, expert in enumerate(experts, start=1)}


def _among_random(best: Ints, actions: int, experts: int, rng: np.random.Generator) -> dict[str, Policy]:
    """Experts that are random tables from contexts to actions, except for one that plays `best`."""
    tables = list(rng.integers(0, actions, (experts, len(best))))
    tables[rng.integers(experts)] = best
    return _listed([CellPolicy(_NumberedContext(), table) for table in tables])


def _one_best(best: Ints, actions: int, gap: float) -> Log:
    """A table in which the best action of each context has the mean ½ + gap/2, and the others ½ − gap/2."""
    means = 0.5 + gap * ((best[:, None] == np.arange(actions)) - 0.5)
    return _log(np.arange(len(best)), means, categorical=["context"])


def _log(context: Any, means: Floats, **roles: Any) -> Log:
    columns = {f"mean_{action}": column for action, column in enumerate(means.T)}
    return open_log(pl.DataFrame({"context": context} | columns), rewards="mean_", reward_range=(0.0, 1.0), **roles)


def _on_sphere(points: Floats) -> Floats:
    return np.asarray(points / np.linalg.norm(points, axis=1, keepdims=True))


_MAKERS: dict[str, Callable[..., Environment]] = {
    "contexts": _contexts,
    "linear": _linear,
    "experts": _experts,
    "drifting": _drifting,
    "adversarial": _adversarial,
    "lipschitz": _lipschitz,
    "needle": _needle,
}
