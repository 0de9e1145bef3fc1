"""The options that commands share. Roles and reading options are made from `offbandit.options`."""

import re
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from typing import Any, TypeVar

import click

from offbandit.options import EVENTS, READING, ROLES, Option, Takes
from offbandit.spelling import Flag

Command = TypeVar("Command", bound=Callable[..., Any])
Decorator = Callable[[Any], Any]

# Where each list of names is kept. A registry is imported only when its help or completion is asked for.
REGISTRIES = {
    "estimators": ("offbandit.estimators", "ESTIMATORS"),
    "intervals": ("offbandit.stats.intervals", "METHODS"),
    "classes": ("offbandit.learning.classes", "CLASSES"),
    "algorithms": ("offbandit.online.registry", "BUILT_IN"),
    "environments": ("offbandit.online.simulation.builtin", "SETTINGS"),
}


def members(registry: str) -> list[str]:
    """The names in one of `REGISTRIES`."""
    module, name = REGISTRIES[registry]
    return list(getattr(import_module(module), name))


def suggest(*words: str, registry: str | None = None) -> Callable[..., list[str]]:
    """Shell completion for an option that also takes other values."""

    def complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        return [word for word in (*(members(registry) if registry else ()), *words) if word.startswith(typed)]

    return complete


class RegistryOption(click.Option):
    """An option that names a member of a registry. Its help starts with the members' names."""

    def __init__(self, *arguments: Any, registry: str, **settings: Any) -> None:
        super().__init__(*arguments, shell_complete=suggest(registry=registry), **settings)
        self.registry = registry

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        record = super().get_help_record(ctx)
        return record and (record[0], f"{', '.join(members(self.registry))}. {record[1]}")


def together(*decorators: Decorator) -> Callable[[Command], Command]:
    """One decorator that adds these options, in this order."""

    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def from_declaration(keyword: str) -> Decorator:
    """The flag of a role or a reading option."""
    option = (ROLES | READING | EVENTS)[keyword]
    text = re.sub(r"`(\w+)`", lambda named: _flag_name(named[1]), option.help)
    text += " Repeatable." if option.takes in (Takes.TEXTS, Takes.TABLE) else ""
    return click.option(_flag_name(keyword), keyword, metavar=option.metavar, help=text, **_parsing(option))


def flags_of(commands: Iterable[click.Command]) -> dict[str, Flag]:
    """For each keyword that a message may name, how it is typed on the command line."""
    flags = {"to_json()": Flag("--format json"), "to_csv()": Flag("--format csv")}
    for parameter in (parameter for command in commands for parameter in command.params):
        if isinstance(parameter, click.Option) and parameter.name and parameter.name != "style":
            flags[parameter.name] = Flag(
                parameter.opts[0],
                "words" if parameter.nargs > 1 else "commas" if parameter.callback is _split else "repeated",
            )
    return flags


def _flag_name(keyword: str) -> str:
    return "--metric" if keyword == "metrics" else "--" + keyword.replace("_", "-")


def _parsing(option: Option) -> dict[str, Any]:
    """How click is to read the option's value."""
    by_kind: dict[Takes, dict[str, Any]] = {
        Takes.NAMES: {"multiple": True, "callback": _split},
        Takes.LABELS: {"multiple": True, "callback": _split},
        Takes.TEXTS: {"multiple": True},
        Takes.TABLE: {"multiple": True, "type": click.Path(readable=False, allow_dash=True)},
        Takes.NUMBER: {"type": float},
        Takes.COSTS: {"multiple": True, "callback": _joined},
        Takes.COUNT: {"type": int},
        Takes.RANGE: {"type": (float, float)},
        Takes.SWITCH: {"is_flag": True},
    }
    words = (*option.choices, *option.suggest)
    return by_kind.get(option.takes, {}) | ({"shell_complete": suggest(*words)} if words else {})


def _split(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",") if part.strip()]


def _joined(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> str | None:
    return ",".join(values) if values else None


logs = click.argument("log", nargs=-1, required=True, type=click.Path(readable=False, allow_dash=True))

scheduler = click.option("--scheduler", metavar="ADDRESS", help="Spread the work over this Dask cluster.")

reading = together(*map(from_declaration, READING))

# Two roles mean nothing to some commands, so each command that has a use for them adds them itself.
roles = together(
    *(from_declaration(name) for name in ROLES if name not in ("metrics", "allow_unseen")),
    *map(from_declaration, EVENTS),
    reading,
    scheduler,
)
metrics = from_declaration("metrics")
allow_unseen = from_declaration("allow_unseen")

table_roles = together(*(from_declaration(name) for name in ROLES if ROLES[name].simulated), reading, scheduler)

policies = click.option(
    "--policy",
    "policies",
    metavar="[NAME=]SPEC",
    multiple=True,
    shell_complete=suggest(
        "logged", "uniform", "constant:", "column:", "columns:", "probability:", "sql:", "table:", "greedy:", "softmax:"
    ),
    help="logged, uniform, constant:ACTION, column:COL, probability:COL, columns:PREFIX, sql:EXPR, table:FILE, "
    "greedy:SCORE, softmax:SCORE, python:MODULE:OBJECT, pickle:FILE, or a policy file. "
    "column:m* names several. Repeatable.",
)

algorithms = click.option(
    "--algorithm",
    "algorithms",
    cls=RegistryOption,
    registry="algorithms",
    metavar="ALGO",
    multiple=True,
    help="Or python:MODULE:CLASS. Settings follow a colon, and a list of numbers is a sweep: linucb:alpha=0.1+0.5. "
    "Repeatable.",
)

update_every = click.option(
    "--update-every", metavar="N", help="Update in batches of N rounds. In replay with --time, a duration such as 1h."
)

delay = click.option(
    "--delay", metavar="N", help="A reward arrives N rounds late. In replay with --time, a duration such as 30m."
)

warm_start = click.option("--warm-start", metavar="LOG", type=click.Path(), help="An earlier log to learn from first.")

confidence = click.option("--confidence", type=float, default=0.95, metavar="C", help="Of intervals. Default: 0.95.")

control = click.option(
    "--control", metavar="ACTION", help="What gains are measured from. Default: one named like none, or the free one."
)

estimation = together(
    click.option(
        "--estimator",
        cls=RegistryOption,
        registry="estimators",
        metavar="NAME",
        multiple=True,
        help="Settings follow a colon: clipped:lambda=10. Default: auto, which is sndr if the features narrow the "
        "intervals, or else snips. Repeatable.",
    ),
    click.option(
        "--interval",
        cls=RegistryOption,
        registry="intervals",
        metavar="NAME",
        default="el",
        help="Default: el. With pooled, what is likely decides. Use anytime to check a growing log without end.",
    ),
    confidence,
    click.option(
        "--metric",
        metavar="COL[:min]",
        multiple=True,
        help="Another outcome; with --events also NAME=sum:EXPR. Repeatable.",
    ),
    click.option("--by", metavar="COL", multiple=True, help="Also report each segment of this column. Repeatable."),
)

style = click.option(
    "--format", "style", type=click.Choice(["table", "json", "csv"]), default="table", help="Of stdout."
)

output = together(
    click.option(
        "--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Of all random choices. Default: 0."
    ),
    style,
)

report = click.option("--report", type=click.Path(dir_okay=False), metavar="FILE.html", help="Also write a report.")
