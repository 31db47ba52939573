"""What the report says of the node itself: its cgroup drivers and, on request, its capabilities."""

from dataclasses import dataclass

from msgspec.structs import replace

from cgwatch.model.cgroup import Driver
from cgwatch.model.frame import Frame
from cgwatch.model.question import Question
from cgwatch.model.report import Report
from cgwatch.model.view import NodeView, State
from cgwatch.topics.node.capabilities import capabilities
from cgwatch.topics.node.drivers import drivers
from cgwatch.topics.node.leaks import advance_trend


@dataclass(slots=True)
class Drivers(State):
    kubelet: Driver | None = None
    runtime: Driver | None = None
    is_current: bool = False


def advance_node(node: NodeView, frame: Frame) -> None:
    if frame.survey:
        advance_trend(node, frame.survey)
    known = Drivers.of(node)
    if frame.survey or frame.cgroups or frame.gone_cgroup_ids or frame.pods or frame.node_info or not known.is_current:
        known.is_current = False  # so that a failure is tried again, and goes on being reported
        known.kubelet, known.runtime = drivers(node)
        known.is_current = True


def with_node_facts(report: Report, node: NodeView, question: Question) -> Report:
    known, found = Drivers.of(node), capabilities(node) if question.capabilities else None
    return replace(report, kubelet_driver=known.kubelet, runtime_driver=known.runtime, capabilities=found)
