"""Every topic. The engine, the settings, the metrics and the commands learn of them here."""

from collections.abc import Set

from cgwatch.topics import coverage, cpu, daemons, exits, io, memory, node, pids, resize
from cgwatch.topics.base import Check, Topic

__all__ = ["CHECKS", "DIAGNOSED", "SECTIONS", "SERIES", "TOPICS", "Check", "checks_of", "topics_of"]

TOPICS: tuple[Topic, ...] = (
    node.TOPIC,
    daemons.TOPIC,
    resize.TOPIC,
    cpu.TOPIC,
    memory.TOPIC,
    io.TOPIC,
    pids.TOPIC,
    exits.TOPIC,
    coverage.TOPIC,
)

CHECKS = tuple(check for topic in TOPICS for check in topic.checks)
SECTIONS = tuple(topic.settings for topic in TOPICS if topic.settings)
SERIES = tuple(family for topic in TOPICS for family in topic.series)
DIAGNOSED = tuple(topic.name for topic in TOPICS if topic.diagnose)
"""The topics that say what they do to each container."""


def checks_of(*names: str) -> tuple[Check, ...]:
    """The checks of the topics that have these names or scopes, gate checks included."""
    topics = [topic for topic in TOPICS if topic.name in names or topic.scope in names]
    return tuple(check for topic in topics for check in (*topic.checks, *topic.gate_checks))


def topics_of(reasons: Set[str]) -> tuple[str, ...]:
    """The names of the topics that judge any of these reasons."""
    return tuple(topic.name for topic in TOPICS if topic is not coverage.TOPIC and topic.reasons & reasons)
