"""The self-normalised value and the Cressie-Read interval of the policy in `proposed`, by vw-estimators."""

import json
import sys

import pyarrow.parquet as pq
from estimators.bandits import cressieread, snips
from pyarrow import csv

path, columns = sys.argv[1], ["action", "reward", "propensity", "proposed"]
if path.endswith(".csv"):
    log = csv.read_csv(path, convert_options=csv.ConvertOptions(include_columns=columns))
else:
    log = pq.read_table(path, columns=columns)
value, interval = snips.Estimator(), cressieread.Interval()
for action, reward, propensity, proposed in zip(*(column.to_pylist() for column in log.columns), strict=True):
    value.add_example(propensity, reward, float(action == proposed))
    interval.add_example(propensity, reward, float(action == proposed))
print(json.dumps({"value": value.get(), "interval": [float(end) for end in interval.get(0.05)]}))
