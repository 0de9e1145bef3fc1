"""Further tables for reports: the weights' histogram, the estimators' agreement, and the value over time."""

from dataclasses import replace

import numpy as np

from offbandit.arrays import distinct, total_by
from offbandit.estimators import ESTIMATORS
from offbandit.evaluation.compare import Comparison
from offbandit.evaluation.comparer import Comparer
from offbandit.findings import Record
from offbandit.stats.observations import CONTROL, sizes

_MIN_OCTAVE = -3  # lighter weights share the first bar


def weight_histogram(comparisons: list[Comparison], names: list[str]) -> list[Record]:
    """For each policy and power of two, the share of the rows, and of the total weight, with a weight near it."""
    whole = {c.name: c.policy.statistics.plain for c in comparisons if c.segment is None and c.name in names}
    records = []
    for name, moments in whole.items():
        size = sizes(moments)
        weight = np.maximum(moments.mean[:, CONTROL] / size + 1, 0)
        octave = np.where(weight > 1e-9, np.log2(np.maximum(weight, 2.0**_MIN_OCTAVE)).round(), _MIN_OCTAVE - 1)
        octaves, index = distinct(octave.astype(np.int64))
        rows, mass = (total_by(index, moments.count * size * factor, len(octaves)) for factor in (1.0, weight))
        records += [
            {"policy": name, "weight": 2.0**power if power >= _MIN_OCTAVE else 0.0, "rows": row, "mass": share}
            for power, row, share in zip(
                octaves.tolist(), (rows / rows.sum()).tolist(), (mass / (mass.sum() or 1)).tolist(), strict=True
            )
        ]
    return records


def agreement(comparisons: list[Comparison], names: list[str]) -> list[Record]:
    """Each policy's value of the reward by the estimators asked for, and by SNIPS and IPS, which cost nothing more."""
    scale = comparisons[0].scale
    values: dict[tuple[str, str], float | None] = {}
    for comparison in comparisons:
        if comparison.segment is None and comparison.scale is scale and comparison.name in names:
            free = [replace(comparison.policy, name=name, estimator=ESTIMATORS[name]) for name in ("snips", "ips")]
            values |= {
                (comparison.name, each.name): None if each.value is None else each.value + comparison.known[0]
                for each in (comparison.policy, *free)
            }
    return [
        {"policy": name, "estimator": estimator, "value": scale.unscaled(value)}
        for (name, estimator), value in values.items()
        if value is not None
    ]


def timeline(comparer: Comparer, names: list[str]) -> list[Record]:
    """The value of the reward in each period of the log's time, by the first estimator. Each interval stands alone."""
    first = comparer.estimators[comparer.log.reward.name][0]
    return [
        {"policy": comparison.name, "period": comparison.segment} | comparison.value_record()
        for comparison in comparer.comparisons(comparer.periods, names)
        if comparison.scale.outcome == comparer.log.reward and comparison.policy.name == first
    ]
