"""All eight estimators against Open Bandit Pipeline's, on equal inputs.

Run: python benchmarks/evaluate_agreement.py
"""

import numpy as np
from harness import cached, peer, print_table
from worlds import settings

import offbandit as ob

if __name__ == "__main__":
    gaps = []
    for number, name in enumerate(["softmax, heavy", "close to the logger", "log-normal revenue"]):
        path = cached(
            f"agreement-{number}.parquet", settings()[name].log(np.random.default_rng(0), 200_000).write_parquet
        )
        theirs = peer("agreement.py", path).json
        found = ob.evaluate(path, "columns:a", estimator=list(theirs), model="columns:q").table.filter(
            policy="columns:a"
        )
        gaps.append((name, {key: abs(value - theirs[key]) for key, value in found.select("estimator", "value").rows()}))
    print_table([{"log": name} | {key: f"{gap:.0e}" for key, gap in found.items()} for name, found in gaps])
    assert max(gap for _, found in gaps for gap in found.values()) < 1e-9
