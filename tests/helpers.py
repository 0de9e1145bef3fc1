"""Small logs and look-ups that many tests share."""

import numpy as np
import polars as pl


def record(result, policy, **keys):
    """The one record of a policy that matches the keys; by default, on the whole log."""
    records = result["results"] if isinstance(result, dict) else result.findings.results
    wanted = {"policy": policy, "segment": None} | keys
    (found,) = [item for item in records if all(item[key] == value for key, value in wanted.items())]
    return found


def codes(result):
    return {notice.code for notice in result.warnings}


def uniform_log(rows=4000, rates=(0.2, 0.3, 0.5), seed=0):
    """Actions A, B, ... pay 1 at these rates. `age` and `country` are noise."""
    rng = np.random.default_rng(seed)
    action = rng.integers(0, len(rates), rows)
    return pl.DataFrame(
        {
            "age": rng.integers(18, 80, rows),
            "country": rng.choice(["DE", "FR", "US"], rows),
            "action": np.array(list("ABCDEFGHIJ"))[action],
            "reward": (rng.random(rows) < np.array(rates)[action]).astype(float),
            "propensity": np.full(rows, 1 / len(rates)),
        }
    )
