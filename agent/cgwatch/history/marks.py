"""Tells from frames and reports what happened to pods: their comings and goings, deaths and resizes."""

from collections.abc import Iterator

from msgspec.structs import replace

from cgwatch.model.finding import Subject
from cgwatch.model.frame import Frame
from cgwatch.model.past import Mark
from cgwatch.model.pod import Container, Pod, Resources
from cgwatch.model.report import Report
from cgwatch.model.text import format_bytes, format_cores

_NEW_FOR_S = 60.0  # a pod that is older when it is first seen was created while nobody looked


def subject_of(pod: Pod, container: str | None = None) -> Subject:
    return Subject(pod.namespace, pod.name, container, pod.uid, pod.workload)


class Marker:
    """Give it every frame with its report. What the first holds has not happened, but was there."""

    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}  # by UID
        self._has_started = False
        self._kills: dict[int, int] = {}  # by cgroup, where there are any
        self._killed_in: dict[Subject, str | None] = {}  # the ID of the container whose last kill has been marked

    def marks(self, frame: Frame, report: Report) -> list[Mark]:
        marks = list(self._kernel_kills(frame, report))
        for uid in frame.gone_pod_uids:
            if pod := self.pods.pop(uid, None):
                marks.append(Mark(frame.wall_s, "deleted", subject_of(pod), "the pod was deleted"))
                self._killed_in = {key: each for key, each in self._killed_in.items() if key.pod_uid != uid}
        for pod in frame.pods:
            before, self.pods[pod.uid] = self.pods.get(pod.uid), pod
            if before:
                marks += self._changes(before, pod, frame.wall_s)
            elif self._has_started and frame.wall_s - (pod.created_wall_s or frame.wall_s) < _NEW_FOR_S:
                marks.append(Mark(frame.wall_s, "created", subject_of(pod), _created(pod)))
        marks += [
            Mark(frame.wall_s, "receipt", each.subject, f"resize {each.outcome}: {each.message}")
            for each in report.receipts
        ]
        self._has_started = True
        return marks

    def _kernel_kills(self, frame: Frame, report: Report) -> Iterator[Mark]:
        """A kill that spares the container's first process shows nowhere in its pod."""
        for cgroup_id in frame.gone_cgroup_ids:
            self._kills.pop(cgroup_id, None)
        for cgroup_id, sample in frame.samples.items():
            if not sample.oom_kills or (new := sample.oom_kills - self._kills.get(cgroup_id, 0)) <= 0:
                continue
            self._kills[cgroup_id] = sample.oom_kills
            row = next((each for each in report.containers if each.sample == sample), None)
            if row and self._has_started:
                self._killed_in[row.subject] = row.spec.id if row.spec else None
                what = "a process was" if new == 1 else f"{new} processes were"
                yield Mark(frame.wall_s, "oom-kill", row.subject, f"{what} killed for lack of memory", new)

    def _changes(self, before: Pod, pod: Pod, wall_s: float) -> Iterator[Mark]:
        if pod.status_reason == "Evicted" != before.status_reason:
            yield Mark(wall_s, "evicted", subject_of(pod), f"evicted: {pod.status_message or 'no cause is given'}")
        if change := resized(before.spec, pod.spec):
            yield Mark(wall_s, "resize", subject_of(pod), change)
        earlier = {each.name: each for each in before.containers}
        for container in (each for each in pod.containers if each.name in earlier):
            was, subject = earlier[container.name], subject_of(pod, container.name)
            if change := resized(was.spec, container.spec):
                yield Mark(wall_s, "resize", subject, change)
            if container.termination != was.termination and (mark := self._death(pod, container, subject, wall_s)):
                yield mark

    def _death(self, pod: Pod, container: Container, subject: Subject, wall_s: float) -> Mark | None:
        """An end that was asked for, or that is a job's success, is none."""
        if (end := container.termination) is None:
            return None
        if end.reason == "OOMKilled":
            is_marked = self._killed_in.get(subject, "") == end.container_id
            mark = Mark(wall_s, "exit", subject, f"exited with code {end.exit_code} (OOMKilled)")
            return mark if is_marked else replace(mark, kind="oom-kill", oom_kills=1)
        runs_once = pod.restart_policy != "Always" or container.role in ("init", "ephemeral")
        if pod.deleting or (end.exit_code == 0 and runs_once):
            return None
        return Mark(wall_s, "exit", subject, f"exited with code {end.exit_code} ({end.reason or 'no reason given'})")


def _created(pod: Pod) -> str:
    revision = pod.labels.get("pod-template-hash") or pod.labels.get("controller-revision-hash")
    return "the pod was created" + (f", of revision {revision}" if revision else "")


def resized(before: Resources | None, after: Resources | None) -> str:
    """As in "CPU limit from 200m to 1". Empty if nothing changed."""
    if before == after:
        return ""
    old, new = _in_words(before or Resources()), _in_words(after or Resources())
    return ", ".join(f"{name} from {old[name]} to {new[name]}" for name in old if old[name] != new[name])


def _in_words(resources: Resources) -> dict[str, str]:
    cpu = {"CPU request": resources.cpu_request_millicores, "CPU limit": resources.cpu_limit_millicores}
    memory = {"memory request": resources.memory_request_bytes, "memory limit": resources.memory_limit_bytes}
    words = {name: format_cores(value / 1000) if value else "none" for name, value in cpu.items()}
    return words | {name: format_bytes(value) if value else "none" for name, value in memory.items()}
