"""Resizes that have not finished, and the receipts of those that have."""

import pytest

from cgwatch.model.frame import PodFeed
from cgwatch.model.host import NodeInfo
from cgwatch.model.text import format_time
from tests.support.resizes import MI, done, patched, running, seen, web
from tools.support.pods import container, pod

NO_ROOM = "Node didn't have enough resource: cpu, requested: 4000, used: 750, capacity: 4500"
VPA = {"annotations": {"vpaObservedContainers": "app"}}


def outcomes(node):
    return [(receipt.generation, receipt.outcome) for receipt in node.receipts]


def old_dialect(before, state):
    after = seen(before)
    del after["metadata"]["generation"], after["status"]["observedGeneration"]
    after["status"]["resize"] = state
    return after


def test_a_deferred_resize_says_what_it_lacks_and_becomes_a_warning():
    node = running(web())
    node.declare(seen(patched(web(), cpu=(4000, 4000)), "Pending", "Deferred", NO_ROOM))
    (finding,) = node.tick().findings
    assert (finding.reason, finding.severity, finding.evidence["lacking_millicores"]) == ("ResizeDeferred", "info", 250)
    assert node.tick(31, 10).findings[0].severity == "warning"
    assert node.receipts == []


def test_on_stale_data_a_wait_stands_as_it_was_until_the_pods_cgroup_goes():
    node = running(web())
    node.declare(seen(patched(web(), cpu=(4000, 4000)), "Pending", "Deferred", NO_ROOM))
    (before,) = node.tick().findings
    node.frame.pod_feed = PodFeed("stale")
    (after,) = node.tick(40, 10).findings
    assert (after.message, after.severity) == (before.message, before.severity)
    assert "stale" in after.unconfirmed
    node.remove_cgroup("web", None)
    assert node.tick(2).findings == ()


def test_the_old_dialect_has_no_message_so_the_room_is_worked_out():
    node = running(web(), pod("other", container(cpu=(1500, None))))
    node.frame.node_info = NodeInfo(allocatable_millicores=2000)
    node.declare(old_dialect(patched(web(), cpu=(800, 800)), "Deferred"))
    assert node.tick().findings[0].evidence["lacking_millicores"] == 300


@pytest.mark.parametrize(
    ("kind", "reason", "patience_s"),
    [("Pending", "Deferred", 300), ("Pending", "Infeasible", 0), ("InProgress", "Error", 0), ("InProgress", "", 3600)],
)
def test_the_vpas_deadline_is_given(kind, reason, patience_s):
    node = running(web(**VPA))
    since_wall_s = node.frame.wall_s - 400
    node.declare(seen(patched(web(**VPA), cpu=(300, 900)), kind, reason, since_wall_s=since_wall_s))
    (finding,) = node.tick(8).findings
    assert finding.evidence["vpa_evicts_from"] == format_time(since_wall_s + patience_s)


def test_a_shrink_that_hangs_without_an_error_is_blocked_and_cache_is_named():
    node = running(web())
    node.set("web", memory_current_bytes=90 * MI, memory_anon_bytes=10 * MI, memory_file_bytes=79 * MI)
    node.declare(old_dialect(patched(web(), memory=(MI, 50 * MI)), "InProgress"))
    assert node.tick(20).findings == ()
    (finding,) = node.tick(20).findings
    assert (finding.reason, finding.cause, finding.evidence["cache_bytes"]) == (
        "ResizeBlocked",
        "memory-usage",
        79 * MI,
    )
    assert "page cache" in finding.fix.text


def test_usage_that_hovers_at_the_new_limit_is_one_finding():
    node = running(web())
    node.declare(seen(patched(web(), memory=(MI, 50 * MI)), "InProgress", "Error", "below current usage (53477376)"))
    for usage_mi in (51, 49) * 4:
        node.set("web", memory_current_bytes=usage_mi * MI)
        node.tick(10, 10)
    assert [change.kind for change in node.changes if change.kind != "changed"] == ["opened"]


def test_a_burst_on_the_pod_cgroup_blocks_too():
    node = running(web())
    node.set("web", cpu_quota_us=20_000)
    node.set("web", None, cpu_burst_us=20_001)
    node.declare(seen(patched(web(), cpu=(100, 200)), "InProgress", "Error"))
    (finding,) = node.tick(8).findings
    assert (finding.cause, finding.evidence["level"]) == ("cpu-burst", "pod")


