"""The regret of the T-, X- and R-learners and of EconML's forest on one world: uplift.py WORLD FIRST_SEED END_SEED.

They are untuned, with LightGBM as the base model. Those that need propensities get the true ones.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
from econml.policy import DRPolicyForest
from lightgbm import LGBMRegressor
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LassoCV
from sklearn.model_selection import cross_val_predict

sys.path.append(str(Path(__file__).parents[1]))
from uplift_worlds import WORLDS

warnings.simplefilter("ignore")
world = WORLDS[sys.argv[1]]
test, costs = world.test(), np.array(world.costs)
treatments = range(1, len(costs))


def base():
    return LGBMRegressor(learning_rate=0.05, num_leaves=15, min_child_samples=50, verbose=-1, n_jobs=1)


def chances_of(x):
    return np.broadcast_to(world.chances(x) if world.chances else 1 / len(costs), (len(x), len(costs)))


class TruePropensities(ClassifierMixin, BaseEstimator):
    def fit(self, x, action, sample_weight=None):
        self.classes_ = np.unique(action)
        return self

    def predict_proba(self, x):
        return chances_of(x)

    def predict(self, x):
        return self.predict_proba(x).argmax(axis=1)


def t_and_x_learners(x, action, reward):
    """Künzel, Sekhon, Bickel and Yu (2019). The X-learner starts from the T-learner's models."""
    models = [base().fit(x[action == arm], reward[action == arm]) for arm in range(len(costs))]
    effects, control, odds = [np.zeros(len(test))], action == 0, chances_of(test)
    for arm in treatments:
        treated, share = action == arm, odds[:, arm] / (odds[:, arm] + odds[:, 0])
        of_treated = base().fit(x[treated], reward[treated] - models[0].predict(x[treated]))
        of_control = base().fit(x[control], models[arm].predict(x[control]) - reward[control])
        effects.append(share * of_control.predict(test) + (1 - share) * of_treated.predict(test))
    return np.column_stack([model.predict(test) for model in models]), np.column_stack(effects)


def r_learner(x, action, reward, chances):
    """Nie and Wager (2021), with a lasso on the standardised features."""

    def with_constant(rows):
        return np.column_stack([np.ones(len(rows)), (rows - x.mean(axis=0)) / x.std(axis=0)])

    residual = reward - cross_val_predict(base(), x, reward, cv=3)
    design = np.hstack([with_constant(x) * ((action == arm) - chances[:, arm])[:, None] for arm in treatments])
    weights = LassoCV(cv=5, fit_intercept=False).fit(design, residual).coef_.reshape(len(treatments), -1)
    return np.column_stack([np.zeros(len(test)), with_constant(test) @ weights.T])


def regrets(seed):
    x, action, reward, chances = world.log(seed)
    t, crossed = t_and_x_learners(x, action, reward)
    effects = {"T-learner": t, "X-learner": crossed, "lasso R-learner": r_learner(x, action, reward, chances)}
    played = {name: (effect - costs).argmax(axis=1) for name, effect in effects.items()}
    # At its default of no limit on the depth, one fit on 30,000 rows takes over a minute.
    models = {"model_regression": base(), "model_propensity": TruePropensities()}
    forest = DRPolicyForest(**models, max_depth=6, n_estimators=48, n_jobs=1, random_state=seed)
    played["DRPolicyForest"] = forest.fit(reward - costs[action], action, X=x).predict(test)
    return {name: world.regret(actions) for name, actions in played.items()}


print(json.dumps([regrets(seed) for seed in range(*map(int, sys.argv[2:]))]))
