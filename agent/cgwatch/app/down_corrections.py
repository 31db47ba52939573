"""Corrects an agent's word on a container by the kubelet's Events, the end of its log, and its pod's spec."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cgwatch.kernel.processes.sizing import read_sizing
from cgwatch.kube.testimony import LogLine, PodEvent
from cgwatch.kube.wire import Object, wall_s
from cgwatch.model.finding import Fix, Severity, Subject
from cgwatch.model.process import LanguageRuntime, Process
from cgwatch.model.text import counted, format_bytes, format_size, shell
from cgwatch.rules import heaps
from cgwatch.rules.probes import status_text
from cgwatch.rules.shortages import (
    MORE_TO_START,
    OTHER_ERROR,
    SHORTAGES,
    eviction_of,
    lacks_memory_to_start,
    last_complaint,
)

_EVENT_SLACK_S = 5.0
_EVENT_BURST = 15  # the kubelet drops a pod's Events after its first 25, of which a start takes some
_LAST_WORDS_S = 10.0  # before the last line of a program that exits,
_EXIT_LAG_S = 40.0  # which may come this long before the runtime stamps the exit
_FAILING_S = 120.0  # the same for a program that fails a probe
_BY_A_STALL = ("stalled-start", "liveness-probe", "readiness-probe")
_BY_A_PROBE = ("stalled-start", "slow-start", "probe-port", "liveness-probe", "probe-failed")
_BY_ITSELF = ("killed", "crashed", "crash-loop", "failed", "ended")
_BY_A_SHORTAGE = ("heap-full", "volume-full", "exhausted")
_UNREADY = ("unready", "starting", "readiness-probe")
_NO_NEWS = ("FailedScheduling", "BackOff", "MissingClusterDNS")  # Events
_OF_THE_PROGRAM = (None, "start-up", "spike", "growth", "leak", "no-headroom")  # kinds of OOM kill
_RUNTIMES: dict[str, LanguageRuntime] = {"java": "jvm", "node": "node", "dotnet": "dotnet"}
EXPLAINED_BY_A_LOG = frozenset((*_BY_A_PROBE, *_BY_ITSELF, *_BY_A_SHORTAGE, *_UNREADY)) - {"probe-port"}


class Verdict(NamedTuple):
    """What is said of one container."""

    where: Subject
    cause: str | None
    severity: Severity | None
    message: str
    evidence: dict[str, Any]
    summary: str = ""
    fix: Fix | None = None  # None keeps the agent's

    def told(self, remark: str) -> "Verdict":
        return self._replace(message=f"{self.message} {remark}".rstrip())

    @property
    def exited_wall_s(self) -> float | None:
        return wall_s(self.evidence.get("exited")) or None

    @property
    def has_died(self) -> bool:
        """Whether this is about a run that has ended, and not about one that is unready."""
        return self.cause not in _UNREADY and not self.evidence.get("is_unready")

    @property
    def exit_text(self) -> str:
        code, exited = self.evidence.get("exit_code"), self.evidence.get("exited")
        ended = f"exited with status {status_text(code)} at {exited}" if exited else "ended"
        restarts = self.evidence.get("restarts")
        return f"It {ended}, and has restarted {counted(restarts, 'time')}." if restarts else f"It {ended}."

    @property
    def grade(self) -> Severity:
        """The severity that it has if a limit, a probe or a stall is the cause."""
        return "warning" if self.severity == "warning" or self.evidence.get("is_lasting") else "info"

    def command(self, *words: str) -> str:
        return shell("kubectl", "-n", self.where.namespace or "", *words)

    @property
    def logs_command(self) -> str:
        previous = ("--previous",) * (self.has_died and self.evidence.get("state") != "terminated")
        return self.command("logs", self.where.pod or "", "-c", self.where.container or "", *previous)


def by_events(said: Verdict, events: Sequence[PodEvent]) -> Verdict:
    """Return the verdict in the light of the container's Events, of which the latest comes first."""
    evictions = (eviction_of(each.message) for each in events if each.reason == "Evicted")
    if said.cause == "pod-ended" and (found := next(evictions, None)):
        evidence = said.evidence | ({"kind": found.kind} if found.kind else {})
        return Verdict(said.where, "evicted", "warning", found.message, evidence, found.summary, Fix(found.cure))
    kills = [each for each in events if each.reason == "Killing" and re.search(r"failed \w+ probe", each.message)]
    hooks = [each for each in events if each.reason == "FailedPostStartHook"]
    failures = [e for e in events if e.reason == "Unhealthy" and e.message.startswith("Readiness") != said.has_died]
    if said.has_died and said.cause in (*_BY_ITSELF, *_BY_A_PROBE):
        if _ended_last_run(hooks, said, events):
            fix = Fix("Mend the hook, or what it needs.", said.command("describe", "pod", said.where.pod or ""))
            message = f"{said.exit_text} The kubelet killed it because its postStart hook failed."
            return Verdict(said.where, "killed", "info", message, said.evidence, "mend its postStart hook", fix)
        if _ended_last_run(kills, said, events):
            return _with_failure(_killed_by_probe(said, kills), failures)
        is_suspected = said.cause in _BY_A_PROBE or "if_probed" in said.evidence
        if is_suspected and _shows_no_kill(said, kills, failures, events):
            return _by_itself(said, "The kubelet's events show no kill by a probe.")
    if said.cause in (*_BY_A_PROBE, "readiness-probe"):
        return _with_failure(said, failures)
    warning = next((each for each in events if each.is_warning and each.reason not in _NO_NEWS), None)
    is_creating = said.evidence.get("waiting_reason") in ("ContainerCreating", "PodInitializing")
    if warning is None or not (said.cause in (*_UNREADY, "killed") or is_creating):
        return said
    if said.cause == "not-started" and lacks_memory_to_start(warning.message):
        fix = Fix(MORE_TO_START)
        said = Verdict(said.where, "start-up", "warning", said.message, said.evidence, "a higher memory limit", fix)
    return said.told(f"The kubelet says: {warning.message}")


