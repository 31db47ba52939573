"""Replays a scene's recording, and compares the findings with what each case was built for."""

from dataclasses import dataclass, field
from itertools import pairwise

from cgwatch.config.schema import AllSettings
from cgwatch.engine.step import Engine
from cgwatch.history.recording import read_frames
from cgwatch.model.finding import NODE
from cgwatch.model.settings.base import Duration
from cgwatch.topics.catalog import CHECKS
from cgwatch.topics.cpu.settings import CpuSettings

from .stage import case_name

NODE_CASE = "node"
# The emulated node's CPUs are contended whatever runs there, and bare.py's cgroups are not laid out as its runtime's.
_NOT_SCORED = ("CPUContended", "CgroupDriverMismatch")


def label_of(finding):
    """REASON/CAUSE; for an OOM kill, its kind."""
    return "/".join(filter(None, (finding.reason, finding.evidence.get("kind", finding.cause))))


@dataclass
class Outcome:
    """The latest finding above `info` of each reason that the case had at any time, and its container's samples."""

    expected: frozenset
    warnings: dict = field(default_factory=dict)
    samples: list = field(default_factory=list)  # each with its time

    @property
    def labels(self):
        return {label_of(each) for each in self.warnings.values() if each.reason not in _NOT_SCORED}

    @property
    def false_labels(self):
        """What is built to run out of memory may truly be near its limit, or stalled, on the way."""
        true_beside = ("MemoryNearLimit",) * any(each.startswith(("Memory", "OOM")) for each in self.expected)
        true_beside += ("MemoryStalled",) * any(each.startswith("OOM") for each in self.expected)
        return {each for each in self.labels - self.expected if not each.startswith(true_beside)}

    @property
    def is_right(self):
        return not self.false_labels and self.expected <= self.labels

    @property
    def finding(self):
        return next((each for each in self.warnings.values() if label_of(each) in self.expected), None)

    @property
    def pressure_share(self):
        """The larger of its memory and I/O pressure, straight from the kernel's counters."""
        span_s = self.samples[-1][0] - self.samples[0][0]
        return max(self.rise("memory_pressure_full_us"), self.rise("io_pressure_full_us")) / 1e6 / span_s

    def rise(self, name):
        values = (getattr(sample, name) or 0 for _, sample in self.samples)
        return sum(max(0, after - before) for before, after in pairwise(values))


def reports_of(path):
    """The pods are young, so start-up is not excused."""
    engine = Engine(AllSettings(cpu=CpuSettings(startup_s=Duration(0))), CHECKS)
    with open(path, "rb") as file:
        for frame in read_frames(file, str(path)):
            report, _ = engine.step(frame)
            assert not [each for each in report.skipped if each.failed], report.skipped
            yield report


def outcomes_of(scene, path):
    """By the case's name. Only the container `app` of each pod is judged."""
    outcomes = {case.name: Outcome(frozenset(filter(None, [case.expected]))) for case in scene.cases}
    outcomes[NODE_CASE] = Outcome(frozenset(scene.expected))

    def outcome_of(subject):
        if subject == NODE:
            return outcomes[NODE_CASE]
        return outcomes.get(case_name(subject.pod or "", scene.cases)) if subject.container in ("app", None) else None

    for report in reports_of(path):
        for finding in report.findings:
            if finding.severity != "info" and (outcome := outcome_of(finding.subject)):
                outcome.warnings[finding.reason, finding.resource] = finding
        for row in report.containers:
            if outcome := outcome_of(row.subject):
                outcome.samples.append((report.monotonic_s, row.sample))
    return outcomes
