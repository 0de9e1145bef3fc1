"""The control: the action that gains are measured from."""

import re
from typing import Any

from offbandit.errors import InputError, listing
from offbandit.logs.actions import UNKNOWN, Cells, Positions
from offbandit.logs.log import Log

_OBVIOUS = re.compile(
    r"(control|ctrl|hold[ _-]?out)([ _-]?(group|arm))?|none|nothing|placebo|untreated|false|0(\.0+)?|no([ _-]+[a-z].*)?"
)


def control_of(log: Log, given: Any = None) -> int:
    """The index of the action that was given as the control, or else of the default one. Raises if there is none."""
    if (control := find_control(log, given)) is None:
        raise InputError(
            "No action is clearly the control, from which gains are measured. Give `control` one of: "
            f"{listing(log.actions.labels, 30)}."
        )
    return control


def find_control(log: Log, given: Any = None) -> int | None:
    """`control_of`, with None where no control is given and the log has no default.

    The default is the one action with a name such as control, none, "no e-mail" or 0. Where costs are stated, the only
    free action comes before a name that has a cost.
    """
    actions = log.actions
    if not has_named_actions(log):
        if given is not None:
            raise InputError("`control` needs a fixed set of single actions: not pages, numbers or a large catalogue.")
        return None
    if given is not None:
        if (code := actions.code(given)) == UNKNOWN:
            raise InputError(
                f"`control={given!r}` is no action of this log. Give one of: {listing(actions.labels, 30)}."
            )
        return code
    named = {code for code, label in enumerate(actions.labels) if _OBVIOUS.fullmatch(str(label).strip().lower())}
    free = set(range(len(actions)))
    if costs := log.costs:
        free -= {actions.code(label) for label in costs.labels if costs.fixed.get(label) != 0}
    return next((each.pop() for each in (named & free, free, named) if len(each) == 1), None)


def has_named_actions(log: Log) -> bool:
    """Whether each row takes one of a fixed set of actions, so that one of them can be the control."""
    return not (log.roles.click_model or isinstance(log.actions, Cells | Positions))
