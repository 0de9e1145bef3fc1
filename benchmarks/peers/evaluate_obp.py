"""The value and interval of the policy in `proposed`, by Open Bandit Pipeline: self-normalised, or with `dr`."""

import json
import sys

import numpy as np
import pandas as pd
from obp.ope import DoublyRobust, RegressionModel, SelfNormalizedInverseProbabilityWeighting
from sklearn.ensemble import HistGradientBoostingClassifier

modelled = sys.argv[2:] == ["dr"]
log = pd.read_parquet(sys.argv[1], columns=None if modelled else ["action", "reward", "propensity", "proposed"])
actions = int(log["action"].max()) + 1
given = {"action": log["action"].to_numpy(), "reward": log["reward"].to_numpy(), "pscore": log["propensity"].to_numpy()}
given["action_dist"] = np.eye(actions)[log["proposed"]][:, :, None]
estimator, found = DoublyRobust() if modelled else SelfNormalizedInverseProbabilityWeighting(), {}
if modelled:
    model = RegressionModel(n_actions=actions, base_model=HistGradientBoostingClassifier(random_state=0))
    context = log.filter(regex=r"^x\d+$").astype("float32").to_numpy()
    predictions = model.fit_predict(context, given["action"], given["reward"], n_folds=2, random_state=0)
    given["estimated_rewards_by_reg_model"] = predictions
    found["error"] = estimator._estimate_round_rewards(**given).std() / len(log) ** 0.5
found["value"] = estimator.estimate_policy_value(**given)
found["interval"] = list(estimator.estimate_interval(**given, n_bootstrap_samples=100, random_state=0).values())
print(json.dumps(found))
