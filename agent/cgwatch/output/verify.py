"""The five layers of a pod's resources, and the prediction for a resize, as tables or JSON."""

from collections.abc import Sequence

from rich.text import Text

from cgwatch.model.finding import Finding
from cgwatch.model.pod import Pod
from cgwatch.model.sample import UNLIMITED
from cgwatch.model.verification import KernelValue, Layers, Plan, Verification, name_of, show_amount
from cgwatch.output.document import DOCUMENT_VERSION, finding_entry
from cgwatch.output.findings import print_finding
from cgwatch.output.terminal import open_console, table, text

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


def _kernel_json(held: KernelValue | None) -> dict[str, object] | None:
    if held is None:
        return None
    period = {} if held.period_us is None else {"period_us": held.period_us}
    return {"cgroup": held.cgroup, "file": held.file, "value": held.value, **period}


def _head_json(pod: Pod) -> dict[str, object]:
    names = {"namespace": pod.namespace, "pod": pod.name, "pod_uid": pod.uid}
    return {"version": DOCUMENT_VERSION, **names, "generation": pod.generation}


def layers_json(verification: Verification, findings: Sequence[Finding]) -> dict[str, object]:
    values = [
        {
            "container": each.container,
            "value": each.field,
            "unit": "millicores" if each.field.startswith("cpu") else "bytes",
            "spec": None if each.spec == UNLIMITED else each.spec,
            "allocated": each.allocated,
            "status": each.status,
            "pod_cgroup": _kernel_json(each.pod_cgroup),
            "container_cgroup": _kernel_json(each.container_cgroup),
            "effective": each.effective,
            "state": each.state,
            "note": each.note,
        }
        for each in verification.values
    ]
    return _head_json(verification.pod) | {
        "outcome": verification.landing.outcome,
        "message": verification.landing.message,
        "values": values,
        "findings": [finding_entry(finding) for finding in findings],
    }


def _cells(row: Layers) -> Sequence[str | Text]:
    state = row.state.replace("-", " ") + (f": {row.note}" if row.note and row.field != "memory-request" else "")
    of_pod, effective = (
        row.pod_cgroup,
        "unlimited" if row.effective == UNLIMITED else show_amount(row.field, row.effective),
    )
    return (
        row.container or "(pod)",
        name_of(row.field),
        show_amount(row.field, row.spec),
        *("-" if value is None else show_amount(row.field, value) for value in (row.allocated, row.status)),
        text(of_pod.text, _STYLES["differs"] if of_pod.is_fault else "") if of_pod else "-",
        row.container_cgroup.text if row.container_cgroup else "-",
        "-" if row.effective is None else effective,
        text(state, _STYLES.get(row.state, "")),
    )


def print_layers(verification: Verification, findings: Sequence[Finding]) -> None:
    console, pod, landing = open_console(), verification.pod, verification.landing
    facts = (pod.qos_class, pod.generation and f"generation {pod.generation}")
    console.print(text(", ".join(str(fact) for fact in (verification.subject, *facts) if fact), "bold"))
    if verification.values:
        console.print(table(_HEADINGS, map(_cells, verification.values)))
    console.print()
    # A finding that is the outcome's reason is printed in full below.
    repeats = any(finding.message in landing.message for finding in findings)
    outcome = text(landing.outcome.capitalize() + ".", _STYLES.get(landing.outcome, ""))
    console.print(outcome if repeats else outcome + text(f" {landing.message}"))
    for finding in findings:
        console.print()
        print_finding(console, finding_entry(finding))


def plan_json(pod: Pod, plan: Plan) -> dict[str, object]:
    return _head_json(pod) | {
        "container": plan.container,
        "outcome": plan.outcome,
        "changes": [{"value": field, "from": before, "to": after} for field, before, after in plan.changes],
        "predictions": plan.predictions,
        "notes": plan.notes,
        "command": plan.fix and plan.fix.command,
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


def print_plan(verification: Verification, plan: Plan) -> None:
    console = open_console()
    console.print(text(f"{verification.subject}, {plan.fix.text if plan.fix else 'no change'}", "bold"))
    console.print(text(_FORECASTS[plan.outcome], _STYLES.get(plan.outcome, "")))
    for line in (*(f"{each.cause}: {each.message}" for each in plan.predictions), *plan.notes):
        console.print(text(f"  {line}"))
    if plan.fix and (command := plan.fix.command):
        console.print(text("Nothing was changed. The plan is for this patch:"))
        console.print(text(f"  {command}"), soft_wrap=True)
