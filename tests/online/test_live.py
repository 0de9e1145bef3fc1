"""Algorithms that run live, and their files. The stored samples of each format version must resume alike for ever.

The loops run here as plain Python, so nothing is compiled.
"""

import base64
import copy
import io
import json
import sys
import zlib
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeRegressor

import offbandit as ob
from offbandit.logs.batch import Batch
from offbandit.online.algorithm import Algorithm
from offbandit.online.algorithms import ALGORITHMS, parse_algorithm
from offbandit.online.problem import BanditProblem
from offbandit.online.rewards import BERNOULLI, RewardDistribution
from offbandit.online.runs import Run
from offbandit.online.sampling import generator
from offbandit.online.saved import _TYPES, FILE_FORMAT
from offbandit.policies.file_format import checksum

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered")  # the generator wraps around

SAMPLES = Path(__file__).parent / "algorithm_files" / "version1"
ACTIONS, FEATURES = ["A", "B", "C"], ["x", "group", "day"]
DRAWS = 5  # Thompson sampling is slow in plain Python


def uncompiled(algorithm, make):
    return make(*algorithm.steps, algorithm.refresh)


@pytest.fixture(autouse=True)
def plain_python(monkeypatch):
    monkeypatch.setattr(Algorithm, "loop", uncompiled)
    monkeypatch.setattr(Algorithm, "draws", DRAWS)


def logged(rows, seed=0):
    """A uniform log. The best action is A in group a, and otherwise B."""
    rng = np.random.default_rng(seed)
    group, action = rng.choice(["a", "b"], rows), rng.choice(ACTIONS, rows)
    x = pl.Series(rng.normal(size=rows).round(2)).scatter([1], None)
    day = [date(2024, 1, 1) + timedelta(days) for days in range(rows)]
    reward = rng.random(rows) < np.where(action == np.where(group == "a", "A", "B"), 0.9, 0.2)
    columns = {"x": x, "group": group, "day": day, "action": action, "reward": reward.astype(int)}
    return pl.DataFrame(columns).with_columns(propensity=1 / 3)


def catalogue_log(rows=400):
    """Each row offers four of very many items, each with a price."""
    ids = np.random.default_rng(0).permutation(4 * rows).reshape(rows, 4)
    offers = [[{"id": f"item {each}", "price": each % 7} for each in row] for row in ids.tolist()]
    chosen = pl.Series([offer[0]["id"] for offer in offers])
    return logged(rows).with_columns(offer=pl.Series(offers), action=chosen, propensity=0.25)


def contexts():
    """With a value that is missing, a category that is new, and values that are typed unlike the log's."""
    rows = logged(24, seed=1).select(FEATURES).to_dicts()
    rows[2] = rows[14] = {"x": 1, "group": "new", "day": "2024-03-01"}
    rows[3] = rows[15] = {"x": "0.5", "group": None, "day": datetime(2024, 1, 5, 12)}
    return rows


