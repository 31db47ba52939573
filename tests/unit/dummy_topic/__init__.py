"""A whole topic for test_topic_contract.py: time lost to a link, by made-up files in /proc."""

from dataclasses import dataclass

from msgspec import Struct

from cgwatch.model.collector import Collector
from cgwatch.model.counter import Counter
from cgwatch.model.curve import Curve
from cgwatch.model.diagnosis import Diagnosis
from cgwatch.model.frame import Collect
from cgwatch.model.series import Family
from cgwatch.model.view import State
from cgwatch.topics.base import Claim, PodCheck, Topic
from cgwatch.topics.shared.findings import finding_of


class Link(Struct):
    waited_s: float
    drops: int


def _read_link(files):
    waited_s, drops = files.read(f"{next(files.pids())}/link").split()
    return Link(float(waited_s), int(drops))


LINK = Collector("link", "pod", Link, _read_link, every_s=1)
PEER = Collector("peer", "pod", str, lambda files: files.read(f"{next(files.pids())}/peer").decode())
TABLE = Collector("table", "node", int, lambda files: int(files.read("table")), every_s=1)


@dataclass(slots=True)
class LinkMeter(State):
    at_s: float | None = None
    latest: Link | None = None
    share: float | None = None


def _advance(pod, _node):
    meter = LinkMeter.of(pod)
    if pod.track and (link := LINK.latest(pod.track)) and (at_s := pod.track.collected["link"].at_s) != meter.at_s:
        meter.share = meter.latest and (link.waited_s - meter.latest.waited_s) / (at_s - meter.at_s)
        meter.at_s, meter.latest = at_s, link


def _totals(pod, _container=None):
    link = LinkMeter.of(pod).latest
    return {"link_stalled_s": link.waited_s, "link_drops": link.drops} if link else {}


def _diagnose(pod, container, _node):
    share, peer = LinkMeter.of(pod).share, pod.track and PEER.latest(pod.track)
    fault = {"reason": "LinkStalled", "cause": "drops", "label": "drops", "severity": "warning"} if share else {}
    return Diagnosis(
        resource="link",
        subject=container.subject,
        message=f"Its peer is {peer or 'unknown'}.",
        is_settled=True,
        stall_share=share,
        lost_to={"the link": share or 0.0},
        **fault,
    )


def _check(pod, node):
    if LinkMeter.of(pod).share:
        if PEER.latest(pod.track) is None:
            yield Collect(PEER.name, pod.track.cgroup.id)
        yield from (Claim(finding_of(_diagnose(pod, container, node))) for container in pod.containers)


TOPIC = Topic(
    name="link",
    title="the link",
    states=(LinkMeter,),
    collectors=(LINK, PEER, TABLE),
    advance_pod=_advance,
    advances_on="non_cpu",
    totals=_totals,
    pod_totals=_totals,
    node_totals=lambda node: {"entries": TABLE.latest(node)},
    checks=(PodCheck("link", ("LinkStalled",), _check, "non_cpu"),),
    diagnose=_diagnose,
    causes={"LinkStalled": {"drops": "the link drops its packets"}},
    counters=(Counter("link_stalled_s", "total"), Counter("link_drops", "total")),
    plots=(Curve("link_drops", "Drops a second", "count", column="Drops"),),
    series=(
        Family("link_stalled_seconds_total", "Time lost.", lambda row: row.totals.get("link_stalled_s"), "standard"),
    ),
    pod_series=(Family("link_drops_total", "Drops.", lambda row: row.totals.get("link_drops")),),
    node_series=(Family("link_entries", "Entries.", lambda row: row.totals["entries"]),),
)
