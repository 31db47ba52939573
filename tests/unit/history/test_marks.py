"""Which changes of a pod are events."""

import pytest
from msgspec.structs import replace

from cgwatch.history import keeper
from cgwatch.history.marks import Marker
from cgwatch.kube.pod_json import convert_pod
from cgwatch.model.frame import Frame
from cgwatch.model.pod import Termination
from cgwatch.model.text import format_time
from tools.support.kept import KeptNode
from tools.support.pods import container_id, pod
from tools.support.scenario import Scenario

WEB = convert_pod(pod("web"))


def ended(reason, exit_code, **fields):
    (app,) = WEB.containers
    return replace(WEB, containers=(replace(app, termination=Termination(reason, exit_code, app.id)),), **fields)


@pytest.mark.parametrize(
    ("after", "marks"),
    [
        (ended("Error", 1), [("exit", 0)]),
        (ended("Completed", 0), [("exit", 0)]),
        (ended("Completed", 0, restart_policy="Never"), []),
        (ended("Error", 137, deleting=True), []),
        (ended("OOMKilled", 137, restart_policy="Never"), [("exit", 0)]),
        (replace(WEB, status_reason="Evicted"), [("evicted", 0)]),
        (replace(WEB, labels={"new": "label"}), []),
    ],
)
def test_each_death_is_marked_once_and_no_wanted_end_is(after, marks):
    marker, report = Marker(), Scenario().tick()
    frames = (Frame(0.0, 0.0, pods=[each]) for each in (WEB, after, after))
    assert [(each.kind, each.oom_kills) for frame in frames for each in marker.marks(frame, report)] == marks


def test_a_kill_is_counted_though_the_runtime_calls_it_an_error():
    """The container's cgroup is gone before a sample, so only the pod's counts the kill."""
    with KeptNode() as node:
        web = node.deploy("web")
        node.tick(5)
        node.count("web", None, oom_kills=1, oom_events=1)
        end = {"reason": "Error", "exitCode": 137, "finishedAt": format_time(node.frame.wall_s)}
        end["containerID"] = f"containerd://{container_id(web['metadata']['uid'], 'app')}"
        web["status"]["containerStatuses"][0]["state"] = {"terminated": end}
        node.declare(web)
        node.remove_cgroup("web", "app")
        node.tick(10)
        past = node.past(step_s=20)
    assert sorted(each.kind for each in past.marks) == ["exit", "oom-kill"]
    assert sum(each.oom_kills or 0 for each in past.containers[0].usage) == 1


def test_a_pod_that_was_deleted_did_not_die(cgwatch):
    with KeptNode() as node:
        web = node.deploy("web")
        node.live(60)
        end = {"reason": "Error", "exitCode": 137, "finishedAt": format_time(node.frame.wall_s)}
        web["metadata"]["deletionTimestamp"] = end["finishedAt"]
        web["status"]["containerStatuses"][0]["state"] = {"terminated": end}
        node.declare(web)
        node.remove_cgroup("web", "app")
        node.tick(5)
        node.delete(web)
        node.tick()
        result = cgwatch("explain", "web", "--since", "50s", "--agent", node.url)
    assert "ContainerDown" not in result.out
    assert result.status == 0


def test_a_defect_in_the_history_leaves_the_agent_running(monkeypatch):
    with KeptNode() as node:
        node.deploy("web")
        with monkeypatch.context() as broken:
            broken.setattr(keeper.Marker, "marks", lambda *_: 1 / 0)
            node.live(20, throttled=["web"])
        node.live(60, throttled=["web"])
        past = node.past(kind="Deployment", name="web")
    assert {event for event, _ in node.errors} == {"history failed"}
    assert [each.finding.reason for each in past.findings] == ["CPUThrottled"]
