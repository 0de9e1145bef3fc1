"""The commands. Each passes its options to the function of the same name, which is imported only when it is called."""

from typing import Any

import click

import offbandit
from offbandit.cli import options
from offbandit.cli.output import BAD_INPUT, emit


@click.command()
@options.logs
@options.policies
@click.option("--baseline", metavar="NAME", help="The policy to compare with. Default: logged.")
@options.estimation
@click.option(
    "--require", metavar="RULE", multiple=True, help="Exit 1 unless shown: better, 'latency<=+2%'. Repeatable."
)
@click.option("--looks", type=int, default=1, metavar="N", help="The most runs on this log as it grows. Default: 1.")
@click.option(
    "--effect", type=float, metavar="SIZE", help="The lift to plan the rows needed for. Default: the estimate."
)
@click.option(
    "--curve",
    metavar="COL",
    help="Draw the gain at each budget from ranking rows by this score, or by the columns COL + each action.",
)
@options.control
@options.allow_unseen
@options.roles
@options.output
@options.report
def evaluate(log: tuple[str, ...], style: str, report: str | None, **given: Any) -> int:
    """Tell whether other policies would have beaten the one that wrote LOG, and how sure that is.

    LOG is a file, folder or glob. With no --policy, the uniform policy and each constant action are tried.

    \b
    Example:
      offbandit evaluate example:newsletter --policy new=column:proposed --by device --require better
    """
    result = emit(lambda: offbandit.evaluate(log, **given), style, report)
    return 0 if result.passed else 1


@click.command()
@options.logs
@click.option(
    "--class",
    "classes",
    cls=options.RegistryOption,
    registry="classes",
    metavar="CLASS",
    multiple=True,
    help="Or python:MODULE:OBJECT. Settings follow a colon: tree:depth=2,bins=32 or table:by=A+B. Default: auto. "
    "Repeat it to choose among several.",
)
@click.option("--policy", "policies", metavar="[NAME=]SPEC", multiple=True, help="A member of finite. Repeatable.")
@click.option(
    "--objective",
    type=click.Choice(["dr", "ips"]),
    default="dr",
    help="The scores to maximise. Default: dr.",
)
@click.option("--holdout", type=float, default=0.3, metavar="SHARE", help="The rows kept to value it. Default: 0.3.")
@click.option("--refit", is_flag=True, help="Once it is valued, fit the policy again on all rows, and keep that one.")
@click.option("--budget", metavar="COST|20%", help="The most to spend on a row on average; or the share to treat.")
@click.option(
    "--capacity", metavar="A=10%", multiple=True, help="The greatest share of rows for an action. Repeatable."
)
@options.control
@click.option(
    "--require",
    metavar="RULE",
    multiple=True,
    help="Learn under it, and exit 1 unless shown: 'latency<=+2%'. Repeatable.",
)
@click.option("--max-rows", type=int, metavar="N", help="The most rows that a model is fitted on. Default: 200000.")
@click.option("-o", "--output", type=click.Path(), metavar="POLICY", help="Write a file for evaluate and predict.")
@click.option("--sql", type=click.Path(), metavar="FILE", help="Write a tree or table as a SQL expression.")
@click.option("--baseline", metavar="SPEC", help="The policy to compare with. Default: logged.")
@options.estimation
@options.allow_unseen
@options.roles
@options.output
@options.report
def learn(log: tuple[str, ...], style: str, report: str | None, **given: Any) -> int:
    """Find the best policy for LOG, and tell what it is worth on rows that it never saw.

    \b
    Example:
      offbandit learn example:newsletter --features age,device,days_idle --class tree -o mail.policy
    """
    return 0 if emit(lambda: offbandit.learn(log, **given), style, report).passed else 1


@click.command()
@click.argument("policy", type=click.Path(readable=False))
@click.argument("table", nargs=-1, required=True, type=click.Path(readable=False, allow_dash=True))
@click.option(
    "-o", "--output", type=click.Path(), required=True, metavar="OUT", help="A .csv, .tsv, .jsonl or .parquet file."
)
@click.option("--epsilon", type=float, default=0.0, metavar="E", help="Explore uniformly on this share of the rows.")
@click.option("--id", metavar="COL", help="The row key, copied to OUT.")
@click.option(
    "--scores", is_flag=True, help="Also write each action's estimated gain, and a priority to rank the rows by."
)
@options.from_declaration("features")
@options.from_declaration("actions")
@click.option("--available", metavar="COL", help="The list of actions on offer. Default: as in learning.")
@options.from_declaration("items")
@options.from_declaration("action_id")
@click.option("--cost", metavar="NAME", help="For a model of effects: its outcome is a cost, so lower is better.")
@click.option("--reward-value", metavar="V", help="For a model of effects: as in evaluate.")
@click.option("--action-cost", metavar="A=0.15,B=1", help="For a model of effects: as in evaluate.")
@options.allow_unseen
@options.reading
@click.option("--seed", type=click.IntRange(min=0), metavar="N", help="Repeats earlier draws. Default: fresh ones.")
@options.style
def predict(policy: str, table: tuple[str, ...], output: str, style: str, **given: Any) -> None:
    """Write the action that POLICY plays on each row of TABLE, and its propensity, in TABLE's order.

    POLICY is a file written by learn, or any spec that evaluate takes except logged and probability:COL. With
    --epsilon the next log can be evaluated too. List every action in --actions if POLICY does not know them all.

    \b
    Example:
      offbandit learn example:newsletter --features age,days_idle --class tree -o mail.policy
      offbandit predict mail.policy example:newsletter --id id --epsilon 0.1 -o actions.csv
    """
    emit(lambda: offbandit.predict(policy, table, output, **given), style)


