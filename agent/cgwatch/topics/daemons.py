"""Is the kubelet or the container runtime held back, or killed, by a limit of its own or by a full node?"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from cgwatch.model.finding import NODE, Finding, Fix, Undecided
from cgwatch.model.host import is_daemon_unit
from cgwatch.model.sample import Sample, increase
from cgwatch.model.text import counted, format_bytes, format_cores, format_duration, format_share
from cgwatch.model.view import NodeView
from cgwatch.rules.expected import DEFAULT_PERIOD_US
from cgwatch.topics.base import CheckOutcome, Claim, NodeCheck, Topic
from cgwatch.topics.shared.memory_advice import hog_of, limit_hog, who_holds
from cgwatch.topics.shared.settings import KillSettings
from cgwatch.topics.shared.usage import latest_usage, readings_since, unit_changes

_WINDOW_S = 30.0
_LEAST_SPAN_S = 7.0
_WARNING_SHARE = 0.1
_CLOSE_AFTER_S = 60.0
_FULL_NODE_SHARE = 0.1  # of its memory, that is still available


class _Unit(NamedTuple):
    path: str
    before: Sample
    after: Sample
    span_s: float

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def rise(self, field: str) -> int | None:
        return increase(getattr(self.before, field), getattr(self.after, field))

    def share(self, field_us: str) -> float | None:
        rise_us = self.rise(field_us)
        return None if rise_us is None else min(1.0, rise_us / 1e6 / self.span_s)


def check_daemons(node: NodeView) -> Iterator[CheckOutcome]:
    units = {change[0]: _Unit(*change) for change in unit_changes(node, node.now_s - _WINDOW_S)}
    daemons = [unit for unit in units.values() if is_daemon_unit(unit.path)]
    if not daemons and any(key[0] == "NodeDaemonStarved" for key in node.open):
        yield Undecided(("NodeDaemonStarved",), "the cgroups of the kubelet and the runtime were not read")
    found: list[tuple[float, Claim]] = []
    for daemon in daemons:
        for level in filter(None, (daemon, units.get(daemon.path.rpartition("/")[0]))):
            found += (*_throttled(daemon, level), *_short_of_memory(daemon, level, node))
        found += _on_a_full_node(daemon, node)
    yield from {claim.finding.resource: claim for _, claim in sorted(found, key=lambda pair: pair[0])}.values()


def _throttled(daemon: _Unit, level: _Unit) -> Iterator[tuple[float, Claim]]:
    if not isinstance(level.after.cpu_quota_us, int) or min(daemon.span_s, level.span_s) < _LEAST_SPAN_S:
        return
    period_s = (level.after.cpu_period_us or DEFAULT_PERIOD_US) / 1e6
    throttled = min(level.share("throttled_us") or 0.0, (level.rise("nr_throttled") or 0) * period_s / level.span_s)
    own = (daemon.share(field) for field in ("throttled_local_us", "cpu_pressure_full_us"))
    share = min(each for each in (throttled, *own) if each is not None)
    if share >= _WARNING_SHARE:
        cores = level.after.cpu_limit_cores
        message = (
            f"{daemon.name} was throttled {format_share(share)} of the last {format_duration(daemon.span_s)} "
            f"by the CPU quota of {format_cores(cores)} on {level.name}."
        )
        evidence: dict[str, object] = {"limit_cores": cores, "stall_share": round(share, 4)}
        yield share, Claim(_finding(daemon, level, "throttled", message, evidence), close_after_s=_CLOSE_AFTER_S)


def _memory_limit_bytes(level: _Unit, node: NodeView) -> int | None:
    """The latest in the window: somebody may have lifted it since the kill."""
    for reading in reversed(readings_since(node, node.now_s - _WINDOW_S)):
        sample = reading.units.get(level.path)
        limits = (sample.memory_max_bytes, sample.memory_high_bytes) if sample else ()
        if known := [each for each in limits if isinstance(each, int)]:
            return min(known)
    return None


def _short_of_memory(daemon: _Unit, level: _Unit, node: NodeView) -> Iterator[tuple[float, Claim]]:
    if (limit_bytes := _memory_limit_bytes(level, node)) is None:
        return
    where = f"the memory limit of {format_bytes(limit_bytes)} on {level.name}"
    evidence: dict[str, object] = {"limit_bytes": limit_bytes, "usage_bytes": level.after.memory_current_bytes}
    # A daemon that is killed comes back in a new cgroup, so only its slice still counts the kill.
    kills = level.rise("oom_kills") or daemon.rise("oom_kills")
    if kills and level.rise("oom_local_events") != 0:
        is_its_own = bool(daemon.rise("oom_kills"))
        message = f"The kernel killed {counted(kills, 'process')} at {where}"
        message += f", in {daemon.name}." if is_its_own else f", which {daemon.name} runs under."
        finding = _finding(daemon, level, "oom-killed", message, evidence | {"kills": kills})
        yield 2 + is_its_own, Claim(finding, close_after_s=KillSettings.of(node.settings).oom_expiry_s)
        return
    share = _memory_wait_share(daemon)
    is_forced = level.rise("memory_max_local_events") or level.rise("memory_high_local_events")
    if share >= _WARNING_SHARE and is_forced and daemon.span_s >= _LEAST_SPAN_S:
        span = format_duration(daemon.span_s)
        message = f"{daemon.name} waited for memory {format_share(share)} of the last {span}, at {where}."
        finding = _finding(daemon, level, "memory-stalled", message, evidence | {"stall_share": round(share, 4)})
        yield share, Claim(finding, close_after_s=_CLOSE_AFTER_S)


def _memory_wait_share(daemon: _Unit) -> float:
    """Reading evicted program text again may count as I/O pressure alone."""
    pressures = ("memory_pressure_full_us", *(["io_pressure_full_us"] if daemon.rise("file_refaults") else []))
    return max(daemon.share(field) or 0.0 for field in pressures)


def _on_a_full_node(daemon: _Unit, node: NodeView) -> Iterator[tuple[float, Claim]]:
    usage, total_bytes, share = latest_usage(node), node.host.memory_bytes, _memory_wait_share(daemon)
    if share < _WARNING_SHARE or daemon.span_s < _LEAST_SPAN_S or not (usage and total_bytes):
        return
    if usage.available_bytes is None or usage.available_bytes > _FULL_NODE_SHARE * total_bytes:
        return
    message = (
        f"{daemon.name} waited for memory {format_share(share)} of the last {format_duration(daemon.span_s)}: the node "
        f"has only {format_bytes(usage.available_bytes)} available.{who_holds(node)}"
    )
    evidence: dict[str, object] = {"stall_share": round(share, 4), "node_available_bytes": usage.available_bytes}
    hog = hog_of(node)
    fix = limit_hog(hog, node).fix if hog else Fix("Move pods away, and raise the kubelet's reserved memory.")
    finding = replace(_finding(daemon, daemon, "node-short", message, evidence), fix=fix)
    yield share / 2, Claim(finding, close_after_s=_CLOSE_AFTER_S)  # a limit of its own comes first


def _finding(daemon: _Unit, level: _Unit, cause: str, message: str, evidence: dict[str, object]) -> Finding:
    setting = "CPUQuota" if cause == "throttled" else "MemoryMax or MemoryHigh"
    text = f"Raise or remove {setting} of {level.name}."
    if level is not daemon and cause != "throttled":  # the kubelet gives a reservation a CPU weight, never a quota
        text += (
            " If the kubelet's enforceNodeAllocatable lists system-reserved or kube-reserved, the kubelet sets that"
            " limit: take the entry out, or raise the reservation."
        )
    return Finding(
        reason="NodeDaemonStarved",
        subject=NODE,
        resource="cpu" if cause == "throttled" else "memory",
        cause=cause,
        severity="warning",
        message=f"{message} Pods on this node may start, stop and pass probes late.",
        evidence={"unit": daemon.name, "cgroup": level.path, **evidence},
        fix=Fix(text),
    )


TOPIC = Topic(name="daemons", scope="node", checks=(NodeCheck("daemons", ("NodeDaemonStarved",), check_daemons),))
