"""The self-normalised value and the Cressie-Read interval of the policy in `proposed`, by vw-estimators."""

import json
import sys

import pyarrow.parquet as pq
from estimators.bandits import cressieread, snips

log = pq.read_table(sys.argv[1], columns=["action", "reward", "propensity", "proposed"])
value, interval = snips.Estimator(), cressieread.Interval()
for action, reward, propensity, proposed in zip(*(column.to_pylist() for column in log.columns), strict=True):
    value.add_example(propensity, reward, float(action == proposed))
    interval.add_example(propensity, reward, float(action == proposed))
print(json.dumps({"value": value.get(), "interval": [float(end) for end in interval.get(0.05)]}))
