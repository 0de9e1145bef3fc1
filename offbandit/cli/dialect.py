"""The options that say how a text file is written."""

import click

OPTIONS = (
    click.option(
        "--input-format",
        metavar="NAME",
        help="csv, jsonl, parquet, arrow, vw-cb, vw-adf, vw-cats or dsjson. Default: from the file.",
    ),
    click.option("--encoding", metavar="NAME", help="Of text files. Default: utf-8."),
    click.option("--separator", metavar="CHAR", help="Between CSV fields, or the word tab. Default: from the file."),
    click.option("--no-quotes", is_flag=True, help='In this CSV file, " is an ordinary character.'),
    click.option("--skip-lines", type=int, metavar="N", help="The lines above a CSV header. Default: from the file."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark. Default: from the values."),
    click.option("--date-order", type=click.Choice(["dmy", "mdy"]), help="Of dates like 01/02/2024."),
    click.option(
        "--na", metavar="TEXT", multiple=True, help="Means missing, in place of NA, null and the like. Repeatable."
    ),
    click.option(
        "--action-id",
        metavar="FEATURE",
        help="What names an action in vw-adf and dsjson, or the word position. Default: its tag or its features.",
    ),
)
