"""Uniform discretisation, for an action that is a real number."""

import math
from typing import ClassVar

import numpy as np

from offbandit.arrays import Floats, Hashes
from offbandit.online.algorithm import Algorithm, OnlineLearner
from offbandit.online.algorithms.counting import PerContext
from offbandit.online.problem import MAX_ACTIONS, BanditProblem
from offbandit.online.registry import CONTEXT_FREE, load_classes
from offbandit.online.representations import ALL_POLICIES, MAX_CONTEXT_CELLS, Representation
from offbandit.specs import Setting, inner_spec, names, parse_spec, positive, whole

_BASES: dict[str, type[PerContext]] = load_classes(CONTEXT_FREE)


class UniformGrid(Algorithm):
    """Run a context-free algorithm on K evenly spaced points of the action's range, scaled to [0, 1].

    Settings:
        lipschitz: L, the most that the mean reward changes per unit of action. It sets the default of `points`.
        points: K. By default the spacing is ε = (ln T / (L² T))^⅓.
        by: the columns whose distinct values each get their own copy of the algorithm.
        base: the spec of the context-free algorithm.

    Choice:
        The point i ε for the arm i = 1, …, K that the base chooses, where ε = 1 / (K + 1).

    Update:
        That of the base.

    Guarantee:
        If the mean reward is L-Lipschitz, the best point of the grid is within L ε of the optimum. So regret is at most
        the base's plus T L ε, which is of order T^⅔ (L ln T)^⅓ by default.

    References:
        Kleinberg (2004), Nearly tight bounds for the continuum-armed bandit problem.
    """

    settings: ClassVar[dict[str, Setting]] = {
        "lipschitz": positive(None, 1e12),
        "points": whole(None, 1, MAX_ACTIONS),
        "by": names(),
        "base": inner_spec("ucb1"),
    }
    continuous = True

    def __init__(
        self, problem: BanditProblem, lipschitz: float | None, points: int | None, by: tuple[str, ...], base: str
    ) -> None:
        problem.line("grid")
        name, settings = parse_spec(base, {name: kind.settings for name, kind in _BASES.items()}, "base of grid")
        self.base, self.given = _BASES[name](problem, **settings | {"by": by}), points
        self.steps, self.representation, self.independent = (
            self.base.steps,
            self.base.representation,
            self.base.independent,
        )
        self.true_lipschitz, self.needs_propensity = problem.lipschitz, self.base.needs_propensity
        self.lipschitz = problem.lipschitz_or_default(lipschitz)

    @property
    def comparators(self) -> Representation:
        return ALL_POLICIES

    def points(self, horizon: int) -> int:
        """K. The default balances the base's regret against the cost T L ε of discretising."""
        balanced = round(self.lipschitz ** (2 / 3) * (horizon / math.log(max(horizon, 2))) ** (1 / 3)) - 1
        return min(self.given or max(balanced, 1), MAX_ACTIONS, MAX_CONTEXT_CELLS // self.base.representation.count)

    def start(self, horizon: int, rng: Hashes) -> OnlineLearner:
        count = self.points(horizon)
        base = self.base.with_arms(count).start(horizon, rng)
        return OnlineLearner(base.state, base.sums, np.arange(1, count + 1) / (count + 1))

    def bound(self, rounds: Floats, horizon: int) -> Floats | None:
        count = self.points(horizon)
        on_grid = self.base.with_arms(count).bound(rounds, horizon)
        if on_grid is None or self.true_lipschitz is None:
            return None
        return on_grid + rounds * self.true_lipschitz / (count + 1)

    def tuning(self, horizon: int) -> str:
        return f"{self.points(horizon):,} points"