LOG, CONTEXTS = logged(40), contexts()
ITEMS = pl.DataFrame({"id": ACTIONS, "price": [3.0, 1.0, 2.0]})
KNOWN = {"log": ob.read_log(LOG, features=FEATURES)}
WARM = {"warm_start": KNOWN["log"]}
EXPERTS = KNOWN | {"policies": ["uniform", "constant:C", "sql:CASE WHEN \"group\" = 'a' THEN 'A' ELSE 'B' END"]}
LINE = {"action_range": (10, 20), "contexts": LOG.select("group")}
RECIPES = {  # every setting that has a default to tune is spelled out
    "thompson": ("thompson:prior=0.5,strength=2,by=group,window=32", WARM),
    "exp3": ("exp3:discount=0.9", {"actions": ACTIONS}),
    "exp4": ("exp4:eta=0.3", EXPERTS),
    "partition": ("exp4:eta=0.3,class=partition,depth=2", WARM),
    "linucb": ("linucb:alpha=0.5,penalty=1", WARM),
    "items": ("lints:alpha=0.3,penalty=1", {"warm_start": LOG, "features": "x", "items": ITEMS}),
    "explore": ("explore-exploit:explore=10,class=table:by=group", KNOWN),
    "model": ("epsilon-greedy:model=linear,epsilon=0.2,growth=1.4", WARM),
    "zooming": ("zooming:lipschitz=2", LINE),
}
CASES = RECIPES | {
    "uniform": ("uniform", KNOWN),
    "epsilon-greedy": ("epsilon-greedy:by=group+day", KNOWN),
    "ucb1": ("ucb1:window=8", {"actions": ACTIONS, "seed": np.int64(3), "horizon": np.int64(50)}),
    "elimination": ("elimination", {"warm_start": LOG.rename({"reward": "loss"}), "cost": "loss"}),
    "exp3-experts": ("exp3-experts", EXPERTS),
    "squarecb": ("squarecb:discount=0.9", {"actions": ACTIONS, "contexts": LOG.select(FEATURES)}),
    "shared": ("lints:shared=true,window=8", {"log": LOG, "features": "x"}),
    "still exploring": ("explore-exploit:explore=18,class=linear", KNOWN),
    "own model": (DecisionTreeRegressor(max_features=1), WARM),
    "grid": ("grid:points=4,base=exp3,by=group", LINE),
}


def made(kind):
    spec, options = CASES[kind]
    return ob.algorithm(spec, **options)


def served(live, rounds, kind):
    """The choices in these rounds, each of which is then learned from. Every third offers only some actions."""
    choices = []
    for number in rounds:
        offer = None if number % 3 or CASES[kind][1] is LINE else ["C", "B"]
        choices.append(choice := live.choose(CONTEXTS[number], offer))
        assert offer is None or choice.action in offer
        reward = zlib.crc32(f"{number} {choice.action!s:.4}".encode()) % 5 / 4
        live.update(CONTEXTS[number], choice.action, round(reward), choice.propensity, offer)
    return choices


BEFORE, AFTER = range(12), range(12, 24)


# Serving


def test_the_cases_cover_every_algorithm_that_can_run_live():
    named = {spec.partition(":")[0] for spec, _ in CASES.values() if isinstance(spec, str)}
    assert named == {name for name, kind in ALGORITHMS.items() if not kind.full_information}


@pytest.mark.parametrize("kind", CASES)
def test_a_resumed_algorithm_chooses_as_one_that_never_stopped(kind, tmp_path):
    (unbroken, stopped), spec = (made(kind), made(kind)), CASES[kind][0]
    first = served(stopped, BEFORE, kind)
    stopped.save(tmp_path / "saved")
    resumed = ob.load_algorithm(tmp_path / "saved", None if isinstance(spec, str) else spec)
    assert first + served(resumed, AFTER, kind) == served(unbroken, [*BEFORE, *AFTER], kind)
    resumed.save(tmp_path / "saved")
    unbroken.save(tmp_path / "unbroken")
    ends = (json.loads((tmp_path / name).read_text())["policy"] for name in ("saved", "unbroken"))
    first_end, second_end = ([end[part] for part in ("numbers", "generators", "updates", "choices")] for end in ends)
    assert first_end == second_end


@pytest.mark.parametrize(
    "spec",
    ["ucb1:by=group", "exp3:window=8", "lints:discount=0.9", "exp4:class=partition", "explore-exploit:explore=12"],
)
def test_it_learns_as_a_simulated_run_does(spec):
    log, live = KNOWN["log"], ob.algorithm(spec, **KNOWN, horizon=100, seed=5)
    algorithm = parse_algorithm(spec, BanditProblem.of(log, {}, None, 5))
    batch, run = Batch.concat(list(log.batches(FEATURES))), Run(algorithm, 100, generator(5, "live"))
    rewards = RewardDistribution(np.random.default_rng(0).random((len(batch), 3)), BERNOULLI)
    played = run.play(batch, algorithm.representation(batch), rewards, np.arange(len(batch)), generator(0), DRAWS)
    for context, arm, probability, reward in zip(
        LOG.to_dicts(), played.action, played.probability, played.reward, strict=True
    ):
        assert live.choose(context) == (ACTIONS[arm], pytest.approx(probability))
        live.update(context, ACTIONS[arm], reward, probability)


