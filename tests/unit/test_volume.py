"""The verdict on a claim, for the states that need a storage driver to come about."""

import json
import sys
import time

import pytest
from msgspec.structs import replace

from cgwatch.app.address import addressed
from cgwatch.app.observer import Observer
from cgwatch.app.verify_volume import follow
from cgwatch.kube.kubectl import failure
from cgwatch.kube.volumes import read_claim
from cgwatch.model.volume import ClaimTemplate, Filesystem, VolumeClaim
from cgwatch.topics.volume import VolumeCheck, least_filesystem_bytes

MIB, GIB = 1 << 20, 1 << 30


@pytest.mark.parametrize(
    ("kind", "device_bytes", "size_bytes", "inodes"),
    [  # from mke2fs 1.47 (blocks of 1 and 4 KiB) and mkfs.xfs 6.1
        ("ext4", 20 * MIB, 15441920, 5120),
        ("ext4", 64 * MIB, 57381888, 16384),
        ("ext4", 128 * MIB, 108974080, 32768),
        ("ext4", 256 * MIB, 234594304, 65536),
        ("ext4", 500 * MIB, 480591872, 128016),
        ("ext4", GIB, 1020702720, 65536),
        ("ext4", 10 * GIB, 10464022528, 655360),
        ("ext4", 100 * GIB, 105089261568, 6553600),
        ("ext4", 1024 * GIB, 1081101176832, 67108864),
        ("xfs", 300 * MIB, 236 * MIB, None),
        ("xfs", GIB, 960 * MIB, None),
        ("xfs", 1024 * GIB, 1024 * GIB - 512 * MIB, None),
    ],
)
def test_overhead_is_allowed_for_and_a_missed_growth_is_not(kind, device_bytes, size_bytes, inodes):
    for known_kind in (kind, None):
        grown_bytes = device_bytes * 11 // 10 if device_bytes >= GIB else device_bytes * 3 // 2
        assert least_filesystem_bytes(device_bytes, inodes, known_kind) <= size_bytes
        assert least_filesystem_bytes(grown_bytes, inodes, known_kind) > size_bytes


def mounted(size_bytes, measured_at="12:00"):
    return {"mounted_by": ("db-0",), "filesystem": Filesystem("node-a", "db-0", size_bytes, measured_at=measured_at)}


def claim(request_gib=20, capacity_gib=10, **fields):
    sizes = {"request_bytes": request_gib * GIB, "capacity_bytes": capacity_gib * GIB}
    return VolumeClaim(namespace="shop", name="data-db-0", **{"storage_class": "fast", **sizes, **fields})


@pytest.mark.parametrize(
    ("given", "outcome", "cause"),
    [
        (claim(20, 20, **mounted(19 * GIB)), "landed", None),
        (claim(20, 20, **mounted(9000 * GIB)), "landed", None),
        (claim(5, 20, **mounted(10 * GIB)), "landed", None),  # a static volume that boasts, and is still enough
        (claim(20, 20, **mounted(10 * GIB)), "failed", "filesystem"),
        (claim(20, 20), "unknown", None),
        (claim(phase="Pending"), "unknown", None),
        (claim(**mounted(19 * GIB)), "landed", None),  # grown by hand
        (claim(**mounted(9000 * GIB)), "pending", "controller"),
        (claim(101, 100, **mounted(98 * GIB)), "pending", "controller"),
        (claim(waits_for="node"), "pending", "not-mounted"),
        (claim(waits_for="node", **mounted(9 * GIB)), "pending", "node"),
        (claim(expandable=False), "failed", "not-expandable"),
        (claim(expandable=False, waits_for="controller"), "pending", "controller"),
        (claim(error="quota exceeded"), "failed", "error"),
    ],
)
def test_verdicts(given, outcome, cause):
    verdict = VolumeCheck(given).verify()

    assert (verdict.outcome, verdict.finding and verdict.finding.cause) == (outcome, cause)
    assert (verdict.finding is not None and verdict.finding.severity == "warning") == (outcome == "failed")


@pytest.mark.parametrize(
    ("given", "topic", "words"),
    [
        (claim(20, 20, expandable=False), "not-expandable", "allowVolumeExpansion"),
        (claim(20, 20, expandable=False, storage_class=None), "not-expandable", "no storage class"),
        (claim(15, 10, allocated_bytes=20 * GIB), "shrink", "lowered from 20Gi to 15Gi"),
        (claim(5, 10), "shrink", "never shrinks"),
        (claim(20, 20, template=ClaimTemplate("db", 1, 10 * GIB)), "template", "--cascade=orphan"),
        (claim(20, 20, template=ClaimTemplate("db", 1, 30 * 10**9)), "template", '"storage":"30G"'),
    ],
)
def test_notes(given, topic, words):
    (note,) = VolumeCheck(given).verify().notes
    assert note.topic == topic
    assert words in f"{note.message} {note.fix and note.fix.command}"


