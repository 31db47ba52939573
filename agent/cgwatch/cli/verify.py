"""The options and the output of `verify`."""

from typing import Any

from cgwatch.api.verify import VerifySummaryDocument, plan_document, volume_document
from cgwatch.app.site import Site
from cgwatch.app.verify import PlanResult, VerifyRequest, VerifyResult, verify
from cgwatch.app.verify_volume import is_claim
from cgwatch.cli.definition import command
from cgwatch.cli.options import flag, option, output_option
from cgwatch.cli.printing import finish
from cgwatch.cli.sites import CONTAINER, CONTEXT, FLEET, NODE, POD
from cgwatch.model.errors import UserError
from cgwatch.model.settings.base import Duration
from cgwatch.output.terminal import print_failure, print_json
from cgwatch.output.verify import print_answer, print_plan, print_summary, print_volume
from cgwatch.stderr import print_error


@command(
    CONTAINER,
    flag("--wait", help="block until the resize has landed or failed"),
    option(
        "--plan",
        metavar="cpu=400m,memory=256Mi",
        help="change nothing, and predict this resize; to be exact, write requests.cpu=, limits.memory= and so on",
    ),
    option("--timeout", "timeout_s", parse=Duration.parse, default="5m", metavar="TIME", help="the longest --wait"),
    option("--expect", metavar="cpu=800m", help="fail unless the pod has these values, written as for --plan"),
    flag("--table", "with_table", help="print every value, also of pods that have landed"),
    output_option("json-summary"),
    node=(POD, CONTEXT, *NODE),
    cluster=FLEET,
    examples=(
        "cgwatch verify shop/web-7d9f-x2 --wait",
        "cgwatch verify shop/web-7d9f-x2 --plan cpu=800m",
        "kubectl cgwatch verify deployment/web --wait --expect cpu=800m",
        "kubectl cgwatch verify web-7d9f-x2 --plan cpu=800m",
    ),
    exclusive=[("--plan", "--wait"), ("--plan", "--expect")],
)
def run(site: Site, with_table: bool, output: str, **request: Any) -> int:
    """pvc/NAME verifies a volume's resize. Exit status: 0 landed, 1 failed, 2 could not tell, 3 still pending."""
    if output == "json-summary" and (request["plan"] or is_claim(site.typed_query.target or "")):
        raise UserError("-o json-summary goes with neither --plan nor a volume")
    result = verify(site, VerifyRequest(**request))
    if isinstance(result, VerifyResult):
        _print_verdict(result, output, with_table)
    elif isinstance(result, PlanResult):
        _print_plans(result, output)
    elif output == "json":
        print_json(volume_document(result.claim, result.verdict))
    else:
        print_volume(result.claim, result.verdict)
    return finish(result)


def _print_verdict(result: VerifyResult, output: str, with_table: bool) -> None:
    verdict, answers = result.verdict, result.answers
    for each in answers:
        if each.verification is None:
            print_error(f"{each.pod.namespace}/{each.pod.name}: {each.landing.message}")
    if output == "json-summary":
        pods, more = [each.document() for each in answers], (result.note, result.replicas, result.differences)
        print_json(VerifySummaryDocument(verdict.outcome, verdict.message, pods, *more))
    elif output == "json" or result.is_one_pod:
        for each in answers:
            if output == "json":
                print_json(each.document())
            else:
                print_answer(each, with_table)
        if verdict.outcome != "landed" and not result.is_one_pod:
            print_failure("failed", f"{verdict.outcome}: {verdict.message}", as_json=output == "json" and not answers)
    else:
        print_summary(verdict, answers, result.differences, result.note, with_table)


def _print_plans(result: PlanResult, output: str) -> None:
    for index, each in enumerate(result.verifications):
        assert each.plan is not None
        if output == "json":
            print_json(plan_document(each.pod, each.plan))
            continue
        if index:
            print()
        print_plan(each, each.plan)
    for line in result.failures:
        print_failure("failed", line, as_json=output == "json")
