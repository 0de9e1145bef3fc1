"""Users' boosters and pipelines as data, against the predictions of their own libraries."""

import copy
import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping
from sklearn import preprocessing as prep
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import KNNImputer, MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline, make_union
from xgboost import XGBClassifier, XGBRegressor, XGBRFClassifier

import offbandit as ob
from offbandit.learning import exporting
from offbandit.learning.exporting import UnstorableModel, stored_model
from offbandit.policies.user_models import UserModel, fit_copy, learned_levels
from tests.learning.worlds import FEATURES, accuracy, planted
from tests.policies.test_files import ODD_VALUES, rewritten, slots

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SAMPLES = Path(__file__).parent / "version2" / "pipelines"
LIGHT = {"n_estimators": 4, "min_child_samples": 3, "n_jobs": 1, "verbose": -1}
EXTREME = {"n_estimators": 4, "max_depth": 4, "n_jobs": 1}


def customers(seed, rows=200, is_new=False, has_gaps=True):
    """Numbers repeat, so that thresholds fall on them. New rows have further levels, and gaps in every column."""
    rng = np.random.default_rng(seed)
    cities = ["Lyon", "Oslo", "Rome", "Bern", "Graz", *["Riga", "missing"] * is_new]
    columns = {
        "spend": rng.integers(-30, 30, rows) / 10,
        "visits": rng.integers(0, 7 + 2 * is_new, rows),
        "ratio": rng.integers(0, 40, rows).astype(np.float32) / 7,
        "city": rng.choice(cities, rows, p=None if is_new else [0.4, 0.3, 0.22, 0.05, 0.03]),
        "tier": rng.choice(["a", "b", *["c"] * is_new], rows),
    }
    gappy = columns if is_new else ("spend", "city") if has_gaps else ()
    return pl.DataFrame(columns).with_columns(pl.when(pl.Series(rng.random(rows) > 0.1)).then(name) for name in gappy)


def outcome(frame, classes):
    of_text = 3 * pl.col("city").is_in(["Oslo", "Bern"]).cast(pl.Int64) + (pl.col("tier") == "a").cast(pl.Int64)
    of_numbers = pl.col("spend").fill_null(2) + pl.col("visits") % 3 + pl.col("ratio")
    signal = frame.select(of_numbers + of_text.fill_null(-2)).to_series().to_numpy()
    return (
        np.exp(signal / 5) if not classes else np.searchsorted(np.quantile(signal, [0.4, 0.7][: classes - 1]), signal)
    )


def assert_alike(fitted, training, new):
    """Compares numbers, which is stricter than comparing the classes that win."""
    stored = stored_model(fitted, training)
    assert not isinstance(stored, UnstorableModel), stored.cause
    ours, theirs = stored(new), UnstorableModel(fitted)(new)
    if is_classifier(fitted.model) and not np.allclose(ours.sum(axis=1), 1):
        ours = np.exp(ours) / np.exp(ours).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def fitted_on(model, inputs, frame, classes=3):
    target = outcome(frame, classes * is_classifier(model))
    return fit_copy(UserModel.of(model, "It"), inputs, target, None, 0).model


IMPUTERS = st.builds(
    SimpleImputer, strategy=st.sampled_from(["mean", "median", "most_frequent"]), add_indicator=st.booleans()
)
SCALERS = st.sampled_from(
    [
        "passthrough",
        prep.StandardScaler(),
        prep.StandardScaler(with_mean=False),
        prep.RobustScaler(),
        prep.MinMaxScaler(clip=True),
        prep.MaxAbsScaler(),
    ]
)
GROUPING = {"min_frequency": st.sampled_from([None, 15]), "max_categories": st.sampled_from([None, 3])}
ENCODERS = (
    st.builds(
        prep.OneHotEncoder,
        drop=st.sampled_from([None, "first", "if_binary"]),
        handle_unknown=st.sampled_from(["ignore", "infrequent_if_exist"]),
        sparse_output=st.booleans(),
        **GROUPING,
    )
    | st.builds(prep.OrdinalEncoder, encoded_missing_value=st.just(-2), **GROUPING)
    | st.builds(prep.TargetEncoder, cv=st.just(2))
)
FILLS = st.sampled_from(
    ["passthrough", SimpleImputer(strategy="most_frequent"), SimpleImputer(strategy="constant", fill_value="missing")]
)
READ_GAPS = [
    LGBMClassifier(**LIGHT),
    LGBMRegressor(**LIGHT),
    XGBClassifier(**EXTREME),
    XGBRegressor(**EXTREME),
    RandomForestClassifier(3),
    HistGradientBoostingRegressor(max_iter=3, min_samples_leaf=3),
]
NEED_VALUES = [LogisticRegression(tol=0.1), Ridge(), GradientBoostingRegressor(n_estimators=3)]


