"""Who gave a running pod a limit that its template may not have, as far as the pod itself tells."""

import re

from cgwatch.model.pod import Container, Pod
from cgwatch.model.text import format_time, printable

_LIMIT_RANGER = "kubernetes.io/limit-ranger"


def who_set(pod: Pod, container: Container | None, resource: str) -> str:
    """Return a sentence on the resize or the LimitRange behind this limit, or an empty string."""
    if resizer := pod.resizer:
        when = f" at {format_time(resizer.wall_s)}" if resizer.wall_s else ""
        return f"This pod was last resized{when}, by {printable(resizer.manager)}."
    # As in "LimitRanger plugin set: cpu, memory request for container app; memory limit for container app".
    defaults = re.findall(r"([a-z, -]+) limit for (?:init )?container ([^;]+)", pod.annotations.get(_LIMIT_RANGER, ""))
    if container and any(resource in resources and name == container.name for resources, name in defaults):
        return "The present limit is not in its template: it is the default of the namespace's LimitRange."
    return ""
