"""Run algorithms on a log as if they had been live, and rank them. In the order of the work:

replaying.py  the command, from settings to findings
summary.py    one pass over the log: its least propensity, and what fixed policies earn
checks.py     whether the log can be replayed, and the warnings
methods.py    auto, exact, dr and model: each brings every algorithm to one horizon
acceptance.py the rate at which auto accepts rows, and a bound on its bias
rejection.py  the rejection sampling behind all but model
intervals.py  from the runs' totals to a mean reward with its interval
ranking.py    lifts, verdicts, the winner and the recommendation
"""
