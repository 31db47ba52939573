"""A required link goes down under the real agent, in a network namespace that also holds the API server."""

import json
import sys

import pytest

from tests.support.netns import cabled_netns
from tools.lab.control_plane import ControlPlane
from tools.lab.host import wait_for
from tools.lab.kube import condition

KIND = "RequiredLinkDown"


@pytest.fixture
def stage(tmp_path):
    with cabled_netns() as netns:
        plane = ControlPlane(tmp_path, netns=netns.name, flags=["--endpoint-reconciler-type=none"])
        try:
            yield netns, plane
        finally:
            plane.stop()


@pytest.mark.slow
def test_the_condition_and_events_follow_the_link(stage, tmp_path):
    netns, plane = stage
    plane.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node-a"}})
    settings = {"node": {"required-links": ["cable0"]}, "conditions": {"enabled": True}, "events": {"enabled": True}}
    (config := tmp_path / "config.json").write_text(json.dumps(settings))
    options = (
        f"--config={config}",
        f"--kubeconfig={plane.kubeconfig}",
        "--node-name=node-a",
        "--listen=127.0.0.1:19780",
    )

    def wait_status(status):
        wait_for(lambda: condition(plane.get("node", "node-a"), KIND) == status, f"{KIND} to be {status}")

    def events():
        return {(each["type"], each["reason"], each["count"]) for each in plane.get("events")}

    with plane.spawn(sys.executable, "-m", "cgwatch", "run", *options):
        wait_status("False")
        netns.ip("link set peer0 down")
        wait_status("True")
        assert "The link cable0 has no carrier." in plane.kubectl("describe", "node", "node-a")
        netns.ip("link set peer0 up")
        wait_status("False")
        wait_for(lambda: events() == {("Warning", KIND, 1), ("Normal", "RequiredLinksUp", 1)}, "both Events")
