"""Labelled tables for the learning benchmarks, and how one becomes a log."""

import numpy as np
import polars as pl
from harness import DATA
from sklearn import datasets

UCI = ("ecoli", "glass", "vehicle", "satimage", "pendigits")
OTHERS = ("digits", "wine", "breast_cancer", "friedman", "clusters")


def table(name):
    """Features, and labels from 0."""
    if name in UCI:
        frame = pl.read_csv(DATA / "uci" / f"{name}.csv", infer_schema_length=None)
        return frame.drop("label").to_numpy().astype(float), np.unique(frame["label"].to_numpy(), return_inverse=True)[
            1
        ]
    if name == "friedman":  # five of twenty features matter
        x, y = datasets.make_friedman1(4000, 20, noise=0.5, random_state=0)
        return x, np.quantile(y, [0.25, 0.5, 0.75]).searchsorted(y)
    if name == "clusters":
        return datasets.make_classification(4000, 20, n_informative=6, n_classes=5, random_state=0)
    return getattr(datasets, f"load_{name}")(return_X_y=True)


def split(x, y, rng, share):
    """Training and test parts, standardised by the first."""
    train, test = np.split(rng.permutation(len(y)), [int(share * len(y))])
    x = (x - x[train].mean(axis=0)) / (x[train].std(axis=0) + 1e-12)
    return (x[train], y[train]), (x[test], y[test])


def frame_of(x):
    return pl.DataFrame(x, schema=[f"x{j}" for j in range(x.shape[1])], orient="row")


def logged(x, y, actions, rng, hard=False):
    """A uniform action pays 1 if it is the label. When hard, the logger is skewed and a fifth of the rewards flip."""
    odds = np.exp(hard * (x @ rng.normal(size=(x.shape[1], actions)) / np.sqrt(x.shape[1]) + rng.normal(size=actions)))
    chances = 0.8 * odds / odds.sum(axis=1, keepdims=True) + 0.2 / actions
    action = (rng.random((len(y), 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
    reward = (action == y) ^ (hard & (rng.random(len(y)) < 0.2))
    return frame_of(x).with_columns(action=action, reward=reward * 1.0, propensity=chances[np.arange(len(y)), action])
