"""How long a container waits for a free CPU. While it does, it asks for no other resource."""

from cgwatch.model.view import ContainerView, NodeView, once_a_frame
from cgwatch.topics.shared.cpu_window import CpuMeter, CpuWindow
from cgwatch.topics.shared.settings import StallSettings

LEAST_WAITING_SHARE = 0.1
_FULL_NODE_SHARE = 0.9
_LEAST_USE_CORES = 0.02  # without pressure files, smaller containers are not worth an inspection
_RUN_DELAY_LASTS_S = 90.0
_USUAL_USE_S = 5.0
_LEAST_OF_USUAL_USE = 0.5


def cpu_window_of(container: ContainerView, node: NodeView) -> CpuWindow | None:
    """What the container is judged by: the configured time, or three frames where those are far apart."""
    span_s = max(StallSettings.of(node.settings).window_s, 3 * CpuMeter.of(container).step_s)
    return CpuMeter.of(container).window(node.now_s - span_s, node.now_s)


@once_a_frame
def node_shares(node: NodeView, start_s: float) -> tuple[float, float] | None:
    """The busy and the stolen share of the node's CPUs since then."""
    first = next((load for at_s, load in node.loads if at_s >= start_s - 0.5), None)
    return None if first is None else node.loads[-1][1].shares_since(first)


def is_node_full(node: NodeView, start_s: float) -> bool:
    return sum(node_shares(node, start_s) or ()) >= _FULL_NODE_SHARE


def busy_thread_count(container: ContainerView) -> int | None:
    """None unless an inspection saw the container at its usual work."""
    inspection, at_s = container.inspection, container.inspected_s
    if inspection is None or at_s is None or inspection.truncated:
        return None
    # Processes too short-lived to be seen, such as a build's, leave most of the use unaccounted for.
    seen_cores = sum(each.cpu_cores or 0.0 for each in inspection.processes)
    meter = CpuMeter.of(container)
    end_s = max(at_s, meter.last_busy_s)
    usual_cores = meter.use_cores(end_s - _USUAL_USE_S, end_s)
    if usual_cores is None or seen_cores < _LEAST_OF_USUAL_USE * usual_cores:
        return None
    return sum(each.busy_threads or 0 for each in inspection.busy_processes) or None


def may_be_waiting(window: CpuWindow, node: NodeView) -> bool:
    if window.waiting_share is not None:
        return window.waiting_share >= LEAST_WAITING_SHARE / 2
    if window.throttled_periods >= 1:  # its run delay would be mostly that
        return False
    return window.use_cores >= _LEAST_USE_CORES and is_node_full(node, window.start_s)


def waiting_share(container: ContainerView, window: CpuWindow, node: NodeView) -> float | None:
    """Return the share of the window that it waited for a CPU, apart from throttling; None if that is unknown.

    Pressure is an average over CPUs, so it reads low for threads that move. Their own run delay does not.
    """
    if not may_be_waiting(window, node) or container.inspection is None or container.inspected_s is None:
        return window.waiting_share
    thread_count = busy_thread_count(container)
    delays = [each.run_delay_cores for each in container.inspection.processes if each.run_delay_cores is not None]
    if not thread_count or not delays or node.now_s - container.inspected_s > _RUN_DELAY_LASTS_S:
        return window.waiting_share
    # Run delay also counts throttling, and waiting behind a sibling, during which the container does run.
    by_delay = min(sum(delays) / thread_count, 1 - window.use_cores) - window.throttled_share
    if window.waiting_share is None:
        return max(0.0, by_delay)
    cpu_count = container.track and container.track.sample.cpu_count(node.host.cpu_count)
    # One second's look must not outweigh the window: pressure is at worst diluted by the number of CPUs.
    return max(window.waiting_share, min(by_delay, window.waiting_share * (cpu_count or 1)))
