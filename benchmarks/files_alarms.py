"""How often `check` warns about a healthy log. The limit is 1%.

python benchmarks/files_alarms.py [LOGS]
"""

import sys
from collections import Counter

import numpy as np
import polars as pl

import offbandit as ob


def healthy(seed, rows):
    """A softmax logger with heavy weights; clicks, rare clicks or a heavy tail; some rounded, some with units."""
    rng = np.random.default_rng(seed)
    actions, size = rng.choice([2, 3, 10]), rng.choice([1, 1, 20])
    user = np.arange(rows) // size
    x, mood = rng.standard_normal((rows, 3))[user], rng.standard_normal(rows)[user]
    odds = np.exp(x @ rng.standard_normal((3, actions)) * rng.choice([0.3, 1.0]))
    chances = odds / odds.sum(axis=1, keepdims=True)
    action = (rng.random((rows, 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
    propensity = chances[np.arange(rows), action]
    pull = x[:, 0] + mood + action / actions + rng.standard_normal(rows)
    reward = [pull > 0, pull > 4, np.exp(pull)][seed % 3] * 1.0
    propensity = np.clip(propensity.round(4), 1e-4, 1 - 1e-4) if seed % 2 else np.minimum(propensity, 1 - 1e-6)
    columns = {"action": action, "reward": reward, "propensity": propensity, "user": user, "t": np.arange(rows)}
    roles = {"features": "x*", "time": "t", "unit": "user" if size > 1 else None}
    return pl.DataFrame(columns | {f"x{j}": x[:, j] for j in range(3)}), roles


def alarms(logs, rows=10_000):
    """For each log, the codes of its warnings."""
    for seed in range(logs):
        frame, roles = healthy(seed, rows)
        yield [notice.code for notice in ob.check(frame, **roles).warnings]


if __name__ == "__main__":
    found = list(alarms(int(sys.argv[1]) if sys.argv[1:] else 2000))
    kinds = dict(Counter(code for codes in found for code in codes))
    print(f"{sum(map(bool, found))} of {len(found):,} healthy logs raised an alarm. {kinds or ''}")