def _is_of_last_run(at_wall_s: float, said: Verdict) -> bool:
    exited_wall_s, run_s = said.exited_wall_s, said.evidence.get("run_s")
    return exited_wall_s is not None and at_wall_s >= exited_wall_s - (run_s or 0.0) - _EVENT_SLACK_S


def _times(events: Sequence[PodEvent]) -> int:
    return sum(each.times for each in events)


def _starts(events: Sequence[PodEvent]) -> list[PodEvent]:
    return [each for each in events if each.reason == "Started"]


def _ended_last_run(kills: Sequence[PodEvent], said: Verdict, events: Sequence[PodEvent]) -> bool:
    """Where the kubelet has dropped the Events of the last run, it is taken to have ended as all that are known."""
    if not kills or _is_of_last_run(kills[0].last_wall_s, said):
        return bool(kills)
    starts = _starts(events)
    is_cut_off = bool(starts) and (not _is_of_last_run(starts[0].last_wall_s, said) or _times(events) >= _EVENT_BURST)
    return is_cut_off and _times(kills) >= _times(starts) - 1


def _shows_no_kill(
    said: Verdict, kills: Sequence[PodEvent], failures: Sequence[PodEvent], events: Sequence[PodEvent]
) -> bool:
    starts = _starts(events)
    if not starts or _times(failures) >= _EVENT_BURST:
        return False
    return _times(starts) > _times(kills) + 1 or (not kills and _is_of_last_run(starts[0].last_wall_s, said))


def _killed_by_probe(said: Verdict, kills: Sequence[PodEvent]) -> Verdict:
    """The agent has said what it would make of a kill by a probe, which it could not tell from the program's exit."""
    said = said._replace(severity="warning" if _times(kills) > 1 else said.grade)
    if said.cause in _BY_A_PROBE:
        return said
    if found := said.evidence.get("if_probed"):
        fix = Fix(found["fix"], found["command"])
        return said._replace(cause=found["cause"], message=found["message"], summary=found["summary"], fix=fix)
    return _probe_failed(said, f"{said.exit_text} The kubelet killed it: {kills[0].message}.")


def _probe_failed(said: Verdict, message: str) -> Verdict:
    fix = Fix("Mend the probe, or what it checks.", said.command("events", "--for", f"pod/{said.where.pod}"))
    return said._replace(cause="probe-failed", message=message, summary="mend the probe", fix=fix)


def _with_failure(said: Verdict, failures: Sequence[PodEvent]) -> Verdict:
    """A stall makes a probe time out or find no listener. It does not make it get a wrong answer."""
    if not failures:
        return said
    answered = (
        r"statuscode: 4" if said.cause == "stalled-start" else r"^(?!.*(?i:time(d )?out|deadline|refused|reset|EOF))"
    )
    wrong = [each for each in failures if re.search(answered, each.message) and "probe failed" in each.message]
    if said.cause in _BY_A_STALL and 2 * _times(wrong) > _times(failures):
        failures = wrong
        if said.has_died:
            said = _probe_failed(said, f"{said.exit_text} The kubelet killed it because a probe got a wrong answer.")
        else:
            said = _probe_failed(said, "Its readiness probe gets a wrong answer.")._replace(
                cause="unready", severity="info"
            )
    return said.told(f"The kubelet says: {max(failures, key=lambda each: each.times).message}")


def _by_itself(said: Verdict, why: str) -> Verdict:
    cause = (
        "killed"
        if said.evidence.get("exit_code") == 137
        else "crash-loop"
        if said.evidence.get("restarts")
        else "crashed"
    )
    fix = Fix("Read its last output.", said.logs_command)
    evidence = {key: value for key, value in said.evidence.items() if key not in ("probe", "of")}
    return Verdict(said.where, cause, "info", f"{said.exit_text} {why}", evidence, "read its logs", fix)


