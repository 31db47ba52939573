"""One container's wait for disks, judged."""

from cgwatch.model.diagnosis import Diagnosis
from cgwatch.model.view import ContainerView, NodeView, PodView
from cgwatch.topics.io.causes import find_cause
from cgwatch.topics.shared.waits.judge import WaitCase, WaitResource, judged, unmeasured
from cgwatch.topics.shared.waits.split import waits_of
from cgwatch.topics.shared.waits.trail import Trail


def diagnose(pod: PodView, container: ContainerView, node: NodeView) -> Diagnosis:
    waits = waits_of(container, node)
    if waits is None or waits.io_share is None:
        return unmeasured(IO, container, node)
    case = WaitCase(pod, container, waits.window.track, node, waits)
    return judged(IO, case, waits.io_share, Trail.of(container).latest.io_share, find_cause(case))


def io_totals(_pod: PodView, container: ContainerView) -> dict[str, float]:
    stalled_s = Trail.of(container).io_stalled_s
    return {} if stalled_s is None else {"io_stalled_s": stalled_s}


IO = WaitResource("io", "IOStalled", "disk", lambda track: track.sample.io_pressure_full_us, diagnose)
