"""Why did a container stop? This makes no findings: Kubernetes already reports exits."""

from cgwatch.topics.base import Topic
from cgwatch.topics.exits.diagnosis import diagnose, is_active
from cgwatch.topics.exits.meter import Exits, advance_exits

TOPIC = Topic(
    name="exits", states=(Exits,), advance_pod=advance_exits, diagnose=diagnose, is_active=is_active, only_explains=True
)
