"""Replays a scene's recording, and compares the findings with what each case was built for."""

from dataclasses import dataclass, field

from cgwatch.config.schema import AllSettings
from cgwatch.engine.step import Engine
from cgwatch.history.recording import read_frames
from cgwatch.model.finding import NODE
from cgwatch.model.settings.base import Duration
from cgwatch.topics.catalog import CHECKS
from cgwatch.topics.cpu.settings import CpuSettings

from .stage import case_name


@dataclass
class Outcome:
    """The latest finding above `info` of each reason that the case had at any time."""

    expected: str | None
    warnings: dict = field(default_factory=dict)

    @property
    def labels(self):
        """REASON/CAUSE; for an OOM kill, its kind. The emulated node's CPUs are contended whatever runs there."""
        return {
            f"{reason}/{finding.evidence.get('kind', finding.cause)}"
            for reason, finding in self.warnings.items()
            if reason != "CPUContended"
        }

    @property
    def false_labels(self):
        """MemoryNearLimit is true beside any other trouble with memory."""
        is_short_of_memory = (self.expected or "").startswith(("Memory", "OOM"))
        true_beside = ("MemoryNearLimit",) if is_short_of_memory else ()
        return {each for each in self.labels - {self.expected} if not each.startswith(true_beside)}

    @property
    def is_right(self):
        return not self.false_labels and (self.expected is None or self.expected in self.labels)


def outcomes_of(scene, path):
    """By the case's name. The pods are young, so start-up is not excused."""
    engine = Engine(AllSettings(cpu=CpuSettings(startup_s=Duration(0))), CHECKS)
    outcomes = {case.name: Outcome(case.expected) for case in scene.cases} | {"node": Outcome(scene.expected)}
    with open(path, "rb") as file:
        for frame in read_frames(file, str(path)):
            report, _ = engine.step(frame)
            assert not [each for each in report.skipped if each.failed], report.skipped
            for finding in report.findings:
                name = "node" if finding.subject == NODE else case_name(finding.subject.pod or "", scene.cases)
                if name and finding.severity != "info":
                    outcomes[name].warnings[finding.reason] = finding
    return outcomes
