"""Dudík, Langford and Li's (2011) comparison of IPS, DM and DR: the root mean squared error of a classifier's
estimated error rate, when each row shows only the loss of one uniformly drawn label.

A linear classifier and a ridge model of each label's loss are fitted on half of a table, with all labels known. The
other half is turned into a log again and again.

Run: python benchmarks/learning_estimators.py [--logs 100] [TABLE...]
"""

import argparse

import numpy as np
import polars as pl
from harness import print_table
from learning_tables import UCI, frame_of, split, table
from sklearn.linear_model import Ridge

import offbandit as ob

ESTIMATORS = ("ips", "dm", "dr")


def compare(name, logs):
    (x, y), rng = table(name), np.random.default_rng(0)
    (train, known), (test, labels) = split(x, y, rng, 0.5)
    correct = np.eye(actions := y.max() + 1)[known]
    full = frame_of(train).hstack(pl.DataFrame(correct, [f"r{a}" for a in range(actions)], orient="row"))
    policy = ob.learn(full, "linear", rewards="r", features="x*", holdout=0).policy
    played = policy.predict(frame_of(test))["action"].cast(pl.Int64).to_numpy()
    losses = Ridge().fit(train, 1 - correct).predict(test)
    frame = pl.DataFrame(losses, [f"q{a}" for a in range(actions)], orient="row").with_columns(played=played)

    def estimates():
        action = rng.integers(actions, size=len(labels))
        log = frame.with_columns(action=action, loss=(action != labels) * 1.0, propensity=1 / actions)
        roles = {"cost": "loss", "model": "columns:q", "estimator": ESTIMATORS, "interval": "normal"}
        return ob.evaluate(log, "column:played", **roles).table.filter(policy="column:played")["value"].to_numpy()

    truth = (played != labels).mean()
    errors = np.array([estimates() for _ in range(logs)]) - truth
    rmse = {estimator: f"{np.sqrt(np.mean(e**2)):.3f}" for estimator, e in zip(ESTIMATORS, errors.T, strict=True)}
    return {"table": name, "true error": f"{truth:.3f}"} | rmse


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=UCI)
    parser.add_argument("--logs", type=int, default=100)
    given = parser.parse_args()
    print_table([compare(name, given.logs) for name in given.tables])