@pytest.mark.parametrize("spec", ["epsilon-greedy:epsilon=0.6", "exp3", "squarecb:gamma=0.5", "thompson:strength=60"])
def test_propensities_match_frequencies(spec, monkeypatch):
    """Then 1[a] / propensity has the mean 1 for each action, which is what makes a log of these choices unbiased."""
    monkeypatch.setattr(Algorithm, "draws", 15)  # enough for every action to be among them
    live, rounds, weights = ob.algorithm(spec, **WARM), 300, defaultdict(list)
    for action, propensity in (live.choose(CONTEXTS[0]) for _ in range(rounds)):
        weights[action].append(1 / propensity)
    for action in ACTIONS:
        terms = np.pad(weights[action], (0, rounds - len(weights[action])))
        assert abs(terms.mean() - 1) < 3 * terms.std() / np.sqrt(rounds)


def test_a_cost_is_kept_low_and_a_reward_beyond_those_seen_is_counted():
    live = ob.algorithm("epsilon-greedy:epsilon=0", LOG.with_columns(loss=pl.col("reward") * 8 + 1), cost="loss")
    for action, loss in zip(ACTIONS, (7, 2, 50), strict=True):
        live.update({}, action, loss)
    assert (live.choose(), live.updates, live.clipped) == (("B", 1.0), 3, 1)


def test_a_number_is_chosen_within_its_range():
    for spec in ("grid:points=9", "ucb1"):
        live, prices = ob.algorithm(spec, action_range=(10, 20)), set()
        for _ in range(9):
            prices.add(price := live.choose().action)
            live.update({}, price, 0)
        assert len(prices) == 9 and 10 < min(prices) < 12 and 18 < max(prices) < 20
    with pytest.raises(ob.InputError, match="Give a number from 10 to 20"):
        live.update({}, 21, 0)
    with pytest.raises(ob.InputError, match="Leave out `available`"):
        live.choose({}, [15])


def test_a_large_catalogue_takes_new_items(tmp_path):
    live = ob.algorithm("linucb:alpha=0", catalogue_log(), features="x", available="offer", action_features="price")
    offer = [{"id": "z", "price": 6}, {"id": "y", "price": 0}]
    for action, reward in (("z", 1), ("y", 0)):
        live.update({"x": 0}, action, reward, available=offer)
    live.save(tmp_path / "saved")
    new = [{"id": "cheap", "price": 1}, {"id": "dear", "price": 6}, {"id": "free", "price": 0}]
    assert ob.load_algorithm(tmp_path / "saved").choose({"x": 0, "offer": new}) == ("dear", 1.0)
    for wrong, words in ((None, "Give them as"), ([], "empty"), (offer * 2, "twice"), (new + offer, "at most 4")):
        with pytest.raises(ob.InputError, match=words):
            live.choose({"x": 0}, wrong)
    with pytest.raises(ob.InputError, match="not among the actions on offer"):
        live.update({"x": 0}, "dear", 1, available=offer)


def test_an_offer_may_be_spelled_as_in_the_log():
    live = ob.algorithm("uniform", LOG.with_columns(offer=pl.lit("A|B|C")), available="offer")
    assert {live.choose({"offer": "A|C"}) for _ in range(12)} == {("A", 0.5), ("C", 0.5)}


def test_threads_lose_no_update(tmp_path):
    live = ob.algorithm("epsilon-greedy", actions=ACTIONS)

    def serve(number):
        live.update({}, action := live.choose().action, 1)
        if number % 40 == 0:
            live.save(tmp_path / "saved")
        return action

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            played = Counter(pool.map(serve, range(120)))
    finally:
        sys.setswitchinterval(interval)
    live.save(tmp_path / "saved")
    assert FILE_FORMAT.read(tmp_path / "saved").numbers["pulls"].tolist() == [played[action] for action in ACTIONS]


