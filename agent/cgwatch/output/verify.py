"""The five layers of a pod's resources, and the prediction for a resize, as tables or JSON."""

from collections.abc import Sequence

from rich.text import Text

from cgwatch.model.action import RESIZE_POD
from cgwatch.model.expected import amount, is_limit
from cgwatch.model.finding import Finding
from cgwatch.model.pod import Pod
from cgwatch.model.sample import UNLIMITED, Limit
from cgwatch.model.view import PodView
from cgwatch.output.document import DOCUMENT_VERSION, finding_entry
from cgwatch.output.findings import print_finding
from cgwatch.output.terminal import open_console, table, text
from cgwatch.remedy.render import command_of
from cgwatch.remedy.resize import Resize
from cgwatch.topics.resize.layers import Comparison
from cgwatch.topics.resize.plan import Plan
from cgwatch.topics.resize.verdict import Verdict
from cgwatch.topics.resize.words import describe_change, name_of, show_amount

_STYLES = {
    **dict.fromkeys(("matches", "landed"), "green"),
    **dict.fromkeys(("pending", "deferred", "restart"), "yellow"),
    **dict.fromkeys(("differs", "refused", "failed", "rejected", "infeasible", "blocked", "not-landed"), "bold red"),
    "not-verifiable": "dim",
}
_HEADINGS = (
    "CONTAINER",
    "VALUE",
    "SPEC",
    "ALLOCATED",
    "STATUS",
    "POD CGROUP",
    "CONTAINER CGROUP",
    "EFFECTIVE",
    "STATE",
)


def _reported(pod: Pod, comparison: Comparison) -> tuple[int | None, int | None]:
    """Allocated and status, as the API has them."""
    level = comparison.container.spec if comparison.container and comparison.container.spec else pod
    return amount(level.allocated, comparison.field), amount(level.status, comparison.field)


def _effective(view: PodView, comparison: Comparison) -> Limit:
    """The tightest limit of all levels, in millicores or bytes."""
    track = comparison.container.track if comparison.container else view.track
    if track is None or not is_limit(comparison.field):
        return None
    limit, scale = (track.cpu_limit_cores, 1000) if comparison.field == "cpu-limit" else (track.memory_limit_bytes, 1)
    return None if limit is None else UNLIMITED if limit == float("inf") else round(limit * scale)


def _rows(comparisons: list[Comparison], only: str | None) -> list[tuple[Comparison, Comparison]]:
    """Each comparison that says something, with the pod's for the same value."""
    of_pod = {each.field: each for each in comparisons if each.container is None}
    return [
        (each, of_pod[each.field])
        for each in comparisons
        if (only is None or each.container is None or each.container.subject.container == only)
        and (each.spec != UNLIMITED or is_limit(each.field))
        and (each.container or each.field != "memory-request")
    ]


def _kernel_json(comparison: Comparison) -> dict[str, object] | None:
    if (reading := comparison.reading) is None:
        return None
    period = {"period_us": reading.period_us} if comparison.field == "cpu-limit" else {}
    return {"cgroup": reading.track.cgroup.path, "file": reading.file, "value": reading.value, **period}


def _head_json(pod: Pod) -> dict[str, object]:
    names = {"namespace": pod.namespace, "pod": pod.name, "pod_uid": pod.uid}
    return {"version": DOCUMENT_VERSION, **names, "generation": pod.generation}


def layers_json(
    view: PodView, pod: Pod, comparisons: list[Comparison], only: str | None, verdict: Verdict
) -> dict[str, object]:
    values = []
    for each, of_pod in _rows(comparisons, only):
        allocated, status = _reported(pod, each)
        values.append(
            {
                "container": each.container.subject.container if each.container else None,
                "value": each.field,
                "unit": "millicores" if each.field.startswith("cpu") else "bytes",
                "spec": None if each.spec == UNLIMITED else each.spec,
                "allocated": allocated,
                "status": status,
                "pod_cgroup": _kernel_json(of_pod),
                "container_cgroup": _kernel_json(each) if each.container else None,
                "effective": _effective(view, each),
                "state": each.state,
                "note": each.note,
            }
        )
    return _head_json(pod) | {"outcome": verdict.outcome, "message": verdict.message, "values": values}


def print_layers(
    view: PodView, pod: Pod, comparisons: list[Comparison], only: str | None, verdict: Verdict, shown: Sequence[Finding]
) -> None:
    rows: list[Sequence[str | Text]] = []
    for each, of_pod in _rows(comparisons, only):
        effective = _effective(view, each)
        state = each.state.replace("-", " ") + (
            f": {each.note}" if each.note and each.field != "memory-request" else ""
        )
        rows.append(
            (
                str(each.container.subject.container) if each.container else "(pod)",
                name_of(each.field),
                show_amount(each.field, each.spec),
                *("-" if value is None else show_amount(each.field, value) for value in _reported(pod, each)),
                text(str(of_pod.reading or "-"), _STYLES["differs"] if of_pod.is_fault else ""),
                str(each.reading or "-") if each.container else "-",
                "-"
                if effective is None
                else "unlimited"
                if effective == UNLIMITED
                else show_amount(each.field, effective),
                text(state, _STYLES.get(each.state, "")),
            )
        )
    console = open_console()
    facts = (pod.qos_class, pod.generation and f"generation {pod.generation}")
    console.print(text(", ".join(str(fact) for fact in (view.subject, *facts) if fact), "bold"))
    if rows:
        console.print(table(_HEADINGS, rows))
    console.print()
    # A finding that is the verdict's reason is printed in full below.
    repeats = any(finding.message in verdict.message for finding in shown)
    outcome = text(verdict.outcome.capitalize() + ".", _STYLES.get(verdict.outcome, ""))
    console.print(outcome if repeats else outcome + text(f" {verdict.message}"))
    for finding in shown:
        console.print()
        print_finding(console, finding_entry(finding))


def _command(proposal: Resize) -> str | None:
    return command_of(proposal.action(RESIZE_POD)) if proposal.edits else None


def plan_json(proposal: Resize, plan: Plan) -> dict[str, object]:
    return _head_json(proposal.before) | {
        "container": proposal.container.name if proposal.container else None,
        "outcome": plan.outcome,
        "changes": [
            {"value": field, "from": amount(proposal.present, field), "to": value}
            for field, value in proposal.values.items()
        ],
        "predictions": plan.predictions,
        "notes": plan.notes,
        "command": _command(proposal),
    }


_FORECASTS = {
    "rejected": "The API server would reject it.",
    "infeasible": "The kubelet would refuse it.",
    "deferred": "It would be deferred.",
    "blocked": "It would be blocked.",
    "not-landed": "It would be reported as done, and not land.",
    "unknown": "The outcome cannot be told.",
    "restart": "It would land, with a restart.",
    "landed": "It would land, with no restart.",
}


def print_plan(view: PodView, proposal: Resize, plan: Plan) -> None:
    console = open_console()
    console.print(text(f"{view.subject}, {describe_change(proposal.before, proposal.after) or 'no change'}", "bold"))
    console.print(text(_FORECASTS[plan.outcome], _STYLES.get(plan.outcome, "")))
    for line in (*(f"{each.cause}: {each.message}" for each in plan.predictions), *plan.notes):
        console.print(text(f"  {line}"))
    if command := _command(proposal):
        console.print(text("Nothing was changed. The plan is for this patch:"))
        console.print(text(f"  {command}"), soft_wrap=True)
