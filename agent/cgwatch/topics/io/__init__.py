"""Does a container wait for a disk, and why? The memory topic runs the meter that both share."""

from functools import partial

from cgwatch.topics.base import PodCheck, Topic
from cgwatch.topics.io.diagnosis import IO, diagnose, io_totals
from cgwatch.topics.io.series import SERIES
from cgwatch.topics.io.settings import IoSettings
from cgwatch.topics.shared.waits.judge import EVERY_S, check_waits, has_waited

TOPIC = Topic(
    name="io",
    settings=IoSettings,
    advances_on="non_cpu",  # by the meter of memory
    totals=io_totals,
    checks=(PodCheck("io-stall", (IO.reason,), partial(check_waits, IO), "non_cpu", EVERY_S, settled_every_s=10.0),),
    diagnose=diagnose,
    is_active=lambda _pod, container, node: has_waited(container, node),
    series=SERIES,
)
