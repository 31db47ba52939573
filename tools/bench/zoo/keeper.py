"""Runs cases in real cgroups, records them, and compares cgwatch's verdict with each one's answer."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from cgwatch.engine.step import Engine
from cgwatch.history.recording import read_frames
from cgwatch.model.settings import Settings
from cgwatch.topics.cpu import CHECKS
from cgwatch.topics.cpu.diagnosis import diagnose
from tools.support.ports import free_port
from tools.support.real_node import CGWATCH
from tools.support.waiting import wait_for

from .cases import ANY, MINOR, QUIET
from .commands import HERE, Client
from .ledger import Ledger

AS_USER = {"root": CGWATCH, "nobody": [sys.executable, str(HERE / "as_nobody.py")]}  # the chart's default


@contextmanager
def ahead_of_the_pods(node):
    """Give this process, and the clients and recorders that it starts, a weight that the zoo's hogs cannot starve."""
    node.cgroups.make("keeper")
    node.cgroups.set_request("keeper", 256_000)
    # On cgroup v1 the tree was made below this process's own cgroups.
    homes = [top.parent for top in node.cgroups.tops]
    if node.layout.version == 2:
        homes = [homes[0] / Path("/proc/self/cgroup").read_text().partition("0::/")[2].strip()]
    try:
        for top in node.cgroups.tops:
            (top / "keeper/cgroup.procs").write_text(str(os.getpid()))
        yield
    finally:
        for home in homes:
            (home / "cgroup.procs").write_text(str(os.getpid()))


@contextmanager
def running(node, cases):
    """Starts them without limits, so that start-up is quick, then limits them. Yields each container's ledger."""
    ledgers = {}
    with ExitStack() as stack:
        for case in cases:
            node.add(case.pod(), publish=False)
            stack.callback(node.delete, case.name)
            for container in (None, *case.containers):
                node.cgroups.set_quota(node.path(case.name, container), None)
            for container in case.containers:
                ledger = Ledger(node.pods_file.with_name(f"{case.name}-{container}.ledger"))
                stack.callback(ledger.path.unlink)
                ledgers[case.name, container] = ledger
                port = free_port()
                command = case.command(port) if callable(case.command) else case.command
                env = {"PATH": os.environ["PATH"], "ZOO_LEDGER": str(ledger.path), **case.env}
                node.start(case.name, command, container, env=env, stderr=subprocess.DEVNULL)
                if case.load:
                    stack.enter_context(Client(port, **case.load))
            wait_for(ledger.has_worked, f"work by {case.name}", pause_s=0.05)
            node.add(node.pods[case.name])
        yield ledgers


def record(node, path, duration_s, user="root"):
    """Starts `cgwatch record`."""
    with open(path, "wb") as file:
        command = [*AS_USER[user], "record", "-", "--duration", f"{duration_s}s", *node.args]
        return subprocess.Popen(command, stdout=file, stderr=subprocess.PIPE, text=True)


def frames_of(path, without=()):
    """`without` names fields of Sample to forget, as on a kernel that lacks their files."""
    blank = dict.fromkeys(without)
    with Path(path).open("rb") as file:
        for frame in read_frames(file, str(path)):
            frame.samples = {key: replace(sample, **blank) for key, sample in frame.samples.items()}
            yield frame


class Outcome(NamedTuple):
    verdict: str  # a Diagnosis.label or QUIET
    severity: str | None
    was_alarmed: bool  # above `info`, at any time
    is_right: bool
    right_after_s: float | None  # from when on it was right
    diagnosis: object  # at the end


def judge(frames, cases):
    """Each container's Outcome, by the findings that are open. A warning at any time on a healthy one is wrong."""
    engine, outcomes, alarmed = Engine(Settings(), CHECKS), {}, set()
    by_name = {case.name: case for case in cases}
    for frame in frames:
        report, _ = engine.step(frame)
        assert not [each for each in report.skipped if each.failed], report.skipped
        for pod, container in engine.node.running():
            subject = container.subject
            key, answer = (subject.pod, subject.container), by_name[subject.pod].answer
            findings = [finding for finding in report.findings if finding.subject == subject]
            verdict, severity = (_label(findings[0]), findings[0].severity) if findings else (QUIET, None)
            if severity in ("warning", "critical"):
                alarmed.add(key)
            is_right = _is_right(answer, verdict, severity, key in alarmed)
            since_s = outcomes[key].right_after_s if key in outcomes and outcomes[key].is_right else report.age_s
            diagnosis = diagnose(pod, container, engine.node)
            outcomes[key] = Outcome(
                verdict, severity, key in alarmed, is_right, since_s if is_right else None, diagnosis
            )
    return outcomes


def _label(finding):
    return finding.cause or {"CPUContended": "contended", "GILBound": "gil-bound"}.get(finding.reason, "undecided")


def _is_right(answer, verdict, severity, was_alarmed):
    if answer == ANY:
        return True
    if answer == MINOR:
        return not was_alarmed
    if answer in (QUIET, "gil-bound"):
        return verdict == answer and not was_alarmed
    return verdict == answer and severity in ("warning", "critical")
