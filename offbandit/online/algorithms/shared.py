"""The linear algorithms' steps where actions have features: one ridge regression, whose weights all actions share.

Its input φ(x, a) is the products of the context's and the action's features. So what it learns from one action serves
every other, and new ones too. The state is a `RidgeState`, of which the first regression is used.

Chu, Li, Reyzin and Schapire (2011), "Contextual bandits with linear payoff functions".
"""

import math

from offbandit.arrays import Floats, Hashes
from offbandit.online.algorithm import Round
from offbandit.online.algorithms.ridge import RidgeState, dot, refresh, regress, unit, variance
from offbandit.online.compiled import step
from offbandit.online.sampling import best_of, normal


@step
def estimate(state: RidgeState, now: Round, theta: Floats, width: float, rng: Hashes) -> tuple[int, int]:
    """Set `state.estimate` to each offered arm's θᵀφ + width · √(φᵀ A⁻¹ φ). Returns the best, and how many tie."""
    for arm in range(len(state.estimate)):
        if now.offered[arm]:
            phi = now.contexts[now.row, arm]
            state.estimate[arm] = dot(theta, phi) + (width * math.sqrt(variance(state, 0, phi)) if width else 0.0)
    return best_of(state.estimate, now.offered, rng)


@step
def update(state: RidgeState, now: Round, arm: int, probability: float, reward: float) -> None:
    regress(state, Round(now.contexts[now.row], arm, now.offered), 0, probability, reward)


@step
def draw_weights(state: RidgeState, rng: Hashes) -> None:
    """Draw θ + α S z with z standard normal, where S Sᵀ = A⁻¹. The second regression's arrays hold S and the draw."""
    root, drawn, z, alpha = state.inverse[1], state.theta[1], state.direction, state.parameter * unit(state)
    for i in range(len(z)):
        z[i] = alpha * normal(rng)
    for i in range(len(z)):
        drawn[i] = state.theta[0, i] + dot(root[i], z)


@step
def update_with_root(state: RidgeState, now: Round, arm: int, probability: float, reward: float) -> None:
    """Also Potter's update of the root: with f = Sᵀφ and g = 1 / (1 + fᵀf), S ← S − g / (1 + √g) · S f fᵀ."""
    update(state, now, arm, probability, reward)
    phi, root, f = now.contexts[now.row, arm], state.inverse[1], state.direction
    for j in range(len(f)):
        f[j] = 0.0
    for i in range(len(f)):
        for j in range(len(f)):
            f[j] += root[i, j] * phi[i]
    gain = 1 / (1 + dot(f, f))
    for i in range(len(f)):
        factor = gain / (1 + math.sqrt(gain)) * dot(root[i], f)
        for j in range(len(f)):
            root[i, j] -= factor * f[j]


@step
def refresh_with_root(state: RidgeState) -> None:
    """Also take the Cholesky factor of A⁻¹ as the root."""
    refresh(state)
    inverse, root = state.inverse[0], state.inverse[1]
    for i in range(len(root)):
        for j in range(len(root)):
            rest = inverse[i, j] - dot(root[i, :j], root[j, :j]) if j <= i else 0.0
            root[i, j] = math.sqrt(max(rest, 1e-300)) if j == i else rest / root[j, j] if j < i else 0.0
