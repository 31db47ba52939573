"""Is a thread stuck in the kernel, as on a hung NFS mount, or does a process wait for a file lock?"""

from collections.abc import Iterator
from dataclasses import dataclass

from cgwatch.model.counter import Counter
from cgwatch.model.curve import Curve
from cgwatch.model.diagnosis import Advice, Diagnosis
from cgwatch.model.finding import Fix, Undecided
from cgwatch.model.series import Family
from cgwatch.model.text import counted, format_duration
from cgwatch.model.view import ContainerView, NodeView, PodView, State
from cgwatch.topics.base import CheckOutcome, Claim, PodCheck, Revisit, Topic
from cgwatch.topics.blocked.collect import BLOCKED, Blocked, LockWait, Stuck
from cgwatch.topics.shared.findings import finding_of
from cgwatch.topics.shared.processes import unless_visible

_REASONS = ("ThreadsStuck", "FileLockWait")
_LASTING_S = 30.0
_CRITICAL_S = 120.0  # the kernel's own watchdog calls a task hung after this long


@dataclass(slots=True)
class BlockedState(State):
    read_s: float | None = None
    latest: Blocked | None = None


def _advance(pod: PodView, _node: NodeView) -> None:
    for container in pod.containers:
        state = BlockedState.of(container)
        if (track := container.track) and (found := track.collected.get(BLOCKED.name)) and found.at_s != state.read_s:
            state.read_s, state.latest = found.at_s, BLOCKED.latest(track)


def _of_stuck(stuck: Stuck, container: ContainerView, node: NodeView) -> Diagnosis:
    stuck_s = node.now_s - stuck.since_s
    message = (
        f"It has {counted(stuck.count, 'thread')} stuck in the kernel (state D); {stuck.name} has been for at least "
        f"{format_duration(stuck_s)}."
    )
    if stuck.mounts:
        message += f" The kernel does not show on what, but it mounts {', '.join(stuck.mounts)}."
        summary, text = "check the mount's server", "See that the server or daemon of that mount answers this node."
    else:
        summary, text = "check the node's disks", "Look in the node's `dmesg` for a hung disk or a frozen filesystem."
    text += " As root on the node, /proc/PID/task/*/stack shows where a thread waits."
    return Diagnosis(
        resource="blocked",
        subject=container.subject,
        message=message,
        is_settled=stuck_s >= _LASTING_S,
        limit_text="-",
        reason="ThreadsStuck",
        cause="remote-mount" if stuck.mounts else None,
        label="threads-stuck",
        severity="critical" if stuck_s >= _CRITICAL_S else "warning" if stuck_s >= _LASTING_S else "info",
        rising=stuck_s < _LASTING_S,
        caveat=message if stuck_s < _LASTING_S else None,
        evidence={"threads": stuck.count, "thread": stuck.name, "stuck_s": round(stuck_s), "mounts": [*stuck.mounts]},
        advice=Advice("blocked", summary, Fix(text)),
    )


def _holder(lock: LockWait, node: NodeView) -> ContainerView | None:
    """A path in /proc is relative to the agent's own cgroup, so a container is found by its directory's name."""
    parts = (lock.holder_cgroup or "").split("/")
    tracks = ((each, each.track.cgroup.path) for _, each in node.running() if each.track)
    found = [(len(path), each) for each, path in tracks if path.rpartition("/")[2] in parts]
    return max(found, key=lambda pair: pair[0])[1] if found else None


