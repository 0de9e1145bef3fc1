"""Fitted EconML and causalml models. Stand-ins always run; the real libraries are tested where they are installed."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import PolynomialFeatures

import offbandit as ob
from tests.helpers import record

GROUPS = ["none", "call", "mail"]  # the control is not the first in sorted order


def effects(x):
    return np.column_stack([np.zeros(len(x)), x[:, 0], -x[:, 0] - 0.5 + x[:, 1]])


def trial(rows, seed):
    rng = np.random.default_rng(seed)
    x, arm = rng.normal(size=(rows, 2)), rng.integers(3, size=rows)
    reward = effects(x)[np.arange(rows), arm] + rng.normal(scale=0.1, size=rows)
    columns = {"spend": x[:, 1], "age": x[:, 0], "action": np.array(GROUPS)[arm], "reward": reward}
    return pl.DataFrame(columns).with_columns(propensity=1 / 3)


LOG, FEATURES = trial(400, 0), ["age", "spend"]
X = LOG.select(FEATURES).to_numpy()


def stand_in(package, **members):
    return type("Model", (), {"__module__": f"{package}.models"} | members)()


def econml(**members):
    usual = {
        "transformer": SimpleNamespace(categories_=[np.array(GROUPS)]),
        "cate_feature_names": lambda _: FEATURES,
        "const_marginal_effect": lambda _, x: effects(np.asarray(x))[:, 1:],
    }
    return stand_in("econml", **usual | members)


def causalml(**members):
    usual = {"control_name": "none", "t_groups": np.array(GROUPS[1:]), "predict": lambda _, x: effects(x)[:, 1:]}
    return stand_in("causalml", **usual | members)


def best(net):
    return np.array(GROUPS)[net.argmax(axis=1)]


@pytest.mark.parametrize(
    "model",
    [econml(), causalml(), causalml(t_groups=None, classes_=GROUPS, predict=lambda _, x: effects(x) + x[:, :1])],
    ids=["econml", "meta-learner", "uplift tree"],
)
@pytest.mark.parametrize(
    ("options", "net"),
    [
        ({}, effects(X)),
        ({"cost": "reward"}, -effects(X)),
        ({"reward_value": 2, "action_cost": {"call": 1.5}}, 2 * effects(X) - [0, 1.5, 0]),
        ({"cost": "reward", "action_cost": "mail=1"}, -effects(X) - [0, 0, 1]),
    ],
    ids=["reward", "cost", "net", "total cost"],
)
def test_the_best_net_effect_is_played_and_evaluated(model, options, net):
    assert ob.predict(model, LOG, features=FEATURES, **options)["action"].to_list() == best(net).tolist()
    result = ob.evaluate(LOG, {"model": model, "best": best(net)}, features=FEATURES, estimator="ips", **options)
    values = [result.table.filter(policy=name)["value"].to_list() for name in ("model", "best")]
    assert values[0] == values[1]


def test_only_an_offered_treatment_is_played():
    played = ob.predict(econml(), LOG.with_columns(offer=pl.lit("none|mail")), available="offer", actions=GROUPS)
    assert played["action"].to_list() == best(effects(X) - [0, np.inf, 0]).tolist()


def test_a_policy_learners_indices_become_labels():
    model = stand_in("econml", drlearner_=econml(), predict=lambda _, x: effects(np.asarray(x)).argmax(axis=1))
    assert ob.predict(model, LOG)["action"].to_list() == best(effects(X)).tolist()


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (econml(transformer=SimpleNamespace(categories_=[np.arange(3)])), "which is which cannot be known"),
        (econml(transformer=None, discrete_treatment=False), "real number"),
        (econml(transformer=None), "not fitted"),
        (econml(const_marginal_effect=lambda _, x: np.zeros((len(x), 2, 2))), "2 outcomes"),
        (causalml(t_groups=None), "does not record"),
        (causalml(predict=lambda _, x: x[:, 0]), "effects of shape"),
        (causalml(predict=lambda _, x: x * np.nan), "no finite effect"),
    ],
)
def test_refusals(model, words):
    with pytest.raises(ob.InputError, match=words):
        ob.evaluate(LOG, model, features=FEATURES)


def training(as_frame=False):
    rows = trial(1500, 1)
    inputs = rows.select(FEATURES)
    treatment = rows["action"].to_numpy().astype(str)  # EconML's metalearners fail on an array of objects
    return inputs.to_pandas() if as_frame else inputs.to_numpy(), treatment, rows["reward"].to_numpy()


def assert_plays_well(model, features=None):
    played = ob.predict(model, LOG, features=features)["action"].to_numpy()
    assert (played == best(effects(X))).mean() > 0.8
    result = ob.evaluate(LOG, {"model": model, "played": played}, features=features, estimator="ips")
    assert record(result, "model")["value"] == record(result, "played")["value"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("as_frame", [False, True])
def test_econml_itself(as_frame):
    pytest.importorskip("econml")
    from econml import dml, dr, grf, metalearners, policy

    x, treatment, y = training(as_frame)
    linear, shares, features = LinearRegression(), DummyClassifier(), None if as_frame else FEATURES
    double = {"model_y": linear, "model_t": shares, "discrete_treatment": True}
    robust = {"model_regression": linear, "model_propensity": shares}
    for model in [
        dml.LinearDML(**double),
        dml.CausalForestDML(**double, n_estimators=20, categories=GROUPS, n_jobs=1),
        dr.DRLearner(**robust, categories=["mail", "none", "call"]),
        metalearners.TLearner(models=linear),
        metalearners.XLearner(models=linear, propensity_model=shares),
        policy.DRPolicyTree(**robust, max_depth=4),
        policy.DRPolicyForest(**robust, n_estimators=20, max_features=None, categories=GROUPS, n_jobs=1),
    ]:
        assert_plays_well(model.fit(y, treatment, X=x) or model, features)
    curved = dml.LinearDML(**double, featurizer=PolynomialFeatures(include_bias=False)).fit(y, treatment, X=x)
    assert_plays_well(curved, FEATURES)
    refused = {
        "real number": dml.LinearDML(model_y=linear, model_t=linear).fit(y, y + np.arange(len(y)) % 2, X=x),
        "2 outcomes": dml.LinearDML(**double).fit(np.column_stack([y, y]), treatment, X=x),
        "does not record": grf.CausalForest(4, n_jobs=1).fit(np.asarray(x), 1.0 * (treatment == "mail"), y),
        "not fitted": dr.DRLearner(),
    } | ({"in their order": curved} if as_frame else {})
    for words, model in refused.items():
        with pytest.raises(ob.InputError, match=words):
            ob.evaluate(LOG, model, features=FEATURES[::-1])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("as_frame", [False, True])
def test_causalml_itself(as_frame):
    pytest.importorskip("causalml")
    from causalml.inference import meta, tree
    from sklearn.tree import DecisionTreeRegressor

    x, treatment, y = training(as_frame)
    data, control = {"X": x, "treatment": treatment, "y": y}, {"control_name": "none"}
    for kind in (meta.BaseTRegressor, meta.BaseXRegressor, meta.BaseRRegressor, meta.BaseDRRegressor):
        (model := kind(LinearRegression(), **control)).fit(**data)
        assert_plays_well(model, None if as_frame else FEATURES)
    clicks = data | {"X": np.asarray(x), "y": 1 * (y > np.random.default_rng(0).uniform(-1, 1.5, len(y)))}
    shape = {"max_depth": 6, "min_samples_leaf": 30, "random_state": 0}
    for model, rows in [
        (meta.BaseSRegressor(DecisionTreeRegressor(random_state=0), **control), data),
        (tree.CausalTreeRegressor(**control, **shape, min_group_samples=3), data),
        (tree.UpliftTreeClassifier(**control, **shape), clicks),
        (tree.UpliftRandomForestClassifier(**control, **shape, n_jobs=1), clicks),
    ]:
        model.fit(**rows)
        theirs = np.asarray(model.predict(X))
        theirs = theirs if theirs.shape[1] == 3 else np.column_stack([np.zeros(len(X)), theirs])
        assert ob.predict(model, LOG, features=FEATURES)["action"].to_list() == best(theirs).tolist()
        assert (best(theirs) == best(effects(X))).mean() > 0.6
    (forest := tree.CausalRandomForestRegressor(2, n_jobs=1)).fit(**data | {"treatment": 1 * (treatment == "mail")})
    with pytest.raises(ob.InputError, match="does not record"):
        ob.evaluate(LOG, forest, features=FEATURES)
