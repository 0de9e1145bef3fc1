"""`evaluate` beside Open Bandit Pipeline and vw-estimators, as whole processes on the same files.

Run: python benchmarks/evaluate_speed.py
"""

import sys

from harness import ours, peer, print_table, process, workload_file
from shapes import FORMATS, LAYOUTS, WIDE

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


def untuned(name, path):
    """obp is left out: it needs integer actions and a rows-by-actions array."""
    mine, theirs = ours("evaluate", path, *POLICY), peer("evaluate_vw.py", path)
    assert abs(theirs.json["value"] - mine.json["results"][1]["value"]) < 1e-9
    return {
        "job": name,
        "offbandit": mine,
        "vw-estimators": theirs,
        "times faster": f"{theirs.seconds / mine.seconds:.1f}",
    }


def doubly_robust(name, path):
    mine, theirs = ours("evaluate", path, *POLICY, *DOUBLY_ROBUST), peer("evaluate_obp.py", path, "dr")
    found = ours("evaluate", path, *POLICY, *DOUBLY_ROBUST, "--interval", "normal", repeats=1).json["results"][1]
    error = (found["high"] - found["low"]) / 2 / 1.959964
    return {
        "job": f"doubly robust, {name}",
        "offbandit": mine,
        "obp": theirs,
        "times faster": f"{theirs.seconds / mine.seconds:.1f}",
        "note": f"standard error {error / theirs.json['error']:.3f} times obp's",
    }


if __name__ == "__main__":
    plain = [value_and_interval(10_000, 5), value_and_interval(10_000_000, 1)]
    shapes = LAYOUTS | {"CSV": FORMATS["csv"]}
    plain += [untuned(f"{name}, 1 million rows", source(1_000_000)) for name, source in shapes.items()]
    modelled = {"3,000 rows": workload_file(3000), "1 million rows": workload_file(1_000_000)}
    modelled |= {f"{name}, 300,000 rows": source(300_000) for name, source in WIDE.items()}
    print_table(plain + [doubly_robust(*case) for case in modelled.items()])
