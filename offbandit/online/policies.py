"""The policies of a run. Models are fitted on rows that the run then leaves out."""

from functools import partial
from typing import Any

import numpy as np

from offbandit.arrays import Bools
from offbandit.findings import Notice
from offbandit.learning.classes import Scope, parse_class
from offbandit.learning.scoring import Scorer
from offbandit.logs.batch import Batch
from offbandit.logs.log import Log
from offbandit.policies.base import Policy
from offbandit.policies.specs import parse_policies

TRAINING_SHARE = 0.2
TRAINING_ROWS = 100_000


def prepared(specs: Any, log: Log, seed: int, holds_out: bool = True) -> tuple[dict[str, Policy], Log, list[Notice]]:
    """The policies by name, and the part of the log that none of them was trained on."""
    share = min(TRAINING_SHARE, TRAINING_ROWS / log.rows) if holds_out else 1.0
    trained: list[Policy] = []

    def fit(model: Any, log: Log) -> Policy:
        policy_class = parse_class(model, Scope.of(log, seed))
        training = log.keep(partial(_trains, share, seed, True))
        rows = Batch.concat(training.fold(lambda batch: [batch], columns=policy_class.columns))
        trained.append(policy_class.fit(rows, Scorer(log.reward)(rows).scores))
        return trained[-1]

    policies, notices = parse_policies(specs, log, fit), []
    log.table([*log.roles.context, *(column for policy in policies.values() for column in policy.columns)])
    if trained and holds_out:
        log = log.keep(partial(_trains, share, seed, False))
        notices.append(Notice("training_rows", f"Models were fitted on {share:.0%} of the rows, which are left out."))
    for policy in policies.values() if holds_out else ():
        log, left_out = policy.unseen(log)
        notices += left_out
    return policies, log, notices


def _trains(share: float, seed: int, wanted: bool, batch: Batch) -> Bools:
    return np.asarray((batch.draw(seed, "training") < share) == wanted)
