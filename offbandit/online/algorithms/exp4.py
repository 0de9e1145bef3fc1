"""EXP4."""

import itertools
import math
from typing import ClassVar, NamedTuple

import numpy as np

from offbandit.arrays import Floats, Hashes
from offbandit.errors import InputError
from offbandit.online.algorithm import Algorithm, OnlineLearner, Round
from offbandit.online.algorithms.exp3 import exponential_weights
from offbandit.online.compiled import step
from offbandit.online.experts import Experts, advised, disagreement, distribution_at
from offbandit.online.problem import MAX_EXPERTS, BanditProblem
from offbandit.online.representations import CellPolicy, Discretisation
from offbandit.online.sampling import draw, generator, total
from offbandit.policies.base import Policy
from offbandit.specs import Setting, inner_spec, positive

_MIN_TOTAL_WEIGHT = 1e-30  # weights are rescaled below this total, which is still far above underflow


class ExpertWeights(NamedTuple):
    """The unnormalised weight of each expert, w_i = exp(−η (L_i − level))."""

    loss: Floats  # (experts,): L, the sum of its estimated losses
    weight: Floats  # kept so that a round recomputes only those that change
    level: Floats  # (1,)
    eta: float
    mass: Floats  # (actions,), scratch
    rng: Hashes  # for an update that draws


@step
def penalise(state: ExpertWeights, expert: int, loss: float) -> None:
    """w_i ← w_i · exp(−η · loss)."""
    state.loss[expert] += loss
    state.weight[expert] = math.exp(-state.eta * (state.loss[expert] - state.level[0]))


@step
def refresh(state: ExpertWeights) -> None:
    """Work out every weight again, with the largest at 1."""
    state.level[0] = exponential_weights(state.loss, state.eta, state.weight)


@step
def rescale(state: ExpertWeights) -> None:
    """Do that long before all the weights could underflow."""
    if total(state.weight) < _MIN_TOTAL_WEIGHT:
        refresh(state)


@step
def mix(state: ExpertWeights, now: Round) -> None:
    """Set `state.mass` to Σ_i w_i q_i, which is Q before normalising."""
    for arm in range(len(state.mass)):
        state.mass[arm] = 0.0
    for expert in range(len(state.weight)):
        entry = now.contexts.entries[now.row, expert]
        if entry >= 0:
            state.mass[entry] += state.weight[expert]
        else:
            distribution = now.contexts.distributions[distribution_at(now.contexts, now.row, entry)]
            for arm in range(len(distribution)):
                state.mass[arm] += state.weight[expert] * distribution[arm]


@step
def choose(state: ExpertWeights, now: Round, rng: Hashes) -> tuple[int, float]:
    mix(state, now)
    return draw(state.mass, rng)


@step
def update(state: ExpertWeights, now: Round, arm: int, probability: float, reward: float) -> None:
    if reward < 1:
        for expert in range(len(state.weight)):
            share = advised(now.contexts, now.row, expert, arm)
            if share:
                penalise(state, expert, (1 - reward) * share / probability)
        rescale(state)


class Exp4(Algorithm):
    """Exponential weights over M experts, each of which advises a distribution q_i over the actions.

    Settings:
        class: a finite policy class whose members are the experts. By default they are the user's policies, or else the
            constant actions. For `class=partition`, see partition.py.
        eta: the learning rate η, by default √(ln M / (T S)).

    Choice:
        Q(a) = Σ_i w_i q_i(a) / Σ_i w_i.

    Update:
        w_i ← w_i · exp(−η (1 − r) q_i(a) / Q(a)) for every expert, so all that advised the action learn from it.

    Guarantee:
        Expected regret against the best expert is at most ln M / η + η T S / 2, on any sequence that is fixed in
        advance. S is the largest Σ_a max_i q_i(a) of any round, and is at most min(M, K).

    References:
        Auer, Cesa-Bianchi, Freund and Schapire (2002), The nonstochastic multiarmed bandit problem.
    """

    settings: ClassVar[dict[str, Setting]] = {"class": inner_spec(), "eta": positive(None, 1e6)}
    steps = choose, update
    refresh = staticmethod(refresh)
    needs_propensity = True
    representation: Experts

    def __init__(self, problem: BanditProblem, over: str | None, eta: float | None) -> None:
        self.representation, self.given_eta = problem.experts if over is None else _members(problem, over), eta
        self.disagreement = self.measured_disagreement(problem, over)

    def measured_disagreement(self, problem: BanditProblem, over: str | None) -> float:
        """S, measured on a sample of contexts. It bounds the second moment of the loss estimates."""
        experts = self.representation

        def measure() -> float:
            return max(disagreement(experts(part)) for part in experts.slices(problem.sample(experts.columns)))

        return problem.measured(f"disagreement of {over}", float, measure)

    def eta(self, horizon: int) -> float:
        return self.given_eta or math.sqrt(math.log(len(self.representation)) / (horizon * self.disagreement))

    def start(self, horizon: int, rng: Hashes) -> OnlineLearner:
        experts, mass = len(self.representation), np.zeros(self.representation.actions)
        loss, own_rng = np.zeros(experts), generator(rng[0], "experts")
        return OnlineLearner(ExpertWeights(loss, np.ones(experts), np.zeros(1), self.eta(horizon), mass, own_rng), loss)

    def bound(self, rounds: Floats, horizon: int) -> Floats:
        return exponential_weights_bound(
            rounds, math.log(len(self.representation)), self.disagreement, self.eta(horizon)
        )

    def tuning(self, horizon: int) -> str:
        return f"M = {len(self.representation):,}, S = {self.disagreement:.4g}, η = {self.eta(horizon):.3g}"


def exponential_weights_bound(rounds: Floats, log_size: float, disagreement: float, eta: float) -> Floats:
    """The regret bound ln M / η + η T S / 2, where `log_size` is ln M and `disagreement` is S."""
    return (log_size and log_size / eta) + eta * rounds * disagreement / 2


def _members(problem: BanditProblem, spec: str) -> Experts:
    """List every policy of a finite class as an expert."""
    members = problem.members(problem.policy_class(spec))
    if isinstance(members, Experts):
        return members
    if not isinstance(members, Discretisation) or members.count * math.log(problem.actions) > math.log(MAX_EXPERTS):
        raise InputError(
            f"Experts must be listed one by one, and class {spec} has more than {MAX_EXPERTS:,}. "
            "Use exp4:class=partition, or exp3:by=COL for a table."
        )
    tables = itertools.product(range(problem.actions), repeat=members.count)
    policies: dict[str, Policy] = {str(table): CellPolicy(members, np.array(table)) for table in tables}
    return Experts(policies, problem.actions)