def _of_lock(lock: LockWait, container: ContainerView, node: NodeView) -> Diagnosis:
    waited_s, holder, subject = node.now_s - lock.since_s, _holder(lock, node), container.subject
    place = str(holder.subject) if holder else (lock.holder_cgroup or "").rpartition("/")[2] or "the node"
    who = f"{lock.holder_name} (pid {lock.holder_pid} on the node) in {place}"
    who = who if lock.holder_pid else "a process that the kernel does not name"
    message = f"Process {lock.name} has waited at least {format_duration(waited_s)} for a file lock that {who} holds."
    is_replica = holder and (holder.subject.namespace, holder.subject.workload) == (subject.namespace, subject.workload)
    excuse = None
    if lock.is_holder_halted:
        message += " The holder is stopped or stuck."
    elif holder is container or lock.holder_pid is None:
        excuse = "a program's idle workers often wait for each other in this way"
    elif is_replica and holder and holder.subject.pod != subject.pod and container.spec and container.spec.ready:
        excuse = "it is ready and the holder is a replica of it, as when a standby waits for its turn"
    is_lasting = waited_s >= _LASTING_S
    text = f"Find out why the holder keeps the lock, or end it. `lslocks` on the node names the file ({lock.file})."
    return Diagnosis(
        resource="blocked",
        subject=subject,
        message=f"{message} Only info, since {excuse}." if excuse and is_lasting else message,
        is_settled=is_lasting,
        limit_text="-",
        reason="FileLockWait",
        cause="holder-halted" if lock.is_holder_halted else "held",
        label="file-lock",
        severity="warning" if is_lasting and not excuse else "info",
        excuse=excuse,
        rising=not (is_lasting or excuse),
        caveat=None if is_lasting or excuse else message,
        evidence={
            "process": lock.name,
            "waited_s": round(waited_s),
            "file": lock.file,
            "holder": place if lock.holder_pid else None,
            "holder_process": lock.holder_name,
            "holder_pid": lock.holder_pid,
        },
        advice=Advice("blocked", "free the lock", Fix(text)),
    )


def _diagnoses(container: ContainerView, node: NodeView) -> Iterator[Diagnosis]:
    latest = BlockedState.of(container).latest
    if latest and latest.stuck:
        yield _of_stuck(latest.stuck, container, node)
    if latest and latest.lock:
        yield _of_lock(latest.lock, container, node)


def _diagnose(_pod: PodView, container: ContainerView, node: NodeView) -> Diagnosis:
    why = BLOCKED.error(container.track)
    caveat = why and f"Its threads and file locks cannot be read: {why}."
    calm = Diagnosis(resource="blocked", subject=container.subject, message=caveat or "None is stuck.", caveat=caveat)
    return max(_diagnoses(container, node), key=lambda each: each.harm, default=calm)


def _is_active(_pod: PodView, container: ContainerView, node: NodeView) -> bool:
    if latest := BlockedState.of(container).latest:
        return bool(latest.stuck or latest.lock)
    return not node.is_copy and BLOCKED.error(container.track) is not None


def _check(pod: PodView, node: NodeView) -> Iterator[CheckOutcome]:
    yield from unless_visible(pod, _REASONS, "threads")
    for container in pod.containers:
        if node.is_copy:
            yield Undecided(_REASONS, "a blocked thread takes two samples to tell; a copied directory has one")
        elif why := BLOCKED.error(container.track):
            its = frozenset((reason, "blocked", container.subject) for reason in _REASONS)
            yield Undecided(_REASONS, f"threads and file locks cannot be read: {why}", its)
        for each in _diagnoses(container, node):
            yield Claim(finding_of(each)) if each.is_settled else Revisit(4.0)


def _totals(_pod: PodView, container: ContainerView) -> dict[str, float]:
    if (latest := BlockedState.of(container).latest) is None:
        return {}
    return {"blocked_tasks": sum(each.count for each in (latest.stuck, latest.lock) if each)}


TOPIC = Topic(
    name="blocked",
    title="blocked threads",
    states=(BlockedState,),
    collectors=(BLOCKED,),
    advance_pod=_advance,
    advances_on="non_cpu",
    totals=_totals,
    counters=(Counter("blocked_tasks", "peak"),),
    checks=(PodCheck("blocked", _REASONS, _check, "non_cpu", every_s=4.0, settled_every_s=10.0),),
    diagnose=_diagnose,
    is_active=_is_active,
    is_rare=True,
    stopping_reasons=_REASONS,
    causes={
        "ThreadsStuck": {
            "remote-mount": "threads are stuck in the kernel, most likely on a mount that does not answer",
            None: "threads are stuck in the kernel",
        },
        "FileLockWait": {
            "held": "it waits for a file lock that another process holds",
            "holder-halted": "it waits for a file lock whose holder is stopped or stuck",
        },
    },
    plots=(Curve("blocked_tasks", "Threads that are stuck or wait for a file lock", "count", is_rare=True),),
    series=(
        Family(
            "blocked_tasks",
            "Threads that are stuck in the kernel or wait for a file lock.",
            lambda row: row.totals.get("blocked_tasks"),
            standard_if=lambda row: row.totals.get("blocked_tasks"),
            for_pods=False,
        ),
    ),
)
