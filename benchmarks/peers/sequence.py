"""The width of vw-estimators' confidence sequence for policy a, after each given number of rows."""

import json
import sys

import pandas as pd
from estimators.bandits import cs

log, looks = pd.read_parquet(sys.argv[1]), set(map(int, sys.argv[2:]))
ours = log.filter(regex=r"^a\d+$").to_numpy()[range(len(log)), log["action"]]
interval, widths = cs.Interval(), []
for rows, (logged, reward, played) in enumerate(zip(log["propensity"], log["reward"], ours, strict=True), start=1):
    interval.add_example(logged, reward, played)
    if rows in looks:
        low, high = interval.get(0.05)
        widths.append(high - low)
print(json.dumps(widths))
