"""From estimates to records in the reward's own units, and to a winner if the evidence names one."""

from dataclasses import dataclass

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
_FIELDS = ("value", "low", "high", "lift", "lift_low", "lift_high", "verdict", "contender", "tuning", "policy")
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
    # added to both ends of each interval, for smoothing over a cell and for the rounds that `dr` loses
    bias: dict[str, float]
    decisive: bool  # nothing stands in the way of a verdict
    measured: bool  # the log passed its checks, so intervals are shown
    is_net: bool = False  # records then give the gross and the cost too

    @property
    def deployable(self) -> list[str]:
        """The algorithms that need only bandit feedback. Only they can win."""
        return [name for name in self.replayed.estimates if not self.algorithms[name].full_information]

    @property
    def joint_tail(self) -> float:
        """The probability of error allowed to each claim, so that by Bonferroni's inequality all hold at once.

        The claims are the two ends of each lift, and that each other deployable algorithm is not put above the best.
        """
        return (1 - self.confidence) / (2 * len(self.algorithms) + max(len(self.deployable) - 1, 0))

    def contenders(self) -> list[str]:
        """The deployable algorithms that no other is shown to beat."""
        estimates, names = self.replayed.estimates, self.deployable

        def beats(first: str, second: str) -> bool:
            low = (estimates[first] - estimates[second]).interval(self.joint_tail)[0][-1]
            return bool(low > self.bias[first] + self.bias[second])

        ahead = {name: [o for o in names if estimates[o].value[-1] > estimates[name].value[-1]] for name in names}
        return [name for name in names if not (self.decisive and any(beats(other, name) for other in ahead[name]))]

    def records(self, contenders: list[str]) -> list[Record]:
        """The algorithms from best to worst, then the two references."""
        ranked = sorted(self.replayed.estimates, key=lambda name: -self._values(name)[-1]) or list(self.algorithms)
        records = []
        for name in ranked:
            record = self._blank(name, "full information" if self.algorithms[name].full_information else "algorithm")
            if name in self.replayed.estimates:
                record |= self._curve(name)[-1] | self._lift(name) | _parts(self.replayed.estimates[name])
                record |= {"contender": name in contenders if self.decisive and name in self.deployable else None}
                record |= {"tuning": self.algorithms[name].tuning(self.replayed.horizon)}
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

    def _blank(self, name: str, role: str) -> Record:
        head = {"algorithm": name, "role": role, "method": self.method, "rounds": self.replayed.horizon}
        return head | dict.fromkeys(_FIELDS + _PARTS * self.is_net)

    def _values(self, name: str) -> Floats:
        return self.replayed.claimed[name] if self.replayed.claimed else self.replayed.estimates[name].value

    def _curve(self, name: str) -> list[Record]:
        """A model's figure may lie outside what the log says of the same choices. The interval then spans both."""
        value, (low, high) = self._values(name), self.replayed.estimates[name].interval((1 - self.confidence) / 2)
        low, high = np.minimum(low - self.bias[name], value), np.maximum(high + self.bias[name], value)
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
        step = -self.outcome.span if self.outcome.lower_is_better else self.outcome.span
        lift = {"lift": step * float(self._values(name)[-1] - self.logged.value[0])}
        if not self.decisive:
            return lift
        low, high = (float(end[-1]) for end in (self.replayed.estimates[name] - self.logged).interval(self.joint_tail))
        low, high = max(low - self.bias[name], -1.0), min(high + self.bias[name], 1.0)
        least, most = sorted((step * low, step * high))
        verdict = "better" if low > 0 else "worse" if high < 0 else "inconclusive"
        return lift | {"lift_low": least, "lift_high": most, "verdict": verdict}


def _parts(estimate: ReplayEstimate) -> Record:
    return dict(zip(_PARTS, estimate.parts.tolist(), strict=False))
