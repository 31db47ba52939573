"""The rows of `cgwatch rightsize`, as a table, JSON or CSV."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from cgwatch.api.rightsize import RightsizeDocument, RightsizeRow, totals_of
from cgwatch.model.text import counted, format_bytes, format_cores, format_share, format_size, format_time
from cgwatch.output.terminal import SEVERITY_STYLES, TextTable, open_console, print_csv, print_json, text

_HEADINGS = ("NAMESPACE", "WORKLOAD", "CONTAINER", "PODS", "CPU", "STALL", "REQUEST", "LIMIT")
_MORE_HEADINGS = ("MEMORY", "KILLS", "REQUEST", "LIMIT", "FREES", "REASON")
_WIDE_COLUMNS = 190


def print_rows_json(rows: Sequence[RightsizeRow], span: tuple[float, float], notes: Sequence[str]) -> None:
    since, until = map(format_time, span)
    print_json(RightsizeDocument(since, until, rows, notes, totals_of(rows)))


def print_rows_csv(rows: Sequence[RightsizeRow]) -> None:
    """Print the fields of the JSON but `action`, with `current.cpu_limit_cores` as `current_cpu_limit_cores`."""
    flat = [dict(_flattened(row)) for row in rows]
    print_csv([*flat[:1], *(each.values() for each in flat)])


def _flattened(row: RightsizeRow) -> Iterator[tuple[str, object]]:
    for name, value in msgspec.to_builtins(row).items():
        if name != "action":
            yield from ((f"{name}_{key}", value[key]) for key in value) if isinstance(value, dict) else [(name, value)]


def print_rows_table(rows: Sequence[RightsizeRow], span_text: str, notes: Sequence[str]) -> None:
    """Print one line for each row, or a few on a terminal that is too narrow for that."""
    console = open_console()
    console.print(text(_verdict(rows), "bold"))
    console.print(f"From {span_text}. CPU is the use in busy hours, MEMORY the peak.\n")
    if console.width >= _WIDE_COLUMNS:
        cells = [
            (
                row.namespace,
                _workload(row),
                row.container,
                str(row.replicas),
                *_cpu(row),
                *_memory(row),
                _frees(row),
                _reason(row),
            )
            for row in rows
        ]
        console.print(
            TextTable((*_HEADINGS, *_MORE_HEADINGS), cells, right=("PODS", "CPU", "STALL", "MEMORY", "KILLS"))
        )
    else:
        for row in rows:
            name = f"{row.namespace} {_workload(row)} {row.container}, {counted(row.replicas, 'pod')}: "
            console.print(text(name, "bold") + _reason(row))
            console.print("  CPU     {:>7}  stall {:<5}  request {:<15}  limit {}".format(*_cpu(row)))
            console.print("  MEMORY  {:>7}  kills {:<5}  request {:<15}  limit {}".format(*_memory(row)))
            if _frees(row) != "-":
                console.print(f"  FREES   {_frees(row)}")
    console.print()
    for line in (*notes, _total_line(rows)):
        console.print(text(line))


def _workload(row: RightsizeRow) -> str:
    return f"{row.workload.kind.lower()}/{row.workload.name}"


def _reason(row: RightsizeRow) -> Any:
    return text(row.reason, SEVERITY_STYLES["warning"] if row.harmed else "")


def _cpu(row: RightsizeRow) -> tuple[str, ...]:
    use, current, advised = row.use, row.current, row.advised
    stall = "?" if use.cpu_stall_share is None else "~" * use.cpu_stall_estimated + format_share(use.cpu_stall_share)
    return (
        format_cores(use.cpu_busy_cores, "?"),
        stall,
        _change(current.cpu_request_cores, advised.cpu_request_cores, format_cores),
        _change(current.cpu_limit_cores, advised.cpu_limit_cores, format_cores),
    )


def _memory(row: RightsizeRow) -> tuple[str, ...]:
    use, current, advised = row.use, row.current, row.advised
    return (
        "?" if use.memory_peak_bytes is None else format_size(use.memory_peak_bytes),
        "?" if use.oom_kills is None else str(use.oom_kills),
        _change(current.memory_request_bytes, advised.memory_request_bytes, format_bytes),
        _change(current.memory_limit_bytes, advised.memory_limit_bytes, format_bytes),
    )


def _change(current: float | str | None, advised: float | str | None, spell: Any) -> str:
    before, after = ("none" if each in (None, "max") else spell(each) for each in (current, advised))
    return before if advised is None else f"{before} -> {after}"


def _frees(row: RightsizeRow) -> str:
    amounts = (
        (row.freed.cpu_cores, f"{format_cores(row.freed.cpu_cores)} CPU"),
        (row.freed.memory_bytes, format_bytes(row.freed.memory_bytes)),
    )
    return ", ".join(spelled for amount, spelled in amounts if amount) or "-"


def _verdict(rows: Sequence[RightsizeRow]) -> str:
    changed, harmed = sum(row.has_advice for row in rows), sum(row.harmed for row in rows)
    unjudged = sum(not row.judged for row in rows)
    parts = [f"{changed} of {counted(len(rows), 'container')} to change"]
    parts += [f"{harmed} stalled, killed or leaking"] if harmed else []
    parts += [f"{unjudged} with too little history"] if unjudged else []
    if unjudged == len(rows):
        return f"No advice: {', '.join(parts[1:])}. A shorter --since needs less."
    return f"{', '.join(parts)}." + (" -o patch prints the changes." if changed else "")


def _total_line(rows: Sequence[RightsizeRow]) -> str:
    totals, parts = totals_of(rows), []
    for verb, cores, size_bytes in (
        ("frees", totals.cpu_freed_cores, totals.memory_freed_bytes),
        ("adds", totals.cpu_added_cores, totals.memory_added_bytes),
    ):
        amounts = [f"{cores:g} cores"] * bool(cores) + [format_bytes(size_bytes)] * bool(size_bytes)
        parts += [f"{verb} {' and '.join(amounts)}"] if amounts else []
    return f"Total of requests: {', '.join(parts) or 'no change'}."
