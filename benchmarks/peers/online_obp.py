"""Open Bandit Pipeline's policies, in a plain replay loop. Arguments: LOG.parquet linucb|thompson"""

import json
import sys
import time

import pandas as pd
from obp.policy import BernoulliTS, LinUCB

start = time.perf_counter()
log = pd.read_parquet(sys.argv[1])
x, actions = log.filter(regex=r"^x\d+$").assign(one=1.0).to_numpy(float), int(log["action"].max()) + 1
linear = sys.argv[2] == "linucb"
policy = LinUCB(dim=x.shape[1], n_actions=actions, epsilon=1.0) if linear else BernoulliTS(n_actions=actions)
earned = []
for context, action, reward in zip(x[:, None], log["action"].tolist(), log["reward"].tolist(), strict=True):
    given = {"context": context} if linear else {}
    if policy.select_action(**given)[0] == action:
        policy.update_params(action=action, reward=reward, **given)
        earned.append(reward)
print(json.dumps({"seconds": time.perf_counter() - start, "rounds": len(earned), "value": sum(earned) / len(earned)}))
