"""Small logs with a known best policy."""

import numpy as np
import polars as pl

FEATURES = ["x", "group"]


def contexts(rng, rows):
    return pl.DataFrame({"x": rng.normal(size=rows), "group": rng.choice(["u", "v", "w"], rows)})


def best_action(frame):
    return np.where(frame["group"] == "w", "C", np.where(frame["x"] > 0, "A", "B"))


def planted(rows=1500, seed=0, frame=None):
    """A uniform log in which the best action pays 90% of the time, and the others 10%."""
    rng = np.random.default_rng(seed)
    frame = contexts(rng, rows) if frame is None else frame
    action = rng.choice(["A", "B", "C"], frame.height)
    reward = rng.random(frame.height) < np.where(action == best_action(frame), 0.9, 0.1)
    return frame.with_columns(action=action, reward=reward * 1.0, propensity=1 / 3)


def accuracy(policy):
    frame = contexts(np.random.default_rng(99), 1000)
    return (policy.predict(frame)["action"].to_numpy() == best_action(frame)).mean()


def record(result, policy="learned"):
    return next(row for row in result.findings.results if row["policy"] == policy)


def codes(result):
    return [notice.code for notice in result.warnings]
