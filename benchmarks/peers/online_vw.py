"""Vowpal Wabbit's --explore_eval of a linear ε-greedy learner, on its own text format. Argument: LOG.vw"""

import json
import sys
import time

import vowpalwabbit

start = time.perf_counter()
options = ["--explore_eval", "--epsilon", "0.1", "-q", "sa", "--quiet", "-d", sys.argv[1]]
vowpalwabbit.Workspace(arg_list=options).finish()
print(json.dumps({"seconds": time.perf_counter() - start}))
