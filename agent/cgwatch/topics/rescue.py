"""What did a rescue raise, and what makes that last? It goes by the record that the agent left on the pod."""

from collections.abc import Iterator

from msgspec.structs import replace

from cgwatch.model.action import EDIT_TEMPLATE
from cgwatch.model.counter import Counter
from cgwatch.model.diagnosis import Advice, Diagnosis
from cgwatch.model.pod import Pod
from cgwatch.model.series import Family
from cgwatch.model.text import counted, format_bytes, format_duration, format_time
from cgwatch.model.verification import name_of, show_amount
from cgwatch.model.view import ContainerView, NodeView, PodView
from cgwatch.recommend.change import summary_of
from cgwatch.recommend.render import fix_of
from cgwatch.rules.rescue import RECORD, Raise, before_rescues, raises_of
from cgwatch.rules.resize import container_named, valid_resize
from cgwatch.topics.base import CheckOutcome, Claim, PodCheck, Topic
from cgwatch.topics.shared.findings import finding_of

_WARNING_S = 3600.0
_TOTALS = {"memory-limit": "memory_rescued_from_bytes", "cpu-limit": "cpu_rescued_from_millicores"}


def _raises(view: PodView, container: ContainerView) -> list[Raise]:
    """Return the container's rescues, memory first."""
    if view.pod is None or RECORD not in view.pod.annotations:
        return []
    own = (each for each in raises_of(view.pod) if each.container == container.subject.container)
    return sorted(own, key=lambda each: each.field != "memory-limit")


def _told(view: PodView, container: ContainerView, node: NodeView) -> list[Raise]:
    """Return the rescues that are still worth a word: a limit that is back is forgotten after an hour."""
    return [each for each in _raises(view, container) if not each.is_back or node.wall_s - each.wall_s < _WARNING_S]


def _cause(entry: Raise) -> str:
    return "slow-start" if entry.field == "cpu-limit" else "leak" if entry.is_leak else "growth"


def _buys_s(entry: Raise) -> float | None:
    return (entry.value - entry.first) / entry.growth_bytes_per_s if entry.growth_bytes_per_s else None


def _sentences(entry: Raise) -> str:
    first, value = (show_amount(entry.field, each) for each in (entry.first, entry.value))
    times = f"{counted(entry.count, 'time')}, last " if entry.count > 1 else ""
    text = f"cgwatch raised its {name_of(entry.field)} from {first} to {value}, {times}at {format_time(entry.wall_s)},"
    if entry.field == "cpu-limit":
        return f"{text} so that no probe would kill its start." + " The old limit is back." * entry.is_back
    text += " before an OOM kill."
    if (buys_s := _buys_s(entry)) is None:
        return text
    pace, buys = f"{format_bytes(60 * entry.growth_bytes_per_s)} a minute", format_duration(max(1, buys_s))
    if entry.is_leak:
        return f"{text} It grew by {pace}, as a leak does, so that bought about {buys}."
    return f"{text} It grew by {pace}; if that goes on, the rescue bought about {buys}."


def _advice(pod: Pod, entry: Raise) -> Advice:
    template = before_rescues(pod)
    resize = valid_resize(template, container_named(template, entry.container), entry.field, entry.value)
    advice = Advice(
        "rescued", f"keep the {summary_of(entry.field, entry.value, False)}", fix_of(resize.action(EDIT_TEMPLATE))
    )
    if entry.field == "cpu-limit":
        return advice.remarked("Or give the probe more time. Without either, each start needs a rescue.")
    leak = " That is no cure for a leak: find it, or bound what grows." if entry.is_leak else ""
    return advice.remarked(f"A new pod starts with {format_bytes(entry.first)} again.{leak}")


def diagnose(view: PodView, container: ContainerView, node: NodeView) -> Diagnosis:
    quiet = Diagnosis(resource="rescue", subject=container.subject, message="It was not rescued.", is_settled=True)
    if view.pod is None or not (raises := _told(view, container, node)):
        return quiet
    entry, buys_s = raises[0], _buys_s(raises[0])
    is_recent = any(node.wall_s - each.wall_s < _WARNING_S for each in raises)
    evidence: dict[str, object] = {
        "field": entry.field,
        "first": show_amount(entry.field, entry.first),
        "raised_to": show_amount(entry.field, entry.value),
        "rescues": entry.count,
        "last_rescue": format_time(entry.wall_s),
        "bought_s": buys_s and round(buys_s),
    }
    return replace(
        quiet,
        message=" ".join(map(_sentences, raises)),
        reason="Rescued",
        cause=_cause(entry),
        label="rescued",
        severity="warning" if is_recent and not view.pod.finished else "info",
        evidence=evidence,
        advice=_advice(view.pod, entry),
    )


def check_rescues(view: PodView, node: NodeView) -> Iterator[CheckOutcome]:
    for container in view.containers if view.pod and RECORD in view.pod.annotations else ():
        if (diagnosis := diagnose(view, container, node)).reason:
            yield Claim(finding_of(diagnosis))


def _family(name: str, total: str, resource: str, scale: float) -> Family:
    return Family(
        name,
        f"The {resource} limit from which a rescue raised it; absent without a rescue.",
        lambda row: row.totals[total] / scale if total in row.totals else None,
        level="standard",
        for_pods=False,
    )


TOPIC = Topic(
    name="rescue",
    title="rescues",
    totals=lambda view, container: {_TOTALS[each.field]: each.first for each in _raises(view, container)},
    counters=tuple(Counter(name, "peak") for name in _TOTALS.values()),
    series=(
        _family("memory_rescued_from_bytes", _TOTALS["memory-limit"], "memory", 1),
        _family("cpu_rescued_from_cores", _TOTALS["cpu-limit"], "CPU", 1000),
    ),
    checks=(PodCheck("rescue", ("Rescued",), check_rescues, wakes_on="limits", settled_every_s=30.0),),
    diagnose=diagnose,
    is_active=lambda view, container, node: bool(_told(view, container, node)),
    only_explains=True,
    only_if_active=True,
    causes={
        "Rescued": {
            "leak": "its memory limit was raised before a kill, and its memory grows as a leak does",
            "growth": "its memory limit was raised before a kill",
            "slow-start": "its CPU limit was raised, so that no probe would kill its start",
        }
    },
)
