"""The options and the output of `fix`."""

import signal
import sys
from dataclasses import dataclass
from typing import Any

from cgwatch.api.fix import FixDocument, FixedWorkload
from cgwatch.app.fix import FixRequest, fix
from cgwatch.app.fleet import Fleet
from cgwatch.cli.definition import command
from cgwatch.cli.options import (
    count_up_to,
    duration_option,
    duration_within,
    flag,
    option,
    output_option,
    target_option,
)
from cgwatch.cli.printing import finish
from cgwatch.cli.sites import CONTAINER, FLEET
from cgwatch.model.errors import UserError
from cgwatch.model.settings.base import Duration
from cgwatch.model.text import printable
from cgwatch.output.fix import print_result
from cgwatch.output.terminal import print_json
from cgwatch.stderr import print_error


@dataclass(frozen=True)
class _TerminalDialog:
    output: str
    yes: bool

    def say(self, line: str) -> None:
        print(printable(line), file=sys.stderr if self.output == "json" else sys.stdout, flush=True)

    def confirm(self, question: str) -> bool:
        if self.yes:
            return True
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        if not (answer := sys.stdin.readline()):
            print(file=sys.stderr)
            raise UserError("nobody answered, so nothing was changed; --yes answers in advance")
        return answer.strip().lower() in ("y", "yes")

    def conclude(self, result: FixedWorkload) -> None:
        if self.output == "table":
            print_result(result)


@command(
    CONTAINER,
    option("--set", metavar="cpu=400m,memory=256Mi", help="your own values, written as for verify --plan"),
    option("-f", "--filename", metavar="FILE", help="the values from `rightsize -o json`; - is standard input"),
    flag("--undo", help="put back the values from before fix"),
    target_option(),
    flag("-y", "--yes", help="do not ask"),
    flag("--dry-run", help="show the change, and make none"),
    flag("--allow-restart", help="also where a resizePolicy restarts the container"),
    flag("--template", help="then patch the template too, which starts a rollout"),
    option("--batch", parse=count_up_to(32), default="2", metavar="N", help="pods at a time, after the first"),
    duration_option("20s", "of each measurement", duration_within(5, 3600)),
    option("--timeout", "timeout_s", parse=Duration.parse, default="2m", metavar="TIME", help="for a resize to land"),
    output_option(),
    cluster=FLEET,
    examples=(
        "kubectl cgwatch fix deployment/web",
        "kubectl cgwatch fix deployment/web --set cpu=800m --yes",
        "kubectl cgwatch fix deployment/web --undo",
    ),
    exclusive=[("--set", "--filename", "--undo", "--target")],
)
def run(site: Fleet, yes: bool, output: str, **values: Any) -> int:
    """Exit status: 0 done or nothing to do, 1 not done or not whole, 2 could not tell."""
    request = FixRequest(**values)
    if request.filename == "-" and not (yes or request.dry_run):
        raise UserError("with -f -, nobody can be asked: add --yes or --dry-run")
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    result = fix(site, request, _TerminalDialog(output, yes))
    if output == "json":
        print_json(FixDocument(workloads=result.workloads))
    elif not result.workloads:
        print("Nothing to do. The advice changes no workload that was selected.")
    for name in result.not_tried:
        print_error(f"{name} was not tried")
    return finish(result)
