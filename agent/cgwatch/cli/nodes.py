"""`cgwatch nodes`."""

import argparse
import time
from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import structs

from cgwatch.cli.main import EXIT_CLEAR, EXIT_FINDING
from cgwatch.cli.options import add_output, add_settings, load_config
from cgwatch.controller.object_json import decode_node, decode_pod
from cgwatch.controller.objects import DaemonPod
from cgwatch.controller.overview import AGENT_SELECTOR, NodeRow, node_rows
from cgwatch.controller.store import NODES
from cgwatch.kube.client import Api, ApiError
from cgwatch.kube.watch import list_all
from cgwatch.model.text import counted
from cgwatch.output.document import DOCUMENT_VERSION
from cgwatch.output.terminal import open_console, print_json, table, text

_HEADINGS = ("NODE", "AGENT", "IMAGE", "KERNEL", "RUNTIME", "CGROUP", "DRIVERS", "CONDITIONS", "TAINTS")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-l", "--selector", default="", help="only the nodes with these labels")
    add_output(parser)
    add_settings(parser, "kubeconfig")


def run(args: argparse.Namespace) -> int:
    api = Api(load_config(args).settings.kubeconfig)
    nodes, _ = list_all(api, NODES, {"labelSelector": args.selector}, decode_node)
    return print_nodes(node_rows(nodes, _agents(api), time.time()), args.output)


def _agents(api: Api) -> list[DaemonPod] | None:
    try:
        return list_all(api, "/api/v1/pods", {"labelSelector": AGENT_SELECTOR}, decode_pod)[0]
    except ApiError as error:
        if error.status == 403:
            return None
        raise


def print_nodes(rows: Sequence[NodeRow], output: str, reported: Mapping[str, Sequence[str]] | None = None) -> int:
    """Returns the exit status: a fault or an unmonitored node is a finding.

    `reported` has, by node, the faults that its agent holds, which may be in no condition.
    """
    faults = {row.name: sorted({*row.faults, *(reported or {}).get(row.name, ())}) for row in rows}
    if output == "json":
        nodes = [structs.asdict(row) | {"faults": faults[row.name]} for row in rows]
        print_json({"version": DOCUMENT_VERSION, "nodes": nodes})
    else:
        console = open_console()
        if rows:
            console.print(table(_HEADINGS, map(_cells, rows)))
            console.print()
        console.print(text(_summary(rows, faults)))
    return EXIT_FINDING if any(faults[row.name] or row.coverage == "unmonitored" for row in rows) else EXIT_CLEAR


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
        ", ".join(row.taints) or "-",
    ]


def _conditions(row: NodeRow) -> str:
    notable = [
        each.type + ("" if each.status == "True" else " (unknown)") for each in row.conditions if each.status != "False"
    ]
    if any(each.stale for each in row.conditions) or (row.conditions and row.coverage == "unmonitored"):
        return f"stale: {', '.join(notable)}" if notable else "stale"
    return ", ".join(notable) or ("ok" if row.conditions else "-")


def _summary(rows: Sequence[NodeRow], by_node: Mapping[str, Sequence[str]]) -> str:
    covered = sum(row.coverage == "covered" for row in rows)
    faults = Counter(fault for its in by_node.values() for fault in its)
    parts = [f"{covered} of {counted(len(rows), 'node')} covered"]
    return "; ".join(parts + [f"{fault} on {count}" for fault, count in faults.most_common()]) + "."
