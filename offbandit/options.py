"""Every option that says how to read a log, each declared once.

A field here gives the attribute of `Roles` or `Dialect`, the flag with its help and completion, the check of its
value, what a converted log may store, and the typed keyword. To add one, add a field, then run
`python -m tests.api.generate_keywords`, which writes the keywords out for type checkers.

This module imports no other library, so that the command line's help appears at once.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from enum import Enum, auto
from functools import cache
from typing import Annotated, Any, get_args

from offbandit.errors import InputError, listing

DERIVED_PROPENSITIES = ("uniform", "shares", "estimate")
CLICK_MODELS = ("independent", "position", "cascade", "additive")
FORMATS = ("csv", "jsonl", "parquet", "arrow", "xlsx", "vw-cb", "vw-eval", "vw-adf", "vw-cats", "dsjson")
LARGEST_NUMBER = 1e100  # its cube is still a finite float, so sums of squares and of products cannot overflow
SMALLEST_NUMBER = 1e-300  # its reciprocal is still a finite float


class Takes(Enum):
    """The kind of value that an option takes."""

    COLUMN = auto()  # a column's name, with no default and no other meaning
    TEXT = auto()
    NAMES = auto()  # several, in a list or joined by commas
    LABELS = auto()  # the same, but they may be numbers
    TEXTS = auto()  # several; on the command line, the flag is repeated
    NUMBER = auto()
    AMOUNT = auto()  # a number, or a column of them
    COSTS = auto()  # text such as A=1,B=2; in Python also a dict
    COUNT = auto()
    RANGE = auto()  # two numbers, the lower first
    SWITCH = auto()
    MODEL = auto()  # a spec; in Python also an object or an array
    SCORING = auto()  # text; in Python also what `greedy` or `softmax` gives
    TABLE = auto()  # paths; in Python anything that a log may be
    DURATION = auto()
    TIME = auto()


@dataclass(frozen=True)
class Option:
    """What the rest of the package needs to know about one option."""

    takes: Takes
    metavar: str | None
    help: str
    suggest: tuple[str, ...] = ()  # offered by shell completion, beside any other value
    choices: tuple[str, ...] = ()  # the only values allowed
    limits: tuple[float, float] = (-math.inf, math.inf)  # of a number, both included
    stored: bool = True  # a converted log keeps this role
    simulated: bool = False  # this role also applies to a table that `simulate` plays


@dataclass(frozen=True, eq=False)
class RoleOptions:
    """What each column of a log means, and the facts that the user declares about it."""

    action: Annotated[str | None, Option(Takes.TEXT, "COL", "What was chosen. Default: action or a.")] = None
    reward: Annotated[str | None, Option(Takes.TEXT, "COL", "What it earned. Default: reward or r.")] = None
    cost: Annotated[str | None, Option(Takes.TEXT, "COL", "In place of `reward`: lower is better.")] = None
    propensity: Annotated[
        str | None,
        Option(
            Takes.TEXT,
            "COL",
            "The chance with which it was chosen. Default: propensity or p. Or uniform, shares, estimate, sql:EXPR.",
            suggest=(*DERIVED_PROPENSITIES, "sql:"),
        ),
    ] = None
    metrics: Annotated[tuple[str, ...], Option(Takes.TEXTS, "COL[:min]", "Another outcome to report.")] = ()
    reward_value: Annotated[
        float | str | None,
        Option(Takes.AMOUNT, "V", "What one unit of the reward is worth: a number, or a column. Default: 1."),
    ] = None
    action_cost: Annotated[
        str | None,
        Option(
            Takes.COSTS,
            "A=0.15,B=1",
            "What each action costs, by default 0. Or columns:PREFIX. The verdict is then on the net.",
            suggest=("columns:",),
        ),
    ] = None
    features: Annotated[
        tuple[str, ...],
        Option(
            Takes.NAMES,
            "A,B,x*",
            "The context: only columns known before the action. Default: context or x.",
            simulated=True,
        ),
    ] = ()
    categorical: Annotated[
        tuple[str, ...], Option(Takes.NAMES, "A,B", "Features whose numbers are names.", simulated=True)
    ] = ()
    actions: Annotated[
        tuple[Any, ...], Option(Takes.LABELS, "A,B", "Actions that were possible, beyond those that the log shows.")
    ] = ()
    where: Annotated[
        str | None, Option(Takes.TEXT, "EXPR", "Use only these rows, chosen in SQL by context or time.", simulated=True)
    ] = None
    missing_reward: Annotated[
        float | None,
        Option(
            Takes.NUMBER,
            "V",
            "Fill missing rewards with V, and count them.",
            limits=(-LARGEST_NUMBER, LARGEST_NUMBER),
            simulated=True,
        ),
    ] = None
    drop_invalid: Annotated[bool, Option(Takes.SWITCH, None, "Drop invalid rows, and count them.", simulated=True)] = (
        False
    )
    model: Annotated[
        Any,
        Option(
            Takes.MODEL,
            "SPEC",
            "The reward model: boosting (default), linear, forest, mean, columns:PREFIX or python:MODULE:OBJECT.",
            suggest=("boosting", "linear", "forest", "mean", "columns:", "python:"),
            stored=False,  # it can name code to load, and opening a file must never run code
        ),
    ] = None
    rewards: Annotated[
        str | None, Option(Takes.TEXT, "PREFIX", "Full information: a reward column for each action.", simulated=True)
    ] = None
    logging: Annotated[
        Any,
        Option(
            Takes.SCORING,
            "PREFIX",
            "A column with the logging policy's probability of each action. Or greedy:SCORE or softmax:SCORE.",
            suggest=("greedy:", "softmax:"),
        ),
    ] = None
    min_propensity: Annotated[
        float | None,
        Option(Takes.NUMBER, "P", "The logging policy gave every action at least P.", limits=(SMALLEST_NUMBER, 1)),
    ] = None
    max_weight: Annotated[
        float | None,
        Option(Takes.NUMBER, "W", "No policy's probability is over W times the propensity.", limits=(1, math.inf)),
    ] = None
    max_rate: Annotated[
        float | None, Option(Takes.NUMBER, "M", "No action earns over M on average in any context.")
    ] = None
    reward_range: Annotated[
        tuple[float, float] | None, Option(Takes.RANGE, "LO HI", "The rewards that are possible.", simulated=True)
    ] = None
    id: Annotated[str | None, Option(Takes.COLUMN, "COL", "The row key, which no two rows may share.")] = None
    time: Annotated[str | None, Option(Takes.COLUMN, "COL", "The order of the rows.")] = None
    unit: Annotated[
        str | None,
        Option(
            Takes.COLUMN,
            "COL",
            "The user whose rows are not independent, or none. Default: a column that keeps one action.",
        ),
    ] = None
    strata: Annotated[str | None, Option(Takes.COLUMN, "COL", "The groups within which a trial was randomised.")] = None
    logger: Annotated[
        str | None,
        Option(
            Takes.COLUMN,
            "COL",
            "The version, day or batch of the logging policy. Contexts and rewards must be alike across them.",
        ),
    ] = None
    available: Annotated[
        str | None,
        Option(Takes.COLUMN, "COL", "The list of actions on offer, as ids or structs. Or a pattern: 'item*'."),
    ] = None
    items: Annotated[Any, Option(Takes.TABLE, "FILE", "A table with the features of each action.", simulated=True)] = (
        None
    )
    action_id: Annotated[
        str | None,
        Option(
            Takes.TEXT,
            "FIELD",
            "What names an action among the candidates or items. In VW's formats also position.",
            simulated=True,
        ),
    ] = None
    action_features: Annotated[
        tuple[str, ...],
        Option(
            Takes.NAMES,
            "A,B,x*",
            "Fields of the candidates or items that models read. Default: those of `items`.",
            simulated=True,
        ),
    ] = ()
    position: Annotated[str | None, Option(Takes.COLUMN, "COL", "The display slot.")] = None
    click_model: Annotated[
        str | None,
        Option(
            Takes.TEXT,
            "NAME",
            f"For pages, what a slot's reward depends on: {', '.join(CLICK_MODELS)}.",
            choices=CLICK_MODELS,
        ),
    ] = None
    position_bias: Annotated[
        tuple[Any, ...],
        Option(Takes.LABELS, "1,0.6,0.4", "Each slot's chance of being seen. Or estimate.", suggest=("estimate",)),
    ] = ()
    sample_weight: Annotated[str | None, Option(Takes.COLUMN, "COL", "How many rows a downsampled row stands for.")] = (
        None
    )
    action_range: Annotated[
        tuple[float, float] | None, Option(Takes.RANGE, "LO HI", "The action is a real number.")
    ] = None
    bandwidth: Annotated[
        float | None,
        Option(
            Takes.NUMBER,
            "H",
            "The radius around a named number. Default: from the data.",
            limits=(SMALLEST_NUMBER, math.inf),
        ),
    ] = None
    lipschitz: Annotated[
        float | None,
        Option(Takes.NUMBER, "L", "The most that the mean reward changes per unit of action.", limits=(0, math.inf)),
    ] = None
    allow_unseen: Annotated[
        bool,
        Option(
            Takes.SWITCH,
            None,
            "Go on though a learned policy meets far more unseen values than in training.",
            stored=False,  # it is about a policy, and not about the log
        ),
    ] = False


@dataclass(frozen=True)
class ReadingOptions:
    """How a text file is written, where the file itself cannot say."""

    input_format: Annotated[
        str | None, Option(Takes.TEXT, "NAME", f"{', '.join(FORMATS)}. Default: from the file.", choices=FORMATS)
    ] = None
    encoding: Annotated[str | None, Option(Takes.TEXT, "NAME", "Of text files. Default: utf-8.")] = None
    separator: Annotated[
        str | None, Option(Takes.TEXT, "CHAR", "Between CSV fields, or the word tab. Default: from the file.")
    ] = None
    no_quotes: Annotated[bool, Option(Takes.SWITCH, None, 'In this CSV file, " is an ordinary character.')] = False
    skip_lines: Annotated[
        int | None, Option(Takes.COUNT, "N", "The lines above a CSV header. Default: from the file.")
    ] = None
    decimal: Annotated[
        str | None, Option(Takes.TEXT, "[.|,]", "The decimal mark. Default: from the values.", choices=(".", ","))
    ] = None
    date_order: Annotated[
        str | None, Option(Takes.TEXT, "[dmy|mdy]", "Of dates like 01/02/2024.", choices=("dmy", "mdy"))
    ] = None
    na: Annotated[
        tuple[str, ...], Option(Takes.TEXTS, "TEXT", "Means missing, in place of NA, null and the like.")
    ] = ()
    timezone: Annotated[
        str | None,
        Option(Takes.TEXT, "ZONE", "The clock on which to read times that have an offset, such as Europe/Paris."),
    ] = None
    sheet: Annotated[str | None, Option(Takes.TEXT, "NAME", "Of a workbook. Default: its only one.")] = None


@dataclass(frozen=True)
class EventOptions:
    """A second log that holds the rewards, and how its events are matched to the decisions."""

    events: Annotated[
        Any,
        Option(
            Takes.TABLE,
            "FILE",
            "A log of events. A reward is then any:CONDITION, count:CONDITION, sum:EXPR, max:EXPR or first:EXPR.",
        ),
    ] = None
    event_key: Annotated[
        tuple[str, ...], Option(Takes.NAMES, "COL", "What an event shares with its decision. Default: `id`.")
    ] = ()
    event_time: Annotated[str | None, Option(Takes.TEXT, "COL", "When an event came. Default: the name of `time`.")] = (
        None
    )
    event_id: Annotated[
        str | None, Option(Takes.TEXT, "COL", "Events that share it count once. Default: event_id. Or none.")
    ] = None
    window: Annotated[Any, Option(Takes.DURATION, "7d", "How long after its decision an event counts.")] = None
    until: Annotated[
        Any, Option(Takes.TIME, "TIME", "Up to when the events are complete. Default: the latest time seen.")
    ] = None


@cache
def declared(options: type[Any]) -> dict[str, Option]:
    """Each field's declaration, by the field's name, in order."""
    return {field.name: get_args(field.type)[1] for field in fields(options)}


ROLES = declared(RoleOptions)
READING = declared(ReadingOptions)
EVENTS = declared(EventOptions)


def roles_taking(*kinds: Takes) -> tuple[str, ...]:
    """The names of the roles that take one of these kinds of value."""
    return tuple(name for name, option in ROLES.items() if option.takes in kinds)


def require_known(given: Iterable[str], known: Iterable[str], taker: str) -> None:
    """Refuse a keyword that `taker` does not know, and name the nearest one that it does.

    >>> require_known(["rewrad"], ROLES, "A log")
    Traceback (most recent call last):
    offbandit.errors.InputError: Unknown option rewrad. Did you mean `reward`?
    """
    known = list(known)
    for name in given:
        if name not in known:
            from difflib import get_close_matches

            nearest = get_close_matches(name, known, 1)
            hint = f"Did you mean `{nearest[0]}`?" if nearest else f"{taker} takes: {listing(known, len(known))}."
            raise InputError(f"Unknown option {name}. {hint}")
