"""`offbandit convert`."""

from typing import Any

import click

import offbandit
from offbandit.cli import options
from offbandit.cli.output import emit


@click.command()
@options.logs
@click.option("-o", "--output", required=True, type=click.Path(), metavar="OUT.parquet", help="The file to write.")
@click.option("--metric", "metrics", metavar="COL[:min]", multiple=True, help="Another outcome. Repeatable.")
@options.roles
@options.output
def convert(log: tuple[str, ...], output: str, style: str, **given: Any) -> None:
    """Write LOG as one Parquet file that stores its roles, so that later calls need no options.

    \b
    Example:
      offbandit convert example:trial -o trial.parquet --action treatment --cost days --propensity uniform
    """
    emit(lambda: offbandit.convert(log, output, **given), style)
