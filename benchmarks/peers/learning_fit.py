"""Learn a policy from a whole log. Arguments: LOG.parquet linear|forest|boosting for obp, or LOG.vw for VW."""

import sys


def with_obp(path, name):
    """The classifiers have the settings of offbandit's classes of the same name."""
    import pandas as pd
    from obp.policy import IPWLearner
    from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
    from sklearn.linear_model import LogisticRegression

    classifiers = {
        "linear": LogisticRegression(max_iter=300),
        "forest": RandomForestClassifier(100, min_samples_leaf=25, n_jobs=-1),
        "boosting": HistGradientBoostingClassifier(max_depth=3, min_samples_leaf=25, early_stopping=False),
    }
    log = pd.read_parquet(path)
    learner = IPWLearner(int(log["action"].max()) + 1, base_classifier=classifiers[name])
    learner.fit(
        log.filter(regex=r"^x\d+$").to_numpy(), *(log[c].to_numpy() for c in ("action", "reward", "propensity"))
    )


def with_vw(path):
    import vowpalwabbit

    vowpalwabbit.Workspace(arg_list=["--cb", "10", "--quiet", "-d", path]).finish()


(with_obp if sys.argv[2:] else with_vw)(*sys.argv[1:])
