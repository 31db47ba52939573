"""The process behind an OOM kill: a runtime whose heap may outgrow the limit, or one worker among many."""

from cgwatch.model.diagnosis import Advice
from cgwatch.model.finding import Fix
from cgwatch.model.process import Process
from cgwatch.model.text import counted, format_bytes, format_size
from cgwatch.model.view import ContainerView, NodeView
from cgwatch.rules import heaps, runtimes
from cgwatch.rules.heaps import HeapCap
from cgwatch.topics.memory.history import MemoryRun
from cgwatch.topics.memory.state import OomKill

_MAIN_SHARE = 0.5  # of the largest process, from which the runtime's own size matters
_WORKER_FACTOR = 2  # times the next largest process
_WORKER_SHARE = 0.25  # of the limit


def heap_process(kill: OomKill) -> Process | None:
    """Return the runtime with a heap that was killed, unless some other program held far more."""
    run = kill.run if kill.run and kill.run.heap_process else kill.earlier and kill.earlier.run
    if not run or (process := run.heap_process) is None:
        return None
    own = [each.last_bytes for each in run.processes.values() if each.name == process.name]
    largest_bytes = max((each.last_bytes for each in run.processes.values()), default=0)
    return process if max(own, default=process.resident_bytes or 0) >= _MAIN_SHARE * largest_bytes else None


def oversized_heap(kill: OomKill, limit_bytes: int, node: NodeView) -> tuple[str, Advice, dict[str, object]] | None:
    """Return a sentence, the cure and evidence, if the heap's cap left no room under the limit that was hit."""
    process = heap_process(kill)
    if process is None or (cap := heaps.oversized_cap(process, limit_bytes)) is None:
        return None
    why, sees_limit = _origin(process, cap, node)
    setting, text = heaps.smaller_heap(process, cap, limit_bytes, sees_limit)
    fits = "is above the limit" if cap.size_bytes > limit_bytes else "leaves no room for the rest of it"
    message = (
        f"The heap cap of {runtimes.describe(process)}, {format_size(cap.size_bytes)}, {fits}, so it is killed before "
        f"it has to collect garbage. {why}"
    )
    return message, Advice("heap", setting, Fix(text)), {"heap_cap_bytes": cap.size_bytes, "heap_cap_basis": cap.basis}


def _origin(process: Process, cap: HeapCap, node: NodeView) -> tuple[str, bool]:
    """Return a sentence on where the cap comes from, and whether the runtime can see its limit."""
    is_blind = runtimes.ignores_limits(process, node.host.cgroup_version)
    if cap.setting:
        return f"{cap.setting} sets it.", not is_blind
    if process.sizing.get("-XX:UseContainerSupport") == "0":
        return "-XX:-UseContainerSupport makes it size its heap from the node's memory.", False
    if is_blind:
        return "This version finds no cgroup on this node, and sizes its heap from the node's memory.", False
    if cap.basis == "measured":
        return "It did not size its heap from this limit.", False
    return "It chooses that from its settings and the limit.", True


def unread_heap(kill: OomKill) -> str:
    """Return a sentence if a JVM was killed whose heap cap is not known."""
    process = kill.run.heap_process if kill.run else None
    if process is None or process.runtime != "jvm" or process.privileged or heaps.heap_cap(process, kill.limit_bytes):
        return ""
    return "It is a JVM, whose heap cap may be above the limit: inspection.enabled would show that."


def greedy_worker(run: MemoryRun | None, limit_bytes: int) -> str:
    """Return a sentence if one of several processes of the same name held far more than any other."""
    largest = sorted(run.processes.items(), key=lambda pair: -pair[1].last_bytes) if run else []
    if run is None or len(largest) < 2:
        return ""
    (pid, first), (_, second) = largest[:2]
    if first.last_bytes < max(_WORKER_FACTOR * second.last_bytes, _WORKER_SHARE * limit_bytes):
        return ""
    # A resident size also counts libraries and shared memory, so the container's own memory must bear it out.
    if max((point.program_bytes for point in run.points), default=0) < _WORKER_SHARE * limit_bytes:
        return ""
    if not any(each.name == first.name for _, each in largest[1:]):
        return ""
    return (
        f"One of its {counted(run.process_count, 'process')} took the memory: {first.name} ({pid}) was last seen at "
        f"{format_size(first.last_bytes)}, and no other above {format_bytes(second.last_bytes)}."
    )


def group_remark(kill: OomKill, container: ContainerView, node: NodeView) -> str:
    """Return a sentence if the kill took the container's other processes with it, as memory.oom.group has it."""
    ended = container.spec.termination if container.spec else None
    if ended is None or ended.container_id != kill.container_id or ended.exit_code != 137:
        return ""
    if node.host.cgroup_version == 1 or kill.run is None or kill.run.process_count < 3:
        return ""
    return "The whole container was killed with it: the kubelet has the kernel kill its processes as a group."
