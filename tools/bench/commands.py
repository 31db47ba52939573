"""Every command through each way in, at the usual size and at ten times that. As root: python -m tools.bench.commands

The nodes have 110 and 1,100 pods, of which a tenth of the containers are throttled.
The clusters have 50 and 500 nodes, which one agent plays.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tools.bench.cost import POD_COUNT, with_history
from tools.bench.standard_node import populate, start_load
from tools.bench.timed import timed
from tools.support.pods import container, pod
from tools.support.real_node import CGWATCH, RealNode

_WAYS = ("help", "copy", "live", "agent", "plugin", "recording", "history")
_NODE_COUNT = 50
_HISTORY_S = 90
_POD = "app-0"  # it is throttled
_READY = {"conditions": [{"type": "Ready", "status": "True"}]}
_ON_ANY = {"check": ["check"], "top": ["top", "--once"], "explain": ["explain", _POD], "advise": ["advise"]}
_ON_ANY |= {"report": ["report", "-"]}
_VERIFY = {"verify": ["verify", _POD]}
_OF_A_CLUSTER = {"check -A": ["check", "-A"], "nodes": ["nodes"]}
_OF_A_CLUSTER |= {name: [name, _POD, "-n", "default"] for name in ("explain", "verify", "advise")}
_OF_THE_PAST = ["-A", "--since", f"{_HISTORY_S}s", "--parallel=3"]  # the one agent lets only 4 clients read its history
_OF_A_CLUSTER |= {f"{name} -A --since": [name, *_OF_THE_PAST] for name in ("check", "top")}
_KUBECTL = """#!/bin/sh
case "$*" in
*port-forward*) echo "Forwarding from 127.0.0.1:{port} -> 19781"; exec sleep 600;;
*"get nodes -oname"*) cat {directory}/names;;
*"get nodes"*) cat {directory}/nodes.json;;
*component=agent*) cat {directory}/agents.json;;
*metadata.name={pod}*) cat {directory}/pod.json;;
*"get "[a-z]*"s -"*) echo '{{"items": []}}';;
*) echo "Error from server (NotFound): not played" >&2; exit 1;;
esac
"""


class Table:
    """Prints each row at once. A row's growth is its cost over that of the same command at the first size."""

    def __init__(self):
        self._first = {}
        print(f"{'':28}{'size':>6}{'wall s':>8}{'CPU s':>8}{'growth':>8}{'MiB':>6}{'growth':>8}{'load':>6}", flush=True)

    def time(self, way, size, commands, flags=(), **how):
        for name, words in commands.items():
            cost = timed(*words, *flags, **how)
            first = self._first.setdefault((way, name), cost)
            times = f"{cost.wall_s:8.2f}{cost.cpu_s:8.2f}{cost.cpu_s / first.cpu_s:8.1f}"
            memory = f"{cost.peak_mib:6.0f}{cost.peak_mib / first.peak_mib:8.1f}"
            print(f"{way:10}{name:18}{size:6}{times}{memory}{os.getloadavg()[0]:6.1f}", flush=True)


@contextmanager
def preparing(what):
    """Prints how long the benchmark's own work took, so that nobody takes it for the product's."""
    start_s = time.monotonic()
    yield
    print(f"({what}: {time.monotonic() - start_s:.0f} s)", flush=True)


def copy_of(node, directory):
    """Copies the node into a plain directory, and returns the flags that read it.

    Only the files that cgwatch reads are copied. With all of them, 1,100 pods make some 400,000 files.
    """
    table = (Path(__file__).parents[2] / "native/files.c").read_text()
    names = {*re.findall(r'FILE_OF\("([^"]+)"', table), "cgroup.procs", "cgroup.controllers"}
    for source, _, files in os.walk(node.root, followlinks=True):
        target = directory / "copy" / Path(source).relative_to(node.root)
        target.mkdir(parents=True)
        for name in names.intersection(files):
            (target / name).write_bytes(Path(source, name).read_bytes())
    return ["--cgroup-root", directory / "copy", "--pods", shutil.copy(node.pods_file, directory / "copy.json")]


