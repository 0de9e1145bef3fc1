"""LinUCB."""

from typing import ClassVar

from offbandit.arrays import Hashes
from offbandit.online.algorithm import Round
from offbandit.online.algorithms.ridge import LinearBandit, RidgeState, highest_index, regress, unit
from offbandit.online.algorithms.shared import estimate, update
from offbandit.online.compiled import step
from offbandit.online.problem import BanditProblem
from offbandit.specs import Setting, real


@step
def choose(state: RidgeState, now: Round, rng: Hashes) -> tuple[int, float]:
    leader, ties = highest_index(state, now, rng)
    return leader, 1 / ties


@step
def choose_shared(state: RidgeState, now: Round, rng: Hashes) -> tuple[int, float]:
    leader, ties = estimate(state, now, state.theta[0], state.parameter * unit(state), rng)
    return leader, 1 / ties


class LinUCB(LinearBandit):
    """Play the arm with the highest upper confidence bound, under a separate linear model for each arm.

    Settings:
        alpha: α, the width of the confidence bound. By default 0.5 σ, for rewards with deviation σ; see ridge.py.
        penalty: λ, the ridge penalty. It is 1, or at the defaults more if rewards are rare; see ridge.py.
        shared: whether one model over the actions' features serves all arms. By default, if they have any.

    Choice:
        argmax_a θ_aᵀx + α √(xᵀ A_a⁻¹ x).

    Update:
        A_a ← A_a + x xᵀ and θ_a = A_a⁻¹ Σ r x for the arm played, starting from A_a = λ I.

    Guarantee:
        No bound is reported, because α is a setting and not the width that the proofs need. It assumes that each arm's
        mean reward is linear in the features.

    References:
        Li, Chu, Langford and Schapire (2010), A contextual-bandit approach to personalized news article recommendation.
    """

    settings: ClassVar[dict[str, Setting]] = {"alpha": real(None, 0, 1e6)} | LinearBandit.settings
    default = 0.5
    steps = choose, regress
    shared_steps = choose_shared, update

    def __init__(self, problem: BanditProblem, alpha: float | None, penalty: float | None, shared: str | None) -> None:
        super().__init__(problem, "linucb", penalty, alpha, shared)
