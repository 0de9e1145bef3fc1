"""One doubly robust evaluation by obp, with a cross-fitted boosting model."""

import sys

import numpy as np
import pandas as pd
from obp.ope import DoublyRobust, RegressionModel
from sklearn.ensemble import HistGradientBoostingClassifier

log = pd.read_parquet(sys.argv[1])
action, reward, propensity, proposed = (log[name].to_numpy() for name in ("action", "reward", "propensity", "proposed"))
actions = int(action.max()) + 1
model = RegressionModel(HistGradientBoostingClassifier(), actions)
predicted = model.fit_predict(log.filter(regex=r"^x\d").to_numpy(), action, reward, n_folds=2, random_state=0)
print(
    DoublyRobust().estimate_interval(
        reward, action, np.eye(actions)[proposed][:, :, None], predicted, propensity, n_bootstrap_samples=100
    )
)
