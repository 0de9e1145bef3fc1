"""How often does replay name the winner, and how many rounds does it get from a log with small propensities?

Run: python benchmarks/online_choice.py [LOGS]
"""

import sys

import numpy as np
import polars as pl
from harness import print_table
from scipy.special import softmax

import offbandit as ob

ROWS, FEATURES, ARMS = 100_000, 4, 5
THETA = np.random.default_rng(0).normal(size=(FEATURES, ARMS))


def drawn(seed, sharpness=0.0, rows=ROWS):
    """A log of five arms whose click rates are logistic in the context, and every arm's rate in each row."""
    rng = np.random.default_rng([3, seed])
    x = rng.normal(size=(rows, FEATURES))
    means = 1 / (1 + np.exp(1.25 - 0.2 * x @ THETA))
    logging_policy = softmax(sharpness * means, axis=1)
    action = (rng.random((rows, 1)) > logging_policy.cumsum(axis=1)[:, :-1]).sum(axis=1)
    shown = {"reward": rng.random(rows) < means[range(rows), action], "propensity": logging_policy[range(rows), action]}
    return pl.DataFrame({"x": x, "action": action} | shown), means


def live(specs, rounds):
    """Each algorithm's mean reward in live runs."""
    frame, means = drawn(10**6, rows=200_000)
    paid = np.random.default_rng(1).random(means.shape) < means
    table = frame.select("x").with_columns(**{f"r{arm}": paid[:, arm] for arm in range(ARMS)})
    regrets = ob.simulate(table, specs, rewards="r", features="x", rounds=rounds, seeds=40).table
    return {name: paid.max(axis=1).mean() - regret / rounds for name, regret in regrets["algorithm", "regret"].rows()}


def winners(name, specs, logs):
    results = [ob.replay(drawn(seed)[0], specs, features="x", seed=seed) for seed in range(logs)]
    truth = live(specs, results[0].facts["horizon"])
    best = [spec for spec in truth if truth[spec] > max(truth.values()) - 1e-3]
    named = [result.facts["winner"] for result in results]
    return {
        "algorithms": name,
        "live rewards": ", ".join(f"{value:.3f}" for value in truth.values()),
        "best recommended": f"{sum(result.facts['recommended'] in best for result in results)} of {logs}",
        "winner named": f"{sum(each is not None for each in named)} of {logs}",
        "wrongly": sum(each is not None and (each not in best or len(best) > 1) for each in named),
    }


def rounds(name, frame):
    found = {method: ob.replay(frame, "linucb", features="x", method=method) for method in ("exact", "auto")}
    record = found["auto"].findings.results[0]
    return (
        {"log": name}
        | {f"rounds, {method}": f"{result.facts['horizon']:,}" for method, result in found.items()}
        | {"linucb, auto": f"{record['low']:.3f} to {record['high']:.3f}"}
        | {"live": f"{live(['linucb'], record['rounds'])['linucb']:.3f}"}
    )


def main(logs=20):
    gap = ["linucb:alpha=0.5", "squarecb:gamma=0.4"]
    usual = [*gap, "uniform", "ucb1", "thompson", "epsilon-greedy"]
    tied = [f"lints:alpha={0.2 + copy * 1e-3:g}" for copy in range(3)]
    cases = {"two": (gap, 1), "six": (usual, 1), "three tied": (tied, 3)}
    print_table([winners(name, specs, int(logs) * times) for name, (specs, times) in cases.items()])
    uniform = drawn(0)[0]
    tiny = uniform.with_columns(uniform["propensity"].clone().scatter(ROWS // 2, 1e-4))
    logs = {"uniform": uniform, "one propensity of 0.0001": tiny, "softmax, 10": drawn(0, 10)[0]}
    print_table([rounds(name, frame) for name, frame in (logs | {"softmax, 16": drawn(0, 16)[0]}).items()])


if __name__ == "__main__":
    main(*sys.argv[1:])
