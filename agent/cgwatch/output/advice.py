"""The rows of `cgwatch advise`: one for each workload and container, as a table, JSON or CSV."""

import csv
import sys
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct, structs

from cgwatch.api.check import CheckDocument, covering
from cgwatch.api.common import DOCUMENT_VERSION
from cgwatch.model.action import EDIT_TEMPLATE, Edit
from cgwatch.model.diagnosis import MINOR_SHARE, STARTING, Diagnosis, worst_first
from cgwatch.model.finding import Fix, Severity, Subject, rank_of
from cgwatch.model.text import format_share, printable
from cgwatch.output.reach import reach_line
from cgwatch.output.terminal import SEVERITY_STYLES, json_number, open_console, print_json, table, text
from cgwatch.recommend.merge import is_resize_of, joined
from cgwatch.rules.resize import amount_of

_FORMULA_STARTS = ("=", "+", "-", "@")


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
    resource: str
    limit: str  # of that resource, as people write it


def advice_rows(replicas: Iterable[Sequence[Diagnosis]]) -> list[AdviceRow]:
    """Worst first. Each replica is a container's diagnoses, and they may be those of several nodes.

    A container has a row for its worst resource, and one for each other that harms it.
    """
    groups: dict[tuple[str | None, ...], dict[str, list[Diagnosis]]] = {}
    for diagnosis in (each for replica in replicas for each in replica):
        subject = diagnosis.subject
        by_resource = groups.setdefault((subject.namespace, *_workload_of(subject), subject.container), {})
        by_resource.setdefault(diagnosis.resource, []).append(diagnosis)
    rows = []
    for by_resource in groups.values():
        worst, *others = worst_first(max(group, key=_harm) for group in by_resource.values())
        rows += [
            _row(each, by_resource[each.resource])
            for each in (worst, *(each for each in others if each.severity not in (None, "info")))
        ]
    return sorted(rows, key=_worst_first)


def _harm(diagnosis: Diagnosis) -> tuple[bool, int, bool, bool, float]:
    is_settled, rank, is_decided, share = diagnosis.harm
    return is_settled, rank, not diagnosis.muted, is_decided, share


def _worst_first(row: AdviceRow) -> tuple[int, float, str]:
    return -rank_of(row.severity), -round(row.stall_share or 0.0, 3), f"{row.namespace}/{row.workload}/{row.container}"


def _workload_of(subject: Subject) -> tuple[str | None, str | None]:
    if subject.workload:
        return subject.workload.kind, subject.workload.name
    return ("Pod", subject.pod) if subject.pod else (None, subject.cgroup)


def _row(worst: Diagnosis, group: Sequence[Diagnosis]) -> AdviceRow:
    subject, advice = worst.subject, None
    if worst.advice and worst.severity and worst.excuse != STARTING:
        # They share one template, so it must do for the one that needs most.
        alike = (each.advice for each in group if each.label == worst.label and each.harm[:2] == worst.harm[:2])
        advice = max(filter(None, alike), key=lambda each: each.value or 0)
    cores = advice.value / 1000 if advice and advice.value and worst.resource == "cpu" else None
    kind, name = _workload_of(subject)
    is_cpu, use_cores = worst.resource == "cpu", worst.evidence.get("use_cores")
    return AdviceRow(
        namespace=subject.namespace,
        workload_kind=kind,
        workload=name,
        container=subject.container,
        replicas=len(group),
        pod=subject.pod,
        limit_cores=worst.limit if is_cpu else None,
        use_cores=use_cores if isinstance(use_cores, float) else None,
        stall_share=worst.stall_share,
        severity=worst.severity,
        muted=worst.muted,
        reason=worst.reason,
        cause=worst.label,
        change=advice.summary if advice else None,
        suggested_limit_cores=cores if advice and advice.kind != "request" else None,
        suggested_request_cores=cores if advice and advice.kind == "request" else None,
        message=worst.message,
        fix=advice.fix if advice else None,
        resource=worst.resource,
        limit=worst.limit_text,
    )


def resizes_itself(row: AdviceRow) -> bool:
    return row.fix is not None and is_resize_of(row.fix, Subject(row.namespace, row.pod))


def with_fix(row: AdviceRow, fix: Fix, cure: Edit | None) -> AdviceRow:
    """The row with a smaller resize, which `cure` sums up; with None, one that has no value left."""
    if fix is row.fix:
        return row
    cores = (amount_of(cure) or 0) / 1000 if cure and cure.name == "cpu" else None
    return structs.replace(
        row,
        fix=fix,
        change=f"{(row.change or '').rpartition(' ')[0]} {cure.value}" if cure else "the namespace allows no more",
        suggested_limit_cores=row.suggested_limit_cores and cores,
        suggested_request_cores=row.suggested_request_cores and cores,
    )


def _one_fix_each(rows: Sequence[AdviceRow]) -> Iterator[tuple[str, Fix]]:
    """By container. Its resizes become one command, so that it takes one rollout."""
    by_name: dict[str, list[AdviceRow]] = {}
    for row in rows:
        if row.fix and row.severity in ("warning", "critical") and not row.muted:
            by_name.setdefault("/".join(filter(None, (row.namespace, row.workload, row.container))), []).append(row)
    for name, own in by_name.items():
        resizes = [row.fix for row in own if row.fix and resizes_itself(row)]
        is_joined = len(resizes) > 1 and all(each.action and each.action.kind == EDIT_TEMPLATE for each in resizes)
        yield from [(name, joined(resizes)[0])] if is_joined else ()
        yield from ((name, row.fix) for row in own if row.fix and not (is_joined and row.fix in resizes))


def print_advice(rows: Sequence[AdviceRow], documents: Sequence[CheckDocument], output: str = "table") -> None:
    if output == "json":
        workloads = [{key: json_number(value) for key, value in structs.asdict(row).items()} for row in rows]
        print_json({"version": DOCUMENT_VERSION, "workloads": workloads, **structs.asdict(covering(documents))})
    elif output == "csv":
        _print_csv(rows)
    elif rows:
        _print_table(rows)
        print(f"\n{reach_line(documents)}")
    else:
        print("No running containers were found.")


def _print_csv(rows: Sequence[AdviceRow]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    names = list(AdviceRow.__struct_fields__)
    names.insert(names.index("fix") + 1, "command")
    writer.writerow(names)
    for row in rows:
        values = structs.asdict(row) | {"fix": row.fix and row.fix.text, "command": row.fix and row.fix.command}
        writer.writerow(_csv_cell(json_number(values[name])) for name in names)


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
            row.limit,
            format_share(row.stall_share),
            text("muted") if row.muted else text(row.severity or "-", SEVERITY_STYLES.get(row.severity or "", "")),
            row.cause or (row.resource if (row.stall_share or 0.0) >= MINOR_SHARE else "-"),
            row.change or "-",
        )
        for row in rows
    ]
    console.print(table(headings, cells, right=("PODS", "LIMIT", "STALL")))
    for name, fix in _one_fix_each(rows):
        console.print()
        console.print(text(f"{name}: {fix.text}"))
        if fix.command:
            console.print(text(f"  {fix.command}"), soft_wrap=True)
