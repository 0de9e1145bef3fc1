"""The facts about a log that every command reports."""

from collections.abc import Mapping

import numpy as np

from offbandit.errors import without_secrets
from offbandit.findings import Record
from offbandit.logs.actions import Cells, Positions
from offbandit.logs.costs import Pricing
from offbandit.logs.log import Log


def describe(log: Log) -> Record:
    """The log's name, roles, actions and outcomes, as keys of the JSON output."""
    roles, actions = log.roles, log.actions
    return {
        "log": without_secrets(log.source.name),
        "roles": {name: _short(value) for name, value in roles.stated().items()},
        "actions": len(actions),  # of a large catalogue, the most candidates in a row
        "metrics": {
            name: "min" if outcome.lower_is_better else "max" for name, outcome in log.profile.outcomes.items()
        },
        **({"net": _net(log.pricing)} if log.pricing else {}),
        "per": "page" if roles.click_model else "slot" if roles.position else "row",
        "click_model": roles.click_model,
        "unit": log.unit,
        "features": list(roles.features),
        "large_catalogue": isinstance(actions, Positions),
        "candidates": [] if roles.features else roles.candidates(log.columns),
        "bandwidth": actions.bandwidth if isinstance(actions, Cells) else None,
        "lipschitz": roles.lipschitz,
        **log.source.facts,
    }


def _net(pricing: Pricing) -> Record:
    """What the net is made of."""
    return {"gross": pricing.gross, "value": pricing.costs.value, "cost": pricing.cost, "sign": pricing.sign}


def _short(value: object) -> object:
    """A short name in place of a model's predictions, which are raw rows that no report should hold."""
    if isinstance(shape := getattr(value, "shape", None), tuple):
        return f"{'array' if isinstance(value, np.ndarray) else type(value).__name__} {shape}"
    if hasattr(value, "scorer"):
        return str(value)
    return type(value).__name__ if isinstance(value, Mapping | list) or hasattr(value, "collect") else value
