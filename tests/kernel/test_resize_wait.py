"""`cgwatch verify` on this machine's real cgroups, live and replayed. The test plays the kubelet."""

import json
import re
import subprocess

from tests.support.resizes import MI, done, patched, seen, web
from tools.support.real_node import CGWATCH
from tools.support.waiting import wait_for

SLEEP = ["sleep", "3600"]


def declare(node, pod):
    node.pods["web"] = pod
    node.publish()


def test_wait_ends_when_the_resize_lands(node, cgwatch):
    after = patched(node.add(web()), cpu=(300, 417), memory=(MI, 100_000_000))
    node.start("web", SLEEP)
    declare(node, seen(after, "Pending", "Deferred"))
    assert cgwatch("verify", "web", *node.args).status == 3

    command = [*CGWATCH, "verify", "web", "--wait", "-o", "json", *node.args]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as waiting:
        try:
            assert cgwatch("verify", "web", "--wait", "--timeout", "3s", *node.args).status == 3
            assert waiting.poll() is None
            declare(node, seen(after, "InProgress"))
            node.add(done(after))
            document = json.loads(waiting.communicate(timeout=120)[0])
        finally:
            waiting.kill()
    assert (waiting.returncode, document["outcome"]) == (0, "landed")
    assert [each["effective"] for each in document["values"][:3]] == [417, None, 99_999_744]


def test_a_resize_that_did_not_land_fails_live_and_in_a_recording(node, cgwatch, tmp_path):
    declare(node, done(patched(node.add(web()), cpu=(100, 900))))
    node.start("web", SLEEP)
    recording = tmp_path / "node.cgw"
    with subprocess.Popen([*CGWATCH, "record", recording, "--duration", "10m", *node.args]) as recorder:
        try:
            wait_for(recording.exists, "recording")
            live = cgwatch("verify", "web", *node.args)
            wait_for(lambda: cgwatch("verify", "web", "--from", recording).status == 1, "replayed failure", pause_s=1)
        finally:
            recorder.terminate()
    assert live.status == 1
    assert "The CPU limit is 900m in the pod's status, but the container cgroup still caps it at 500m." in live.out
    replayed = cgwatch("verify", "web", "--from", recording)
    began = re.compile(r" since \S+")  # each process dates the finding from its own first look
    assert began.sub("", replayed.out) == began.sub("", live.out)
