"""The uniform policy's value and interval on a dsjson log: vw-estimators, fed by a plain JSON loop."""

import json
import sys
from pathlib import Path

from estimators.bandits import cressieread, ips

value, interval = ips.Estimator(), cressieread.Interval()
with Path(sys.argv[1]).open() as log:
    for line in log:
        event = json.loads(line)
        example = event["_label_probability"], -event["_label_cost"], 1 / len(event["a"])
        value.add_example(*example)
        interval.add_example(*example)
print(json.dumps({"ips": value.get(), "interval": [float(end) for end in interval.get()]}))
