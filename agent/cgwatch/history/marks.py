"""Tells from frames and reports what happened to pods: their comings and goings, deaths and resizes."""

import math
from collections.abc import Iterator
from datetime import datetime

from cgwatch.model.field import FIELDS
from cgwatch.model.finding import Subject
from cgwatch.model.frame import Frame
from cgwatch.model.past import Mark
from cgwatch.model.pod import Container, Pod, Resources
from cgwatch.model.report import Report
from cgwatch.model.sample import UNLIMITED
from cgwatch.model.verification import name_of, show_amount
from cgwatch.rules.expected import amount
from cgwatch.rules.rescue import raises_of

_NEW_FOR_S = 60.0  # a pod that is older when it is first seen was created while nobody looked


def subject_of(pod: Pod, container: str | None = None) -> Subject:
    return Subject(pod.namespace, pod.name, container, pod.uid, pod.workload)


class Marker:
    """Give it every frame with its report. What the first holds has not happened, but was there."""

    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}  # by UID
        self._start_wall_s: float | None = None
        self._kills: dict[Subject, tuple[object, int]] = {}  # the time of the last, and how many in a row

    def marks(self, frame: Frame, report: Report) -> list[Mark]:
        marks = list(self._new_kills(report))
        for uid in frame.gone_pod_uids:
            if pod := self.pods.pop(uid, None):
                marks.append(Mark(frame.wall_s, "deleted", subject_of(pod), "the pod was deleted"))
        for pod in frame.pods:
            before, self.pods[pod.uid] = self.pods.get(pod.uid), pod
            if before:
                marks += self._changes(before, pod, frame.wall_s)
            elif self._start_wall_s is not None and frame.wall_s - (pod.created_wall_s or frame.wall_s) < _NEW_FOR_S:
                marks.append(Mark(frame.wall_s, "created", subject_of(pod), _created(pod)))
        marks += [
            Mark(frame.wall_s, "receipt", each.subject, f"resize {each.outcome}: {each.message}")
            for each in report.receipts
        ]
        self._start_wall_s = min(frame.wall_s, self._start_wall_s or frame.wall_s)
        return marks

    def _new_kills(self, report: Report) -> Iterator[Mark]:
        """From the findings: the runtime may call a kill a plain error, and a short run leaves no sample."""
        known, self._kills = self._kills, {}
        for finding in report.findings:
            when, count = finding.evidence.get("last_kill"), finding.evidence.get("kills_in_a_row")
            if finding.reason != "OOMKilled" or not (isinstance(when, str) and isinstance(count, int)):
                continue
            before = known.get(finding.subject, (None, 0))
            self._kills[finding.subject] = when, count
            if before == (when, count) or self._start_wall_s is None:
                continue
            # The time of one kill may be corrected by a few seconds, when the pod's status arrives.
            new, wall_s = count - before[1], datetime.fromisoformat(when).timestamp()
            if new and wall_s >= math.floor(self._start_wall_s):
                what = "a process was" if new <= 1 else f"{new} processes were"
                yield Mark(wall_s, "oom-kill", finding.subject, f"{what} killed for lack of memory", max(1, new))

    def _changes(self, before: Pod, pod: Pod, wall_s: float) -> Iterator[Mark]:
        if pod.status_reason == "Evicted" != before.status_reason:
            yield Mark(wall_s, "evicted", subject_of(pod), f"evicted: {pod.status_message or 'no cause is given'}")
        if change := resized(before.spec, pod.spec):
            yield Mark(wall_s, "resize", subject_of(pod), change)
        earlier = {each.name: each for each in before.containers}
        for container in (each for each in pod.containers if each.name in earlier):
            was, subject = earlier[container.name], subject_of(pod, container.name)
            if change := resized(was.spec, container.spec):
                is_rescue = any(
                    (amount(was.spec, each.field), amount(container.spec, each.field))
                    == ((each.value, each.first) if each.is_back else (each.previous, each.value))
                    for each in raises_of(pod)
                    if each.container == container.name
                )
                yield Mark(wall_s, "resize", subject, "rescue: " * is_rescue + change)
            if container.termination != was.termination and (mark := self._death(pod, container, subject, wall_s)):
                yield mark

    def _death(self, pod: Pod, container: Container, subject: Subject, wall_s: float) -> Mark | None:
        """An end that was asked for, or that is a job's success, is none."""
        if (end := container.termination) is None:
            return None
        runs_once = pod.restart_policy != "Always" or container.role in ("init", "ephemeral")
        if pod.deleting or (end.exit_code == 0 and runs_once):
            return None
        return Mark(wall_s, "exit", subject, f"exited with code {end.exit_code} ({end.reason or 'no reason given'})")


def _created(pod: Pod) -> str:
    revision = pod.labels.get("pod-template-hash") or pod.labels.get("controller-revision-hash")
    return "the pod was created" + (f", of revision {revision}" if revision else "")


def resized(before: Resources | None, after: Resources | None) -> str:
    """Return the changes in words, as in "CPU limit from 200m to 1", or "" if there are none."""
    if before == after:
        return ""
    amounts = ((field, amount(before or Resources(), field), amount(after or Resources(), field)) for field in FIELDS)
    return ", ".join(
        f"{name_of(field)} from {show_amount(field, old or UNLIMITED)} to {show_amount(field, new or UNLIMITED)}"
        for field, old, new in amounts
        if old != new
    )
