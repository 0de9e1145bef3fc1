"""coba's learners under its rejection evaluator. Arguments: LOG.parquet linucb|ucb1"""

import json
import sys
import time

import coba
import pandas as pd

start = time.perf_counter()
log, linear = pd.read_parquet(sys.argv[1]), sys.argv[2] == "linucb"
actions = list(range(int(log["action"].max()) + 1))
contexts = log.filter(regex=r"^x\d+$").to_numpy(float).tolist() if linear else [None] * len(log)


class Logged:
    def read(self):
        columns = (log[name].tolist() for name in ("action", "reward", "propensity"))
        for context, action, reward, probability in zip(contexts, *columns, strict=True):
            yield {
                "context": context,
                "actions": actions,
                "action": action,
                "reward": reward,
                "probability": probability,
            }


learner = coba.LinUCBLearner() if linear else coba.BanditUCBLearner()
earned = [row["reward"] for row in coba.RejectionCB(seed=0).evaluate(Logged(), learner)]
print(json.dumps({"seconds": time.perf_counter() - start, "rounds": len(earned), "value": sum(earned) / len(earned)}))
