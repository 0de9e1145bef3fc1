"""The mean reward of Vowpal Wabbit's explorers, by its own --cbify. Arguments: ROUNDS.npz OPTIONS ...

The file has each round's features `x`, and each action's `means` and drawn `rewards`. VW sees only the drawn reward of
the action that it plays, as a cost of −1 or 0, which is the encoding that Bietti, Agarwal and Langford (2021) advise.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import vowpalwabbit

x, means, rewards = map(np.load(sys.argv[1]).get, ("x", "means", "rewards"))
earned = {}
with tempfile.TemporaryDirectory() as folder:
    data, played = Path(folder, "rounds.vw"), Path(folder, "played.txt")
    costs = " ".join(f"{arm + 1}:%d" for arm in range(means.shape[1]))
    np.savetxt(data, np.hstack([1 - rewards, x]), costs + " |s " + " ".join(f"x{j}:%.5g" for j in range(x.shape[1])))
    shared = ["--cbify", means.shape[1], "--cbify_cs", "--cb_explore_adf", "--loss0", -1, "--loss1", 0]
    for options in sys.argv[2:]:
        arguments = [*shared, *options.split(), "-d", data, "--cache", "-p", played, "--quiet"]
        vowpalwabbit.Workspace(arg_list=list(map(str, arguments))).finish()
        earned[options] = means[np.arange(len(x)), np.loadtxt(played, int) - 1].mean()
print(json.dumps(earned))
