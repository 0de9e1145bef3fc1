"""Coverage of the default interval on each kind of log, in simulations whose truth is known.

Run: python benchmarks/coverage_kinds.py [LOGS] [PART OF A KIND'S NAME]
"""

import sys
from functools import cache, partial

import numpy as np
import polars as pl
from harness import print_table
from worlds import softmax_logger

import offbandit as ob

WORLD = softmax_logger(0.7, actions=3)
TRUTH = {"value": WORLD.value("a"), "lift": WORLD.value("a") - WORLD.value("logger")}


def draw(rng, probabilities):
    return (rng.random((len(probabilities), 1)) > probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1)


def played(rng, x, logger, mean):
    action, rows = draw(rng, logger), np.arange(len(x))
    reward = rng.random(len(x)) < mean[rows, action]
    columns = {"action": action, "reward": reward, "propensity": logger[rows, action]}
    return pl.DataFrame(columns | {"mine": WORLD.a[x].argmax(axis=1)})


def real_valued(rng, lipschitz=None):
    """The reward peaks where the action equals the context. The logger's density rises from 0.5 to 1.5."""
    x, action = rng.uniform(0.2, 0.8, 3000), np.sqrt(0.25 + 2 * rng.random(3000)) - 0.5
    frame = pl.DataFrame({"x": x, "a": action, "r": rng.random(3000) < 0.9 - np.abs(action - x), "p": 0.5 + action})
    grid = (np.arange(1000) + 0.5) / 1000
    logged = ((0.9 - np.abs(grid - (0.2 + 0.6 * grid[:, None]))) * (0.5 + grid)).mean()
    value = 0.9 if lipschitz else 0.9 - 0.1 / 2
    options = {"policy": "column:x", "action_range": (0, 1), "bandwidth": 0.1, "lipschitz": lipschitz}
    return frame, options, {"value": value, "lift": value - logged}


def offers(rng):
    """One action is missing from the offer in half of the contexts; the policy is uniform over the rest."""
    offered = (np.arange(len(WORLD.mean))[:, None] % 6) != np.arange(3)
    logger = WORLD.logger * offered / (WORLD.logger * offered).sum(axis=1, keepdims=True)
    x = rng.integers(0, len(offered), 2000)
    lists = pl.Series([np.flatnonzero(row).tolist() for row in offered]).gather(x)
    value = ((WORLD.mean * offered).sum(axis=1) / offered.sum(axis=1)).mean()
    truth = {"value": value, "lift": value - (logger * WORLD.mean).sum(axis=1).mean()}
    frame = played(rng, x, logger[x], WORLD.mean[x]).with_columns(on=lists)
    return frame, {"policy": "uniform", "available": "on"}, truth


