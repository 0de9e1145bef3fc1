"""What an online algorithm must provide: a state and two steps, which replay, simulation and live use all drive.

    choose(state, now, rng) -> (arm, probability)     the probability is NaN if it has no closed form
    update(state, now, arm, probability, reward)      the reward is in [0, 1], and higher is better

`now` is a `Round`. In a replay most choices get no update, and in production an update may come long after its choice.
So `choose` must not change what the algorithm has learned, or leave anything for `update`. The steps are compiled by
numba: the state is a named tuple of arrays and numbers, and the steps allocate nothing.

To be able to forget, an algorithm keeps what it learns as sums over the rounds, in `OnlineLearner.sums`. Its third
step, `refresh(state)`, works out the rest of the state again once those are aged.

To add an algorithm, write its steps and a subclass of `Algorithm` in one file of algorithms/ (ucb1.py is a short
example), and add a line to registry.py. tests/online/test_contract.py then checks it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from offbandit.arrays import Bools, Floats, Hashes
from offbandit.findings import Notice
from offbandit.jit import Function
from offbandit.logs.batch import Batch
from offbandit.online.compiled import compiled, step
from offbandit.online.feedback import Forgetting
from offbandit.online.representations import NO_CONTEXT, Representation
from offbandit.specs import Setting

NEVER = 1 << 62  # a number of rounds that no run reaches
DELTA = 0.05  # δ, the failure probability in default settings and in bounds: the conventional 5%


class Round(NamedTuple):
    """What an algorithm may know when it chooses. The context of this round is `contexts[row]`."""

    contexts: Any  # a whole batch, in the algorithm's representation
    row: int  # the index of this round's row in that batch
    offered: Bools  # (arms,): which arms may be played


@step
def unchanged(state: Any) -> None:
    """The step `refresh` of an algorithm whose state is just its sums."""


class OnlineLearner:
    """What one run of an algorithm has learned so far.

    The compiled loop goes through the rounds in chunks. Work that cannot be compiled, such as refitting a model, is
    done between chunks: a subclass sets `pause`, and overrides `begin`, `end` and `resume`.

    Attributes:
        state: what the steps read and change.
        sums: the part of the state that is summed over rounds, as one flat array; see `feedback.summed`.
        points: for a continuous algorithm, the point of [0, 1] that each arm plays, or NaN if it is not in use.
        pause: the current chunk must end once the feedback of this many rounds has arrived in all.
    """

    def __init__(self, state: Any, sums: Floats | None = None, points: Floats | None = None) -> None:
        self.state, self.pause = state, NEVER
        self.sums, self.points = (np.empty(0) if array is None else array for array in (sums, points))

    def begin(self, batch: Batch, contexts: Any, updates: int) -> Any:
        """Return `Round.contexts` for a chunk in which at most so many updates are about this batch's rows."""
        return contexts

    def end(self, batch: Batch, contexts: Any) -> None:
        """Called after a chunk, with what `begin` returned."""

    def resume(self, learned: int) -> None:
        """Called once the feedback of `pause` rounds or more has arrived. It must move `pause` past `learned`."""


class Algorithm(ABC):
    """An algorithm with its settings. It holds no state, so runs can share it and it can be sent to a cluster.

    A subclass is constructed with a `BanditProblem`, and a keyword for each of its settings. The setting `class`
    arrives as the keyword `over`.

    Attributes:
        settings: what its spec may set, with defaults and limits.
        steps: the functions `choose` and `update`.
        refresh: its third step, which is called only if it forgets.
        spec, forgetting: what it was made from, and its `discount` and `window`. Both are set after it is constructed.
        representation: what it reads of each context.
        full_information: it is told every action's reward, whatever it plays, and so cannot be deployed.
        independent: its regret bound assumes that rounds are independent and identically distributed.
        continuous: its arms are points of [0, 1], and not the log's actions.
        reads_pairs: it knows an action only by its features, so it can play among the candidates of a large catalogue.
        needs_propensity: its update reads the probability of the choice.
        draws: how often to ask it, to find a probability that it has no formula for; see `loops.simulation_loop`.
    """

    settings: ClassVar[dict[str, Setting]] = {}
    steps: tuple[Callable[..., tuple[int, float]], Callable[..., None]]
    refresh: Callable[[Any], None] = staticmethod(unchanged)
    spec: Any = None
    forgetting = Forgetting()
    representation: Representation = NO_CONTEXT
    full_information = False
    independent = False
    continuous = False
    reads_pairs = False
    needs_propensity = False
    draws = 500

    @abstractmethod
    def start(self, horizon: int, rng: Hashes) -> OnlineLearner:
        """A learner that knows nothing yet, for a run of `horizon` rounds."""

    @property
    def comparators(self) -> Representation:
        """The class of policies whose best member its regret bound is against."""
        return self.representation

    @property
    def state_size(self) -> int:
        """About how many numbers one run holds, where that can be large. It limits how many runs are held at once."""
        return 0

    def bound(self, rounds: Floats, horizon: int) -> Floats | None:
        """A bound on the regret after each of these numbers of rounds, or None if it has no explicit one.

        The subclass's docstring says whether it holds in expectation, or with probability 1 − δ.
        """
        return None

    def tuning(self, horizon: int) -> str | None:
        """The settings that it worked out for itself, as text for the report."""
        return None

    def remark(self, horizon: int) -> str | None:
        """What its user should know about a run of this length, as the rest of a sentence that starts with its name."""
        return None

    def loop(self, make: Callable[..., Function]) -> Function:
        """One of the loops of loops.py, compiled around this algorithm's steps."""
        loop: Function = compiled(make, *self.steps, self.refresh if self.forgetting else unchanged)
        return loop

    def offered(self, learner: OnlineLearner, batch: Batch) -> Bools:
        """(rows, arms): which arms may be played in each row. If that never varies, there is only one row."""
        if batch.available is None:
            return np.ones((1, len(learner.points) or len(batch.actions)), dtype=bool)
        return np.require(batch.available, bool, ["C", "W"])


def remarks_of(algorithms: dict[str, Algorithm], horizon: int) -> list[Notice]:
    """Each algorithm's `remark`, as a warning."""
    remarks = {name: algorithm.remark(horizon) for name, algorithm in algorithms.items()}
    return [Notice("algorithm_setting", f"{name} {remark}") for name, remark in remarks.items() if remark]
