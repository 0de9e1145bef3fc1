"""Empirical likelihood with a control of known mean (Karampatziakis, Langford and Mineiro 2020), and phantom rows.

The phantoms are half a row each at the worst ends of what is possible. They stand for what the log may have missed.
"""

import math
from statistics import NormalDist

import numpy as np

from offbandit.arrays import Floats
from offbandit.estimation.intervals.evidence import Evidence

PHANTOM_COUNT = 0.5
_MOST_STEPS = 200


def lower(evidence: Evidence, tail: float, seed: int) -> float:
    """max over β, γ of exp((Σ c ln(Y − β C + γ) − G − z²/2) / N) − γ."""
    control, score = np.hstack([evidence.seen.values, evidence.worst])
    count = np.append(evidence.seen.counts, np.full(evidence.worst.shape[1], PHANTOM_COUNT))
    budget = control_likelihood(control, count) + NormalDist().inv_cdf(tail) ** 2 / 2
    (c0, c1), (y0, y1) = evidence.worst[:, :2]
    neutral = (y1 - y0) / (c1 - c0)  # the slope at which the phantoms are level, however far out they lie
    centre = evidence.seen.mean[1]
    rest = _maximise(control, score - centre, count / count.sum(), budget / count.sum(), neutral, evidence.slopes)
    return float(centre + rest)


def control_likelihood(control: Floats, count: Floats) -> float:
    """G = max over λ of Σ c ln(1 + λ C), by Newton's method inside a shrinking bracket."""
    low, high, tilt = -1 / float(control.max()), -1 / float(control.min()), 0.0
    for _ in range(_MOST_STEPS):
        ratio = control / (1 + tilt * control)
        slope, curvature = float(count @ ratio), float(count @ ratio**2)
        if slope**2 < 1e-12 * curvature:
            break
        low, high = (tilt, high) if slope > 0 else (low, tilt)
        tilt += min(max(slope / curvature, 0.9 * (low - tilt)), 0.9 * (high - tilt))
    return float(count @ np.log1p(tilt * control))


def _maximise(
    control: Floats, score: Floats, share: Floats, budget: float, beta: float, slopes: tuple[float, float]
) -> float:
    """Damped Newton ascent of the concave dual. Any feasible (β, γ) is a valid bound, so stopping early is safe."""

    def dual(beta: float, gamma: float) -> tuple[float, Floats]:
        relative = (score - beta * control) / gamma
        if gamma <= 0 or relative.min() <= -1:
            return -math.inf, relative
        return gamma * math.expm1(share @ np.log1p(relative) - budget), relative

    beta = min(max(beta, slopes[0]), slopes[1])
    # Measured from its mean, Y − β C is small beside γ, and the logarithms keep their precision.
    offset = share @ (score - beta * control)
    score = score - offset
    residual = score - beta * control
    typical = np.minimum(np.abs(residual), 1e3 * (share @ np.abs(residual)) * math.sqrt(1 / budget))
    gamma = max(math.sqrt(share @ typical**2 / (2 * budget)), -1.5 * residual.min(), 1e-100)
    value, relative = dual(beta, gamma)
    for _ in range(_MOST_STEPS):
        step, gain = _newton_step(control, share, relative, value / gamma, beta, slopes)
        step, gain = step * gamma, gain * gamma
        if gain <= 1e-10 * gamma * budget:
            break
        size = _longest_step(gamma * (1 + relative), step[1] - step[0] * control, gamma, step[1])
        size = min(size, abs((slopes[int(step[0] > 0)] - beta) / step[0])) if step[0] else size
        while (trial := dual(beta + size * step[0], gamma + size * step[1]))[0] < value + 0.1 * size * gain:
            if (size := size / 2) < 1e-30:
                return float(offset + value)
        beta, gamma, (value, relative) = beta + size * step[0], gamma + size * step[1], trial
    return float(offset + value)


def _newton_step(
    control: Floats, share: Floats, relative: Floats, height: float, beta: float, slopes: tuple[float, float]
) -> tuple[Floats, float]:
    """The step in (β, γ) and the gain that it promises, both in units of γ. `height` is the dual's value over γ."""
    inverse = 1 / (1 + relative)
    terms = np.stack([-control * inverse, -relative * inverse])
    mean = terms @ share
    terms -= mean[:, None]
    (a, b), (_, c) = (1 + height) * (terms * share) @ terms.T
    by_beta, by_gamma = (1 + height) * mean[0], height + (1 + height) * mean[1]
    a, c = a * (1 + 1e-12) + 1e-200, c * (1 + 1e-12) + 1e-30
    along_beta = (by_beta - b / c * by_gamma) / (a - b / c * b)
    if (along_beta < 0 and beta <= slopes[0] + 1e-12) or (along_beta > 0 and beta >= slopes[1] - 1e-12):
        along_beta = 0.0
    step = np.array([along_beta, (by_gamma - b * along_beta) / c])
    return step, by_beta * step[0] + by_gamma * step[1]


def _longest_step(inside: Floats, change: Floats, gamma: float, gamma_change: float) -> float:
    """At most a whole step, and short of where a logarithm's argument or γ would reach 0."""
    return 0.95 / max(-(change / inside).min(), -gamma_change / gamma, 0.95)
