"""Every topic. The engine, the settings, the metrics and the commands learn of them here."""

import re
from collections.abc import Mapping, Set
from typing import Protocol

from cgwatch.model.explanation import AdvisedChange, Explanation
from cgwatch.model.finding import Finding, Graded, rank_of
from cgwatch.topics import (
    accept,
    blocked,
    conntrack,
    coverage,
    cpu,
    daemons,
    datagrams,
    descriptors,
    exits,
    io,
    loss,
    memory,
    node,
    peers,
    pids,
    ports,
    rescue,
    resize,
    sockets,
)
from cgwatch.topics.base import Check as Check
from cgwatch.topics.base import Topic
from cgwatch.topics.mute import is_muted as is_muted

TOPICS: tuple[Topic, ...] = (
    node.TOPIC,
    daemons.TOPIC,
    resize.TOPIC,
    cpu.TOPIC,
    memory.TOPIC,
    io.TOPIC,
    pids.TOPIC,
    descriptors.TOPIC,
    sockets.TOPIC,
    accept.TOPIC,
    datagrams.TOPIC,
    ports.TOPIC,
    peers.TOPIC,
    loss.TOPIC,
    conntrack.TOPIC,
    blocked.TOPIC,
    exits.TOPIC,
    rescue.TOPIC,
    coverage.TOPIC,
)

CHECKS = tuple(check for topic in TOPICS for check in topic.checks)
COUNTERS = tuple(counter for topic in TOPICS for counter in topic.counters)
SECTIONS = tuple(topic.settings for topic in TOPICS if topic.settings)
SERIES = tuple(family for topic in TOPICS for family in topic.series)
POD_SERIES = tuple(family for topic in TOPICS for family in topic.pod_series)
NODE_SERIES = tuple(family for topic in TOPICS for family in topic.node_series)
COLLECTORS = tuple(collector for topic in TOPICS for collector in topic.collectors)
PLOTS = {topic.name: topic.plots for topic in TOPICS if topic.plots}
TITLES = {topic.name: topic.title or topic.name for topic in TOPICS}
_CAUSES = {reason: titles for topic in TOPICS for reason, titles in topic.causes.items()}
_STOPPING = frozenset(reason for topic in TOPICS for reason in topic.stopping_reasons)
_OTHER_REASONS = ("VolumeResizeNotLanded", "RequiredDaemonSetMissing")  # from `verify pvc/` and the controller
REASONS = tuple(sorted({*_CAUSES, *(reason for check in CHECKS for reason in check.reasons), *_OTHER_REASONS}))
DIAGNOSED = tuple(topic.name for topic in TOPICS if topic.diagnose and not topic.only_explains)
"""The topics that say what they do to each container."""


def checks_of(*names: str) -> tuple[Check, ...]:
    """The checks of the topics that have these names or scopes, gate checks included."""
    topics = [topic for topic in TOPICS if topic.name in names or topic.scope in names]
    return tuple(check for topic in topics for check in (*topic.checks, *topic.gate_checks))


def topics_of(reasons: Set[str]) -> tuple[str, ...]:
    """The names of the topics that judge any of these reasons."""
    return tuple(topic.name for topic in TOPICS if topic is not coverage.TOPIC and topic.reasons & reasons)


def cause_title(explanation: Explanation | Finding) -> str | None:
    """Return its cause in one line, if the topic has one. A `kind` in the evidence says more than the cause."""
    titles, kind = _CAUSES.get(explanation.reason or "", {}), explanation.evidence.get("kind")
    return titles.get(kind if isinstance(kind, str) else explanation.cause) or titles.get(None)


def change_title(change: AdvisedChange, resource: str) -> str:
    """Return a change's summary with its resource, which tables leave out: "CPU limit 600m" for "limit 600m"."""
    return re.sub(r"^(pod |no |)(limit|request)\b", rf"\1{TITLES[resource]} \2", change.summary)


class Judged(Graded, Protocol):
    """A finding, its JSON entry or an explanation."""

    @property
    def reason(self) -> str | None: ...

    @property
    def evidence(self) -> Mapping[str, object]: ...


Harm = tuple[bool, int, bool, bool, float]


def harm_key(graded: Graded, reason: str | None, stall_share: object, is_of_node: bool = False) -> Harm:
    """Return the key by which every command sorts problems, the most harmful first.

    Severity decides. Within a severity, a fault of the node comes first, since it may cause the others. Then comes
    what stops work, and then the largest stall, in whole points so that a list does not shuffle at each look.
    """
    share = round(stall_share, 2) if isinstance(stall_share, float) else 0.0
    return graded.muted, -rank_of(graded.severity), not is_of_node, reason not in _STOPPING, -share


def by_harm(judged: Judged) -> Harm:
    """Return the `harm_key` of a finding or an explanation."""
    subject = judged.subject if isinstance(judged, Finding) else judged
    is_of_node = not (getattr(subject, "pod", None) or getattr(subject, "cgroup", None))
    return harm_key(judged, judged.reason, judged.evidence.get("stall_share"), is_of_node)
