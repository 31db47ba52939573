"""The options and the output of `advise`."""

from cgwatch.app.advise import advise
from cgwatch.app.site import Site
from cgwatch.app.span import When
from cgwatch.cli.definition import command
from cgwatch.cli.options import (
    duration_option,
    output_option,
)
from cgwatch.cli.printing import finish
from cgwatch.cli.sites import FLEET, NODE, span_options
from cgwatch.output.advice import print_advice
from cgwatch.output.reach import reach_line


@command(
    duration_option("10s", "how long to look"),
    *span_options(),
    output_option("csv"),
    node=NODE,
    cluster=FLEET,
    examples=(
        "cgwatch advise -n shop",
        "cgwatch advise --since 1h -o csv",
        "kubectl cgwatch advise -n shop",
        "kubectl cgwatch advise -A --since 1h -o csv",
    ),
)
def run(site: Site, when: When, output: str) -> int:
    result = advise(site, when)
    if result.documents or output == "json":
        print_advice(result.rows, result.fixes, result.covered, reach_line(result.documents), output)
    return finish(result)