@pytest.mark.parametrize(
    ("spec", "options", "words"),
    [
        ("ucb1", {}, "Give a `log`"),
        ("ucb1", {"actions": ["A", None]}, "a list of labels"),
        ("ucb1", {"actions": ACTIONS, "cost": "loss"}, "names a column"),
        ("ucb1", {"action_range": 3}, "Give two numbers"),
        ("ucb1", KNOWN | {"contexts": LOG}, "Leave out contexts="),
        ("ucb1", KNOWN | {"seed": -1}, "`seed`"),
        ("ucb1", KNOWN | {"horizon": 0}, "`horizon`"),
        ("linucb", {"actions": ACTIONS}, "typical ones as contexts="),
        ("linucb:alpha=1+2", KNOWN, "stands for 2"),
        ("greedy", KNOWN, "cannot run live"),
    ],
)
def test_what_cannot_be_made_is_explained(spec, options, words):
    with pytest.raises(ob.InputError, match=words):
        ob.algorithm(spec, **options)


def test_a_bad_round_is_refused_and_leaves_no_trace():
    """This algorithm stores its rounds, so one that it could not read would spoil the fit."""
    log = LOG.with_columns(size=pl.struct(width=pl.int_range(40), tags=pl.concat_list(1, 2)))
    live = ob.algorithm("explore-exploit:explore=2,class=linear", log, features=[*FEATURES, "size"])
    context = CONTEXTS[0] | {"size": {"width": 0.5}}
    good = {"context": context, "action": "A", "reward": 1, "propensity": 0.5}
    values = [("x", "tall"), ("x", 1e300), ("x", date.min), ("day", 3), ("day", "soon"), ("group", object())]
    values += [("size", 3), ("size", {"width": "wide"}), ("size", {"tags": ["red"]})]
    faults = [({"context": context | {name: value}}, f"as '{name}'") for name, value in values] + [
        ({"context": {"x": 1}}, "lacks 'group'"),
        ({"context": [1]}, "Give a dict"),
        ({"action": "Z"}, "not among"),
        ({"available": ["B"]}, "not among"),
        ({"available": ["A", "Z"]}, "'Z' is not one of"),
        ({"available": "AB"}, "Give a list"),
        ({"reward": 2}, "reward_range"),
        ({"reward": None}, "The reward is None"),
        ({"propensity": None}, "learns from the propensity"),
        ({"propensity": 0}, "above 0"),
    ]
    for fault, words in faults:
        with pytest.raises(ob.InputError, match=words):
            live.update(**good | fault)
    live.update(**good)
    live.update(**good | {"action": "B", "reward": 0})
    assert (live.updates, live.choose(context)) == (2, ("A", 1.0))


# Files


def test_replay_saves_the_recommended_algorithm_after_the_warm_start_and_the_log(cli, tmp_path):
    log, earlier, path = tmp_path / "log.csv", tmp_path / "earlier.csv", tmp_path / "winner"
    logged(300, seed=2).write_csv(log)
    LOG.write_csv(earlier)
    spec = "epsilon-greedy:by=group"
    call = "replay", log, "--features", "x,group", "--warm-start", earlier, "--algorithm", spec, "--algorithm=uniform"
    assert cli(*call, "-o", path).code == 0
    live = ob.load_algorithm(path)
    assert repr(live) == f"<LiveAlgorithm '{spec}': 340 updates>"
    favourites = [max((live.choose({"group": group}) for _ in range(5)), key=lambda each: each[1]) for group in "ab"]
    assert [choice.action for choice in favourites] == ["A", "B"]
    for taken in (log, earlier):
        assert "an input" in cli(*call, "-o", taken).err
        with pytest.raises(ob.InputError, match="an input"):
            ob.algorithm("ucb1", log, warm_start=earlier).save(taken)
    assert pl.read_csv(log).height == 300 and pl.read_csv(earlier).height == 40


