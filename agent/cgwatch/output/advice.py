"""The rows of `cgwatch advise`: one for each workload and container, as a table, JSON or CSV."""

from collections.abc import Iterator, Sequence

from msgspec import structs

from cgwatch.api.advise import AdviceRow, AdviseDocument
from cgwatch.api.check import CoveringDocument
from cgwatch.api.common import entry_of, rounded
from cgwatch.model.diagnosis import MINOR_SHARE
from cgwatch.model.finding import Fix
from cgwatch.model.text import format_share
from cgwatch.output.terminal import SEVERITY_STYLES, TextTable, open_console, print_csv, print_json, text


def print_advice(
    rows: Sequence[AdviceRow], fixes: Sequence[tuple[str, Fix]], covered: CoveringDocument, reach: str, output: str
) -> None:
    if output == "json":
        print_json(entry_of(AdviseDocument, covered, workloads=list(map(rounded, rows))))
    elif output == "csv":
        names = list(AdviceRow.__struct_fields__)
        names.insert(names.index("fix") + 1, "command")
        print_csv([names, *map(_csv_values, rows)])
    elif rows:
        _print_table(rows, fixes)
        print(f"\n{reach}")
    else:
        print("No running containers were found.")


def _csv_values(row: AdviceRow) -> Iterator[object]:
    for name, value in structs.asdict(rounded(row)).items():
        yield from (row.fix and row.fix.text, row.fix and row.fix.command) if name == "fix" else [value]


def _print_table(rows: Sequence[AdviceRow], fixes: Sequence[tuple[str, Fix]]) -> None:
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
    console.print(TextTable(headings, cells, right=("PODS", "LIMIT", "STALL")))
    for name, fix in fixes:
        console.print()
        console.print(text(f"{name}: {fix.text}"))
        if fix.command:
            console.print(text(f"  {fix.command}"), soft_wrap=True)
