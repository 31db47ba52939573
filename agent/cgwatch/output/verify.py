"""What `verify` prints: the five layers of a pod's resources, the prediction for a resize, and a volume's sizes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rich.text import Text

from cgwatch.api.common import finding_entry
from cgwatch.api.verify import VerifyDocument, verify_document
from cgwatch.model.finding import Finding
from cgwatch.model.pod import Pod
from cgwatch.model.sample import UNLIMITED
from cgwatch.model.text import format_bytes
from cgwatch.model.verification import Landing, Layers, Plan, Verification, name_of, show_amount
from cgwatch.model.volume import VolumeClaim
from cgwatch.output.findings import print_finding, print_fix
from cgwatch.output.terminal import TextTable, open_console, text
from cgwatch.topics.volume import VolumeResult

_STYLES = {
    **dict.fromkeys(("matches", "landed", "allowed"), "green"),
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
_VOLUME_HEADINGS = ("REQUEST", "VOLUME", "STATUS", "FILESYSTEM", "USED", "CLASS", "EXPANDABLE", "NODE")


class PodAnswer(NamedTuple):
    pod: Pod
    landing: Landing
    status: int  # the exit status for this pod alone
    verification: Verification | None = None  # None if its agent gave none
    findings: Sequence[Finding] = ()

    def document(self) -> VerifyDocument:
        pod, values = (self.verification.pod, self.verification.values) if self.verification else (self.pod, [])
        return verify_document(pod, self.landing, values, self.findings)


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


def _headline(outcome: str, message: str) -> Text:
    return text(outcome.capitalize() + ".", _STYLES.get(outcome, "")) + text(message and f" {message}")


def print_answer(answer: PodAnswer, with_table: bool) -> None:
    """Print one pod's outcome and findings, and the table if it has not landed or `with_table` is set."""
    verification, findings, landing = answer.verification, answer.findings, answer.landing
    if verification is None:
        return
    console = open_console()
    # A finding that is the outcome's reason is printed in full below.
    repeated = next((each.reason for each in findings if each.message in landing.message), None)
    console.print(
        _headline(landing.outcome, f"{verification.subject}: {f'{repeated}.' if repeated else landing.message}")
    )
    for finding in findings:
        console.print()
        print_finding(console, finding_entry(finding))
    if verification.values and (with_table or landing.outcome != "landed"):
        console.print()
        console.print(TextTable(_HEADINGS, map(_cells, verification.values)))
    else:
        for line in _limits_in_force(verification):
            console.print(text(f"  {line}"))


def _limits_in_force(verification: Verification) -> list[str]:
    """Return a line for each container, with the values that the kernel confirms."""
    by_container: dict[str, list[str]] = {}
    for row in verification.values:
        if row.container and row.state == "matches" and row.spec != UNLIMITED:
            by_container.setdefault(row.container, []).append(
                f"{name_of(row.field)} {show_amount(row.field, row.spec)}"
            )
    return [f"{name}: {', '.join(values)}" for name, values in by_container.items()]


def print_summary(
    verdict: Landing,
    answers: Sequence[PodAnswer],
    differences: Mapping[str, Sequence[str]],
    note: str | None,
    with_table: bool,
) -> None:
    """Print the outcome for several pods. `differences` says, for each pod, how it differs from its template."""
    console = open_console()
    console.print(_headline(verdict.outcome, " ".join(filter(None, (verdict.message, note)))))
    shown = [each for each in answers if each.verification and (with_table or each.status or each.findings)]
    quiet = (each.verification for each in answers if each.verification and each not in shown)
    for line in dict.fromkeys(line for each in quiet for line in _limits_in_force(each)):
        console.print(text(f"  {line}"))
    for name, found in differences.items():
        console.print(text(f"{name} differs from its template ({'; '.join(found)})."))
    for each in shown:
        console.print()
        print_answer(each, with_table)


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


def print_volume(claim: VolumeClaim, verdict: VolumeResult) -> None:
    filesystem = claim.filesystem
    sizes = [claim.request_bytes, claim.volume_bytes, claim.capacity_bytes]
    sizes += [filesystem.size_bytes, filesystem.used_bytes] if filesystem else [None, None]
    row = (
        *("-" if size is None else format_bytes(size) for size in sizes),
        claim.storage_class or "-",
        {True: "yes", False: "no", None: "-"}[claim.expandable],
        filesystem.node if filesystem else "-",
    )
    console = open_console()
    console.print(text(f"{claim.namespace}/pvc/{claim.name}", "bold"))
    console.print(TextTable(_VOLUME_HEADINGS, [row]))
    console.print()
    console.print(_headline(verdict.outcome, "" if verdict.finding else verdict.message))
    if verdict.finding:
        print_finding(console, finding_entry(verdict.finding))
    for note in verdict.notes:
        console.print()
        console.print(text("Note: ", "bold") + text(note.message))
        if note.fix:
            print_fix(console, note.fix, "Fix: ")
