"""`cgwatch rightsize`."""

import argparse
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from cgwatch.cli.main import EXIT_CLEAR, EXIT_FINDING, EXIT_UNKNOWN
from cgwatch.cli.options import add_output, duration
from cgwatch.cli.prometheus import access_of, add_prometheus
from cgwatch.cli.span import Span, add_span, resolve_span
from cgwatch.cli.target import parse_target
from cgwatch.model.errors import UserError
from cgwatch.model.pod import Pod
from cgwatch.model.selector import parse_selector
from cgwatch.model.settings import Settings
from cgwatch.model.text import format_duration
from cgwatch.output import rightsize as output
from cgwatch.output.patches import patches_of, write_patches
from cgwatch.output.terminal import open_console
from cgwatch.prometheus.client import Access, Prometheus
from cgwatch.prometheus.history import Progress, read_history
from cgwatch.sizing.advice import Row, advise
from cgwatch.sizing.from_agents import NodeHistory, grid_for_agents, history_of
from cgwatch.sizing.history import DAY_S, History
from cgwatch.sizing.policy import Policy
from cgwatch.sizing.workloads import Choice, Workloads
from cgwatch.stderr import print_error

_LONGEST_SPAN_S = 92 * DAY_S


def configure(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to look at")
    group.add_argument("what", metavar="TARGET", nargs="?", help="POD, deployment/NAME or another workload, node/NAME")
    group.add_argument("what_name", metavar="NAME", nargs="?", help="as in kubectl, `deployment web` is deployment/web")
    group.add_argument("-n", "--namespace", help="this namespace (default: all)")
    group.add_argument("-A", "--all-namespaces", action="store_true", help="every namespace")
    group.add_argument("-l", "--selector", help="only the pods with these labels")
    group.add_argument("--agent", metavar="URL", help="go by this agent's node (default: the agent on this machine)")
    add_sizing_options(parser)
    add_prometheus(parser, service=False)


def add_sizing_options(parser: argparse.ArgumentParser) -> None:
    add_span(parser, default_since="14d")
    parser.add_argument(
        "--target",
        type=_share,
        default=Policy().stall_target_share,
        metavar="PERCENT",
        help="the most stall that a CPU limit may cause (default: 1%%)",
    )
    parser.add_argument(
        "--no-cpu-limits", action="store_true", help="advise removing CPU limits, but keep Guaranteed pods so"
    )
    parser.add_argument(
        "--min-history",
        type=duration,
        metavar="DURATION",
        help="give no advice on less (default: 1d, or half of a shorter span)",
    )
    add_output(parser, "csv", "patch")
    parser.add_argument(
        "--patch-dir", type=Path, metavar="DIR", help="also add each workload's patch to its file there"
    )


def run(args: argparse.Namespace) -> int:
    target = f"{args.what}/{args.what_name}" if args.what_name else args.what
    if (target or "").lower().startswith(("svc/", "service/", "services/")):
        raise UserError("only `kubectl cgwatch rightsize` can look up a Service; name the workload, or use -l")
    choice, span = choice_of(target, None if args.all_namespaces else args.namespace, args.selector), span_of(args)
    if args.prometheus and not args.agent:
        return conclude(from_prometheus(args, access_of(args), choice, span)[1], args)
    return conclude(_from_agent(args.agent, choice, span), args)


def _from_agent(address: str | None, choice: Choice, span: Span) -> History:
    from cgwatch.sources.past import get_past

    grid = grid_for_agents(*span)
    try:
        node = NodeHistory(grid, choice.namespace, partial(get_past, address or Settings().api_listen))
    except UserError as error:
        if address:
            raise
        raise UserError(f"{error}; give --prometheus URL or --agent URL, or use `kubectl cgwatch rightsize`") from error
    workloads = Workloads(node.pods.values(), choice)
    if not workloads.all():
        raise UserError(f"the agent knows no running {choice}")
    history = history_of(grid, workloads, {"": node})
    history.notes.append("One agent sees neither other nodes' replicas nor an HPA. `kubectl cgwatch rightsize` does.")
    return history


def choice_of(target: str | None, namespace: str | None, selector: str | None) -> Choice:
    kind, name, namespace = parse_target(target, namespace)
    try:
        return Choice(namespace, kind, name, parse_selector(selector or ""))
    except ValueError as error:
        raise UserError(str(error)) from error


def span_of(args: argparse.Namespace) -> Span:
    span = resolve_span(args.since, args.until, int(time.time()))
    if span.duration_s > _LONGEST_SPAN_S:
        raise UserError(
            f"the span is {format_duration(span.duration_s)}; the most is {format_duration(_LONGEST_SPAN_S)}"
        )
    return span


def from_prometheus(
    args: argparse.Namespace, access: Access, choice: Choice, span: Span, pods: Sequence[Pod] | None = None
) -> tuple[Workloads, History]:
    with closing(Prometheus(access)) as server, _progress() as progress:
        return read_history(server, args.prometheus_label, choice, span, progress, pods)


def conclude(history: History, args: argparse.Namespace) -> int:
    """Judge the history, print the advice and return the exit status."""
    rows = advise(history, Policy(args.target, args.no_cpu_limits, args.min_history))
    grid = history.grid
    span, notes = (
        Span(grid.end_wall_s(grid.window_count), grid.until_wall_s),
        [*history.notes, *_caveats(rows, grid.span_s)],
    )
    patches, left_out = patches_of(rows) if args.output == "patch" or args.patch_dir else ([], [])
    if args.patch_dir:
        write_patches(patches, args.patch_dir)
    if args.output == "table":
        output.print_rows_table(rows, str(span), notes)
    elif args.output == "json":
        output.print_rows_json(rows, span, notes)
    elif args.output == "csv":
        output.print_rows_csv(rows)
    else:
        print("---\n".join(patch.text for patch in patches), end="")
        left_out += [
            f"{row.namespace} {row.workload.name}: {row.reason}" for row in rows if row.harmed and not row.action
        ]
        left_out += [] if patches else ["nothing to patch"]
    for line in (*(notes if args.output in ("csv", "patch") else ()), *left_out):
        print_error(line)
    if any(row.harmed for row in rows):
        return EXIT_FINDING
    is_whole = any(row.judged for row in rows) and not any(each.unseen for each in history.workloads)
    return EXIT_CLEAR if is_whole else EXIT_UNKNOWN


def _caveats(rows: Sequence[Row], span_s: float) -> Iterator[str]:
    judged = [row.use for row in rows if row.judged]
    if judged and (longest_s := max(each.history_s for each in judged)) < 0.9 * DAY_S:
        yield f"This goes by {format_duration(longest_s)} of history, so it misses any daily peak."
    elif judged and longest_s < span_s / 2:
        yield f"The history covers only {format_duration(longest_s)} of these {format_duration(span_s)}."
    if any(each.cpu_stall_estimated for each in judged):
        yield "A stall with ~ is estimated from throttled periods. The cgwatch agents measure it."
    if any(each.oom_kills is None for each in judged):
        yield "Some containers have no count of OOM kills. Check those before you lower their memory."


@contextmanager
def _progress() -> Iterator[Progress]:
    from rich.progress import BarColumn, TaskProgressColumn, TimeElapsedColumn
    from rich.progress import Progress as Bar

    columns = ("Reading history", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Bar(*columns, console=open_console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _share(text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,2}(?:\.[0-9]+)?|\.[0-9]+)%?", text)
    if match is None or not float(match[1]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage above 0 and below 100, such as 2%")
    return float(match[1]) / 100
