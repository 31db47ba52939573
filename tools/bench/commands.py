"""Every command through each way in, at the usual size and at ten times that. As root: python -m tools.bench.commands

The nodes have 110 and 1,100 pods, of which a tenth of the containers are throttled.
The clusters have 50 and 500 nodes, which one agent plays.
"""

import json
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from tools.bench.cost import POD_COUNT, build_programs, standard_node, with_history
from tools.bench.timed import timed
from tools.support.pods import container, pod
from tools.support.real_node import CGWATCH

_NODE_COUNT = 50
_HISTORY_S = 90
_POD = "app-0"  # it is throttled
_READY = {"conditions": [{"type": "Ready", "status": "True"}]}
_ON_ANY = {"check": ["check"], "top": ["top", "--once"], "explain": ["explain", _POD], "advise": ["advise"]}
_ON_ANY |= {"report": ["report", "-"]}
_VERIFY = {"verify": ["verify", _POD]}
_OF_A_CLUSTER = {"check -A": ["check", "-A"], "nodes": ["nodes"], "explain": ["explain", _POD, "-n", "default"]}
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


def copy_of(node, directory):
    """Copies the node's cgroup files into a plain directory, as `cp -r` would, and returns the flags that read it."""
    with suppress(shutil.Error):  # some files can only be written
        shutil.copytree(node.root, directory / "copy", copy_function=shutil.copyfile)
    return ["--cgroup-root", directory / "copy", "--pods", node.pods_file]


def time_node(node, agent, directory):
    recording, past = directory / "node.cgw", ["--agent", agent.api_url, "--since", f"{_HISTORY_S}s"]
    subprocess.run([*CGWATCH, "record", recording, *past], check=True, capture_output=True)
    ways = {
        "live": (node.args, _ON_ANY | _VERIFY),
        "copy": (copy_of(node, directory), _ON_ANY | _VERIFY),
        "recording": (["--from", recording], _ON_ANY),
        "agent": (["--agent", agent.api_url], _ON_ANY | _VERIFY),
        "history": (past, _ON_ANY | {"top": ["top"], "rightsize": ["rightsize"]}),
    }
    return {(way, name): timed(*words, *flags) for way, (flags, its) in ways.items() for name, words in its.items()}


def time_cluster(node, agent, node_count, directory):
    """kubectl is played by a script, so that the figures are the plugin's own."""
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
    how = {"entry_point": "plugin_main", "env": os.environ | {"PATH": f"{directory}:{os.environ['PATH']}"}}
    return {("plugin", name): timed(*words, **how) for name, words in _OF_A_CLUSTER.items()}


def main():
    build_programs()
    sizes = [{}, {}]
    for times, costs in zip((1, 10), sizes, strict=True):
        with ExitStack() as stack:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            node, start, args = standard_node(stack, times * POD_COUNT, "idle", with_api=False)
            start()
            agent = stack.enter_context(with_history(stack, args))
            time.sleep(_HISTORY_S)
            costs |= time_node(node, agent, directory)
            for count, its in zip((_NODE_COUNT, 10 * _NODE_COUNT), sizes, strict=True) if times == 1 else ():
                its |= time_cluster(node, agent, count, directory)
    print(f"{'':22}{'wall s':>14}{'CPU s':>14}{'growth':>8}{'peak MiB':>12}")
    for key, small in sizes[0].items():
        large = sizes[1][key]
        print(
            f"{key[0]:10}{key[1]:12}{small.wall_s:7.1f}{large.wall_s:7.1f}{small.cpu_s:7.2f}{large.cpu_s:7.2f}", end=""
        )
        print(f"{large.cpu_s / small.cpu_s:8.1f}{small.peak_mib:6.0f}{large.peak_mib:6.0f}")


if __name__ == "__main__":
    main()
