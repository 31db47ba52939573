"""Who gave a running pod a limit that its template may not have, as far as the pod itself tells."""

from cgwatch.model.pod import Container, Pod, is_default_limit
from cgwatch.model.text import format_time, printable


def who_set(pod: Pod, container: Container | None, resource: str) -> str:
    """Return a sentence on the resize or the LimitRange behind this limit, or an empty string."""
    if resizer := pod.resizer:
        when = f" at {format_time(resizer.wall_s)}" if resizer.wall_s else ""
        return f"This pod was last resized{when}, by {printable(resizer.manager)}."
    if container and is_default_limit(pod.annotations, container.name, resource):
        return "The present limit is not in its template: it is the default of the namespace's LimitRange."
    return ""
