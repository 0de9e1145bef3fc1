"""Follow the leader, which needs full information."""

import math
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from offbandit.arrays import Bools, Floats, Hashes
from offbandit.online.algorithm import DELTA, Algorithm, OnlineLearner, Round
from offbandit.online.algorithms import refitting
from offbandit.online.compiled import step
from offbandit.online.experts import Experts, advised, follow
from offbandit.online.problem import BanditProblem
from offbandit.online.representations import Discretisation
from offbandit.online.sampling import best_of
from offbandit.specs import Setting, inner_spec, real

FIRST_FIT = 8  # a class that is not finite plays uniformly for this many rounds, to have rows to fit


class CumulativeRewards(NamedTuple):
    """The total reward that each candidate would have earned so far."""

    earned: Floats  # (contexts, actions), or (1, experts)
    everyone: Bools  # all true, for each column of `earned`


@step
def choose_in_context(state: CumulativeRewards, now: Round, rng: Hashes) -> tuple[int, float]:
    leader, ties = best_of(state.earned[now.contexts[now.row]], now.offered, rng)
    return leader, 1 / ties


@step
def credit_in_context(state: CumulativeRewards, now: Round, arm: int, probability: float, reward: float) -> None:
    state.earned[now.contexts[now.row], arm] += reward / probability


@step
def choose_expert(state: CumulativeRewards, now: Round, rng: Hashes) -> tuple[int, float]:
    leader, ties = best_of(state.earned[0], state.everyone, rng)
    arm, probability = follow(now.contexts, now.row, leader, rng)
    return arm, probability if ties == 1 else math.nan


@step
def credit_experts(state: CumulativeRewards, now: Round, arm: int, probability: float, reward: float) -> None:
    for expert in range(state.earned.shape[1] if reward else 0):
        state.earned[0, expert] += advised(now.contexts, now.row, expert, arm) * reward / probability


class FollowTheLeader(Algorithm):
    """Play the policy of a class Π that has the highest total reward on all earlier rounds.

    It needs every action's reward. On a bandit log it is fed each row's `ips` scores instead, so it shows what learning
    from that log would earn. It never explores, and could not be deployed.

    Settings:
        class: Π, as a policy class of `learn`.
        growth: a class that is not finite is refitted whenever the rounds have grown by this factor. A finite class
            keeps running totals, and finds its leader in every round.

    Choice:
        π_t(x), where π_t = argmax_π Σ_{s<t} r_s(π(x_s)).

    Update:
        Add every action's reward to the totals, or to the rows kept for the next fit.

    Guarantee:
        For a finite class, regret is at most 1 + 2 √(2 T ln(2 |Π| T / δ)) with probability 1 − δ, if rounds are
        independent and identically distributed. On an adversarial sequence it can lose in every round.

    References:
        Kalai and Vempala (2005), Efficient algorithms for online decision problems, describe the rule and its failure
        on adversarial sequences.
    """

    settings: ClassVar[dict[str, Setting]] = {"class": inner_spec(), "growth": real(1.5, 1, 100)}
    full_information = independent = True

    def __init__(self, problem: BanditProblem, over: str | None, growth: float) -> None:
        self.policy_class, self.growth, self.actions = problem.policy_class(over), growth, problem.actions
        self.representation = problem.members(self.policy_class) or refitting.RawColumns(self.policy_class.columns)
        self.shape: tuple[int, int] | None = None
        if isinstance(self.representation, Discretisation):
            self.steps, self.shape = (
                (choose_in_context, credit_in_context),
                (self.representation.slots, problem.actions),
            )
        elif isinstance(self.representation, Experts):
            self.steps, self.shape = (choose_expert, credit_experts), (1, len(self.representation))
        else:
            self.steps = refitting.choose, refitting.store_feedback

    @property
    def state_size(self) -> int:
        return math.prod(self.shape or (refitting.MEMORY, self.actions + len(self.representation.columns)))

    def start(self, horizon: int, rng: Hashes) -> OnlineLearner:
        if self.shape:
            earned = np.zeros(self.shape)
            return OnlineLearner(CumulativeRewards(earned, np.ones(self.shape[1], bool)), earned.reshape(-1))
        fit = partial(refitting.fit_class, self.policy_class)
        schedule = partial(refitting.growing, self.growth, FIRST_FIT, self.forgetting)
        return refitting.RefittingLearner(self, fit, schedule, refitting.MEMORY, rng)

    def bound(self, rounds: Floats, horizon: int) -> Floats | None:
        """By Hoeffding's inequality, the leader after t rounds is within 2 √(ln(2|Π|T/δ) / 2t) of the best policy.

        Summing over the rounds uses Σ 1/√t ≤ 2 √T.
        """
        if not self.shape:
            return None
        log_size = getattr(self.representation, "count", 1) * math.log(self.shape[1])
        return np.asarray(1 + 2 * np.sqrt(2 * rounds * (log_size + math.log(2 * horizon / DELTA))))

    def tuning(self, horizon: int) -> str:
        return f"class {self.policy_class.name}"