@st.composite
def pipelines(draw):
    last = draw(st.sampled_from(READ_GAPS + NEED_VALUES))
    imputers = IMPUTERS | st.just("passthrough") if last in READ_GAPS else IMPUTERS
    numeric, single = (make_pipeline(draw(imputers), draw(SCALERS)) for _ in range(2))
    branches = [
        ("numbers", numeric, draw(st.sampled_from([["spend", "visits"], [0], slice("spend", "visits")]))),
        ("single", single, ["ratio"]),
        ("text", make_pipeline(draw(FILLS), draw(ENCODERS)), make_column_selector("city|tier")),
        ("codes", draw(ENCODERS | st.just("drop")), ["visits"]),
    ]
    is_sparse = not isinstance(last, HistGradientBoostingRegressor | RandomForestClassifier) and draw(st.booleans())
    return make_pipeline(ColumnTransformer(branches, sparse_threshold=float(is_sparse)), last)


@settings(max_examples=15)
@given(pipelines(), st.integers(0, 99), st.integers(2, 3), st.booleans())
def test_any_usual_pipeline_predicts_as_its_library_does(pipeline, seed, classes, has_gaps):
    training = customers(seed, has_gaps=has_gaps)
    assert_alike(fitted_on(pipeline, training, training, classes), training, customers(seed + 1, is_new=True))


def numbers_of(frame):
    return frame.select("spend", "visits", "ratio").to_numpy().astype(np.float32)


@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(**LIGHT, boosting_type="dart", drop_rate=0.9, skip_drop=0),
        LGBMClassifier(**LIGHT, boosting_type="rf", subsample=0.5, subsample_freq=1),
        LGBMRegressor(**LIGHT, objective="poisson", zero_as_missing=True),
        LGBMRegressor(**LIGHT | {"min_child_samples": 500}),  # a tree of one leaf
        XGBClassifier(**EXTREME, booster="dart", rate_drop=0.5, one_drop=1),
        XGBClassifier(**EXTREME, tree_method="exact", gamma=1),  # pruning leaves unused nodes
        XGBRFClassifier(**EXTREME),
        XGBRegressor(**EXTREME, objective="count:poisson", missing=3),
        XGBRegressor(**EXTREME, feature_types=["q", "c", "q"], enable_categorical=True),
        make_pipeline(prep.StandardScaler(), prep.MinMaxScaler(), XGBRegressor(**EXTREME)),
    ],
)
def test_a_booster_on_an_array(model):
    inputs = numbers_of(training := customers(0))
    assert_alike(fitted_on(model, inputs, training), inputs, numbers_of(customers(1, is_new=True)))


@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(**LIGHT, min_data_per_group=1, cat_smooth=1, max_cat_to_onehot=1),
        XGBClassifier(**EXTREME, enable_categorical=True, max_cat_to_onehot=3),
    ],
)
def test_a_booster_that_splits_on_categories(model):
    training, new = (customers(*each).cast({pl.String: pl.Categorical}) for each in [(0,), (1, 200, True)])
    passing = ColumnTransformer([("scaled", prep.StandardScaler(), ["spend"])], remainder="passthrough")
    fitted = fitted_on(make_pipeline(passing.set_output(transform="pandas"), model), training, training)
    assert stored_model(fitted, training).model.steps[-1].tests_category.any()
    assert_alike(fitted, training, new)


