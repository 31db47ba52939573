"""The options and the output of `schema`."""

import click

from cgwatch.api.schema import DOCUMENTS, schema_of
from cgwatch.cli.definition import command
from cgwatch.output.terminal import print_json


@command(
    click.Argument(["name"], type=click.Choice(list(DOCUMENTS)), metavar="COMMAND"),
    examples=("cgwatch schema check", "kubectl cgwatch schema top"),
)
def run(name: str) -> None:
    """It covers what either program prints, and errors too."""
    print_json(schema_of(name))
