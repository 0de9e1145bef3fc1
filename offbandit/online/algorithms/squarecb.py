"""SquareCB."""

import math
from typing import ClassVar

from offbandit.arrays import Bools, Floats, Hashes
from offbandit.online.algorithm import Round
from offbandit.online.algorithms.ridge import LinearBandit, RidgeState, estimate, regress, unit
from offbandit.online.algorithms.shared import estimate as shared_estimate
from offbandit.online.algorithms.shared import update
from offbandit.online.compiled import step
from offbandit.online.problem import BanditProblem
from offbandit.online.sampling import draw, total
from offbandit.specs import Setting, real


@step
def inverse_gap_weights(values: Floats, offered: Bools, leader: int, gamma: float) -> None:
    """Overwrite (K,) estimated rewards with probabilities. `leader` is a best arm on offer.

    >>> import numpy as np
    >>> values = np.array([0.9, 0.7, 0.2])
    >>> inverse_gap_weights(values, np.ones(3, bool), leader=0, gamma=10.0)
    >>> values.round(6).tolist()
    [0.7, 0.2, 0.1]
    """
    best, offers, rest, ties = values[leader], total(offered), 1.0, 0
    for arm in range(len(values)):
        ties += offered[arm] and values[arm] == best
        rest -= 1 / (offers + gamma * (best - values[arm])) if offered[arm] and values[arm] < best else 0.0
    for arm in range(len(values)):
        share = 1 / (offers + gamma * (best - values[arm])) if offered[arm] and values[arm] < best else rest / ties
        values[arm] = share if offered[arm] else 0.0


@step
def _play(state: RidgeState, now: Round, leader: int, rng: Hashes) -> tuple[int, float]:
    gamma = state.parameter / unit(state) * math.sqrt(total(now.offered) * state.scale[0])
    inverse_gap_weights(state.estimate, now.offered, leader, gamma)
    return draw(state.estimate, rng)


@step
def choose(state: RidgeState, now: Round, rng: Hashes) -> tuple[int, float]:
    return _play(state, now, estimate(state, now), rng)


@step
def choose_shared(state: RidgeState, now: Round, rng: Hashes) -> tuple[int, float]:
    return _play(state, now, shared_estimate(state, now, state.theta[0], 0.0, rng)[0], rng)


class SquareCB(LinearBandit):
    """Inverse gap weighting: play an arm less often the further its estimated reward trails the leader's.

    Settings:
        gamma: sets γ = gamma · √(K t) after t rounds, so that play grows greedier as the estimates improve. By
            default 5 / σ, for rewards with deviation σ; see ridge.py.
        penalty: λ, the ridge penalty. It is 1, or at the defaults more if rewards are rare; see ridge.py.
        shared: whether one model over the actions' features serves all arms. By default, if they have any.

    Choice:
        With b = argmax_a θ_aᵀx, P(a) = 1 / (K + γ (θ_bᵀx − θ_aᵀx)) for a ≠ b, and b gets the rest. Arms that tie for
        the lead share that. K counts the actions on offer.

    Update:
        A_a ← A_a + x xᵀ and θ_a = A_a⁻¹ Σ r x for the arm played, starting from A_a = λ I.

    Guarantee:
        No bound is reported. With γ tuned to the horizon, the paper proves regret of order √(K T R), where R is the
        regression's own regret in squared error. It assumes that the model can express the mean reward.

    References:
        Foster and Rakhlin (2020), Beyond UCB: optimal and efficient contextual bandits with regression oracles.
    """

    settings: ClassVar[dict[str, Setting]] = {"gamma": real(None, 0, 1e9)} | LinearBandit.settings
    default = 5.0
    steps = choose, regress
    shared_steps = choose_shared, update

    def __init__(self, problem: BanditProblem, gamma: float | None, penalty: float | None, shared: str | None) -> None:
        super().__init__(problem, "squarecb", penalty, gamma, shared)
