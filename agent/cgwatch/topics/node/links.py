"""RequiredLinkDown: a link or route that the settings require is not there."""

from collections.abc import Iterator

from cgwatch.model.finding import NODE, Finding, Fix, Undecided
from cgwatch.model.view import NodeView
from cgwatch.topics.base import CheckOutcome, NodeCheck
from cgwatch.topics.node.settings import NodeSettings
from cgwatch.topics.node.tree import lasting

_STATES = {"down": "is down", "no-carrier": "has no carrier", "missing": "does not exist"}


def run(node: NodeView) -> Iterator[CheckOutcome]:
    required = NodeSettings.of(node.settings)
    if not (required.required_links or required.required_routes):
        return
    network = node.survey.network if node.survey else None
    if network is None or network.error:
        yield Undecided(("RequiredLinkDown",), (network and network.error) or "links and routes were not read")
        return
    links = {name: state for name, state in network.links.items() if state != "up"}
    routes = [destination for destination, present in network.routes.items() if not present]
    if not links and not routes:
        return
    kubelet = node.survey.kubelet if node.survey else None
    if kubelet and kubelet.pid and not kubelet.settled and ("RequiredLinkDown", None, NODE) not in node.open:
        yield Undecided(("RequiredLinkDown",), "the kubelet has just started, and the network may still be coming up")
        return
    faults = [f"the link {name} {_STATES[state]}" for name, state in links.items()]
    faults += ["there is no default route" if each == "default" else f"no route leads to {each}" for each in routes]
    text = "; ".join(faults)
    finding = Finding(
        reason="RequiredLinkDown",
        cause="link" if links else "route",
        severity="critical",
        message=f"{text[0].upper()}{text[1:]}.",
        evidence={"links": links, "missing_routes": routes},
        fix=Fix(
            "Restart what sets it up: the CNI's pod on this node, or the machine's network service.",
            "ip link" if links else "ip route show table all",
        ),
    )
    yield lasting(node, finding)


CHECK = NodeCheck("required-links", ("RequiredLinkDown",), run)
