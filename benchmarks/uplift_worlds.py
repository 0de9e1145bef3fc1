"""Simulated campaigns with known effects, for the uplift benchmark. Action 0 is the control.

It needs only numpy, so that the peers' environment can draw the same logs.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

TEST_ROWS = 50_000


def sigmoid(logit):
    return 1 / (1 + np.exp(-logit))


def normal(rng, shape):
    return rng.standard_normal(shape)


def uniform(rng, shape):
    return rng.random(shape)


def noisy(rng, mean):
    return mean + rng.standard_normal(len(mean))


def converts(rng, mean):
    return (rng.random(len(mean)) < mean) * 1.0


def spends(rng, mean, basket=60.0):
    """A purchase with the probability mean / basket, of a log-normal size."""
    return converts(rng, mean / basket) * basket * rng.lognormal(-0.5, 1, len(mean))


def arms(*columns):
    return np.column_stack(np.broadcast_arrays(*columns))


def around(baseline, effect):
    return arms(baseline - effect / 2, baseline + effect / 2)


def treating(chance):
    return lambda x: arms(1 - chance(x), chance(x))


class World(NamedTuple):
    rows: int
    features: int
    means: Callable  # x -> (rows, actions), before costs
    reward: Callable = noisy
    costs: tuple = (0.0, 0.0)
    chances: Callable | None = None  # x -> (rows, actions); by default uniform
    contexts: Callable = normal

    def log(self, seed, rows=None):
        """Contexts, actions, rewards, and the logging policy's probability of every action."""
        rng, rows = np.random.default_rng([seed, 0]), rows or self.rows
        x, count = self.contexts(rng, (rows, self.features)), len(self.costs)
        chances = np.broadcast_to(self.chances(x) if self.chances else 1 / count, (rows, count))
        action = (rng.random((rows, 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
        return x, action, self.reward(rng, self.means(x)[np.arange(rows), action]), chances

    def test(self, rows=TEST_ROWS):
        return self.contexts(np.random.default_rng([0, 1]), (rows, self.features))

    def regret(self, played):
        """Of these actions on the test rows, as a percentage of the best constant action's."""
        net = self.means(self.test()) - self.costs
        best = net.max(axis=1).mean()
        return 100 * (best - net[np.arange(len(net)), played].mean()) / (best - net.mean(axis=0).max())


# Three setups of Nie and Wager (2021), Quasi-oracle estimation of heterogeneous treatment effects.


def setup_a(x):
    baseline = np.sin(np.pi * x[:, 0] * x[:, 1]) + 2 * (x[:, 2] - 0.5) ** 2 + x[:, 3] + x[:, 4] / 2
    return around(baseline, (x[:, 0] + x[:, 1]) / 2)


def setup_b(x):
    baseline = np.maximum(np.maximum(x[:, 0] + x[:, 1], x[:, 2]), 0) + np.maximum(x[:, 3] + x[:, 4], 0)
    return around(baseline, x[:, 0] + np.logaddexp(0, x[:, 1]))


def setup_d(x):
    first, second = np.maximum(x[:, :3].sum(axis=1), 0), np.maximum(x[:, 3] + x[:, 4], 0)
    return around((first + second) / 2, first - second)


def large_baseline(x):
    baseline = (
        2 * x[:, 2] + 1.5 * x[:, 3] * x[:, 4] + 2 * np.sin(2 * x[:, 5]) + x[:, 6] ** 2 + x[:, 7:17].sum(axis=1) / 2
    )
    return around(baseline, 0.03 + 0.16 * x[:, 0] + 0.12 * x[:, 1])


def base_logit(x, level=-4.1):
    return level + 0.5 * x[:, 2] - 0.4 * x[:, 3] + 0.3 * x[:, 0]


def rare_linear(x):
    return sigmoid(base_logit(x, -4.2)[:, None] + arms(0, 0.2 + 0.25 * x[:, 0] - 0.2 * x[:, 1]))


def rare_segment(x):
    return sigmoid(base_logit(x, -4.3)[:, None] + arms(0, 0.9 * ((x[:, 0] > 0.3) & (x[:, 1] < 0.2))))


def rare_four_arms(x):
    effects = arms(0, 0.1 + 0.2 * x[:, 0], 0.1 - 0.2 * x[:, 0] + 0.1 * x[:, 4], 0.05 + 0.2 * x[:, 1])
    return sigmoid(base_logit(x, -4.25)[:, None] + effects)


def spend(x):
    return 60 * sigmoid(base_logit(x, -3.85)[:, None] + arms(0, 0.2 + 0.4 * x[:, 0], 0.15 + 0.4 * x[:, 1]))


def sine_chance(x):
    return np.clip(np.sin(np.pi * x[:, 0] * x[:, 1]), 0.1, 0.9)


MAIN = {
    "Nie and Wager's A": World(5_000, 20, setup_a, costs=(0, 0.5), chances=treating(sine_chance), contexts=uniform),
    "Nie and Wager's B": World(5_000, 20, setup_b),
    "Nie and Wager's D": World(5_000, 20, setup_d, chances=treating(lambda x: 1 / (1 + np.exp(-x[:, :2]).sum(axis=1)))),
    "large baseline": World(20_000, 50, large_baseline),
    "rare, linear": World(50_000, 30, rare_linear, converts, (0, 0.005)),
    "rare, one segment": World(30_000, 30, rare_segment, converts, (0, 0.005), lambda x: np.array([[0.1, 0.9]])),
    "rare, four arms": World(100_000, 30, rare_four_arms, converts, (0, 0, 0, 0)),
    "spend": World(30_000, 20, spend, spends, (0, 0.1, 0.1)),
}


# Other shapes of effect. Like those above, these were in view while the learner was designed.


def band(x):
    return around(x[:, 1] + np.abs(x[:, 2]), np.where(np.abs(x[:, 0] - 0.3) < 0.6, 0.3, -0.2))


def product(x):
    return around(x[:, 0] + x[:, 2] ** 2, 0.3 * x[:, 0] * x[:, 1])


def dense(x):
    return around(x[:, 0] + np.maximum(x[:, 1], 0), x @ np.cos(np.arange(x.shape[1])) / 12)


def segments(x):
    effects = arms(0, 0.06 * ((x[:, 0] > 0) & (x[:, 1] > 0)) - 0.015, 0.05 * (x[:, 2] < -0.5) - 0.015)
    return 0.06 + 0.12 * sigmoid(x[:, [3]]) + effects


SHAPES = {
    "band": World(8_000, 15, band),
    "product": World(8_000, 15, product),
    "dense": World(8_000, 30, dense),
    "segments": World(30_000, 12, segments, converts, (0, 0, 0)),
}

# These were written once the learner was fixed, to differ from what it assumes. Nothing was tuned to them.


def correlated(rng, shape):
    """Skewed features that share a factor. The last four are flags."""
    x = 0.7 * rng.standard_normal(shape) + 0.7 * rng.standard_normal((shape[0], 1))
    return np.column_stack([np.exp(x[:, :3] / 2), x[:, 3:-4], x[:, -4:] > 0.5])


def wave(x):
    return around(np.cos(x[:, 2] + x[:, 3]), 0.5 * np.sin(1.5 * (x[:, 0] + x[:, 1])))


def three_way(x):
    return around(x[:, 3] * x[:, 4], 0.9 * (x[:, :3] > -0.3).all(axis=1) - 0.25)


def ring(x):
    return around(x[:, 0], 0.4 * np.tanh(2.4 - np.square(x[:, :3]).sum(axis=1)))


def added_chance(x):
    return sigmoid(-3 + 0.8 * x[:, [3]] + 0.5 * x[:, [-1]]) + arms(0, 0.02 + 0.018 * np.tanh(x[:, 4] - x[:, 5]))


def bigger_baskets(x):
    return 6 * np.exp(0.3 * x[:, [2]] + arms(0, 0.1 + 0.3 * np.tanh(x[:, 0] + x[:, 1])))


def one_in_ten_buys(rng, mean):
    return converts(rng, np.full(len(mean), 0.1)) * 10 * mean * rng.lognormal(-0.32, 0.8, len(mean))


def six_offers(x):
    return np.log(x[:, [0]]) + 0.2 * np.tanh(x[:, 3:9] - x[:, [9]]) + 0.15 * x[:, [-1]] * (np.arange(6) % 2)


def favouring(x):
    odds = np.exp(0.6 * x[:, 4:10])
    return 0.05 + 0.7 * odds / odds.sum(axis=1, keepdims=True)


def heavy_tailed(rng, mean):
    return mean + rng.standard_t(3, len(mean)) / 2


FURTHER = {
    "wave": World(8_000, 10, wave),
    "three-way segment": World(8_000, 12, three_way, chances=treating(lambda x: sigmoid(x[:, 3]).clip(0.1, 0.9))),
    "ring": World(6_000, 10, ring, heavy_tailed),
    "added chance": World(25_000, 14, added_chance, converts, (0, 0.02), contexts=correlated),
    "bigger baskets": World(20_000, 10, bigger_baskets, one_in_ten_buys, (0, 0.6)),
    "six offers": World(15_000, 14, six_offers, heavy_tailed, (0,) * 6, favouring, correlated),
}

GROUPS = {"main": MAIN, "shapes": SHAPES, "further": FURTHER}
WORLDS = {name: world for group in GROUPS.values() for name, world in group.items()}
