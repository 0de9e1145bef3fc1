"""Linear Thompson sampling."""

import math
from typing import ClassVar

from offbandit.arrays import Hashes
from offbandit.online.algorithm import Round
from offbandit.online.algorithms.ridge import LinearBandit, RidgeState, highest_index, regress
from offbandit.online.algorithms.shared import draw_weights, estimate, refresh_with_root, update_with_root
from offbandit.online.compiled import step
from offbandit.online.problem import BanditProblem
from offbandit.online.sampling import normal
from offbandit.specs import Setting, real


@step
def choose(state: RidgeState, now: Round, rng: Hashes) -> tuple[int, float]:
    for arm in range(len(state.multiplier)):
        state.multiplier[arm] = state.parameter * normal(rng)
    return highest_index(state, now, rng)[0], math.nan


@step
def choose_shared(state: RidgeState, now: Round, rng: Hashes) -> tuple[int, float]:
    draw_weights(state, rng)
    return estimate(state, now, state.theta[1], 0.0, rng)[0], math.nan


class LinTS(LinearBandit):
    """Draw each arm's coefficients from N(θ_a, α² A_a⁻¹), and play the arm that they favour.

    Settings:
        alpha: α, the scale of the posterior. By default 0.3 σ, for rewards with deviation σ; see ridge.py.
        penalty: λ, the ridge penalty. It is 1, or at the defaults more if rewards are rare; see ridge.py.
        shared: whether one model over the actions' features serves all arms. By default, if they have any.

    Choice:
        argmax_a θ_aᵀx + α z_a √(xᵀ A_a⁻¹ x), with z_a standard normal. That has the same distribution as drawing whole
        vectors, but needs only one draw for each arm. The probability of the choice has no closed form.

    Update:
        A_a ← A_a + x xᵀ and θ_a = A_a⁻¹ Σ r x for the arm played, starting from A_a = λ I.

    Guarantee:
        No bound is reported, because α is a setting and not the scale that the proof needs. It assumes that each arm's
        mean reward is linear in the features.

    References:
        Agrawal and Goyal (2013), Thompson sampling for contextual bandits with linear payoffs.
    """

    settings: ClassVar[dict[str, Setting]] = {"alpha": real(None, 0, 1e6)} | LinearBandit.settings
    default = 0.3
    steps = choose, regress
    shared_steps = choose_shared, update_with_root

    def __init__(self, problem: BanditProblem, alpha: float | None, penalty: float | None, shared: str | None) -> None:
        super().__init__(problem, "lints", penalty, alpha, shared)
        if self.reads_pairs:
            self.refresh = refresh_with_root
