"""The two loops that give an algorithm its feedback: from simulated rewards, and from a log by rejection sampling.

Each is built around an algorithm's steps and then compiled with them, so it takes only arrays and named tuples. Both
put feedback in the queue of feedback.py, and stop early if that is full or the learner has asked for a pause.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from offbandit.arrays import Bools, Floats, Hashes, Ints
from offbandit.online.algorithm import Round
from offbandit.online.compiled import step
from offbandit.online.feedback import HEAD, LEARNED, TAIL, Memory, Queue, forget, is_due, publish, push
from offbandit.online.rewards import RewardDistribution, draw_reward, draw_tent_reward
from offbandit.online.sampling import random

Choose = Callable[[Any, Round, Hashes], tuple[int, float]]
Update = Callable[[Any, Round, int, float, float], None]
Refresh = Callable[[Any], None]


class RunState(NamedTuple):
    """What a loop needs of one run while it goes through one batch."""

    state: Any  # the algorithm's own state
    contexts: Any  # the batch, in the algorithm's representation
    offered: Bools  # (rows, arms), or one row if all are the same
    points: Floats  # the point of [0, 1] that each arm plays; empty unless the algorithm is continuous
    full_information: bool
    rng: Hashes
    times: Floats  # of each row, in seconds; one 0 if they do not matter
    carried: Any  # the contexts of the rows of earlier batches whose feedback is still in the queue
    carried_offered: Bools
    queue: Queue
    memory: Memory
    pause: int  # see `OnlineLearner`


class Trajectory(NamedTuple):
    """What happened in each simulated round. Every field has the shape (rounds,)."""

    action: Ints
    point: Floats  # the number played; set only if the action is continuous
    probability: Floats  # with which the action was chosen, or NaN if that is not known
    reward: Floats  # as the algorithm saw it
    mean: Floats  # the expected reward of what was played


class LoggedRows(NamedTuple):
    """A batch of the log, with rewards in [0, 1]."""

    action: Ints
    reward: Floats
    propensity: Floats  # divided by the sample weight
    weight: Floats  # the sample weight
    group: Ints  # the random group of each row, from which the variance is estimated
    predicted: Floats  # (rows, actions) under `dr`, else empty
    actions: int
    missing: Floats  # max(c / p − 1, 0): how many more rounds the row would give, if thinning could multiply rows
    parts: Floats = np.empty((0, 0, 0))  # (2, rows, actions): each action's gross and cost, where the reward is a net


class Totals(NamedTuple):
    """The rewards of a replayed run so far, by stage of the learning curve and by group of rows."""

    edges: Ints  # the rounds at which the stages of the learning curve end
    scores: Floats  # (stages, groups): the sum of rewards, or of doubly robust scores
    weights: Floats  # (stages, groups): the number of rounds, or the total weight of the rows scored
    cursor: Ints  # the rounds played, the stage, and the arm that waits for a matching row or −1
    probability: Floats  # the probability of that arm
    parts: Floats  # the sums of `LoggedRows.parts`, in their own units
    missing: Floats  # the sum of `LoggedRows.missing` over the rounds, and of its square


@step
def _round(run: RunState, row: int) -> Round:
    return Round(run.contexts, row, run.offered[min(row, len(run.offered) - 1)])


@step
def _action(run: RunState, arm: int, actions: int) -> int:
    """The action that an arm plays. A point of [0, 1] counts as the cell that it lies in."""
    return min(int(run.points[arm] * actions), actions - 1) if len(run.points) else arm


@step
def _time(run: RunState, row: int) -> float:
    return float(run.times[min(row, len(run.times) - 1)])


@step
def _release(run: RunState, update: Update, refresh: Refresh) -> bool:
    """Update the algorithm with all the feedback that is due. Returns whether there was any."""
    queue, learned_any = run.queue, False
    while is_due(queue):
        at, learned_any = queue.cursor[HEAD], True
        row = queue.row[at]
        offered, index = (run.offered, row) if row >= 0 else (run.carried_offered, -1 - row)
        now = Round(run.contexts if row >= 0 else run.carried, index, offered[min(index, len(offered) - 1)])
        update(run.state, now, queue.arm[at], queue.probability[at], queue.reward[at])
        queue.cursor[HEAD] += 1
        queue.cursor[LEARNED] += queue.closes[at]
        if run.memory.period and queue.closes[at] and queue.cursor[LEARNED] % run.memory.period == 0:
            forget(run.memory, queue.cursor[LEARNED])
            refresh(run.state)
    return learned_any


@step
def _must_stop(run: RunState, entries: int) -> bool:
    queue = run.queue
    return bool(queue.cursor[LEARNED] >= run.pause or queue.cursor[TAIL] + entries > len(queue.row))


def simulation_loop(
    choose: Choose, update: Update, refresh: Refresh
) -> Callable[[RunState, RewardDistribution, Ints, Trajectory, Hashes, int, int], int]:
    """Build the loop that plays simulated rounds."""

    def play(
        run: RunState,
        rewards: RewardDistribution,
        rows: Ints,
        trajectory: Trajectory,
        reward_rng: Hashes,
        draws: int,
        rounds: int,
    ) -> int:
        """After so many `rounds`, play one on each of these rows, and fill in `trajectory`. Returns how many it played.

        Thompson sampling has no formula for the probability of its choice. To log one, the loop asks it `draws` times
        and plays the first answer. Given the set of answers, each was equally likely to come first, so the share of
        them that agree with it is the exact conditional probability of the action played.
        """
        actions, t = rewards.means.shape[1], 0
        entries = actions if run.full_information else 1
        while True:
            time = _time(run, rows[min(t, len(rows) - 1)]) if len(rows) else -math.inf
            publish(run.queue, rounds + t, time)
            _release(run, update, refresh)
            if t == len(rows) or _must_stop(run, entries):
                return t
            now = _round(run, rows[t])
            arm, probability, agreeing = -1, math.nan, 0
            for _ in range(draws):
                drawn, probability = choose(run.state, now, run.rng)
                arm = drawn if arm < 0 else arm
                agreeing += drawn == arm
                if not math.isnan(probability):
                    break
            action = _action(run, arm, actions)
            if rewards.tent.slope:
                trajectory.point[t] = run.points[arm] if len(run.points) else (arm + random(reward_rng)) / actions
                mean, reward = draw_tent_reward(rewards.tent, trajectory.point[t], reward_rng)
            else:
                mean = rewards.means[now.row, action]
                reward = draw_reward(rewards, mean, reward_rng)
            for other in range(entries):
                told, p = (other, 1.0) if run.full_information else (arm, probability)
                shown = reward if told == arm else draw_reward(rewards, rewards.means[now.row, told], reward_rng)
                push(run.queue, now.row, told, p, shown, (rounds + t + 1, time, other == entries - 1))
            trajectory.action[t], trajectory.reward[t], trajectory.mean[t] = action, reward, mean
            trajectory.probability[t] = agreeing / draws if draws > 1 and math.isnan(probability) else probability
            t += 1

    return play


def replay_loop(
    choose: Choose, update: Update, refresh: Refresh
) -> Callable[[RunState, LoggedRows, Ints, Bools, Totals, int, bool], int]:
    """Build the loop that replays logged rows by rejection sampling. replay/rejection.py explains the method."""

    def match(
        run: RunState, rows: LoggedRows, order: Ints, kept: Bools, totals: Totals, until: int, waits: bool
    ) -> int:
        """Go through the rows in `order` until `until` rounds are played in all. Returns how many it went through.

        A row becomes a round if it was `kept` in thinning and shows the action that the algorithm chooses. Every action
        is then accepted at the same rate. So an algorithm that reads no context need not be asked for each row: with
        `waits`, its choice stands until a row matches it or it learns something.
        """
        rounds, stage, arm, probability = totals.cursor[0], totals.cursor[1], totals.cursor[2], totals.probability[0]
        modelled, position, may_learn = len(rows.predicted) > 0, 0, True
        while True:
            row = order[min(position, len(order) - 1)]
            if may_learn:  # unless times count, nothing falls due between one entry of the queue and the next
                publish(run.queue, rounds, _time(run, row))
                arm = -1 if _release(run, update, refresh) else arm
            if position == len(order) or rounds == until or (may_learn and _must_stop(run, 1)):
                break
            survives, position, accepted = kept[position], position + 1, False
            if survives or modelled:
                if arm < 0 or not waits:
                    arm, probability = choose(run.state, _round(run, row), run.rng)
                action = _action(run, arm, rows.actions)
                accepted = survives and action == rows.action[row]
                if modelled or accepted:
                    score, weight = _scored(rows, row, action) if modelled else (rows.reward[row], 1.0)
                    totals.scores[stage, rows.group[row]] += score
                    totals.weights[stage, rows.group[row]] += weight
                    for part in range(len(rows.parts)):
                        totals.parts[part] += weight * rows.parts[part, row, action]
            if run.full_information or accepted:
                shown, p = (rows.action[row], rows.propensity[row]) if run.full_information else (arm, probability)
                push(run.queue, row, shown, p, rows.reward[row], (rounds + accepted, _time(run, row), accepted))
            may_learn = accepted or run.full_information or run.queue.timing.period + run.queue.timing.lag > 0
            if accepted:
                totals.missing[0] += rows.missing[row]
                totals.missing[1] += rows.missing[row] ** 2
                rounds, arm = rounds + 1, -1
                stage += rounds == totals.edges[stage]
        totals.cursor[0], totals.cursor[1], totals.cursor[2], totals.probability[0] = rounds, stage, arm, probability
        return position

    return match


@step
def _scored(rows: LoggedRows, row: int, action: int) -> tuple[float, float]:
    """The doubly robust score q + 1[a] (r − q) / p times the row's weight, and that weight.

    This is `estimators.doubly_robust` for a single row, in a form that numba can inline.
    """
    predicted = rows.predicted[row, action]
    error = (rows.reward[row] - predicted) / rows.propensity[row] if action == rows.action[row] else 0.0
    return rows.weight[row] * predicted + error, rows.weight[row]