@click.command()
@options.logs
@options.algorithms
@options.policies
@click.option(
    "--method",
    metavar="NAME",
    shell_complete=options.suggest("auto", "exact", "dr", "model"),
    help="auto (default), which is exact or nearly so; exact; dr, for more rounds with some bias; or model, for any "
    "horizon on trust in a reward model.",
)
@click.option("--horizon", type=int, metavar="N", help="The rounds to compare at. Default: what the log can give.")
@options.update_every
@options.delay
@options.warm_start
@click.option(
    "-o", "--output", type=click.Path(), metavar="FILE", help="Save the recommended algorithm, to run it live."
)
@click.option("--seeds", type=int, default=10, metavar="N", help="Runs of each algorithm. Default: 10.")
@options.confidence
@options.allow_unseen
@options.roles
@options.output
@options.report
def replay(log: tuple[str, ...], style: str, report: str | None, **given: Any) -> None:
    """Rank online algorithms by what they would have earned live, where LOG was written.

    LOG is a file, folder or glob. With no --algorithm, the usual ones for this kind of log run. Each --policy is an
    expert for exp4, and a candidate for the best fixed policy.

    \b
    Example:
      offbandit replay example:newsletter --features age,days_idle,device --time sent
    """
    emit(lambda: offbandit.replay(log, **given), style, report)


@click.command()
@click.argument("environment", metavar="ENV", shell_complete=options.suggest(registry="environments"))
@options.algorithms
@options.policies
@click.option(
    "--against",
    metavar="CLASS",
    shell_complete=options.suggest("all", "constant", "table:by=", "finite"),
    help="The class whose best policy sets the standard: all, constant, table:by=COL or finite. Default: ENV's own.",
)
@click.option("--rounds", type=int, metavar="N", help="Default: 10,000, or each row of a table once.")
@options.update_every
@options.delay
@options.warm_start
@click.option("--seeds", type=int, default=20, metavar="N", help="Runs of each algorithm. Default: 20.")
@options.confidence
@click.option(
    "--log", type=click.Path(dir_okay=False), metavar="OUT.parquet", help="Write one run, with its propensities."
)
@click.option("--label", metavar="COL", help="In a table: the action that pays 1, where the others pay 0.")
@options.table_roles
@options.output
@options.report
def simulate(environment: str, style: str, report: str | None, **given: Any) -> None:
    """Run online algorithms in a known world, and show their regret beside the bounds proved for them.

    ENV is contexts, linear, experts, drifting, adversarial, lipschitz or needle, with any settings after a colon; or a
    table with --label or --rewards.

    \b
    Example:
      offbandit simulate contexts:contexts=8,gap=0.1 --algorithm ucb1:by=context --algorithm exp4 --rounds 50000
    """
    emit(lambda: offbandit.simulate(environment, **given), style, report)


@click.command()
@options.logs
@options.roles
@options.output
@options.report
def check(log: tuple[str, ...], style: str, report: str | None, **given: Any) -> int:
    """Tell what is in LOG and whether it can be trusted.

    Lists the roles, the actions and their propensities, every invalid value with its location, the columns that
    the action changed, and drift over --time. Exits 2 if the log is unusable.

    \b
    Example:
      offbandit check example:newsletter
    """
    result = emit(lambda: offbandit.check(log, **given), style, report)
    if result.passed:
        return 0
    click.echo(f"Error: {result.facts['summary']}", err=True)
    return BAD_INPUT


@click.command()
@options.logs
@click.option("-o", "--output", required=True, type=click.Path(), metavar="OUT.parquet", help="The file to write.")
@options.metrics
@options.roles
@options.output
def convert(log: tuple[str, ...], output: str, style: str, **given: Any) -> None:
    """Write LOG as one Parquet file that stores its roles, so that later calls need no options.

    \b
    Example:
      offbandit convert example:trial -o trial.parquet --action treatment --cost days --propensity uniform
    """
    emit(lambda: offbandit.convert(log, output, **given), style)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes a shell complete commands and options.

    \b
    Example, for ~/.bashrc:
      eval "$(offbandit completion bash)"
    """
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer is not None
    click.echo(completer(context.find_root().command, {}, "offbandit", "_OFFBANDIT_COMPLETE").source())


COMMANDS = {
    str(command.name): command for command in (evaluate, learn, predict, replay, simulate, check, convert, completion)
}
