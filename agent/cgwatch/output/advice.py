"""The rows of `cgwatch advise`: one for each workload and container, as a table, JSON or CSV."""

import csv
import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct, structs

from cgwatch.model.finding import SEVERITY_RANK, Fix, Severity, Subject
from cgwatch.model.text import format_cores, printable
from cgwatch.model.view import NodeView
from cgwatch.output.document import DOCUMENT_VERSION
from cgwatch.output.terminal import SEVERITY_STYLES, json_number, open_console, print_json, table, text
from cgwatch.topics.cpu import Diagnosis, diagnose, format_share
from cgwatch.topics.cpu.grade import STARTING, harm
from cgwatch.topics.cpu.settings import CpuSettings
from cgwatch.topics.cpu.window import CpuMeter

_FORMULA_STARTS = ("=", "+", "-", "@")


class Replica(Struct, frozen=True):
    """One container at its worst."""

    diagnosis: Diagnosis
    muted: bool = False

    @property
    def harm(self) -> tuple[bool, int, bool, bool, float]:
        settled, rank, decided, share = harm(self.diagnosis)
        return settled, rank, not self.muted, decided, share


class Replicas:
    """Keeps the worst that each of one node's containers did, also of those that have gone."""

    def __init__(self) -> None:
        self._worst: dict[Subject, Replica] = {}

    def follow(self, node: NodeView) -> None:
        """Call after every frame."""
        for pod, container in node.running():
            worst = self._worst.get(container.subject)
            if worst and container.track and container.track.cpu_limit_cores not in (None, worst.diagnosis.limit_cores):
                worst = None  # somebody has acted on it already
            if (
                worst
                and worst.harm[0]
                and CpuMeter.of(container).last_busy_s < node.now_s - CpuSettings.of(node.settings).window_s
            ):
                continue
            diagnosis = diagnose(pod, container, node)
            finding = node.open.get((diagnosis.reason, "cpu", container.subject)) if diagnosis.reason else None
            latest = Replica(diagnosis, finding.muted if finding else False)
            if worst is None or _supersedes(latest, worst):
                self._worst[container.subject] = latest

    def all(self) -> list[Replica]:
        return list(self._worst.values())


def _supersedes(latest: Replica, worst: Replica) -> bool:
    new, old = latest.diagnosis.window, worst.diagnosis.window
    if old is None or (new and new.start_s <= old.start_s):  # the same look, only longer
        return True
    return latest.harm >= worst.harm


class AdviceRow(Struct, frozen=True):
    """The figures are those of the worst replica, which `pod` names."""

    namespace: str | None
    workload_kind: str | None
    workload: str | None  # a bare pod's name, or the path of a cgroup that has no pod
    container: str | None
    replicas: int
    pod: str | None
    limit_cores: float | None
    use_cores: float | None
    stall_share: float | None
    severity: Severity | None
    muted: bool
    reason: str | None
    cause: str | None
    change: str | None
    suggested_limit_cores: float | None
    suggested_request_cores: float | None
    message: str
    fix: Fix | None


def advice_rows(replicas: Iterable[Replica]) -> list[AdviceRow]:
    """Worst first. The replicas may be those of several nodes."""
    groups: dict[tuple[str | None, ...], list[Replica]] = defaultdict(list)
    for replica in replicas:
        subject = replica.diagnosis.subject
        groups[subject.namespace, *_workload_of(subject), subject.container].append(replica)
    return sorted((_row(group) for group in groups.values()), key=_worst_first)


def _worst_first(row: AdviceRow) -> tuple[int, float, str]:
    rank = SEVERITY_RANK[row.severity] if row.severity else 0
    return -rank, -round(row.stall_share or 0.0, 3), f"{row.namespace}/{row.workload}/{row.container}"


def _workload_of(subject: Subject) -> tuple[str | None, str | None]:
    if subject.workload:
        return subject.workload.kind, subject.workload.name
    return ("Pod", subject.pod) if subject.pod else (None, subject.cgroup)


