"""Open Bandit Pipeline's estimates for policy a, with the predictions in the q columns."""

import json
import sys

import pandas as pd
from obp import ope

log = pd.read_parquet(sys.argv[1])
given = {"action": log["action"].to_numpy(), "reward": log["reward"].to_numpy(), "pscore": log["propensity"].to_numpy()}
given["action_dist"] = log.filter(regex=r"^a\d+$").to_numpy()[:, :, None]
given["estimated_rewards_by_reg_model"] = log.filter(regex=r"^q\d+$").to_numpy()[:, :, None]
estimators = {
    "ips": ope.InverseProbabilityWeighting(),
    "snips": ope.SelfNormalizedInverseProbabilityWeighting(),
    "dm": ope.DirectMethod(),
    "dr": ope.DoublyRobust(),
    "sndr": ope.SelfNormalizedDoublyRobust(),
    "clipped:lambda=5": ope.InverseProbabilityWeighting(lambda_=5.0),
    "switch:lambda=5": ope.SwitchDoublyRobust(lambda_=5.0),
    "shrinkage:lambda=50": ope.DoublyRobustWithShrinkage(lambda_=50.0),
}
print(json.dumps({name: estimator.estimate_policy_value(**given) for name, estimator in estimators.items()}))
