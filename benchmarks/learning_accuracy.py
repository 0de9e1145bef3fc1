"""Test error of `learn --holdout 0` at its defaults, beside the peers on the same logs.

Run: python benchmarks/learning_accuracy.py [--hard] [--splits 20] [TABLE...]
"""

import argparse
import tempfile
from collections import Counter

import numpy as np
from harness import peer, print_table
from learning_tables import OTHERS, UCI, frame_of, logged, split, table

import offbandit as ob


def compare(name, splits, hard):
    (x, y), errors, chosen = table(name), [], Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(splits):
            rng = np.random.default_rng(seed)
            train, (test, labels) = split(x, y, rng, 0.7)
            log = logged(*train, y.max() + 1, rng, hard)
            fit = ob.learn(log, features="x*", holdout=0)
            errors.append((fit.policy.predict(frame_of(test))["action"].to_numpy() != labels).mean())
            chosen[fit.facts["class"].partition(":")[0]] += 1
            columns = {column: log[column].to_numpy() for column in ("action", "reward", "propensity")}
            np.savez(f"{folder}/{seed:03}.npz", x=train[0], test=test, labels=labels, actions=y.max() + 1, **columns)
        theirs = peer("learning_accuracy.py", folder).json
    gap = np.array(min(theirs.values(), key=np.mean)) - errors
    row = {"table": name, "offbandit": f"{np.mean(errors):.3f}"} | {k: f"{np.mean(v):.3f}" for k, v in theirs.items()}
    row["lead over the best"] = f"{gap.mean():+.3f} ± {gap.std(ddof=1) / np.sqrt(splits):.3f}"
    return row | {"classes chosen": ", ".join(f"{name} {count}" for name, count in chosen.most_common())}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=UCI + OTHERS)
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--hard", action="store_true", help="a skewed logger and noisy rewards")
    given = parser.parse_args()
    print_table([compare(name, given.splits, given.hard) for name in given.tables])
