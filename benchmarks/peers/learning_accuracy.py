"""The peers' test errors on every log in a folder."""

import json
import sys
from pathlib import Path

import numpy as np
import vowpalwabbit
from obp.policy import IPWLearner
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression


def with_obp(log, classifier):
    learner = IPWLearner(int(log["actions"]), base_classifier=classifier)
    learner.fit(log["x"], log["action"], log["reward"], log["propensity"])
    return learner.predict(log["test"])[:, :, 0].argmax(axis=1)


def with_vw(log):
    def features(row):
        return "| " + " ".join(f"x{j}:{value:.6g}" for j, value in enumerate(row))

    vw = vowpalwabbit.Workspace(f"--cb {log['actions']} --quiet")
    for row, action, reward, propensity in zip(log["x"], log["action"], log["reward"], log["propensity"], strict=True):
        vw.learn(f"{action + 1}:{-reward}:{propensity} {features(row)}")
    return np.array([vw.predict(features(row)) - 1 for row in log["test"]])


LEARNERS = {
    "obp, logistic": lambda log: with_obp(log, LogisticRegression(max_iter=1000)),
    "obp, forest": lambda log: with_obp(log, RandomForestClassifier(random_state=0)),
    "VW": with_vw,
}

logs = [dict(np.load(path)) for path in sorted(Path(sys.argv[1]).glob("*.npz"))]
print(json.dumps({name: [(play(log) != log["labels"]).mean() for log in logs] for name, play in LEARNERS.items()}))
