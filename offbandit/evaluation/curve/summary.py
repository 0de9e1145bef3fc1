"""From the sums of a curve to its points, its intervals, AUTOC and the budget at which spending stops paying.

Each interval is estimate ± t √(s² + t² h²). s is the standard error, from the spread between the groups of rows. h is
the change that one heavy row with a large residual would make. A budget that holds few rewards shows too little spread,
so the interval allows for t² such rows, as Wilson's interval for a proportion does.

Like the answer `likely`, they assume that what the log shows seldom or never pays about like the rest.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from offbandit.arrays import Bools, Floats
from offbandit.diagnostics.propensities import weight_tolerance
from offbandit.evaluation.curve.totals import CurveScan, CurveTotals
from offbandit.evaluation.estimate import HANDFUL
from offbandit.evaluation.settings import EvaluationSettings
from offbandit.evaluation.tail import MIN_UNITS, has_enough_carriers
from offbandit.findings import Record
from offbandit.logs.log import Log
from offbandit.stats.intervals.asymptotic import student_t
from offbandit.stats.multiplicity import correlations, effective_tests
from offbandit.stats.qini import autoc, hull_steps, rank_weights, shares_bought

_SLOPE_WINDOW = 0.05  # of the whole spend, on each side of a budget. In one bin alone the slope would be mostly noise
# The weights of the treated rows must add up to their number, and so must the control's. Chance alone puts them this
# many standard errors apart about once in 10,000 budgets, unless the heavy rows are too few to have come up.
_WEIGHT_ERRORS = 4
_MAX_SLACK = 0.05  # how far off the weights may be besides, where the propensities are rounded or estimated
_ROUNDING = 1e-12  # of the rewards' range


class BudgetEstimates(NamedTuple):
    """An estimate at each of J budgets."""

    value: Floats  # (J,)
    influence: Floats  # (G, J): each group's share of its error
    jump: Floats  # (J,): h


@dataclass(frozen=True)
class Curve:
    """One curve. Its amounts are per row, in money, and over the control."""

    log: Log
    scan: CurveScan
    totals: CurveTotals
    settings: EvaluationSettings
    trusted: bool  # the log passed its checks

    def records(self) -> list[Record]:
        """A record for each budget. The intervals are pointwise."""
        margins = [self._margins(each, self.settings.alpha) for each in (self._gross, self._net)]
        gross, net = self._gross.value, self._net.value
        columns = {
            "spend": self._budgets,
            "share": (self._bought @ self._treated.sum(axis=0) / self._size).clip(0, 1),
            "threshold": self._thresholds,
            "gain": gross,
            "low": gross - margins[0],
            "high": gross + margins[0],
            "net": net,
            "net_low": net - margins[1],
            "net_high": net + margins[1],
            "untargeted": self._untargeted,
        }
        points = zip(*(values.tolist() for values in columns.values()), strict=True)
        return [dict(zip(columns, map(_number, point), strict=True)) for point in points]

    def facts(self) -> Record:
        """What holds for the whole curve."""
        scan = self.scan
        return {
            "score": scan.priority.name,
            "control": self.log.actions.labels[scan.priority.control],
            "axis": "share" if scan.by_share else "cost",
            "rows": int(self.totals.counts[3]),
            "model": scan.model.name if scan.model else None,
            "confidence": self.settings.confidence,
            "withheld": self._obstacle or self._gap,
            **self._autoc(),
            "peak": self._peak(),
        }

    @cached_property
    def _size(self) -> float:
        return float(self.totals.size.sum())

    @cached_property
    def _spend(self) -> Floats:
        """(B,): of each bin."""
        return np.asarray(self.totals.spend.sum(axis=0) / self._size)

    @cached_property
    def _treated(self) -> Floats:
        """(G, B): the rows that leave the control."""
        return np.asarray((self.totals.departures - self.totals.arrivals)[:, :, self.scan.priority.control])

    @cached_property
    def _shown(self) -> Bools:
        """(B,): the bins up to the curve's end."""
        return np.arange(len(self._spend)) < 2 * np.count_nonzero(self.scan.thresholds > self.scan.last)

    @cached_property
    def _budgets(self) -> Floats:
        """(J,): what the free steps spend, then the round budgets, then what all steps spend."""
        low, high, inner = self._spend[0], self._spend[self._shown].sum(), self.scan.budgets
        return np.concatenate([[low], inner[(low < inner) & (inner < high - 1e-6 * (high - low))], [high]])

    @cached_property
    def _bought(self) -> Floats:
        """(J, B): the share of each bin that is taken."""
        return np.vstack([shares_bought(self._spend, self._budgets[:-1]), self._shown])

    @property
    def _thresholds(self) -> Floats:
        """(J,): the score, or the price λ, down to which the rows are treated. NaN at the curve's two ends."""
        last = (self._bought * (self._spend > 0) > 1e-9)[:, ::-1].argmax(axis=1)
        is_above = self._bought[np.arange(len(last)), -1 - last] > 0.5  # a bin between two edges goes to the nearer
        nearest = (len(self._spend) - 1 - last + is_above) // 2
        return np.pad(self.scan.thresholds.take(nearest[1:-1], mode="clip"), 1, constant_values=np.nan)

    @cached_property
    def _gross(self) -> BudgetEstimates:
        return self._less_spend(0.0)

    @cached_property
    def _net(self) -> BudgetEstimates:
        return self._less_spend(0.0 if self.scan.by_share else 1.0)

    def _less_spend(self, charge: float) -> BudgetEstimates:
        """The gain less `charge` times the spend.

        The threshold is set by the same rows, so a group that spends more than its share pushes other rows out of the
        budget. Each unit of spend then takes away the curve's slope. At the two ends no threshold moves.
        """
        totals, unit, budgets = self.totals, abs(self.scan.unit), self._budgets
        by_bin = totals.gain.sum(axis=0) * unit / self._size
        window = _SLOPE_WINDOW * (budgets[-1] - budgets[0])
        ends = [(budgets + side * window).clip(budgets[0], budgets[-1]) for side in (-1, 1)]
        lower, upper = (shares_bought(self._spend, end) @ by_bin for end in ends)
        slope = np.pad((upper - lower)[1:-1] / (ends[1] - ends[0])[1:-1], 1, constant_values=charge)
        by_group = unit * totals.gain @ self._bought.T - slope * (totals.spend @ self._bought.T)
        influence = (by_group - totals.size[:, None] * by_group.sum(axis=0) / self._size) / self._size
        largest = (self._bought * totals.arrivals.any(axis=(0, 2))).max(axis=1)  # under 1 within the first tie
        jump = largest * self._heavy_weights(self._bought) * self._large_residual / self._size
        return BudgetEstimates(self._bought @ by_bin - charge * budgets, influence, jump)

    def _heavy_weights(self, bought: Floats) -> Floats:
        """Σ w³ / Σ w² among the rows that count. They may have missed the heavy ones, so it is at least Σ w² / Σ w."""
        if not self.log.design.has_logging_policy:
            return np.ones(len(bought))
        (squares, cubes), weights = self.totals.powers, self.totals.weight.sum(axis=(1, 2))
        own, usual = _ratio(bought @ cubes.T, bought @ squares.T), _ratio(squares.sum(axis=1), weights)
        return np.asarray(np.maximum(own, usual).max(axis=1))

    @cached_property
    def _large_residual(self) -> float:
        """Σ |e|³ / Σ e², which for rare clicks is 1. With too few rewards to go by, it is their whole known range."""
        squares, cubes = self.totals.residuals
        seen = float(_ratio(cubes, squares)) * abs(self.scan.unit)
        return seen if self._shows_tail else max(seen, self.scan.tail.scale.weighted.span)

    @cached_property
    def _shows_tail(self) -> bool:
        """Whether an action, on its share of the rows, has enough that carry the variance; see tail.py."""
        arms = len(self.log.actions) if self.log.design.has_logging_policy else 1
        observations, carriers, rows = (self.totals.counts[:3] / arms).tolist()
        return has_enough_carriers(carriers, observations, rows)

    @cached_property
    def _groups(self) -> int:
        return int(np.count_nonzero(self.totals.size))

    def _margins(self, points: BudgetEstimates, alpha: float) -> Floats:
        """NaN where there is no interval."""
        return np.where(self._has_interval, self._margin(points.influence, points.jump, alpha), np.nan)

    def _margin(self, influence: Floats, jump: Floats, alpha: float) -> Floats:
        t = student_t(alpha / 2, self._groups - 1)
        error = np.hypot.reduce(influence, axis=0, initial=0) * math.sqrt(self._groups / max(self._groups - 1, 1))
        return np.asarray(t * np.hypot(error, t * jump))

    @cached_property
    def _obstacle(self) -> str | None:
        """Why no part of the curve has an interval."""
        is_rare = self.totals.counts[2] < HANDFUL or not (self._shows_tail or self.scan.tail.scale.weighted.bounded)
        obstacles = {
            "failed_checks": not self.trusted,
            "finite_sample": self.settings.method.finite_sample,
            "few_units": self._groups < 2 * MIN_UNITS,
            "few_rewards": is_rare,
        }
        return next((code for code, holds in obstacles.items() if holds), None)

    @property
    def _gap(self) -> str | None:
        """Why some part of it has none."""
        everything = np.vstack([self._bought, np.ones(len(self._spend))])
        if (everything @ self.totals.unsupported).any():
            return "unsupported"
        return None if self._is_supported(everything).all() else "unseen"

    @cached_property
    def _has_interval(self) -> Bools:
        return self._is_supported(self._bought) & (self._obstacle is None)

    def _is_supported(self, bought: Floats) -> Bools:
        """Whether the logging policy tried these rules and the control in the rows that they treat."""
        if not self.log.design.has_logging_policy:
            return np.ones(len(bought), dtype=bool)
        treated, slack = self._treated @ bought.T, min(weight_tolerance(self.log, 1, False).slack, _MAX_SLACK)
        gaps = self.totals.weight @ bought.T - treated
        allowed = _WEIGHT_ERRORS * np.sqrt((gaps**2).sum(axis=1)) + slack * np.abs(treated.sum(axis=0))
        return np.asarray((np.abs(gaps.sum(axis=1)) <= allowed).all(axis=0) & (bought @ self.totals.unsupported == 0))

    @property
    def _untargeted(self) -> Floats:
        """(J,): the gain of the same spend on rows drawn at random, with the best of the rule's own actions."""
        totals = self.totals
        is_played = totals.arrivals.any(axis=(0, 1)) | totals.departures.any(axis=(0, 1))
        gains, costs = totals.effects.sum(axis=0)[None] * abs(self.scan.unit), totals.costs[None]
        steps = hull_steps(np.where(is_played, gains, -np.inf), costs, self.scan.priority.control)
        start = 0 if len(steps.price) and steps.price[0] == np.inf else 1
        spend, gain = (np.pad(steps.change(each).cumsum(), (start, 0)) / self._size for each in (costs, gains))
        return np.asarray(np.interp(self._budgets, spend, gain))

    def _autoc(self) -> Record:
        """Each step counts by its gain less the mean gain of such a step, so that a better action is no heterogeneity.

        The ranks and those means are estimated too, so the standard error is the jackknife's, over the groups.
        """
        totals, unit = self.totals, abs(self.scan.unit)
        sums = totals.gain, totals.arrivals, totals.departures, totals.effects, totals.offers
        whole = (each.sum(axis=0, keepdims=True) for each in sums)
        value = float(_excess_autoc(*whole)[0])
        value = unit * value if abs(value) > _ROUNDING else 0.0
        if self._obstacle or not self._is_supported(np.ones((1, len(self._spend))))[0]:
            return {"autoc": value, "autoc_low": None, "autoc_high": None, "verdict": None}
        without = unit * _excess_autoc(*(each.sum(axis=0) - each[totals.size > 0] for each in sums))
        counts = totals.arrivals.sum(axis=(0, 2))
        rank = math.sqrt(rank_weights(counts) ** 2 @ counts / counts.sum())
        jump = rank * self._heavy_weights(np.ones((1, len(counts)))) * self._large_residual / counts.sum()
        influence = (without - without.mean())[:, None] * (self._groups - 1) / self._groups
        margin = float(self._margin(influence, jump, self.settings.alpha)[0])
        verdict = "better" if value > margin else "worse" if value < -margin else "inconclusive"
        return {"autoc": value, "autoc_low": value - margin, "autoc_high": value + margin, "verdict": verdict}

    def _peak(self) -> Record | None:
        """The budget with the highest net gain, among those that have an interval.

        Picking it on these rows flatters its gain, so its interval is one that holds at all budgets together. The best
        budget may be any that the peak is not shown to beat, by Bonferroni's inequality over the budgets.
        """
        (value, influence, jump), judged, alpha = self._net, np.flatnonzero(self._has_interval), self.settings.alpha
        if len(judged) < 2:
            return None
        peak = judged[value[judged].argmax()]
        varying = influence[:, judged[influence[:, judged].any(axis=0)]]
        varying /= np.abs(varying).max(axis=0)
        tests = effective_tests(correlations(varying.T @ varying), alpha)
        margin = float(self._margin(influence, jump, alpha / tests)[peak])
        behind = self._margin(
            influence - influence[:, peak, None], np.maximum(jump, jump[peak]), 2 * alpha / len(value)
        )
        is_open = np.where(self._has_interval, value[peak] - value <= behind, np.arange(len(value)) > judged[-1])
        least, most = self._budgets[is_open][[0, -1]].tolist()
        gain, share = float(value[peak]), self._bought[peak] @ self._treated.sum(axis=0) / self._size
        where = {"spend": float(self._budgets[peak]), "spend_low": least, "spend_high": most, "share": float(share)}
        return where | {"net": gain, "net_low": gain - margin, "net_high": gain + margin}


def _excess_autoc(gain: Floats, arrivals: Floats, departures: Floats, effects: Floats, offers: Floats) -> Floats:
    """AUTOC for each of several sets of sums, which run along the first axis."""
    expected = np.einsum("sbk,sk->sb", arrivals - departures, _ratio(effects, offers))
    return autoc(gain - expected, arrivals.sum(axis=2).clip(min=0))


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return np.asarray(np.divide(top, bottom, out=np.zeros(np.shape(top)), where=bottom > 0))


def _number(value: float) -> float | None:
    return value + 0.0 if math.isfinite(value) else None  # adding 0.0 turns −0.0 into 0.0
