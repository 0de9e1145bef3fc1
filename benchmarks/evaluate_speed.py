"""`evaluate` beside Open Bandit Pipeline and vw-estimators, as whole processes on the same files.

Run: python benchmarks/evaluate_speed.py
"""

import sys

from harness import ours, peer, print_table, process, workload_file

POLICY = ("--policy", "column:proposed", "--format", "json")
DOUBLY_ROBUST = ("--estimator", "dr", "--features", "x*")

# The least that any program could do: one query of the sums behind a normal interval.
LIMIT = """
import sys, polars as pl
weight = (pl.col("action") == pl.col("proposed")) / pl.col("propensity")
score = weight * pl.col("reward")
print(pl.scan_parquet(sys.argv[1]).select(w=weight.sum(), y=score.sum(), yy=(score**2).sum(), n=pl.len()).collect())
"""


def value_and_interval(rows, repeats):
    path = workload_file(rows)
    mine, limit = ours("evaluate", path, *POLICY, repeats=7), process([sys.executable, "-c", LIMIT, path], 7)
    peers = {name: peer(f"evaluate_{name}.py", path, repeats=repeats) for name in ("vw", "obp")}
    assert all(abs(run.json["value"] - mine.json["results"][1]["value"]) < 1e-9 for run in peers.values())
    return {
        "job": f"value and interval, {rows:,} rows",
        "offbandit": mine,
        "vw-estimators": peers["vw"],
        "obp": peers["obp"],
        "times faster": f"{min(peers.values()).seconds / mine.seconds:.1f}",
        "note": f"{mine.seconds / limit.seconds:.1f} times one query of sums ({limit.seconds:.2f} s)",
    }


def doubly_robust(rows):
    path = workload_file(rows)
    mine, theirs = ours("evaluate", path, *POLICY, *DOUBLY_ROBUST), peer("evaluate_obp.py", path, "dr")
    found = ours("evaluate", path, *POLICY, *DOUBLY_ROBUST, "--interval", "normal", repeats=1).json["results"][1]
    error = (found["high"] - found["low"]) / 2 / 1.959964
    return {
        "job": f"doubly robust, {rows:,} rows",
        "offbandit": mine,
        "obp": theirs,
        "times faster": f"{theirs.seconds / mine.seconds:.1f}",
        "note": f"standard error {error / theirs.json['error']:.3f} times obp's",
    }


if __name__ == "__main__":
    print_table([value_and_interval(10_000, 5), value_and_interval(10_000_000, 1), doubly_robust(1_000_000)])
