"""Compare each event of the Vowpal Wabbit sample logs with Vowpal Wabbit's own reading: action, cost, probability."""

import numpy as np
import polars as pl
from harness import DATA, peer, print_table

from offbandit.logs.sources import open_source
from offbandit.logs.sources.dialect import Dialect

LOGS = {
    "vw-cb": ["cb_explore_cover.dat", "cb_multi_cost.dat"],
    "vw-adf": ["cb_test.ldf", "cb_test_medium.ldf"],
    "dsjson": ["dsjson_cb.json", "cb_simple_pdrop.json", "no_shared_features.json", "cb_features_w_zero_vals.dsjson"],
}


def compared(form, name):
    path, columns = DATA / "vw" / name, ["action", "cost", "propensity"]
    table = open_source(path, Dialect(action_id="position")).load(columns)
    own = pl.concat(frame for frame, _ in table.frames(columns)).cast(pl.Float64).to_numpy()
    theirs = np.array(peer("files_vw.py", form, path).json)
    return {"log": name, "events": len(own), "agree": own.shape == theirs.shape and np.allclose(own, theirs)}


if __name__ == "__main__":
    print_table([compared(form, name) for form, names in LOGS.items() for name in names])