def _row(group: Sequence[Replica]) -> AdviceRow:
    worst = max(group, key=lambda replica: replica.harm)
    diagnosis, subject = worst.diagnosis, worst.diagnosis.subject
    advice = None
    if diagnosis.advice and diagnosis.severity and diagnosis.excuse != STARTING:
        # They share one template, so it must do for the one that needs most.
        alike = (
            each.diagnosis
            for each in group
            if each.diagnosis.label == diagnosis.label and each.harm[:2] == worst.harm[:2]
        )
        advice = max((each.advice for each in alike if each.advice), key=lambda each: each.millicores or 0)
    cores = advice.millicores / 1000 if advice and advice.millicores else None
    kind, name = _workload_of(subject)
    return AdviceRow(
        namespace=subject.namespace,
        workload_kind=kind,
        workload=name,
        container=subject.container,
        replicas=len(group),
        pod=subject.pod,
        limit_cores=diagnosis.limit_cores,
        use_cores=diagnosis.window.use_cores if diagnosis.window else None,
        stall_share=diagnosis.stall_share,
        severity=diagnosis.severity,
        muted=worst.muted,
        reason=diagnosis.reason,
        cause=diagnosis.label,
        change=advice.summary if advice else None,
        suggested_limit_cores=cores if advice and advice.kind != "request" else None,
        suggested_request_cores=cores if advice and advice.kind == "request" else None,
        message=diagnosis.message,
        fix=advice.remedy.fix if advice else None,
    )


def print_advice(rows: Sequence[AdviceRow], output: str = "table") -> None:
    if output == "json":
        documents = [{key: json_number(value) for key, value in structs.asdict(row).items()} for row in rows]
        print_json({"version": DOCUMENT_VERSION, "workloads": documents})
    elif output == "csv":
        _print_csv(rows)
    elif rows:
        _print_table(rows)
    else:
        print("No running containers were found.")


def _print_csv(rows: Sequence[AdviceRow]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*AdviceRow.__struct_fields__, "command"])
    for row in rows:
        *values, _ = structs.astuple(row)
        values += (row.fix.text, row.fix.command) if row.fix else (None, None)
        writer.writerow(_csv_cell(json_number(value)) for value in values)


def _csv_cell(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, and some split cells at a semicolon too."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    parts = printable(value).split(";")
    return ";".join(f"'{part}" if part.lstrip(' "').startswith(_FORMULA_STARTS) else part for part in parts)


def _print_table(rows: Sequence[AdviceRow]) -> None:
    console = open_console()
    headings = ("NAMESPACE", "WORKLOAD", "CONTAINER", "PODS", "LIMIT", "STALL", "SEVERITY", "CAUSE", "CHANGE")
    cells = [
        (
            row.namespace or "-",
            "/".join(filter(None, (row.workload_kind and row.workload_kind.lower(), row.workload))),
            row.container or "-",
            str(row.replicas),
            "none" if row.limit_cores == math.inf else format_cores(row.limit_cores),
            format_share(row.stall_share),
            text("muted") if row.muted else text(row.severity or "-", SEVERITY_STYLES.get(row.severity or "", "")),
            row.cause or "-",
            row.change or "-",
        )
        for row in rows
    ]
    console.print(table(headings, cells, right=("PODS", "LIMIT", "STALL")))
    for row in rows:
        if row.fix and is_harmed(row):
            name = "/".join(filter(None, (row.namespace, row.workload, row.container)))
            console.print()
            console.print(text(f"{name}: {row.fix.text}"))
            if row.fix.command:
                console.print(text(f"  {row.fix.command}"), soft_wrap=True)
    if all(row.stall_share is None for row in rows):
        console.print(text(rows[0].message))


def is_harmed(row: AdviceRow) -> bool:
    return row.severity in ("warning", "critical") and not row.muted