def slots(rng):
    """Three slots to a page, lower ones clicked less."""
    x, slot = np.repeat(rng.integers(0, len(WORLD.mean), 700), 3), np.tile([1, 2, 3], 700)
    frame = played(rng, x, WORLD.logger[x], WORLD.mean[x] / slot[:, None])
    frame = frame.with_columns(slot=slot, page=np.arange(len(x)) // 3)
    options = {"policy": "column:mine", "position": "slot", "unit": "page"}
    return frame, options, {key: value * (1 + 1 / 2 + 1 / 3) / 3 for key, value in TRUTH.items()}


def downsampled(rng):
    """One in ten of the rows with no click is kept."""
    x = rng.integers(0, len(WORLD.mean), 20_000)
    frame = played(rng, x, WORLD.logger[x], WORLD.mean[x] / 5)
    frame = frame.filter(pl.col("reward") | (rng.random(len(x)) < 0.1)).with_columns(w=10 - 9 * pl.col("reward"))
    return frame, {"policy": "column:mine", "sample_weight": "w"}, {key: value / 5 for key, value in TRUTH.items()}


def several_loggers(rng):
    """A uniform start, then a sharper and sharper logger. Each row has the propensity of its own."""
    loggers = np.stack([softmax_logger(sharpness, actions=3).logger for sharpness in (0, 0.7, 2)])
    x, era = rng.integers(0, len(WORLD.mean), 3000), np.arange(3000) // 1000
    truth = {"value": TRUTH["value"], "lift": TRUTH["value"] - (loggers * WORLD.mean).sum(axis=2).mean()}
    return played(rng, x, loggers[era, x], WORLD.mean[x]), {"policy": "column:mine"}, truth


def moody_users(rng, declared=True):
    """Each row draws its own action, uniformly, but some users click far more than others."""
    user = rng.permutation(np.repeat(np.arange(100), 100))
    x, mood = rng.integers(0, len(WORLD.mean), len(user)), rng.choice([0.05, 0.95], 100)
    frame = played(rng, x, np.full((len(x), 3), 1 / 3), mood[user, None] * WORLD.mean[x]).with_columns(user=user)
    truth = {"value": TRUTH["value"] / 2, "lift": (TRUTH["value"] - WORLD.mean.mean()) / 2}
    return frame, {"policy": "column:mine", "unit": "user" if declared else None}, truth


def users(rng):
    """Users of unequal activity each keep one action, and one mood, for all their rows."""
    sizes, x = rng.geometric(1 / 15, 300), rng.integers(0, len(WORLD.mean), 300)
    user = rng.permutation(np.repeat(np.arange(300), sizes))
    frame, mood = played(rng, x, WORLD.logger[x], WORLD.mean[x])[user], rng.choice([0.2, 1.8], 300)
    reward = rng.random(len(user)) < mood[user] * WORLD.mean[x[user], frame["action"]] / 2
    options = {"policy": "column:mine", "unit": "user"}
    return frame.with_columns(user=user, reward=reward), options, {key: value / 2 for key, value in TRUTH.items()}


def confounded(rng, rows, smooth):
    x = rng.normal(size=(rows, 3))
    drive = 0.8 * x[:, 0] + 0.4 * x[:, 1] if smooth else 1.5 * (x[:, 0] > 0) - 1.2 * (np.abs(x[:, 1]) > 1) - 0.3
    return x, 1 / (1 + np.exp(-drive)), 1 / (1 + np.exp(1 - x[:, [0]] - 0.5 * x[:, [1]] ** 2 - [0, 0.3]))


@cache
def confounded_truth(smooth):
    _, treated, mean = confounded(np.random.default_rng(0), 2_000_000, smooth)
    return {"value": mean[:, 1].mean(), "lift": ((1 - treated) * (mean[:, 1] - mean[:, 0])).mean()}


def estimated(rng, smooth):
    """The logger favours action 1 where every action pays more, and its propensities were not kept."""
    x, treated, mean = confounded(rng, 4000, smooth)
    action = (rng.random(4000) < treated).astype(int)
    frame = pl.DataFrame({"context": x, "action": action, "reward": rng.random(4000) < mean[np.arange(4000), action]})
    return frame, {"policy": "constant:1", "propensity": "estimate"}, confounded_truth(smooth)


def shares(rng):
    x, odds = rng.integers(0, len(WORLD.mean), 2000), np.array([0.7, 0.2, 0.1])
    frame = played(rng, x, np.tile(odds, (2000, 1)), WORLD.mean[x]).drop("propensity")
    truth = {"value": TRUTH["value"], "lift": TRUTH["value"] - (WORLD.mean @ odds).mean()}
    return frame, {"policy": "column:mine", "propensity": "shares"}, truth


KINDS = {
    "real-valued action, the window": real_valued,
    "real-valued action, the number itself": partial(real_valued, lipschitz=1.0),
    "offers that vary": offers,
    "slots": slots,
    "downsampled rows": downsampled,
    "several loggers": several_loggers,
    "users who keep one action": users,
    "moody users": moody_users,
    "moody users, with --unit ignored": partial(moody_users, declared=False),
    "shares": shares,
    "estimated propensities, smooth logger": partial(estimated, smooth=True),
    "estimated propensities, logger of rules": partial(estimated, smooth=False),
}


def coverage(kind, logs):
    """An interval that is withheld does not count as covering."""
    rng, found = np.random.default_rng(0), []
    for _ in range(logs):
        frame, options, truth = KINDS[kind](rng)
        record = ob.evaluate(frame, {"it": options.pop("policy")}, **options).findings.results[1]
        ends = {"value": (record["low"], record["high"]), "lift": (record["lift_low"], record["lift_high"])}
        covers = {key: low is not None and low <= truth[key] <= high for key, (low, high) in ends.items()}
        found.append(covers | {"withheld": record["verdict"] is None})
    return pl.DataFrame(found).mean().row(0, named=True)


if __name__ == "__main__":
    logs, chosen = int(sys.argv[1]) if sys.argv[1:] else 500, "".join(sys.argv[2:])
    found = {kind: coverage(kind, logs) for kind in KINDS if chosen in kind}
    print_table([{"kind": kind} | {key: f"{share:.1%}" for key, share in found[kind].items()} for kind in found])