def time_node(table, ways, pod_count, directory):
    """The ways that need history come last, so that the agent gathers it meanwhile."""
    with ExitStack() as stack:
        with preparing(f"{pod_count} pods made"):
            node = stack.enter_context(RealNode(directory))
            start_load(node, "idle", populate(node, pod_count, "idle", least_millicores=1), None)
            agent = stack.enter_context(with_history(stack, node.args))
        history_due_s = time.monotonic() + _HISTORY_S
        if "copy" in ways:
            with preparing("copied"):
                flags = copy_of(node, directory)
            table.time("copy", pod_count, _ON_ANY | _VERIFY, flags)
        for way, flags in (("live", node.args), ("agent", ["--agent", agent.api_url])):
            if way in ways:
                table.time(way, pod_count, _ON_ANY | _VERIFY, flags)
        if "plugin" in ways and pod_count == POD_COUNT:
            for node_count in (_NODE_COUNT, 10 * _NODE_COUNT):
                table.time("plugin", node_count, _OF_A_CLUSTER, **cluster(node, agent, node_count, directory))
        if {"recording", "history"} & set(ways):
            time.sleep(max(0, history_due_s - time.monotonic()))
        recording, past = directory / "node.cgw", ["--agent", agent.api_url, "--since", f"{_HISTORY_S}s"]
        if "history" in ways:
            table.time("history", pod_count, _ON_ANY | {"top": ["top"], "rightsize": ["rightsize"]}, past)
        if "recording" in ways:
            subprocess.run([*CGWATCH, "record", recording, *past], check=True, capture_output=True)
        with preparing("removed"):
            stack.close()
    if "recording" in ways:
        table.time("recording", pod_count, _ON_ANY, ["--from", recording])


def cluster(node, agent, node_count, directory):
    """Returns how to run the plugin. kubectl is played by a script, so that the figures are the plugin's own."""
    names = [f"node-{number}" for number in range(node_count)]

    def on(name, declared):
        return declared | {"spec": declared["spec"] | {"nodeName": name}}

    lists = {
        "nodes": [{"metadata": {"name": name}, "spec": {}, "status": _READY} for name in names],
        "agents": [on(name, pod(f"agent-{name}", container("agent"), namespace="cgwatch")) for name in names],
        "pod": [on(names[0], node.pods[_POD])],
    }
    for name, items in lists.items():
        (directory / f"{name}.json").write_text(json.dumps({"items": items}))
    (directory / "names").write_text("".join(f"node/{name}\n" for name in names))
    (directory / "kubectl").write_text(_KUBECTL.format(port=agent.api_port, directory=directory, pod=_POD))
    (directory / "kubectl").chmod(0o755)
    return {"entry_point": "plugin_main", "env": os.environ | {"PATH": f"{directory}:{os.environ['PATH']}"}}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--way", action="append", choices=_WAYS, help="time only this way in (repeatable)")
    parser.add_argument("--pods", action="append", type=int, help="time only a node of this size (repeatable)")
    parser.add_argument("--keep", type=Path, help="a new directory in which to leave the copies and recordings")
    args, table = parser.parse_args(), Table()
    ways = set(args.way or _WAYS)
    if "help" in ways:
        table.time("help", 0, {"--help": ["--help"], "check": ["check", "--help"]})
    pod_counts = args.pods or ([POD_COUNT, 10 * POD_COUNT] if ways - {"help", "plugin"} else [POD_COUNT])
    with tempfile.TemporaryDirectory() as scratch:
        for pod_count in pod_counts if ways != {"help"} else ():
            (directory := Path(args.keep or scratch, str(pod_count))).mkdir(parents=True)
            time_node(table, ways, pod_count, directory)


if __name__ == "__main__":
    main()
