"""The options that say how a text file is written."""

import click

OPTIONS = (click.option("--encoding", metavar="NAME", help="Of text files. Default: utf-8."),)
