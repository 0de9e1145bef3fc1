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


AWKWARD_LABELS = ["</script><b>", "[red]x", "=1+1", "\x1b[2J", "{{ 7*7 }}", 'it\'s "so" & <i>']


def awkward_log():
    """Labels that a page, terminal or spreadsheet would run, as actions, segments and column names."""
    log = uniform_log(rates=(0.1, 0.2, 0.3, 0.4, 0.5, 0.6))
    relabelled = log.with_columns(
        pl.col("action").replace(list("ABCDEF"), AWKWARD_LABELS),
        pl.col("country").replace(["DE", "FR", "US"], AWKWARD_LABELS[:3]),
    )
    return relabelled.with_columns(pl.col("reward").alias(label) for label in AWKWARD_LABELS)
