"""From estimates to records in the reward's own units, and to a winner if the evidence names one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from offbandit.arrays import Floats
from offbandit.findings import Record
from offbandit.logs.survey import Outcome
from offbandit.online.algorithm import Algorithm
from offbandit.online.replay.intervals import ReplayEstimate
from offbandit.online.replay.methods import ReplayOutcome
from offbandit.online.replay.rejection import STAGES
from offbandit.online.runs import stage_ends

LOGGED, BEST_FIXED = "logged", "best fixed"
_FIELDS = (
    *("value", "low", "high", "lift", "lift_low", "lift_high", "verdict", "contender", "tuning", "policy", "shortfall"),
    *("likely", "likely_low", "likely_high", "likely_value_low", "likely_value_high"),
)
_PARTS = ("gross", "cost")


@dataclass(frozen=True)
class AlgorithmRanking:
    """Compares the algorithms with each other and with the logging policy."""

    replayed: ReplayOutcome
    algorithms: dict[str, Algorithm]
    logged: ReplayEstimate | None  # the logging policy's value, if the log has one
    fixed: tuple[str, ReplayEstimate] | None  # the name and value of the best fixed policy
    outcome: Outcome
    method: str
    confidence: float
    smoothing: dict[str, float]  # added to both ends of each interval, for crediting a point with its cell's mean
    obstacles: tuple[str, ...]  # the codes of what stands in the way of a verdict
    measured: bool  # the log passed its checks, so intervals are shown
    is_net: bool = False  # records then give the gross and the cost too

    @property
    def decisive(self) -> bool:
        return not self.obstacles

    @property
    def has_likely(self) -> bool:
        """Whether nothing but the bias of `dr` stands in the way. The likely answer takes that bias to be 0."""
        return set(self.obstacles) <= {"replay_bias"}

    @cached_property
    def deployable(self) -> list[str]:
        """The algorithms that need only bandit feedback, from best to worst. Only they can win."""
        return [name for name in self._ranked if not self.algorithms[name].full_information]

    @property
    def recommended(self) -> str | None:
        """The deployable algorithm that earned the most, unless the log failed its checks."""
        return self.deployable[0] if self.deployable and self.measured else None

    @cached_property
    def winner(self) -> str | None:
        """The leader, if it beats each other algorithm in a two-sided test of their paired difference.

        No correction for their number is needed: the leader must pass all the tests, which offsets that it was picked
        for leading (Gutmann and Maymin 1987, Is the selected population the best?).
        """
        if not self.decisive or len(self.deployable) < 2:
            return None
        leader, *others = self.deployable
        return leader if all(self._most_behind(leader, other, self._alpha / 2) < 0 for other in others) else None

    def shortfall(self, name: str) -> float:
        """The most that an algorithm may earn less than the best one, per round and on the scale [0, 1].

        The best one meets a one-sided test against each other, so by Bonferroni's inequality all the shortfalls hold at
        once (Hsu 1984, Constrained simultaneous confidence intervals for multiple comparisons with the best).
        """
        behind = [self._most_behind(name, other, self._rival_tail) for other in self.deployable if other != name]
        return 0.0 if name == self.winner else min(max([*behind, 0.0]), 1.0)

    def is_contender(self, name: str) -> bool:
        """Whether no other deployable algorithm is shown to beat it."""
        ahead = self.deployable[: self.deployable.index(name)]
        is_beaten = any(self._most_behind(other, name, self._rival_tail) < 0 for other in ahead)
        return name == self.winner if self.winner else not is_beaten

    def records(self) -> list[Record]:
        """The algorithms from best to worst, then the two references."""
        records = []
        for name in self._ranked or list(self.algorithms):
            record = self._blank(name, "full information" if self.algorithms[name].full_information else "algorithm")
            if name in self.replayed.estimates:
                record |= self._curve(name)[-1] | self._lift(name) | _parts(self.replayed.estimates[name])
                record |= self._likely(name) if self.has_likely else {}
                record |= {"tuning": self.algorithms[name].tuning(self.replayed.horizon)}
            if name in self.deployable and self.measured:
                record |= {"shortfall": self.outcome.span * self.shortfall(name)}
                record |= {"contender": self.is_contender(name) if self.decisive else None}
            records.append(record)
        if self.logged is not None:
            records.append(self._blank(LOGGED, "reference") | self._fixed(self.logged, True))
        if self.fixed is not None:
            about = self._fixed(self.fixed[1], self.measured) | {"policy": self.fixed[0]}
            records.append(self._blank(BEST_FIXED, "reference") | about)
        return records

    def curves(self) -> list[Record]:
        """The points of each learning curve: the mean reward of all rounds so far, with its interval."""
        return [
            {"algorithm": name, "round": done} | point
            for name in self.replayed.estimates
            for done, point in zip(stage_ends(self.replayed.horizon, STAGES).tolist(), self._curve(name), strict=True)
        ]

    @property
    def _alpha(self) -> float:
        return 1 - self.confidence

    @property
    def _rival_tail(self) -> float:
        return self._alpha / max(len(self.deployable) - 1, 2)

    @cached_property
    def _ranked(self) -> list[str]:
        return sorted(self.replayed.estimates, key=lambda name: -self._values(name)[-1])

    def _bias(self, name: str) -> tuple[Floats, Floats]:
        """(stages,): how far the live mean may lie below the replay's, and how far above; see acceptance.py."""
        value, lost = self.replayed.estimates[name].value.clip(0, 1), self.replayed.lost_by.get(name, 0.0)
        return self.smoothing[name] + lost * value, self.smoothing[name] + lost * (1 - value)

    def _most_behind(self, name: str, other: str, tail: float) -> float:
        """The upper end for what the other algorithm earns more than this one."""
        high = (self.replayed.estimates[other] - self.replayed.estimates[name]).interval(tail)[1]
        return float((high + self._bias(other)[1] + self._bias(name)[0])[-1])

    def _blank(self, name: str, role: str) -> Record:
        head = {"algorithm": name, "role": role, "method": self.method, "rounds": self.replayed.horizon}
        return head | dict.fromkeys(_FIELDS + _PARTS * self.is_net)

    def _values(self, name: str) -> Floats:
        return self.replayed.claimed[name] if self.replayed.claimed else self.replayed.estimates[name].value

    def _curve(self, name: str) -> list[Record]:
        """A model's figure may lie outside what the log says of the same choices. The interval then spans both."""
        value, (low, high) = self._values(name), self.replayed.estimates[name].interval((1 - self.confidence) / 2)
        below, above = self._bias(name)
        low, high = np.minimum(low - below, value), np.maximum(high + above, value)
        return [self._point(*point, self.measured) for point in zip(value, low, high, strict=True)]

    def _fixed(self, estimate: ReplayEstimate, measured: bool) -> Record:
        low, high = estimate.interval((1 - self.confidence) / 2)
        return self._point(estimate.value[0], low[0], high[0], measured) | _parts(estimate)

    def _point(self, value: float, low: float, high: float, measured: bool) -> Record:
        ends = (float(np.clip(end, min(value, 0), max(value, 1))) for end in (low, high))
        least, most = sorted(map(self.outcome.from_utility, ends)) if measured else (None, None)
        return {"value": self.outcome.from_utility(float(value)), "low": least, "high": most}

    def _lift(self, name: str) -> Record:
        if self.logged is None:
            return {}
        lift = {"lift": self._step * float(self._values(name)[-1] - self.logged.value[0])}
        below, above = (float(each[-1]) for each in self._bias(name))
        compared = self._against_logged(name, below, above) if self.decisive else (None, None, None)
        return lift | dict(zip(("verdict", "lift_low", "lift_high"), compared, strict=True))

    def _likely(self, name: str) -> Record:
        """The same answers, if the rounds that go missing pay as the others do."""
        estimate, smoothing = self.replayed.estimates[name], self.smoothing[name]
        low, high = (end[-1] for end in estimate.interval(self._alpha / 2))
        point = self._point(estimate.value[-1], low - smoothing, high + smoothing, True)
        compared = (None, None, None) if self.logged is None else self._against_logged(name, smoothing, smoothing)
        ends = {"likely_value_low": point["low"], "likely_value_high": point["high"]}
        return ends | dict(zip(("likely", "likely_low", "likely_high"), compared, strict=True))

    def _against_logged(self, name: str, below: float, above: float) -> tuple[str, float, float]:
        """The verdict and the ends of the lift. By Bonferroni's inequality, those of all algorithms hold at once."""
        assert self.logged is not None
        ends = (self.replayed.estimates[name] - self.logged).interval(self._alpha / (2 * len(self.algorithms)))
        low, high = max(float(ends[0][-1]) - below, -1.0), min(float(ends[1][-1]) + above, 1.0)
        least, most = sorted((self._step * low, self._step * high))
        return "better" if low > 0 else "worse" if high < 0 else "inconclusive", least, most

    @property
    def _step(self) -> float:
        """What a gain of 1 on the scale [0, 1] is in the reward's own units."""
        return -self.outcome.span if self.outcome.lower_is_better else self.outcome.span


def _parts(estimate: ReplayEstimate) -> Record:
    return dict(zip(_PARTS, estimate.parts.tolist(), strict=False))
