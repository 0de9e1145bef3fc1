"""EXP4 over all prunings of a tree: the spec `exp4:class=partition`.

Nodes are numbered as in a heap: the root is 1, and the children of node n are 2n and 2n + 1.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from offbandit.arrays import Floats, Hashes, Ints
from offbandit.errors import InputError
from offbandit.logs.batch import Batch
from offbandit.logs.features import Encoder
from offbandit.online.algorithm import Algorithm, OnlineLearner, Round
from offbandit.online.algorithms.exp3 import add_loss, draw_on_offer, exponential_weights
from offbandit.online.algorithms.exp4 import exponential_weights_bound
from offbandit.online.compiled import step
from offbandit.online.problem import BanditProblem
from offbandit.online.representations import MAX_CONTEXT_CELLS, Discretisation
from offbandit.online.sampling import total
from offbandit.specs import parse_spec, whole

_LN2 = math.log(2)


class PartitionState(NamedTuple):
    """The experts' weights, summed at each node of the tree."""

    loss: Floats  # (nodes, actions): L, the estimated loss of playing the action on all rounds that reached the node
    mass: Floats  # (nodes, actions): exp(−η L), up to a factor for each node
    log_weight: Floats  # (nodes,): ln W
    stops: Floats  # (nodes,): the share of W held by the experts that have a leaf at the node
    eta: float
    depth: int
    mixed: Floats  # (actions,), scratch


@step
def choose(state: PartitionState, now: Round, rng: Hashes) -> tuple[int, float]:
    """Walk from the root to the context's leaf, adding up the advice of the experts that stop at each node."""
    leaf, remaining = now.contexts[now.row] + (1 << state.depth), 1.0
    for arm in range(len(state.mixed)):
        state.mixed[arm] = 0.0
    for height in range(state.depth, -1, -1):
        node = leaf >> height
        share = remaining * state.stops[node] / total(state.mass[node])
        for arm in range(len(state.mixed)):
            state.mixed[arm] += share * state.mass[node, arm]
        remaining *= 1 - state.stops[node]
    return draw_on_offer(state.mixed, now, rng)


@step
def update(state: PartitionState, now: Round, arm: int, probability: float, reward: float) -> None:
    """Walk from the context's leaf to the root, updating L and then W at each node."""
    leaf = now.contexts[now.row] + (1 << state.depth)
    for height in range(state.depth + 1 if reward < 1 else 0):
        add_loss(state.loss[leaf >> height], now, arm, (1 - reward) / probability)
        reweigh(state, leaf >> height)


@step
def reweigh(state: PartitionState, node: int) -> None:
    """Work out W at a node, from its own L and its children's W."""
    least = exponential_weights(state.loss[node], state.eta, state.mass[node])
    stop = math.log(total(state.mass[node]) / len(state.mixed)) - state.eta * least
    if node >> state.depth:
        state.log_weight[node] = stop
    else:
        split = state.log_weight[2 * node] + state.log_weight[2 * node + 1]
        both = max(stop, split) + math.log1p(math.exp(-abs(stop - split)))
        state.log_weight[node], state.stops[node] = both - _LN2, math.exp(stop - both)


@step
def refresh(state: PartitionState) -> None:
    for node in range(len(state.loss) - 1, 0, -1):
        reweigh(state, node)


