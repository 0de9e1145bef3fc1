"""ε-greedy."""

from typing import ClassVar

from offbandit.arrays import Hashes
from offbandit.online.algorithm import Round
from offbandit.online.algorithms.counting import ArmStatistics, PerContext, count, mean
from offbandit.online.compiled import step
from offbandit.online.problem import BanditProblem
from offbandit.online.sampling import best_of, draw, random, total
from offbandit.specs import Setting, real


@step
def choose(state: ArmStatistics, now: Round, rng: Hashes) -> tuple[int, float]:
    context, epsilon = now.contexts[now.row], state.parameters[0]
    for arm in range(len(now.offered)):
        state.score[arm] = mean(state, context, arm)
    leader, ties = best_of(state.score, now.offered, rng)
    played = draw(now.offered, rng)[0] if random(rng) < epsilon else leader
    return played, epsilon / total(now.offered) + (1 - epsilon) * (state.score[played] == state.score[leader]) / ties


class EpsilonGreedy(PerContext):
    """Explore uniformly with probability ε, and otherwise play the arm with the best mean so far.

    Settings:
        epsilon: ε, the probability of exploring.
        model: with this setting, it is the contextual form in model_greedy.py.
        by: the columns whose distinct values each get their own copy of the algorithm.

    Choice:
        P(a) = ε / K + (1 − ε) · 1[a = argmax μ]. An arm that has never been played counts as the best.

    Update:
        The count n_a and the mean reward μ_a of the arm played.

    Guarantee:
        None. ε is constant, so exploration never stops and regret grows in proportion to ε T.

    References:
        Sutton and Barto (2018), Reinforcement Learning: An Introduction, second edition.
    """

    settings: ClassVar[dict[str, Setting]] = PerContext.settings | {"epsilon": real(0.1, 0, 1)}
    steps = choose, count

    def __init__(self, problem: BanditProblem, by: tuple[str, ...], epsilon: float) -> None:
        super().__init__(problem, by)
        self.epsilon = epsilon

    def parameters(self, horizon: int) -> tuple[float, float]:
        return self.epsilon, 0.0
