"""Does a container wait for a disk, and why?"""

from functools import partial

from cgwatch.topics.base import PodCheck, Topic
from cgwatch.topics.io.counters import COUNTERS
from cgwatch.topics.io.diagnosis import IO, diagnose, io_totals
from cgwatch.topics.io.series import SERIES
from cgwatch.topics.io.settings import IoSettings
from cgwatch.topics.shared.waits.judge import EVERY_S, check_waits, has_waited
from cgwatch.topics.shared.waits.meter import advance_waits
from cgwatch.topics.shared.waits.trail import Trail

TOPIC = Topic(
    name="io",
    title="disk",
    settings=IoSettings,
    states=(Trail,),
    advance_pod=advance_waits,
    advances_on="non_cpu",
    follows=lambda pod, node: any(has_waited(container, node) for container in pod.containers),
    totals=io_totals,
    checks=(PodCheck("io-stall", (IO.reason,), partial(check_waits, IO), "non_cpu", EVERY_S, settled_every_s=10.0),),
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
