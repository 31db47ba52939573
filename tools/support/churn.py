"""Pods that come and go as fast as the kernel allows."""

import os
from contextlib import suppress

from tools.support.pods import container, pod

CGROUPS_A_POD = 4
BATCH = 25


def churn_once(node, agent, names):
    """Make these pods, let the agent find them, and remove them."""
    for name in names:
        node.add(pod(name, container(cpu=(100, 200)), container("side")), publish=False)
    node.publish()
    agent.wait_sweeps(1)
    for name in names:
        node.remove(node.path(name, None))
        del node.pods[name]
    node.publish()


def footprint(agent):
    """Once it has caught up: its series, descriptors, inotify watches, and resident memory in MiB."""
    agent.wait_sweeps(3)
    with open(f"/proc/{agent.pid}/fdinfo/{_inotify_descriptor(agent.pid)}") as info:
        watches = sum(line.startswith("inotify") for line in info)
    samples = agent.samples()
    resident_mib = next(each.value for each in samples if each.name == "process_resident_memory_bytes") / 2**20
    return len(samples), sum("kubepods" in target for target in _open_files(agent.pid).values()), watches, resident_mib


def _open_files(pid):
    files = {}
    for name in os.listdir(f"/proc/{pid}/fd"):
        with suppress(FileNotFoundError):
            files[name] = os.readlink(f"/proc/{pid}/fd/{name}")
    return files


def _inotify_descriptor(pid):
    return next(name for name, target in _open_files(pid).items() if "inotify" in target)