@dataclass(frozen=True, eq=False)
class PartitionTree(Discretisation):
    """A tree that halves the rows at each node, by the features in turn. Missing values go left."""

    encoder: Encoder
    feature: Ints  # of each node
    threshold: Floats
    count: int

    @classmethod
    def grown(cls, encoder: Encoder, sample: Batch, depth: int) -> "PartitionTree":
        """Split each node as near to the median of its sample as possible. Rewards play no part."""
        codes = np.nan_to_num(encoder.codes(sample.frame), nan=-np.inf)
        feature, threshold = np.zeros(1 << depth, dtype=np.int64), np.full(1 << depth, np.inf)

        def grow(node: int, rows: Floats, first: int) -> None:
            varying = np.flatnonzero((rows != rows[:1]).any(axis=0))
            if node < len(feature) and len(varying):
                feature[node] = chosen = varying[np.searchsorted(varying, first) % len(varying)]
                values, counts = np.unique(rows[:, chosen], return_counts=True)
                threshold[node] = values[np.abs(2 * counts.cumsum()[:-1] - len(rows)).argmin()]
                right = rows[:, chosen] > threshold[node]
                grow(2 * node, rows[~right], chosen + 1)
                grow(2 * node + 1, rows[right], chosen + 1)

        grow(1, codes, 0)
        return cls(encoder, feature, threshold, 1 << depth)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.encoder.columns

    def __call__(self, batch: Batch) -> Ints:
        codes, node, rows = self.encoder.codes(batch.frame), np.ones(len(batch), np.int64), np.arange(len(batch))
        for _ in range(self.count.bit_length() - 1):
            node = 2 * node + (codes[rows, self.feature[node]] > self.threshold[node])
        return node - self.count


class PartitionExp4(Algorithm):
    """EXP4, computed exactly, where an expert is any pruning of a fixed tree with any action at each leaf.

    Settings:
        depth: the depth of the tree.
        eta: the learning rate η, by default √(ln M / (T K)).

    Choice:
        As in EXP4, with the weights starting from a prior. At each node the prior either stops with probability ½,
        giving 1/K to each action, or splits. At the full depth it always stops.

    Update:
        L(node, a) ← L(node, a) + (1 − r) / Q(a) on the context's path. The experts' total weight below a node obeys
        W(node) = ½ mean_a exp(−η L(node, a)) + ½ W(left) W(right), so a round costs O(depth · K).

    Guarantee:
        That of EXP4, with S = K, and with −ln of the least prior in place of ln M.

    References:
        The recursion is that of Helmbold and Schapire (1997), Predicting nearly as well as the best pruning of a
        decision tree.
    """

    steps = choose, update
    refresh = staticmethod(refresh)
    needs_propensity = True

    def __init__(self, problem: BanditProblem, over: str, eta: float | None) -> None:
        self.depth: int = parse_spec(over, {"partition": {"depth": whole(6, 1, 16)}}, "class")[1]["depth"]
        self.actions, self.given_eta = problem.actions, eta
        if self.actions << self.depth > MAX_CONTEXT_CELLS:
            raise InputError(f"A partition of depth {self.depth} is too large for {self.actions:,} actions. Lower it.")
        encoder = problem.features("exp4:class=partition").encoder
        tree = problem.measured(
            f"partition of depth {self.depth}",
            PartitionTree,
            lambda: PartitionTree.grown(encoder, problem.sample(encoder.columns), self.depth),
        )
        self.representation = replace(tree, count=1 << self.depth)  # whatever a file says, the loops check no bounds
        # −ln of the least prior, which the experts that use every leaf have
        self.log_size = (2**self.depth - 1) * _LN2 + 2**self.depth * math.log(self.actions)

    @property
    def state_size(self) -> int:
        return 4 * self.actions << self.depth

    def eta(self, horizon: int) -> float:
        return self.given_eta or math.sqrt(self.log_size / (horizon * self.actions))

    def start(self, horizon: int, rng: Hashes) -> OnlineLearner:
        shape, stops = (2 << self.depth, self.actions), np.repeat([0.5, 1.0], 1 << self.depth)
        loss, mass, log_weight = np.zeros(shape), np.ones(shape), np.zeros(shape[0])
        return OnlineLearner(
            PartitionState(loss, mass, log_weight, stops, self.eta(horizon), self.depth, np.zeros(self.actions)),
            loss.reshape(-1),
        )

    def bound(self, rounds: Floats, horizon: int) -> Floats:
        return exponential_weights_bound(rounds, self.log_size, self.actions, self.eta(horizon))

    def tuning(self, horizon: int) -> str:
        return f"depth {self.depth}, −ln prior ≤ {self.log_size:.4g}, η = {self.eta(horizon):.3g}"
