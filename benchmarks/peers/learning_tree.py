"""STreeD's best tree of depth 2, for given binary tests and a matrix of scores."""

import json
import sys
import time

import numpy as np
from pystreed import STreeDInstanceCostSensitiveClassifier

given = np.load(sys.argv[1])
tests, scores = given["tests"].astype(np.int32), given["scores"]
model = STreeDInstanceCostSensitiveClassifier(max_depth=2, time_limit=3600)
start = time.perf_counter()
model.fit(tests, scores.max(axis=1, keepdims=True) - scores)
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "total": scores[np.arange(len(scores)), model.predict(tests)].sum()}))
