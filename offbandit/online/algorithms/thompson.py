"""Thompson sampling with Beta posteriors."""

import math
from typing import ClassVar

from offbandit.arrays import Hashes
from offbandit.errors import InputError
from offbandit.online.algorithm import Round
from offbandit.online.algorithms.counting import ArmStatistics, PerContext, count
from offbandit.online.compiled import step
from offbandit.online.problem import BanditProblem
from offbandit.online.sampling import best_of, gamma
from offbandit.online.scale import ADAPTIVE, deviation, overall_mean
from offbandit.specs import Setting, positive, real


@step
def choose(state: ArmStatistics, now: Round, rng: Hashes) -> tuple[int, float]:
    context, (prior, strength), worth = now.contexts[now.row], state.parameters, 1.0
    if prior == ADAPTIVE:
        level = overall_mean(state.scale)
        prior, worth = (state.scale[1] + 1) / (state.scale[0] + 2), level * (1 - level) / deviation(state.scale) ** 2
        worth = max(worth, 1.0)
    strength = 1 / min(prior, 1 - prior) if strength == ADAPTIVE else strength
    for arm in range(len(now.offered)):
        if now.offered[arm]:
            pulls, earned = state.pulls[context, arm], state.earned[context, arm]
            successes = gamma(prior * strength + worth * max(earned, 0.0), rng)
            failures = gamma((1 - prior) * strength + worth * max(pulls - earned, 0.0), rng)
            state.score[arm] = successes / max(successes + failures, 1e-300)  # this is a draw from the Beta
    return best_of(state.score, now.offered, rng)[0], math.nan


class Thompson(PerContext):
    """Draw each arm's mean from its posterior, and play the arm with the highest draw.

    Settings:
        prior: m, the mean reward that is expected of an arm, in the reward's own units. By default it is the mean of
            all arms so far.
        strength: s, the number of rounds that the prior is worth. By default 1 / min(m, 1 − m), which is one success or
            one failure. On clicks, `prior=0.5,strength=2` is the uniform prior.
        by: the columns whose distinct values each get their own copy of the algorithm.

    Choice:
        argmax_a θ_a, with θ_a drawn from Beta(m s + k Σ r, (1 − m) s + k Σ (1 − r)) over the arm's rewards r. The
        probability of the choice has no closed form. k is 1 if `prior` is given or the rewards are 0 or 1. Otherwise it
        is m (1 − m) / σ², which gives the posterior the rewards' own variance σ².

    Update:
        The count n_a and the mean reward μ_a of the arm played. A reward between 0 and 1 counts as part of a success.

    Guarantee:
        No bound is reported. The posterior is exact for independent rewards of 0 or 1, under a given prior.

    References:
        Thompson (1933), On the likelihood that one unknown probability exceeds another in view of the evidence of two
        samples.
    """

    settings: ClassVar[dict[str, Setting]] = PerContext.settings | {
        "prior": real(None, -1e100, 1e100),
        "strength": positive(None, 1e12),
    }
    steps = choose, count

    def __init__(
        self, problem: BanditProblem, by: tuple[str, ...], prior: float | None, strength: float | None
    ) -> None:
        super().__init__(problem, by)
        outcome = problem.facts.outcome
        if prior is not None and not outcome.low < prior < outcome.high:
            raise InputError(
                f"The prior of thompson is '{prior:g}'. Give a mean between {outcome.low:g} and {outcome.high:g}."
            )
        self.prior, self.strength = ADAPTIVE if prior is None else outcome.utility(prior), strength or ADAPTIVE

    def parameters(self, horizon: int) -> tuple[float, float]:
        return self.prior, self.strength
