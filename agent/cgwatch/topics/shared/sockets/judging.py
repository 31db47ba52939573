"""Makes a topic from one function that judges a network namespace, be it a pod's or the node's."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from cgwatch.model.curve import Curve
from cgwatch.model.diagnosis import Diagnosis
from cgwatch.model.finding import NODE, Reason, Subject, Undecided
from cgwatch.model.view import ContainerView, NodeView, PodView, once_a_frame
from cgwatch.topics.base import CheckOutcome, Claim, NodeCheck, PodCheck, Topic
from cgwatch.topics.shared.excuses import BATCH, excuse_of
from cgwatch.topics.shared.findings import finding_of
from cgwatch.topics.shared.sockets.counters import POD_COUNTERS
from cgwatch.topics.shared.sockets.namespace import Namespace, SocketTrail

TITLE = "sockets"
REASONS: tuple[Reason, ...] = (
    "AcceptQueueOverflow",
    "DatagramsDropped",
    "PortsExhausted",
    "PeerNotAnswering",
    "PacketLoss",
)

Judge = Callable[[Namespace], Diagnosis | None]
"""Returns None if there is nothing to say. A diagnosis with a caveat is only a suspicion, and makes no finding."""


def main_container(pod: PodView) -> ContainerView | None:
    """Return the container that stands for the pod, since the kernel does not show whose sockets they are."""
    running = [each for each in pod.containers if each.track]
    return next((each for each in running if each.spec is None or each.spec.role == "app"), next(iter(running), None))


def subject_of(namespace: Namespace) -> Subject:
    container = namespace.pod and main_container(namespace.pod)
    return container.subject if container else namespace.pod.subject if namespace.pod else NODE


@once_a_frame
def _judged(node: NodeView, pod: PodView | None, judge: Judge) -> Diagnosis | None:
    found = judge(Namespace(node, pod))
    if found is None or found.reason is None:
        return found
    found = replace(found, is_settled=found.caveat is None)
    found = found if found.limit_text != "unknown" else replace(found, limit_text="-")
    container = next((each for each in pod.containers if each.subject == found.subject), None) if pod else None
    excuse = excuse_of(pod, container, node, 0.0) if pod and container else None
    if excuse in (None, BATCH) or not (found.rising or found.severity in ("warning", "critical")):
        return found
    message = found.message if found.excuse or found.caveat else f"{found.message} Only info, since {excuse}."
    return replace(found, severity="info", excuse=excuse, rising=False, message=message)


@dataclass(frozen=True, slots=True)
class _Kind:
    name: str
    reason: Reason
    judge: Judge

    def check(self, pod: PodView | None, node: NodeView) -> Iterator[CheckOutcome]:
        trail = SocketTrail.of(pod or node)
        if pod and not (trail.steps or trail.looks):
            return
        if why := Namespace(node, pod).why_unread:
            if any(key[0] == self.reason and key[2].pod_uid == (pod and pod.subject.pod_uid) for key in node.open):
                yield Undecided((self.reason,), why)
            if trail.reading is None:
                return
        if (found := _judged(node, pod, self.judge)) and found.severity and found.is_settled:
            # One that may be on its way to a warning is not announced as `info` first.
            yield Claim(finding_of(found), open_after_s=25.0 if found.rising else 0.0)

    def is_active(self, pod: PodView, container: ContainerView, node: NodeView) -> bool:
        trail = SocketTrail.of(pod)
        if trail.reading is None:
            return (self.reason, self.name, NODE) in node.open and _shares_nodes_network(pod)
        found = (trail.steps or trail.looks) and node.at(pod, lambda *_: _judged(node, pod, self.judge))
        return bool(found and found.subject == container.subject)

    def diagnose(self, pod: PodView, container: ContainerView, node: NodeView) -> Diagnosis:
        if not self.is_active(pod, container, node):
            return Diagnosis(resource=self.name, subject=container.subject, message=f"There is no {self.reason} now.")
        if SocketTrail.of(pod).reading and (found := _judged(node, pod, self.judge)):
            return found
        finding = node.open[self.reason, self.name, NODE]
        return of_the_node(self.name, container, f"It uses the node's network, which has a finding. {finding.message}")


def _shares_nodes_network(pod: PodView) -> bool:
    found = pod.track.collected.get(POD_COUNTERS.name) if pod.track else None
    return found is not None and found.error is None


def of_the_node(resource: str, container: ContainerView, message: str) -> Diagnosis:
    """Return a note on a fault of the node. The container is not blamed for it, and is not called healthy either."""
    return Diagnosis(resource=resource, subject=container.subject, message=message, caveat=message, stall_share=0.0)


def socket_topic(name: str, reason: Reason, judge: Judge, causes: dict[str | None, str], plot: Curve) -> Topic:
    """Return the topic that reports what `judge` finds in each pod's namespace and in the node's."""
    kind = _Kind(name, reason, judge)
    return Topic(
        name=name,
        title=TITLE,
        checks=(
            PodCheck(name, (reason,), kind.check, "non_cpu", every_s=2.0, settled_every_s=10.0),
            NodeCheck(f"node-{name}", (reason,), lambda node: kind.check(None, node)),
        ),
        diagnose=kind.diagnose,
        is_active=kind.is_active,
        is_rare=True,
        stopping_reasons=(reason,),
        causes={reason: causes},
        plots=(plot,),
    )
