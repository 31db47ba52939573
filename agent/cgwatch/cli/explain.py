"""The options and the output of `explain`."""

from msgspec.structs import replace

from cgwatch.api.explain import explain_document
from cgwatch.app.explain import ExplainRequest, ExplainResult, explain
from cgwatch.app.site import Site
from cgwatch.app.span import When
from cgwatch.cli.definition import command
from cgwatch.cli.options import (
    duration_option,
    duration_within,
    output_option,
    target_option,
)
from cgwatch.cli.printing import finish
from cgwatch.cli.sites import CONTAINER, FLEET, NODE, POD, span_options
from cgwatch.model.text import printable
from cgwatch.output.explain import print_explanations
from cgwatch.output.past import GONE_NODES, print_story
from cgwatch.output.terminal import print_json


@command(
    CONTAINER,
    duration_option(
        "8s", "how long to sample, from 1s to 1m", duration_within(1, 60, "; for a longer time, use --since")
    ),
    *span_options(),
    target_option(),
    output_option(),
    node=(POD, *NODE),
    cluster=FLEET,
    examples=(
        "cgwatch explain shop/web-7d9f-x2",
        "cgwatch explain shop/web-7d9f-x2 --since 30m",
        "kubectl cgwatch explain deployment/web -n shop",
        "kubectl cgwatch explain svc/checkout --since 30m",
    ),
)
def run(site: Site, when: When, container: str | None, target_share: float | None, output: str) -> int:
    """Of several pods, the one with the gravest finding is explained. --since also finds pods that are gone."""
    result = explain(site, ExplainRequest(when, container, target_share))
    if output == "json":
        covered = replace(result.covered, reach=result.pod_document.reach)
        print_json(explain_document(result.explanations, result.timeline, result.pasts, covered))
    else:
        print_explained(result, is_sizing=target_share is not None)
    return finish(result)


def print_explained(result: ExplainResult, is_sizing: bool) -> None:
    if result.pasts and not result.explanations:
        print("The frames of that time have expired, so only its findings, peaks and events are left.")
    print_explanations(result.explanations, result.timeline, result.pod_document, result.is_of_past, is_sizing)
    for sentence in result.changes_since:
        print(printable(sentence))
    if result.pasts:
        print_story(result.pasts, f"The history of {result.title}" if result.title else "Its history")
    if result.title:
        print(GONE_NODES)
