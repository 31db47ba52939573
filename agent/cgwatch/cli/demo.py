"""cgwatch demo"""

import argparse
import signal
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib import resources

from cgwatch.cli import explain
from cgwatch.cli.main import EXIT_CLEAR, describe
from cgwatch.cli.options import add_output
from cgwatch.demo.cgroups import OwnCgroups
from cgwatch.history.recording import RecordingSource
from cgwatch.kernel.layout import find_layout
from cgwatch.model.errors import UserError
from cgwatch.model.question import Question
from cgwatch.model.settings import Settings
from cgwatch.output.document import to_document
from cgwatch.output.findings import print_document
from cgwatch.output.terminal import open_console, print_json, text
from cgwatch.sources.base import Source
from cgwatch.sources.look import Look
from cgwatch.topics.catalog import checks_of

_DURATION_S = 10.0
_LONGEST_S = 60.0  # on a machine so busy that the findings take longer
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def configure(parser: argparse.ArgumentParser) -> None:
    add_output(parser)


def run(args: argparse.Namespace) -> int:
    settings, narrator = Settings(), open_console(stderr=True)
    with ExitStack() as made:
        source: Source
        try:
            source = made.enter_context(_staged(settings))
            narrator.print(
                text(f"They run in real cgroups, removed afterwards. Looking for {_DURATION_S:g}s...", "dim")
            )
        except (OSError, UserError) as error:
            narrator.print(text(f"Cannot run workloads in cgroups here ({describe(error)}).", "dim"))
            narrator.print(text("Replaying a recording of a real Kubernetes node instead.", "dim"))
            path = made.enter_context(resources.as_file(resources.files("cgwatch.demo") / "node.cgw"))
            source = made.enter_context(closing(RecordingSource(str(path))))
        for report in Look(source, settings, checks_of("workload"), Question()).reports(_LONGEST_S):
            if source.endless and report.age_s >= _DURATION_S and not report.pending:
                break
        document = to_document(report)
    if args.output == "json":
        print_json(document)
    else:
        narrator.print()
        print_document(open_console(), document)
        narrator.print()
        narrator.print(text("And a post-mortem, replayed from a real node: cgwatch explain worker", "dim"), end="\n\n")
        _explain_a_kill()
    return EXIT_CLEAR


def _explain_a_kill() -> None:
    """From a recording, since a live kill would need us to take processes out of the memory limit that we run under."""
    parser = argparse.ArgumentParser()
    explain.configure(parser)
    with resources.as_file(resources.files("cgwatch.demo") / "killed.cgw") as path:
        explain.run(parser.parse_args(["worker", "--from", str(path)]))


@contextmanager
def _staged(settings: Settings) -> Iterator[Source]:
    from cgwatch.demo.live import STORY, stage  # needs the C reader

    cgroups = OwnCgroups(find_layout(settings), "demo")
    before = {number: signal.signal(number, signal.default_int_handler) for number in _STOP_SIGNALS}
    try:
        with closing(stage(cgroups, settings)) as source:
            open_console(stderr=True).print(text(STORY))
            yield source
    finally:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)  # a second Ctrl-C must not leave cgroups behind
        cgroups.remove()
        for number, handler in before.items():
            signal.signal(number, handler)
