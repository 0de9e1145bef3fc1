"""Bandit algorithms, and their two sources of feedback: a replayed log, or a simulated environment.

    registry.py         the algorithms' names; light enough for the command line's help
    algorithm.py        what an algorithm must provide, and how to add one
    algorithms/         one file for each algorithm
    problem.py          what algorithms are built from: actions, contexts and policies
    representations.py  what an algorithm reads of a context; experts.py is the case of expert advice
    sweeps.py           a list of numbers in a setting, as several algorithms
    feedback.py         how rewards reach an algorithm: late, in batches, and with the old ones forgotten
    loops.py, runs.py   the compiled loops that call an algorithm's steps, and the Python that drives them
    deployment.py       when runs are updated, and what they start from
    warm_start.py       an earlier log, as feedback to start from
    live.py, saved.py   one run as an object that serves real decisions, and its file
    replay/             rejection sampling from a log, with intervals and a ranking
    simulation/         environments with known rewards, and regret

Throughout, T is the number of rounds, K of actions, M of experts and |X| of distinct contexts.
"""
