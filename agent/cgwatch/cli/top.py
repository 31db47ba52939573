"""The options and the output of `top`."""

import sys
from collections.abc import Iterator, Sequence
from itertools import chain

import click

from cgwatch.api.common import entry_of, rounded
from cgwatch.api.top import TopDocument, TopRow
from cgwatch.app.site import Site
from cgwatch.app.span import When
from cgwatch.app.top import TopResult, follow_top, top
from cgwatch.cli.definition import command
from cgwatch.cli.options import duration_option, flag, option, output_option
from cgwatch.cli.printing import finish
from cgwatch.cli.sites import FLEET, NODE, span_options
from cgwatch.output.past import span_line
from cgwatch.output.terminal import print_json
from cgwatch.output.top import SORTS, print_top, sort_rows


@command(
    flag("--once", help="print one table and exit, as it does when piped"),
    duration_option(None, "how long to look (default: until you quit, or 5s for one table)"),
    *span_options(),
    option("--sort", type=click.Choice(SORTS), default="stall", help="the order of rows"),
    output_option(),
    node=NODE,
    cluster=FLEET,
    examples=(
        "cgwatch top",
        "cgwatch top --once --sort memory",
        "kubectl cgwatch top -n shop",
        "kubectl cgwatch top node/node-a --sort memory",
    ),
)
def run(site: Site, when: When, once: bool, sort: str, output: str) -> int:
    if once or when.is_past or output != "table" or not sys.stdout.isatty():
        result = top(site, when)
    else:
        updates = follow_top(site, when)
        result = next(updates)
        if result.is_live:
            return finish(_show_live(result, updates, sort))
    rows = sort_rows(result.rows, sort)
    if output == "json":
        print_json(entry_of(TopDocument, result.covered, containers=list(map(rounded, rows))))
    elif result.documents:
        print_top(rows, result.documents, sort, bool(result.pasts))
    if result.pasts and output == "table":
        print(f"{span_line(result.pasts)} STALL and CPU are means; HISTORY and MEMORY are peaks.", file=sys.stderr)
    return finish(result)


def _show_live(latest: TopResult, updates: Iterator[TopResult], sort: str) -> TopResult:
    from cgwatch.output.top_live import show_live

    def tables() -> Iterator[tuple[Sequence[TopRow], Sequence[str]]]:
        nonlocal latest
        for each in chain([latest], updates):
            latest, silent = each, ", ".join(silence.node for silence in each.silences)
            yield each.rows, [silent and f"no answer from {silent}", *(doubt.why for doubt in each.doubts[:1])]

    show_live(tables(), sort)
    return latest
