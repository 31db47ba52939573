"""Pieces that the messages about resizes share."""

from cgwatch.model.field import FIELDS, Field, resource_of
from cgwatch.model.finding import Subject
from cgwatch.model.pod import Pod, Resources
from cgwatch.model.text import counted, printable
from cgwatch.model.verification import name_of, show_amount
from cgwatch.model.view import ContainerView, NodeView, PodView, Track
from cgwatch.rules.expected import amount

_QUOTE_LENGTH = 400


def say_amount(field: Field, value: int) -> str:
    """For a sentence in which a bare number of CPUs would have no unit."""
    shown = show_amount(field, value)
    return counted(int(shown), "CPU") if resource_of(field) == "cpu" and shown.isdecimal() else shown


def quoted(message: str) -> str:
    """The kubelet's words. A runtime's error ends with its cause, so it is the middle that goes."""
    line = " ".join(message.split())
    half = _QUOTE_LENGTH // 2
    return printable(line if len(line) <= _QUOTE_LENGTH else f"{line[:half]} ... {line[-half:]}")


def describe_change(before: Pod, after: Pod) -> str:
    """`app: CPU limit 300m to 600m`; empty if no resource changed."""
    old = {each.name: each.spec for each in before.containers}
    levels = [("pod", before.spec, after.spec)]
    levels += [(each.name, old[each.name], each.spec) for each in after.containers if each.name in old]
    return "; ".join(f"{name}: {_changed(was, now)}" for name, was, now in levels if was != now)


def _changed(was: Resources | None, now: Resources | None) -> str:
    values = [(field, amount(was, field), amount(now, field)) for field in FIELDS]
    return ", ".join(
        f"{name_of(field)} {'none' if old is None else show_amount(field, old)}"
        f" to {'none' if new is None else show_amount(field, new)}"
        for field, old, new in values
        if old != new
    )


def subject_of(view: PodView, container: ContainerView | None) -> Subject:
    """A fault of the pod's cgroup is its container's, if it has just one."""
    lasting = [each for each in view.containers if each.spec and each.spec.role in ("app", "sidecar")]
    if container is None and len(lasting) == 1:
        container = lasting[0]
    return container.subject if container else view.subject


def path_on_node(track: Track, file: str, node: NodeView) -> str:
    controller = "/" + file.partition(".")[0] if node.host.cgroup_version == 1 else ""
    return f"/sys/fs/cgroup{controller}/{track.cgroup.path.lstrip('/')}/{file}"
