"""What stands in the way of lowering a limit: memory in use, or a CPU burst."""

from collections.abc import Iterator
from dataclasses import dataclass

from cgwatch.model.finding import Fix
from cgwatch.model.text import format_bytes, shell
from cgwatch.model.verification import show_amount
from cgwatch.model.view import ContainerView, NodeView, Track
from cgwatch.rules.expected import quota_us
from cgwatch.topics.shared.landing.layers import Comparison
from cgwatch.topics.shared.landing.words import path_on_node


@dataclass(frozen=True, slots=True)
class Blocker:
    container: ContainerView | None
    resource: str
    cause: str
    message: str
    evidence: dict[str, object]
    fix: Fix


def find_blockers(comparisons: list[Comparison], node: NodeView) -> Iterator[Blocker]:
    """Among the limits that the kernel has yet to lower. Memory first, as the kubelet goes."""
    restarting = [each.container for each in comparisons if _restarts(each)]
    causes = set()
    for comparison in sorted(comparisons, key=lambda each: each.field != "memory-limit"):
        reading, limit = comparison.reading, comparison.spec
        if reading is None or not isinstance(limit, int) or not _is_unwritten(comparison) or reading.is_below(limit):
            continue
        container = comparison.container
        if container is not None and container in restarting:
            continue  # it gets a new cgroup
        track = container.track if container and container.track else reading.track
        blocker = None
        if comparison.field == "memory-limit":
            freed = [each.track for each in set(restarting) if each and each.track] if container is None else []
            blocker = _usage(comparison, track, limit, sum(each.sample.memory_current_bytes or 0 for each in freed))
        elif comparison.field == "cpu-limit":
            blocker = _burst(comparison, track, limit, node)
        # Containers come first, and the pod's usage includes theirs: it would only say the same again.
        if blocker is not None and (container is not None or blocker.cause not in causes):
            causes.add(blocker.cause)
            yield blocker


def rounding_advice(comparisons: list[Comparison], node: NodeView) -> str | None:
    """cgroup v1 refuses a quota above the parent's, and a runtime may round up where the kubelet does not."""
    *containers, of_pod = [each for each in comparisons if each.field == "cpu-limit"]
    if node.host.cgroup_version != 1 or of_pod.reading is None or of_pod.reading.track.cgroup.driver != "systemd":
        return None
    for millicores in (each.spec for each in containers if isinstance(each.spec, int)):
        rounded = -(-millicores // 10) * 10
        if isinstance(of_pod.spec, int) and rounded > max(of_pod.spec, 10):
            return (
                f"On cgroup v1 a CPU limit of {millicores}m can fail, because runc from 1.3.2 rounds it up past the"
                f" pod cgroup's. Use {rounded}m."
            )
    return None


def _is_unwritten(comparison: Comparison) -> bool:
    """The old quota may pass for the new one rounded up, while the write of the exact one fails."""
    only_rounded = (
        comparison.field == "cpu-limit" and comparison.state == "matches" and comparison.granted != comparison.spec
    )
    return comparison.state == "pending" or only_rounded


def _restarts(comparison: Comparison) -> bool:
    spec = comparison.container.spec if comparison.container else None
    changes = comparison.spec != comparison.granted
    return spec is not None and changes and comparison.field.partition("-")[0] in spec.restart_on_resize


def _usage(comparison: Comparison, track: Track, limit_bytes: int, freed_bytes: int) -> Blocker | None:
    sample = track.sample
    usage_bytes = sample.memory_current_bytes
    if usage_bytes is None or usage_bytes - freed_bytes < limit_bytes:
        return None
    anon_bytes, file_bytes, shmem_bytes = sample.memory_anon_bytes, sample.memory_file_bytes, sample.memory_shmem_bytes
    # The kernel counts tmpfs as cache, but cannot drop it.
    cache_bytes = None if file_bytes is None else max(0, file_bytes - (shmem_bytes or 0))
    parts = (("anonymous", anon_bytes), ("cache", cache_bytes), ("tmpfs or shared", shmem_bytes or None))
    split = ", ".join(f"{format_bytes(size)} {kind}" for kind, size in parts if size is not None)
    message = (
        f"The memory limit cannot go down to {format_bytes(limit_bytes)}: the {comparison.level} uses"
        f" {format_bytes(usage_bytes)}{f' ({split})' if split else ''},"
        f" which is {format_bytes(usage_bytes - limit_bytes)} too much."
    )
    if cache_bytes is not None and usage_bytes - cache_bytes < limit_bytes:
        fix = "The kubelet counts page cache as used. Lower the limit after the cache has shrunk, or recreate the pod."
    else:
        fix = f"Ask for more than {format_bytes(usage_bytes)}, or recreate the pod if it needs less after a restart."
    evidence: dict[str, object] = {
        "level": comparison.level,
        "limit_bytes": limit_bytes,
        "usage_bytes": usage_bytes,
        "anon_bytes": anon_bytes,
        "cache_bytes": cache_bytes,
        "shmem_bytes": shmem_bytes,
    }
    return Blocker(comparison.container, "memory", "memory-usage", message, evidence, Fix(fix))


def _burst(comparison: Comparison, track: Track, millicores: int, node: NodeView) -> Blocker | None:
    file = "cpu.max.burst" if node.host.cgroup_version == 2 else "cpu.cfs_burst_us"
    level = track.inner or track  # under crun, systemd writes the scope's quota and ignores a refusal
    if not level.sample.cpu_burst_us or not level.sample.cpu_period_us:
        return None
    burst_us, wanted_us = level.sample.cpu_burst_us, quota_us(millicores, level.sample.cpu_period_us)
    if burst_us <= wanted_us:
        return None
    message = (
        f"The CPU limit cannot go down to {show_amount('cpu-limit', millicores)}: the {comparison.level} cgroup's"
        f" {file} is {burst_us}, and the kernel refuses a quota ({wanted_us}) below the burst."
    )
    evidence: dict[str, object] = {
        "file": file,
        "level": comparison.level,
        "cgroup": level.cgroup.path,
        "burst_us": burst_us,
        "quota_us": wanted_us,
    }
    command = f"echo {wanted_us} > {shell(path_on_node(level, file, node))}"
    fix = Fix("Lower the burst on the node, and in whatever sets it. The kubelet then retries by itself.", command)
    return Blocker(comparison.container, "cpu", "cpu-burst", message, evidence, fix)
