"""The Qini curve of a ranking: what treating the rows in its order would gain over the control, at each budget.

    priorities.py   a score, or each action's estimated gain, puts the rows' steps in order
    totals.py       one pass sums the steps' doubly robust scores and costs, in bins of that order
    summary.py      those sums give the curve, its intervals, AUTOC and the peak

The mathematics is in stats/qini.py.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from offbandit.arrays import Floats
from offbandit.diagnostics import propensities
from offbandit.errors import InputError
from offbandit.evaluation.control import has_named_actions
from offbandit.evaluation.curve.priorities import ByGain, Priority
from offbandit.evaluation.curve.summary import Curve
from offbandit.evaluation.curve.totals import CurveScan
from offbandit.evaluation.models import shared_model
from offbandit.evaluation.settings import EvaluationSettings
from offbandit.findings import Record
from offbandit.logs.batch import Batch
from offbandit.logs.log import Log
from offbandit.logs.roles import unique
from offbandit.reward_models.crossfit import TRAINING_ROWS, model_columns

MAX_ACTIONS = 64  # the sums are kept for each action, in each bin and group of rows


class CurveFindings(NamedTuple):
    """What the reports draw, as `details["curve"]` and `facts["curve"]`."""

    records: list[Record]
    facts: Record


def gain_curve(
    log: Log, gains: Callable[[Batch], Floats], columns: Sequence[str], control: int, settings: EvaluationSettings
) -> CurveFindings:
    """The curve of the rule argmax τ − λ c, on rows that the gains τ were not fitted on.

    Args:
        log: the held-out rows. `can_have_curve` must hold.
        gains: gives (n, K) estimated gross gains in money, higher being better. Only differences within a row matter.
            It may travel to a cluster.
        columns: those that `gains` reads.
        control: the index of the action that gains are measured from.
        settings: for the confidence, the seed, the reward model and the columns that were already tested.
    """
    return curve_of(log, ByGain(gains, control, tuple(columns)), settings)


def can_have_curve(log: Log) -> bool:
    """Whether this kind of log has a control and a few treatments."""
    return has_named_actions(log) and 2 <= len(log.actions) <= MAX_ACTIONS


def require_curve(log: Log) -> None:
    """Raise unless `can_have_curve`."""
    if not can_have_curve(log):
        raise InputError(
            f"`curve` needs a log with a fixed set of 2 to {MAX_ACTIONS} single actions: not pages, real numbers or a "
            "large catalogue. Leave it out."
        )


def curve_of(log: Log, priority: Priority, settings: EvaluationSettings) -> CurveFindings:
    """The curve of any order of the steps. A sample sets the bins, and one pass fills them."""
    require_curve(log)
    suspects = [name for name in propensities.taken_for_context(log, priority.inputs) if name not in settings.cleared]
    columns = unique([*priority.columns, *(model_columns(log) if settings.needs_model(log) else ())])
    size = TRAINING_ROWS if settings.fits_model(log) else propensities.BALANCE_ROWS
    sample = log.sample(size, unique([*columns, *suspects]), settings.seed)
    audited = propensities.audit(log, sample, suspects)
    if changed := [name for name in audited.changed if name in priority.inputs]:
        raise InputError(propensities.describe_changed(changed))
    model = shared_model(log, sample, log.gross.name, settings) if settings.needs_model(log) else None
    scan = CurveScan.of(log, sample, priority, model)
    totals = log.by_unit(columns).fold(scan, columns=columns, wide=True, stage="Drawing the curve")
    curve = Curve(log, scan, totals, settings, trusted=not audited.notices)
    return CurveFindings(curve.records(), curve.facts())