def test_every_step_that_mends_a_template_names_the_same_cluster():
    lagging = claim(20, 20, template=ClaimTemplate("db", 0, GIB))
    (note,) = addressed(VolumeCheck(lagging).verify(), ["--context=prod"]).notes
    assert note.fix.command.count("kubectl --context=prod -n shop ") == note.fix.command.count("kubectl") == 4


SHORT = claim(20, 20, **mounted(10 * GIB))


@pytest.mark.parametrize(
    ("looks", "wait", "timeout_s", "outcome"),
    [
        ([SHORT, SHORT, replace(SHORT, **mounted(10 * GIB, "12:01"))], False, 600, "failed"),
        ([SHORT, SHORT, replace(SHORT, **mounted(19 * GIB, "12:01"))], False, 600, "landed"),
        ([SHORT, claim(20, 20, measurement_due=True), claim(20, 20, **mounted(19 * GIB))], False, 600, "landed"),
        ([SHORT], False, 0, "unknown"),
        ([claim()], False, 600, "pending"),
        ([claim(), claim(20, 20, measurement_due=True), claim(20, 20, **mounted(19 * GIB))], True, 600, "landed"),
        ([claim(20, 20)], True, 600, "unknown"),  # nothing to wait for
    ],
)
def test_only_a_fresh_measurement_condemns_a_filesystem(looks, wait, timeout_s, outcome):
    remaining = list(looks)
    _, verdict = follow(lambda: remaining.pop(0), Observer(), wait, timeout_s, poll_s=0)
    assert (verdict.outcome, remaining) == (outcome, [])


FROM_100 = ClaimTemplate("db", 0, 100 * GIB)


@pytest.mark.parametrize(
    ("looks", "status", "says_so"),
    [
        ([claim(101, 100, **mounted(98 * GIB)), claim(101, 101, **mounted(98 * GIB))], 2, True),
        ([claim(101, 100, **mounted(98 * GIB)), claim(101, 101, **mounted(99 * GIB))], 0, False),
        ([claim(101, 101, template=FROM_100, **mounted(98 * GIB))], 2, True),
        ([claim(101, 101, **mounted(98 * GIB))], 0, True),  # nothing shows that it was ever resized
    ],
)
def test_the_size_cannot_prove_a_growth_within_the_overhead(cgwatch, monkeypatch, looks, status, says_so):
    remaining = list(looks)
    monkeypatch.setattr(sys.modules[follow.__module__], "read_claim", lambda *_: remaining.pop(0))
    monkeypatch.setattr(time, "sleep", lambda _: None)

    result = cgwatch("verify", "pvc/data-db-0", "--wait", "-o", "json")

    assert result.status == status
    assert ("cannot prove" in json.loads(result.out)["message"]) == says_so


class OneClaim:
    def __init__(self, status):
        spec = {"resources": {"requests": {"storage": "2Gi"}}}
        self.claim = {"metadata": {"namespace": "shop", "name": "data"}, "spec": spec, "status": status}

    def get(self, kind, *_):
        return self.claim if kind == "persistentvolumeclaims" else None

    def json(self, *_):
        return {"items": []}


@pytest.mark.parametrize(
    ("status", "waits_for", "error"),
    [
        ({"conditions": [{"type": "Resizing", "status": "True"}]}, "controller", None),
        ({"conditions": [{"type": "FileSystemResizePending", "status": "True"}]}, "node", None),
        ({"conditions": [{"type": "NodeResizeError", "status": "True", "message": "no room"}]}, None, "no room"),
        ({"allocatedResourceStatuses": {"storage": "NodeResizeInProgress"}}, "node", None),
        ({"allocatedResourceStatuses": {"storage": "NodeResizeInfeasible"}}, "node", "NodeResizeInfeasible"),
    ],
)
def test_a_drivers_progress_is_read_from_the_status(status, waits_for, error):
    found = read_claim(OneClaim(status), "data")
    assert (found.waits_for, found.error) == (waits_for, error)


@pytest.mark.parametrize(
    ("stderr", "message", "status"),
    [
        ("E1225 13:00:00.1 7 memcache.go:265] noise\nThe connection was refused\n", "The connection was refused", None),
        ("Error from server (Forbidden): pods is forbidden\n", "pods is forbidden", "Forbidden"),
        ("Warning: old\nerror: no such context\nSee the help.\n", "no such context", None),
    ],
)
def test_kubectls_complaint_becomes_one_line(stderr, message, status):
    error = failure(stderr, 1)
    assert (str(error), error.status) == (f"kubectl: {message}", status)