def test_a_booster_that_stopped_early():
    inputs, target = numbers_of(training := customers(0)), outcome(training, 0)
    watched = {"eval_set": [(inputs, target[::-1])]}
    light = LGBMRegressor(**LIGHT).fit(inputs, target, callbacks=[early_stopping(2, verbose=False)], **watched)
    extreme = XGBRegressor(**EXTREME, early_stopping_rounds=2).fit(inputs, target, verbose=False, **watched)
    assert extreme.get_booster().num_boosted_rounds() > extreme.best_iteration + 1
    for model in (light, extreme):
        assert_alike(UserModel.of(model, "It"), inputs, numbers_of(customers(1, is_new=True)))


def every_step(last):
    filled = SimpleImputer(strategy="median", add_indicator=True)
    derived = make_union(
        prep.PolynomialFeatures(include_bias=False),
        prep.KBinsDiscretizer(3, strategy="uniform", encode="onehot-dense"),
        prep.Binarizer(threshold=1),
        PCA(1, whiten=True),
    ).set_params(transformer_weights={"pca": 2})
    branches = [
        (make_pipeline(filled, derived), ["spend", "visits"]),
        (make_pipeline(SimpleImputer(), prep.FunctionTransformer(np.log1p), prep.RobustScaler()), ["visits"]),
        (MissingIndicator(features="all"), ["ratio"]),
        (prep.OneHotEncoder(min_frequency=15, handle_unknown="infrequent_if_exist"), ["city", "tier"]),
    ]
    return make_pipeline(make_column_transformer(*branches, sparse_threshold=0), VarianceThreshold(), last)


def test_the_rarer_steps():
    training = customers(0)
    assert_alike(fitted_on(every_step(Ridge()), training, training), training, customers(1, is_new=True))


def test_what_the_original_refuses_is_refused():
    training = customers(0, has_gaps=False)
    strict = make_pipeline(make_column_transformer((prep.OneHotEncoder(), ["city"]), ("passthrough", [0])), Ridge())
    fitted = UserModel.of(strict.fit(training.to_pandas(), outcome(training, 0)), "It")
    stored = stored_model(replace(fitted, levels=learned_levels(strict, training)), training)
    for column, value in (("city", "Riga"), ("spend", None)):
        with pytest.raises(ob.InputError, match=f"'{column}'"):
            stored(training.with_columns(pl.lit(value).alias(column)))


def encoded(last, step=None):
    step = step or prep.OneHotEncoder(handle_unknown="ignore")
    return make_pipeline(make_column_transformer((step, ["group"]), remainder="passthrough"), last)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (LGBMRegressor(linear_tree=True), "linear_tree=True"),
        (XGBRegressor(booster="gblinear"), "XGBRegressor"),
        (XGBClassifier(multi_strategy="multi_output_tree"), "XGBClassifier"),
        (encoded(Ridge(), make_pipeline(prep.OrdinalEncoder(), KNNImputer())), "KNNImputer"),
        (encoded(Ridge(), prep.FunctionTransformer(len)), "FunctionTransformer"),
    ],
)
def test_what_cannot_be_stored_is_named_before_fitting(model, words, tmp_path):
    with pytest.raises(ob.InputError, match=f"because of its .*{words}"):
        ob.learn(planted(90), model, features=FEATURES, output=tmp_path / "p")


@pytest.mark.parametrize("last", [LGBMClassifier(**LIGHT), LGBMRegressor(**LIGHT)])
def test_a_wrong_conversion_is_neither_played_nor_saved(last, monkeypatch, tmp_path):
    def negated(model):
        trees, start = read(model)
        return [replace(tree, values=-tree.values) for tree in trees], start

    read = exporting.read_lightgbm
    monkeypatch.setattr(exporting, "read_lightgbm", negated)
    policy = ob.learn(planted(600), encoded(last), features=FEATURES, objective="ips", holdout=0).policy
    assert accuracy(policy) > 0.7
    with pytest.raises(ob.InputError, match="did not predict on its training rows"):
        policy.save(tmp_path / "p")


