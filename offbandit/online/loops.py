"""The two sources of feedback. Each is built around an algorithm's steps, and then compiled with them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from offbandit.arrays import Bools, Floats, Hashes, Ints
from offbandit.online.algorithm import Round
from offbandit.online.chance import random
from offbandit.online.compiled import step
from offbandit.online.payoffs import Payoffs, on_line, realised

Choose = Callable[[Any, Round, Hashes], tuple[int, float]]
Update = Callable[[Any, Round, int, float, float], None]


class Seat(NamedTuple):
    """A run's place at a batch."""

    state: Any
    seen: Any
    offered: Bools
    points: Floats
    informed: bool
    rng: Hashes


class Moves(NamedTuple):
    """What happened in each round."""

    action: Ints
    point: Floats
    probability: Floats
    reward: Floats
    mean: Floats


class Rows(NamedTuple):
    """A batch of the log, with rewards in [0, 1]."""

    action: Ints
    reward: Floats
    propensity: Floats  # divided by the sample weight
    weight: Floats
    group: Ints
    predicted: Floats  # (rows, actions) under `dr`, else empty
    actions: int


class Ledger(NamedTuple):
    """A replayed run so far."""

    edges: Ints  # the rounds at which the stages of the learning curve end
    scores: Floats  # (stages, groups)
    weights: Floats  # (stages, groups)
    cursor: Ints  # the rounds played, the stage, and the arm that waits for a matching row or −1
    chance: Floats  # the probability of that arm


@step
def _round(seat: Seat, row: int) -> Round:
    return Round(seat.seen, row, seat.offered[min(row, len(seat.offered) - 1)])


@step
def _action(seat: Seat, arm: int, actions: int) -> int:
    """A number stands for the cell that it lies in."""
    return min(int(seat.points[arm] * actions), actions - 1) if len(seat.points) else arm


def playing(choose: Choose, update: Update) -> Callable[[Seat, Payoffs, Ints, Moves, Hashes, int], None]:
    def play(seat: Seat, payoffs: Payoffs, rows: Ints, moves: Moves, nature: Hashes, draws: int) -> None:
        """A round on each of these rows.

        A sampler with no formula for its probability draws `draws` times and plays the first. Given those draws, in
        any order, each was as likely to come first, so the share that agree is the true probability.
        """
        actions = payoffs.means.shape[1]
        for t in range(len(rows)):
            now = _round(seat, rows[t])
            arm, probability, agreeing = -1, math.nan, 0
            for _ in range(draws):
                drawn, probability = choose(seat.state, now, seat.rng)
                arm = drawn if arm < 0 else arm
                agreeing += drawn == arm
                if not math.isnan(probability):
                    break
            action = _action(seat, arm, actions)
            if payoffs.tent.slope:
                moves.point[t] = seat.points[arm] if len(seat.points) else (arm + random(nature)) / actions
                mean, reward = on_line(payoffs.tent, moves.point[t], nature)
            else:
                mean = payoffs.means[now.row, action]
                reward = realised(payoffs, mean, nature)
            if seat.informed:
                for other in range(actions):
                    shown = reward if other == arm else realised(payoffs, payoffs.means[now.row, other], nature)
                    update(seat.state, now, other, 1.0, shown)
            else:
                update(seat.state, now, arm, probability, reward)
            moves.action[t], moves.reward[t], moves.mean[t] = action, reward, mean
            moves.probability[t] = agreeing / draws if draws > 1 and math.isnan(probability) else probability

    return play


def matching(choose: Choose, update: Update) -> Callable[[Seat, Rows, Ints, Bools, Ledger, int, bool], int]:
    def match(seat: Seat, rows: Rows, order: Ints, kept: Bools, ledger: Ledger, until: int, waits: bool) -> int:
        """Go through rows in this order until so many rounds are played, and return the number gone through.

        A row is a round if it was kept in thinning and shows the action chosen. Every action is then accepted at the
        same rate, so an algorithm that reads no context `waits` with its choice, and is not asked again.
        """
        rounds, stage, arm, probability = ledger.cursor[0], ledger.cursor[1], ledger.cursor[2], ledger.chance[0]
        modelled, place = len(rows.predicted) > 0, 0
        while place < len(order) and rounds < until:
            row, survives = order[place], kept[place]
            place += 1
            now, accepted = _round(seat, row), False
            if survives or modelled:
                if arm < 0 or not waits:
                    arm, probability = choose(seat.state, now, seat.rng)
                action = _action(seat, arm, rows.actions)
                accepted = survives and action == rows.action[row]
                if modelled or accepted:
                    score, weight = _scored(rows, row, action) if modelled else (rows.reward[row], 1.0)
                    ledger.scores[stage, rows.group[row]] += score
                    ledger.weights[stage, rows.group[row]] += weight
            if seat.informed or accepted:
                shown, chance = (rows.action[row], rows.propensity[row]) if seat.informed else (arm, probability)
                update(seat.state, now, shown, chance, rows.reward[row])
            if accepted:
                rounds, arm = rounds + 1, -1
                stage += rounds == ledger.edges[stage]
        ledger.cursor[0], ledger.cursor[1], ledger.cursor[2], ledger.chance[0] = rounds, stage, arm, probability
        return place

    return match


@step
def _scored(rows: Rows, row: int, action: int) -> tuple[float, float]:
    """The doubly robust score q + 1[a] (r − q) / p times the row's weight, and that weight."""
    predicted = rows.predicted[row, action]
    error = (rows.reward[row] - predicted) / rows.propensity[row] if action == rows.action[row] else 0.0
    return rows.weight[row] * predicted + error, rows.weight[row]
