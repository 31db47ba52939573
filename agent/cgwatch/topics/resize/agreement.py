"""Makes all the findings that would resize one container give the same command."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from cgwatch.model.finding import Finding, Fix, Subject
from cgwatch.model.pod import Pod
from cgwatch.model.report import Report
from cgwatch.model.view import NodeView
from cgwatch.recommend.merge import is_resize_of, joined

_TAKEN_BACK = ("ResizeDeferred", "ResizeInfeasible")


def with_one_change_each(report: Report, node: NodeView) -> Report:
    """Return the report, in which all the findings that would resize one container give the same command."""
    counts = Counter(each.subject for each in report.findings)
    if len(counts) == len(report.findings):  # as in nearly every frame
        return report
    groups: dict[Subject, list[Finding]] = defaultdict(list)
    for each in report.findings:
        if counts[each.subject] > 1 and each.fix and is_resize_of(each.fix, each.subject):
            groups[each.subject].append(each)
    shared = {subject: group for subject, group in groups.items() if len(group) > 1}
    if not shared:
        return report
    pods = {view.pod.uid: view.pod for view in node.pods.values() if view.pod}
    fixes = {
        each.key: fix
        for subject, group in shared.items()
        for each, fix in zip(group, _agreed(group, pods.get(subject.pod_uid or "")), strict=True)
    }
    findings = tuple(replace(each, fix=fixes[each.key]) if each.key in fixes else each for each in report.findings)
    return replace(report, findings=findings)


def _agreed(group: list[Finding], pod: Pod | None) -> list[Fix | None]:
    """Return a fix for each finding. A resize that the kubelet refused holds up any other, so its fix comes first."""
    if refused := next((each for each in group if each.reason in _TAKEN_BACK), None):
        first = Fix(f"First settle the resize that is pending: see {refused.reason}.")
        return [each.fix if each is refused else first for each in group]
    return list(joined([each.fix for each in group if each.fix], pod))