def log_of(frame):
    action = np.random.default_rng(99).integers(3, size=frame.height)
    return frame.with_columns(action=action, reward=1.0 * (action == outcome(frame, 3)), propensity=1 / 3)


def recipes():
    frame = customers(5)
    mine = make_pipeline(make_column_transformer((prep.OrdinalEncoder(), ["city"]), ("passthrough", [0, 1])))
    mine[0].set_params(ordinalencoder__handle_unknown="use_encoded_value", ordinalencoder__unknown_value=-1)
    mine = make_pipeline(mine, LGBMClassifier(**LIGHT, num_leaves=4)).fit(frame.to_pandas(), outcome(frame, 3))
    return {
        "class": {"classes": every_step(XGBRegressor(**EXTREME | {"n_estimators": 2}))},
        "scorer": {"classes": f"scorer:model=python:{__name__}:SCORER"},
        "member": {"policies": {"mine": mine}},
    }


SCORER = make_pipeline(
    make_column_transformer(
        (prep.OneHotEncoder(), make_column_selector(dtype_exclude="number")), remainder="passthrough"
    ),
    LGBMClassifier(**LIGHT, num_leaves=6),
)


def made(recipe):
    frame = customers(0, 400)
    return ob.learn(log_of(frame), features=frame.columns, objective="ips", holdout=0, **recipe).policy


@pytest.mark.parametrize("kind", ["class", "scorer", "member"])
def test_the_saved_policy_plays_what_the_unconverted_one_does(kind, tmp_path, monkeypatch):
    recipe, new = recipes()[kind], customers(1, is_new=True)
    made(recipe).save(tmp_path / "p")
    monkeypatch.setattr(exporting, "can_export", lambda _: False)
    with pytest.raises(ob.InputError, match="cannot be stored"):
        (original := made(recipe)).save(tmp_path / "q")
    played = ob.predict(tmp_path / "p", new, allow_unseen=True)["action"]
    assert played.n_unique() > 1
    assert played.equals(original.predict(new, allow_unseen=True)["action"])


@pytest.mark.parametrize("kind", ["class", "scorer", "member"])
def test_the_stored_samples_play_as_they_did(kind):
    table = pl.read_parquet(SAMPLES / "table.parquet")
    assert ob.predict(SAMPLES / f"{kind}.policy", table)["action"].equals(table[kind])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", ["class", "scorer", "member"])
def test_a_mutated_file_plays_or_is_refused(kind, tmp_path, rounds=25):
    rng, text, refused = random.Random(0), (SAMPLES / f"{kind}.policy").read_text(), 0
    table = pl.read_parquet(SAMPLES / "table.parquet")
    for _ in range(rounds):
        places = list(slots((document := json.loads(text))["policy"]["policy"]))
        (holder, key), (other, its) = rng.choice(places), rng.choice(places)
        holder[key] = copy.deepcopy(rng.choice([rng.choice(ODD_VALUES), other[its]]))
        try:
            assert len(ob.predict(rewritten(document, tmp_path / "p"), table)) == len(table)
        except ob.InputError:
            refused += 1
    assert refused > rounds / 3


def test_a_model_of_the_tables_columns_cannot_stand_elsewhere(tmp_path):
    document = json.loads((SAMPLES / "class.policy").read_text())
    parts = document["policy"]["policy"]["model"]["parts"]
    parts[1] = {"type": "chain", "steps": [parts[1]]}
    with pytest.raises(ob.InputError, match="out of place"):
        ob.load_policy(rewritten(document, tmp_path / "p"))


if __name__ == "__main__":  # for a new version of the format, in a new folder
    SAMPLES.mkdir()
    rows = customers(1, 40, is_new=True)
    for kind, recipe in recipes().items():
        (policy := made(recipe)).save(SAMPLES / f"{kind}.policy")
        rows = rows.with_columns(policy.predict(rows)["action"].alias(kind))
    rows.write_parquet(SAMPLES / "table.parquet")
