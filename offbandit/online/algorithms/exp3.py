"""EXP3, and the steps for exponential weights over arms that partition.py shares with it."""

import math
from typing import NamedTuple

import numpy as np

from offbandit.arrays import Floats, Hashes
from offbandit.online.algorithm import OnlineLearner, Round
from offbandit.online.algorithms.counting import PerContext
from offbandit.online.compiled import step
from offbandit.online.feedback import summed
from offbandit.online.sampling import draw, total


class Exp3State(NamedTuple):
    """The estimated losses of each context's copy."""

    loss: Floats  # (contexts, arms): L, the sum of each arm's estimated losses
    rounds: Floats  # (contexts,)
    mass: Floats  # (arms,), scratch


@step
def exponential_weights(loss: Floats, eta: float, mass: Floats) -> float:
    """Set `mass` to exp(−η (L − min L)), and return min L. Subtracting it keeps the largest weight at 1."""
    least = math.inf
    for arm in range(len(loss)):
        least = min(least, loss[arm])
    for arm in range(len(loss)):
        mass[arm] = math.exp(-eta * (loss[arm] - least))
    return least


@step
def draw_on_offer(mass: Floats, now: Round, rng: Hashes) -> tuple[int, float]:
    """Draw an arm in proportion to `mass`, after sharing that of unavailable arms equally among those on offer."""
    spare = 0.0
    for arm in range(len(mass)):
        spare += 0.0 if now.offered[arm] else mass[arm]
    if spare:
        share = spare / total(now.offered)
        for arm in range(len(mass)):
            mass[arm] = mass[arm] + share if now.offered[arm] else 0.0
    return draw(mass, rng)


@step
def add_loss(loss: Floats, now: Round, played: int, estimate: float) -> None:
    """Add an importance-weighted loss to the arm played.

    An arm that is not on offer stands for uniform play among those that are, so it gets its share of the loss too.
    """
    loss[played] += estimate
    offers = total(now.offered)
    for arm in range(len(loss) if offers < len(loss) else 0):
        loss[arm] += 0.0 if now.offered[arm] else estimate / offers


@step
def choose(state: Exp3State, now: Round, rng: Hashes) -> tuple[int, float]:
    context, arms = now.contexts[now.row], len(state.mass)
    eta = math.sqrt(math.log(arms) / ((state.rounds[context] + 1) * arms))
    exponential_weights(state.loss[context], eta, state.mass)
    return draw_on_offer(state.mass, now, rng)


@step
def update(state: Exp3State, now: Round, arm: int, probability: float, reward: float) -> None:
    context = now.contexts[now.row]
    state.rounds[context] += 1
    add_loss(state.loss[context], now, arm, (1 - reward) / probability)


class Exp3(PerContext):
    """Exponential weights over the arms, with importance-weighted estimates of their losses.

    Settings:
        by: the columns whose distinct values each get their own copy of the algorithm.

    Choice:
        P(a) ∝ exp(−η L_a), with η = √(ln K / (t K)) in round t. A context's copy cannot know how many rounds it will
        get, so η falls with its own count t.

    Update:
        L_a ← L_a + (1 − r) / P(a) for the arm played, which is unbiased for every arm's loss.

    Guarantee:
        Expected regret is at most 2 √(|X| K T ln K), on any sequence of contexts and rewards that is fixed in advance.

    References:
        Auer, Cesa-Bianchi, Freund and Schapire (2002), The nonstochastic multiarmed bandit problem. The form with
        losses and a falling η is that of Bubeck and Cesa-Bianchi (2012), Regret analysis of stochastic and
        nonstochastic multi-armed bandit problems.
    """

    steps = choose, update
    independent = False
    needs_propensity = True

    def start(self, horizon: int, rng: Hashes) -> OnlineLearner:
        sums, (loss, rounds) = summed((self.representation.slots, self.arms), (self.representation.slots,))
        return OnlineLearner(Exp3State(loss, rounds, np.zeros(self.arms)), sums)

    def bound(self, rounds: Floats, horizon: int) -> Floats:
        return np.asarray(2 * np.sqrt(self.cells * rounds * math.log(self.arms)))
