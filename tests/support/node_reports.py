"""Reports as the publisher gets them."""

from cgwatch.model.finding import Finding
from cgwatch.model.frame import PodFeed
from cgwatch.model.host import Host
from cgwatch.model.report import Report

MISMATCH = Finding(reason="CgroupDriverMismatch", severity="critical", message="The drivers differ.")


def report(age_s, *findings, pending=(), skipped=(), receipts=()):
    return Report(
        monotonic_s=age_s,
        wall_s=1_700_000_000 + age_s,
        age_s=age_s,
        host=Host(cgroup_version=2),
        node_info=None,
        kubelet_driver="systemd",
        runtime_driver=None,
        pod_feed=PodFeed("live"),
        containers=(),
        pods=(),
        findings=findings,
        pending=frozenset(pending),
        closed=(),
        checks=(),
        skipped=tuple(skipped),
        changes=(),
        receipts=tuple(receipts),
    )
