"""`demo`: findings on workloads that it starts itself or, without the right to, on a recording."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib import resources

from cgwatch.api.check import CheckDocument, to_document
from cgwatch.app.explain import ExplainRequest, ExplainResult, explain
from cgwatch.app.observer import Observer
from cgwatch.app.reader import NodeReader
from cgwatch.app.site import Site
from cgwatch.app.span import When
from cgwatch.config.load import Config
from cgwatch.demo.cgroups import OwnCgroups
from cgwatch.history.recording import RecordingSource
from cgwatch.kernel.layout import find_layout
from cgwatch.kube.selection import PodQuery
from cgwatch.model.errors import UserError, describe
from cgwatch.model.question import Question
from cgwatch.model.settings import Settings
from cgwatch.sources.base import Source
from cgwatch.sources.look import Look
from cgwatch.topics.catalog import checks_of

_DURATION_S = 10.0
_LONGEST_S = 60.0  # on a machine so busy that the findings take longer
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def demo_findings(observer: Observer) -> CheckDocument:
    settings = Settings()
    with ExitStack() as made:
        source: Source
        try:
            source = made.enter_context(_staged(settings, observer))
            observer.note(f"They run in real cgroups, removed afterwards. Looking for {_DURATION_S:g}s...")
        except (OSError, UserError) as error:
            observer.note(f"Cannot run workloads in cgroups here ({describe(error)}).")
            observer.note("Replaying a recording of a real Kubernetes node instead.")
            path = made.enter_context(resources.as_file(resources.files("cgwatch.demo") / "node.cgw"))
            source = made.enter_context(closing(RecordingSource(str(path))))
        for report in Look(source, settings, checks_of("workload"), Question()).reports(_LONGEST_S):
            if source.endless and report.age_s >= _DURATION_S and not report.pending:
                break
        return to_document(report)


def demo_kill() -> ExplainResult:
    """Explain a recorded kill. For a live one we would have to take processes out of our own memory limit."""
    with resources.as_file(resources.files("cgwatch.demo") / "killed.cgw") as path:
        return explain(Site(NodeReader(Config(None, {}, {}), str(path)), PodQuery("worker")), ExplainRequest(When()))


@contextmanager
def _staged(settings: Settings, observer: Observer) -> Iterator[Source]:
    from cgwatch.demo.live import STORY, stage  # needs the C reader

    cgroups = OwnCgroups(find_layout(settings), "demo")
    before = {number: signal.signal(number, signal.default_int_handler) for number in _STOP_SIGNALS}
    try:
        with closing(stage(cgroups, settings)) as source:
            observer.note(STORY)
            yield source
    finally:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)  # a second Ctrl-C must not leave cgroups behind
        cgroups.remove()
        for number, handler in before.items():
            signal.signal(number, handler)
