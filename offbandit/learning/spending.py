"""What a policy spends on held-out rows, against its budget and capacities.

The cost of every action is known in every row, so this needs no importance weights. The only error is that these rows
are a sample of the audience.
"""

from functools import partial
from statistics import NormalDist

import numpy as np

from offbandit.arrays import Floats, total_by
from offbandit.findings import Record
from offbandit.learning.problem import Constraint, LearningProblem
from offbandit.logs.batch import Batch
from offbandit.logs.costs import Costs
from offbandit.logs.log import Log
from offbandit.policies.base import Policy


def spending_records(log: Log, policy: Policy, problem: LearningProblem | None, alpha: float) -> list[Record]:
    """For the budget and each capacity, the mean usage in a row and its interval. Each interval stands alone."""
    constraints = [each for each in (problem.constraints if problem else ()) if each.kind != "guardrail"]
    if problem is None or not constraints:
        return []
    usages = np.array([each.usage[len(problem.outcomes) :] for each in constraints])
    summarise, columns = partial(_sums, policy, problem.costs, usages), policy.columns
    sums = log.by_unit(columns).fold(summarise, _merged, columns=columns, wide=True, stage="Spending")
    z = NormalDist().inv_cdf(1 - alpha / 2)
    return [_record(constraint, own, z) for constraint, own in zip(constraints, sums.T, strict=True)]


def _sums(policy: Policy, costs: Costs, usages: Floats, batch: Batch) -> Floats:
    """Over units of weight w and total usage u: Σw, Σu, Σw², Σwu and Σu²; then the range of a row's usage."""
    played, cost = policy.choose(batch), costs.table(batch.frame, batch.actions)
    units, unit = np.unique(batch.key, return_inverse=True)
    w, sums = total_by(unit, batch.row_weight, len(units)), []
    for table in (usage[0] * cost + usage[1:] for usage in usages):
        u = total_by(unit, batch.row_weight * played.average(table), len(units))
        sums.append([w.sum(), u.sum(), w @ w, w @ u, u @ u, table.min(), table.max()])
    return np.array(sums).T


def _merged(first: Floats, second: Floats) -> Floats:
    return np.vstack([first[:5] + second[:5], np.minimum(first[5], second[5]), np.maximum(first[6], second[6])])


def _record(constraint: Constraint, sums: Floats, z: float) -> Record:
    """The interval is Agresti and Coull's: the normal one, after adding z² / 2 units at each end of the range.

    So a policy that treats a handful of rows, or none, still gets an interval of the right width.
    """
    w, u, ww, wu, uu, least, most = sums.tolist()
    size, added, ends = ww / w, z * z / 2, np.array([least, most])
    centre = (u + added * size * ends.sum()) / (w + 2 * added * size)
    scatter = uu - 2 * centre * wu + centre**2 * ww + added * size**2 * np.square(ends - centre).sum()
    margin = z * np.sqrt(max(scatter, 0.0)) / (w + 2 * added * size)
    low, high = np.clip([min(centre - margin, u / w), max(centre + margin, u / w)], least, most).tolist()
    described = {"constraint": constraint.kind, "of": constraint.name, "is_share": constraint.is_share}
    return described | {"limit": constraint.limit, "value": u / w, "low": low, "high": high}