def by_log(said: Verdict, log: Sequence[LogLine], now_wall_s: float, declared: Callable[[], Object]) -> Verdict:
    """Return the verdict in the light of the end of the run's log. `declared` fetches the container's spec."""
    if not log or said.cause not in EXPLAINED_BY_A_LOG:
        return said
    has_exited = said.has_died and said.cause not in _BY_A_PROBE and "probe" not in said.evidence
    end_wall_s = log[-1].wall_s if said.has_died else now_wall_s
    if said.has_died and (exited_wall_s := said.exited_wall_s) and _is_of_last_run(end_wall_s, said):
        end_wall_s = max(end_wall_s, exited_wall_s - _EXIT_LAG_S)
    since_wall_s = end_wall_s - (_LAST_WORDS_S if has_exited else _FAILING_S)
    key = last_complaint([each.text for each in log if each.wall_s >= since_wall_s], has_exited)
    if key is None or key == OTHER_ERROR:
        is_refuted = said.cause == "heap-full" or (key and said.cause in _BY_A_SHORTAGE)
        return _by_itself(said, "It looked short of something, but its log ends otherwise.") if is_refuted else said
    return _ran_out(said, key, _process_of(said, declared()) if key == "heap" else None)


def _ran_out(said: Verdict, key: str, process: Process | None) -> Verdict:
    shortage = SHORTAGES[key]
    is_known = said.cause == shortage.cause and said.evidence.get("of", key) == key
    if is_known and (process is None or process.sizing == said.evidence.get("sizing")):
        return said.told("Its log confirms that.")
    if said.evidence.get("exit_code") == 137 and said.cause in _BY_ITSELF:
        return said  # no program ends so on an error
    if {key, said.evidence.get("of")} == {"address-space", "tasks"}:
        return said  # a thread needs both, and the agent saw which was short
    if said.cause in (*_BY_A_PROBE, *_UNREADY) or "probe" in said.evidence:
        how = "fails its probe" if said.has_died else "is not ready"
        message = (
            f"{said.exit_text if said.has_died else ''} It {how}, and its log says that it ran out of {shortage.what}."
        )
    else:
        message = f"{said.exit_text} Its log says that it ran out of {shortage.what}. There was no OOM kill."
    cure, limit_bytes = shortage.cure, said.evidence.get("memory_limit_bytes")
    if process and (cap := heaps.assumed_heap_cap(process, limit_bytes or math.inf)):
        message += f" Its heap cap is {format_size(cap.size_bytes)}" + (f", by {cap.setting}." if cap.setting else ".")
        cure = heaps.larger_heap(process, cap, limit_bytes)[1]
    if key == "space" and (volumes := said.evidence.get("memory_volumes")):
        message += f" Of its volumes, these are in memory and have a sizeLimit: {', '.join(volumes)}."
    severity = said.grade if said.has_died or said.cause != "starting" else said.severity
    evidence, fix = said.evidence | {"of": key}, Fix(cure, said.logs_command)
    return Verdict(said.where, shortage.cause, severity, message.strip(), evidence, f"cure its lack of {key}", fix)


def may_be_a_heap(said: Verdict) -> bool:
    """Return whether a heap cap that the agent cannot see could be behind this OOM kill."""
    return said.evidence.get("kind", "") in _OF_THE_PROGRAM and bool(said.evidence.get("limit_bytes"))


def by_heap_cap(said: Verdict, declared: Object) -> Verdict:
    """Return the verdict on an OOM kill in the light of the heap cap that the pod's spec sets."""
    process, limit_bytes = _process_of(said, declared), said.evidence["limit_bytes"]
    if process is None or (cap := heaps.oversized_cap(process, limit_bytes)) is None:
        return said
    setting, cure = heaps.smaller_heap(process, cap, limit_bytes)
    message = (
        f"The kernel killed it for lack of memory at a limit of {format_bytes(limit_bytes)}, last at "
        f"{said.evidence['last_kill']}. Its spec sets a heap cap of {format_size(cap.size_bytes)}"
        f"{f' with {cap.setting}' if cap.setting else ''}, which leaves no room under that limit."
    )
    evidence = said.evidence | {"kind": "heap-cap", "heap_cap_bytes": cap.size_bytes, "heap_cap_basis": cap.basis}
    return said._replace(message=message, evidence=evidence, summary=setting, fix=Fix(cure))


def _process_of(said: Verdict, declared: Object) -> Process | None:
    """Return its runtime with the sizing settings in the spec, and those that the agent saw. No other text is kept."""
    words = [*declared.get("command", ()), *declared.get("args", ())]
    named = _RUNTIMES.get(words[0].rpartition("/")[2]) if words else None
    if (runtime := said.evidence.get("runtime") or named) is None:
        return None
    variables = {each["name"]: each.get("value") or "" for each in declared.get("env", ())}
    sizing = read_sizing(runtime, None, words if named == runtime else (), variables)
    return Process(0, 0.0, runtime, 0, runtime=runtime, sizing=sizing | said.evidence.get("sizing", {}))
