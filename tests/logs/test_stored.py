"""Roles stored in a Parquet file."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import offbandit as ob
from offbandit.logs.roles import Roles
from offbandit.logs.stored import KEY, VERSION, storable, write_log
from offbandit.options import ROLES


def test_format_version_1_is_still_read():
    log = ob.read_log(Path(__file__).parent / "samples" / "version_1.parquet")
    assert (log.roles.cost, log.roles.features, log.roles.where) == ("loss", ("age",), "age > 18")
    assert ob.evaluate(log, "uniform", estimator="ips").table["value"].to_list() == pytest.approx([0.75, 0.9375])


def test_format_version_2_is_read():
    log = ob.read_log(Path(__file__).parent / "samples" / "version_2.parquet")
    assert (log.roles.strata, log.roles.logger, log.roles.propensity) == ("site", "day", "shares")
    assert ob.evaluate(log, "constant:A", estimator="ips").table["value"].to_list() == pytest.approx([0.5, 0.75])


def test_every_role_but_the_model_can_be_stored():
    roles = dict.fromkeys(vars(Roles()), "name")
    roles |= dict.fromkeys(("missing_reward", "min_propensity", "max_weight", "max_rate", "bandwidth", "lipschitz"), 0)
    roles |= {"reward_range": (0, 1), "action_range": (0, np.float32(2)), "drop_invalid": True}
    assert storable(roles).keys() == roles.keys() - {"model", "allow_unseen"}


def test_options_override_stored_roles(tiny, tmp_path):
    assert write_log(path := tmp_path / "log.parquet", [tiny[:3], tiny[3:]], {"cost": "reward"}) == 4
    assert ob.read_log(path).reward.lower_is_better
    assert not ob.read_log(path, reward="reward").reward.lower_is_better


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"version": 3, "roles": {"new": 1}}, "format 3, and this offbandit reads up to 2"),
        ({"version": 1, "roles": {"model": "python:module:object"}}, "may not store: model"),
        ({"version": 1, "roles": {"scheduler": "address"}}, "may not store: scheduler"),
        ({"version": 1, "roles": {"where": "EXISTS (FROM read_csv('other.csv'))"}}, "holds a query"),
        ({"version": 1, "roles": {"action": 3, "max_weight": "high"}}, "may not store: action, max_weight"),
        ({"version": 1, "roles": {"reward_range": [1]}}, "two finite numbers"),
        ({"version": "1", "roles": {}}, "damaged"),
        ([], "damaged"),
    ],
)
def test_stored_roles_are_checked(tiny, tmp_path, record, message):
    pq.write_table(tiny.to_arrow().replace_schema_metadata({KEY: json.dumps(record)}), path := tmp_path / "log.parquet")
    with pytest.raises(ob.InputError, match=message):
        ob.read_log(path)


def test_files_of_one_log_must_agree(tiny, tmp_path):
    write_log(tmp_path / "1.parquet", [tiny], {"cost": "reward"})
    write_log(tmp_path / "2.parquet", [tiny], {"cost": "reward"})
    assert ob.read_log(tmp_path).rows == 8
    write_log(tmp_path / "3.parquet", [tiny], {"reward": "reward"})
    with pytest.raises(ob.InputError, match=r"parquet and .*3\.parquet store different roles: reward"):
        ob.read_log(tmp_path)


def test_failed_write_leaves_the_old_file(tiny, tmp_path):
    def frames():
        yield tiny
        raise KeyboardInterrupt

    (path := tmp_path / "log.parquet").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_log(path, frames(), {})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_format_2_stores_these_roles_and_no_others():
    """An older reader refuses a role that it does not know, so storing a new one needs a new format version."""
    assert VERSION == 2
    assert {name for name, option in ROLES.items() if option.stored} == {
        *("action", "reward", "cost", "propensity", "rewards", "logging", "where", "metrics", "features", "actions"),
        *("id", "time", "unit", "available", "position", "sample_weight", "categorical", "drop_invalid", "lipschitz"),
        *("missing_reward", "min_propensity", "max_weight", "max_rate", "bandwidth", "reward_range", "action_range"),
        *("strata", "logger", "items", "action_id", "action_features", "click_model", "position_bias"),
        *("reward_value", "action_cost"),
    }
