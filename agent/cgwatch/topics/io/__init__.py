"""Does a container wait for a disk, and why?"""

from collections.abc import Iterator

from cgwatch.model.view import NodeView, PodView
from cgwatch.topics.base import CheckOutcome, PodCheck, Topic
from cgwatch.topics.io.counters import COUNTERS
from cgwatch.topics.io.diagnosis import IO, diagnose, io_totals
from cgwatch.topics.io.series import SERIES
from cgwatch.topics.io.settings import IoSettings
from cgwatch.topics.io.unexplained import BLOCKED_THREAD, ThreadLooks, check_unexplained, note_looks
from cgwatch.topics.shared.waits.judge import EVERY_S, check_waits, has_waited
from cgwatch.topics.shared.waits.meter import advance_waits
from cgwatch.topics.shared.waits.trail import Trail


def _advance(pod: PodView, node: NodeView) -> None:
    advance_waits(pod, node)
    note_looks(pod)


def _check(pod: PodView, node: NodeView) -> Iterator[CheckOutcome]:
    yield from check_waits(IO, pod, node)
    yield from check_unexplained(pod, node)


TOPIC = Topic(
    name="io",
    title="disk",
    settings=IoSettings,
    states=(Trail, ThreadLooks),
    collectors=(BLOCKED_THREAD,),
    advance_pod=_advance,
    advances_on="non_cpu",
    follows=lambda pod, node: any(has_waited(container, node) for container in pod.containers),
    totals=io_totals,
    checks=(PodCheck("io-stall", (IO.reason,), _check, "non_cpu", EVERY_S, settled_every_s=10.0),),
    diagnose=diagnose,
    is_active=lambda _pod, container, node: has_waited(container, node),
    series=SERIES,
    counters=COUNTERS,
    causes={
        "IOStalled": {
            "io-limit": "a cap on its disk use (io.max) holds it",
            "dirty-pages": "its memory limit leaves too little room for unwritten data",
            "busy-disk": "its disk is busy or slow",
        },
    },
)