@pytest.mark.parametrize("kind", RECIPES)
def test_stored_samples_resume_as_they_did(kind):
    expected = json.loads((SAMPLES / "choices.json").read_text())[kind]
    choices = served(ob.load_algorithm(SAMPLES / f"{kind}.algorithm"), AFTER, kind)
    assert [list(choice) for choice in choices] == [pytest.approx(choice) for choice in expected]


def test_the_samples_hold_every_type():
    text = "".join(path.read_text() for path in SAMPLES.glob("*.algorithm"))
    assert [name for name in _TYPES if f'"type": "{name}"' not in text] == []


def document_of(kind):
    return json.loads((SAMPLES / f"{kind}.algorithm").read_text())


def rewritten(document, path):
    path.write_text(json.dumps(document | {"checksum": checksum(document["policy"])}))
    return path


def packed(values, dtype="<f8"):
    array = np.array(values, dtype)
    return {"type": "array", "shape": array.shape, "data": base64.b64encode(zlib.compress(array.tobytes())).decode()}


def table(**columns):
    pl.DataFrame(columns).write_parquet(buffer := io.BytesIO())
    return {"type": "frame", "data": base64.b64encode(buffer.getvalue()).decode()}


def test_damage_and_later_versions_are_named(tmp_path):
    text, path = (SAMPLES / "exp3.algorithm").read_text(), tmp_path / "edited"
    faults = {text[:500]: "damaged", text.replace('"A"', '"Z"'): "checksum", "": "not an algorithm file"}
    for content, words in (faults | {text.replace('"version": 1', '"version": 2'): "Upgrade"}).items():
        path.write_text(content)
        with pytest.raises(ob.InputError, match=words):
            ob.load_algorithm(path)
    with pytest.raises(ob.InputError, match="Give no spec"):
        ob.load_algorithm(SAMPLES / "exp3.algorithm", "exp3")


@pytest.mark.parametrize(
    ("kind", "place", "value"),
    [
        ("linucb", ["numbers", "theta"], packed([0.0])),
        ("linucb", ["facts", "actions", "labels"], ["A", "B", "C", "D"]),
        ("zooming", ["numbers", "active"], packed([1e6])),
        ("zooming", ["numbers", "active"], packed([500])),  # there is room for so many, but they have no points
        ("thompson", ["numbers", "scale"], packed([5, -9, 0])),
        ("thompson", ["measurements", "values of group", "known"], table(group=["a", "a"])),
        ("partition", ["measurements", "partition of depth 2", "feature"], packed([0, 9, 0, 0], "<i8")),
        ("exp4", ["measurements", "columns"], table(other=[1])),
        ("model", ["fits", "history", "frame"], table(other=range(52))),
        ("model", ["fits", "history", "action"], packed([3] * 52, "<i8")),
        ("items", ["facts", "catalogue", "items", "frame"], {"type": "frame", "data": "UEFSMQ=="}),
    ],
)
def test_a_state_that_does_not_fit_is_refused(kind, place, value, tmp_path):
    holder = (document := document_of(kind))["policy"]
    for key in place[:-1]:
        holder = holder[key]
    assert place[-1] in holder
    holder[place[-1]] = value
    with pytest.raises(ob.InputError, match="damaged"):
        ob.load_algorithm(rewritten(document, tmp_path / "edited"))


@pytest.mark.parametrize("form", ["{}", "epsilon-greedy:model={}", "explore-exploit:class={}"])
def test_a_file_runs_no_code(form, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "marker.py").write_text("open(__file__ + '.ran', 'w').close()")
    document = document_of("model")
    document["policy"]["spec"] = form.format(f"python:{tmp_path / 'marker.py'}:model")
    with pytest.raises(ob.InputError, match="never runs code"):
        ob.load_algorithm(rewritten(document, tmp_path / "edited"))
    assert not (tmp_path / "marker.py.ran").exists()