@pytest.mark.parametrize(
    ("resize", "stage", "cause", "severity", "words"),
    [
        ({"cpu": (300, 500)}, ("InProgress",), "in-progress", "warning", "a smaller share of a busy node"),
        ({"cpu": (100, 900)}, ("InProgress", "Error", "not\nimplemented"), "error", "warning", '"not implemented"'),
        ({"memory": (64 * MI, 200 * MI)}, ("InProgress",), "in-progress", "info", "not verifiable"),
        ({"cpu": (100, 900)}, None, "unacknowledged", "warning", "not acknowledged"),
    ],
)
def test_a_resize_is_stuck_after_five_minutes(resize, stage, cause, severity, words):
    node, after = running(web()), patched(web(), **resize)
    node.declare(seen(after, *stage) if stage else after)
    assert node.tick(29, 10).findings == ()
    (finding,) = node.tick(6, 10).findings
    assert (finding.reason, finding.cause, finding.severity) == ("ResizeStuck", cause, severity)
    assert words in finding.message


def test_a_receipt_waits_for_the_kernel_and_comes_once():
    node, after = running(web()), patched(web(), cpu=(100, 900))
    node.declare(after)
    node.tick(2)
    node.declare(done(after))
    node.tick(2)
    assert node.receipts == []
    node.add(done(after))
    node.tick(20)
    (receipt,) = node.receipts
    assert (receipt.outcome, receipt.latency_s) == ("landed", 4)
    assert "app: CPU limit 500m to 900m" in receipt.message


def test_a_resize_that_is_reported_done_and_is_not_fails():
    node = running(web())
    node.declare(done(patched(web(), cpu=(100, 900))))
    node.tick(20)
    assert outcomes(node) == [(2, "failed")]


def test_overlapping_patches_are_superseded_whether_or_not_a_frame_showed_them():
    node, second = running(web()), patched(web(), cpu=(100, 600))
    node.declare(second)
    node.tick()
    node.add(done(patched(patched(second, cpu=(100, 700)), cpu=(100, 800))))
    node.tick(2)
    assert outcomes(node) == [(2, "superseded"), (3, "superseded"), (4, "landed")]


def test_the_refusal_of_an_earlier_resize_does_not_fail_the_next():
    node, refused = running(web()), seen(patched(web(), cpu=(9000, 9000)), "Pending", "Infeasible")
    node.declare(refused)
    node.tick(3)
    mended = patched(refused, cpu=(100, 600))
    mended["status"]["observedGeneration"] = 3
    node.declare(mended)
    node.tick(3)
    node.add(done(mended))
    node.tick(2)
    assert outcomes(node) == [(2, "failed"), (3, "landed")]


@pytest.mark.parametrize("stage", [done, lambda after: seen(after, "Pending", "Infeasible")])
def test_a_restart_repeats_no_receipt(stage):
    node = running(stage(patched(web(), cpu=(100, 900))))
    node.tick(20)
    assert node.receipts == []


def test_a_new_image_is_no_resize():
    node, after = running(web()), done(patched(web()))
    after["spec"]["containers"][0]["image"] = "app:2"
    node.declare(after)
    node.tick(3)
    assert node.receipts == []


def test_nothing_lands_on_stale_data():
    node = running(web())
    node.add(done(patched(web(), cpu=(100, 900))))
    node.frame.pod_feed = PodFeed("stale", "timeout")
    node.tick(5)
    assert node.receipts == []
    node.frame.pod_feed = PodFeed("live")
    node.tick()
    assert outcomes(node) == [(2, "landed")]


@pytest.mark.parametrize("gracefully", [True, False])
def test_a_deletion_in_mid_resize_leaves_its_reason(gracefully):
    node = running(web(**VPA))
    waiting = seen(patched(web(**VPA), cpu=(4000, 4000)), "Pending", "Deferred", NO_ROOM)
    node.declare(waiting)
    node.tick(32, 10)
    if gracefully:
        waiting["metadata"] |= {"deletionTimestamp": format_time(node.frame.wall_s), "generation": 3}
        node.declare(waiting)
        node.tick(2)
    node.delete(waiting)
    node.tick(2)
    (receipt,) = node.receipts
    assert (receipt.outcome, receipt.subject.workload.kind) == ("deleted", "Deployment")
    assert "lacks 250m" in receipt.message
    assert "that may have evicted it." in receipt.message


def test_a_deletion_after_the_resize_is_nothing():
    node, after = running(web()), done(patched(web(), cpu=(100, 900)))
    node.add(after)
    node.tick(2)
    node.delete(after)
    node.tick(2)
    assert outcomes(node) == [(2, "landed")]
