"""The options and the output of `nodes`."""

from collections import Counter
from collections.abc import Sequence

from cgwatch.api.nodes import NodeRow, NodesDocument
from cgwatch.app.nodes import NodesResult, list_nodes
from cgwatch.app.site import Site
from cgwatch.cli.definition import command
from cgwatch.cli.options import (
    option,
    output_option,
)
from cgwatch.cli.printing import finish
from cgwatch.cli.sites import CLUSTER, KUBECONFIG
from cgwatch.model.text import counted
from cgwatch.output.terminal import TextTable, open_console, print_json, text

_HEADINGS = ("NODE", "AGENT", "IMAGE", "KERNEL", "RUNTIME", "CGROUP", "DRIVERS", "CONDITIONS", "TAINTS")


@command(
    option("-l", "--selector", "labels", default="", metavar="LABELS", help="only the nodes with these labels"),
    output_option(),
    node=KUBECONFIG,
    cluster=CLUSTER,
    examples=("kubectl cgwatch nodes -l pool=batch",),
)
def run(site: Site, labels: str, output: str) -> int:
    return print_nodes(list_nodes(site, labels), output)


def print_nodes(result: NodesResult, output: str) -> int:
    rows = result.rows
    if output == "json":
        print_json(NodesDocument(rows, result.silences))
    else:
        console = open_console()
        if rows:
            console.print(TextTable(_HEADINGS, map(_cells, rows)))
            console.print()
        console.print(text(_summary(rows)))
    return finish(result)


def _cells(row: NodeRow) -> list[str]:
    drivers = f"{row.kubelet_driver or '?'}/{row.runtime_driver or '?'}"
    return [
        row.name,
        f"{row.coverage}: {row.coverage_detail}" if row.coverage_detail else row.coverage,
        row.image or "?",
        row.kernel or "?",
        row.runtime or "?",
        f"v{row.cgroup_version}" if row.cgroup_version else "?",
        drivers,
        _conditions(row),
        (", ".join(row.taints) or "-") + (f" (waits for {row.waiting_for})" if row.waiting_for else ""),
    ]


def _conditions(row: NodeRow) -> str:
    notable = [
        each.type + ("" if each.status == "True" else " (unknown)") for each in row.conditions if each.status != "False"
    ]
    if any(each.stale for each in row.conditions) or (row.conditions and row.coverage == "unmonitored"):
        return f"stale: {', '.join(notable)}" if notable else "stale"
    return ", ".join(notable) or ("ok" if row.conditions else "-")


def _summary(rows: Sequence[NodeRow]) -> str:
    covered = sum(row.coverage == "covered" for row in rows)
    faults = Counter(fault for row in rows for fault in row.faults)
    parts = [f"{covered} of {counted(len(rows), 'node')} covered"]
    if starting := sum(bool(row.waiting_for) for row in rows):
        parts.append(f"{starting} held by the start-up taint")
    return "; ".join(parts + [f"{fault} on {count}" for fault, count in faults.most_common()]) + "."