def slots(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


ODD_VALUES = [None, -1, 0, 7, 10**30, 1e308, float("nan"), "", "x", "ucb1", "grid", "linucb", True, [], {}]
ODD_VALUES += [packed([5, -3]), packed([[0]]), packed([np.nan] * 3), table(group=[1]), table(x=["a"])]


@settings(max_examples=100)
@given(kind=st.sampled_from(list(RECIPES)), rng=st.randoms(use_true_random=True))
def test_a_mutated_file_serves_or_is_refused(kind, rng, tmp_path):
    """In plain Python an index that is out of bounds raises, where compiled code would read past the array."""
    places = list(slots((document := document_of(kind))["policy"]))
    (holder, key), (other, its) = rng.choice(places), rng.choice(places)
    holder[key] = copy.deepcopy(rng.choice([rng.choice(ODD_VALUES), other[its]]))
    try:
        with np.errstate(all="ignore"):
            choices = served(ob.load_algorithm(rewritten(document, tmp_path / "edited")), AFTER[:2], kind)
    except ob.InputError:
        return
    assert all(0 < choice.propensity <= 1 for choice in choices)


# The user's own class


class Recorder:
    """Plays its favourite action, and records all that it is told."""

    latest = None

    def __init__(self, actions, horizon, rng, favourite="A", **settings):
        self.favourite, self.settings, self.told, Recorder.latest = favourite, settings, [], self

    def choose(self, context, actions):
        return {self.favourite: 1.0} if self.settings else self.favourite

    def update(self, context, action, reward, propensity, time):
        self.told.append((context, action, 1 / reward, propensity, time))


RECORDER = f"python:{__name__}:Recorder"


def test_a_class_takes_settings_from_its_spec(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    live = ob.algorithm(f"{RECORDER}:favourite=C,rate=.5,count=3,fast=True,limit=null,url=a:b", actions=ACTIONS)
    assert live.choose() == ("C", 1.0)
    assert Recorder.latest.settings == {"rate": 0.5, "count": 3, "fast": True, "limit": None, "url": "a:b"}
    with pytest.raises(ob.InputError, match=r"TypeError in __init__.*multiple values"):
        ob.algorithm(f"{RECORDER}:horizon=3", actions=ACTIONS)


def test_a_class_gets_the_propensity_and_the_time():
    won = LOG.with_columns(reward=1).head(9)
    live = ob.algorithm(Recorder, warm_start=won, features="group", time="day")
    assert [told[3:] for told in Recorder.latest.told] == [(pytest.approx(1 / 3), day) for day in won["day"]]
    assert live.choose({"group": "a"}) == ("A", None)
    live.update({"group": "a"}, "A", 1, 0.5, time="noon")
    live.update({"group": "a", "day": date.max}, "A", 1)
    live.update({"group": "a"}, "A", 1)
    known = [(0.5, "noon"), (None, date.max), (None, None)]
    assert Recorder.latest.told[-3:] == [({"group": "a"}, "A", 1, *each) for each in known]


def test_an_error_in_a_class_names_its_line_and_does_not_stop_later_rounds(tmp_path):
    live, line = ob.algorithm(Recorder, actions=ACTIONS), Recorder.update.__code__.co_firstlineno + 1
    with pytest.raises(ob.InputError, match=rf"ZeroDivisionError in update, at line {line} of test_live\.py"):
        live.update({}, "A", 0)
    with pytest.raises(ob.InputError, match="chose 'A', which is not among"):
        live.choose({}, ["B"])
    assert (live.choose().action, live.updates) == ("A", 0)
    with pytest.raises(ob.InputError, match="cannot hold your own class Recorder"):
        live.save(tmp_path / "saved")
    with pytest.raises(ob.InputError, match="cannot hold your own class"):
        ob.replay(LOG, Recorder, output=tmp_path / "saved")
    assert not list(tmp_path.iterdir())


if __name__ == "__main__":  # for a new version of the format, in a new folder
    Algorithm.loop, Algorithm.draws, stored = uncompiled, DRAWS, {}
    SAMPLES.mkdir(parents=True)
    for kind in RECIPES:
        served(live := made(kind), BEFORE, kind)
        live.save(SAMPLES / f"{kind}.algorithm")
        stored[kind] = served(live, AFTER, kind)
    (SAMPLES / "choices.json").write_text(json.dumps(stored) + "\n")
