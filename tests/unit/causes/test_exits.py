"""`explain` answers for a container that is not running, whatever ended it."""

import json

import pytest

from cgwatch.model.text import format_time
from tools.support.loads import spin
from tools.support.pods import container, container_id, pod
from tools.support.scenario import Scenario

UID = pod("web")["metadata"]["uid"]
BACKING_OFF = {"waiting": {"reason": "CrashLoopBackOff"}}


def web(**status):
    declared = pod("web", container(cpu=(100, 200), **status))
    declared["spec"]["containers"][0]["livenessProbe"] = {"timeoutSeconds": 1}
    return declared


def ended(scenario, exit_code, run=0):
    run_id, finished = container_id(UID, "app", run), format_time(scenario.frame.wall_s)
    reason = "Error" if exit_code else "Completed"
    return {
        "terminated": {
            "reason": reason,
            "exitCode": exit_code,
            "containerID": f"containerd://{run_id}",
            "finishedAt": finished,
        }
    }


@pytest.fixture
def scenario():
    scenario = Scenario()
    scenario.add(web())
    scenario.tick(5)
    return scenario


@pytest.fixture
def explained(cgwatch, scenario, tmp_path):
    def run():
        scenario.tick(3)
        result = cgwatch("explain", "web", "--from", scenario.save(tmp_path / "node.cgw"), "-o", "json")
        (told,) = json.loads(result.out)["containers"]
        return next(each for each in (told, *told["other_resources"]) if each["reason"] == "ContainerDown")

    return run


def test_a_crash_loop_is_counted(scenario, explained):
    for run in range(3):
        scenario.add(web(state=BACKING_OFF, restartCount=run, lastState=ended(scenario, 1, run)))
        scenario.tick(10)
    answer = explained()
    assert answer["cause"] == "crash-loop"
    assert "exited with status 1, 3 times in a row" in answer["message"]
    assert "no OOM kill" in answer["message"]
    assert answer["change"]["lasting"]["command"] == "kubectl -n default logs web -c app --previous"


@pytest.mark.parametrize(
    ("status", "exit_code", "cause"),
    [
        ({"phase": "Failed"}, 3, "failed"),
        ({"phase": "Succeeded"}, 0, "completed"),
        ({"phase": "Failed", "reason": "Evicted", "message": "The node was low on memory."}, 137, "evicted"),
    ],
)
def test_a_pod_that_has_ended(scenario, explained, status, exit_code, cause):
    declared = web(state=ended(scenario, exit_code))
    declared["status"] |= status
    declared["spec"]["restartPolicy"] = "Never"
    scenario.add(declared)
    answer = explained()
    assert answer["cause"] == cause
    assert status.get("message", "") in answer["message"]


@pytest.mark.parametrize(("was_stalled", "cause"), [(False, "killed"), (True, "liveness-probe")])
def test_status_137_without_an_oom_kill(scenario, explained, was_stalled, cause):
    spin(scenario, 30 * was_stalled)
    scenario.add(web(state=BACKING_OFF, lastState=ended(scenario, 137)))
    assert explained()["cause"] == cause


@pytest.mark.parametrize(
    ("phase", "exit_code", "status", "doubt"),
    [("Failed", 3, 1, ""), ("Succeeded", 0, 2, "cgwatch: no all-clear: node-a: none of its containers is running\n")],
)
def test_an_exit_is_not_repeated_as_a_doubt(cgwatch, tmp_path, phase, exit_code, status, doubt):
    scenario = Scenario()
    scenario.add(pod("other", container()))
    scenario.tick(1)
    declared = web(state=ended(scenario, exit_code))
    declared["status"]["phase"], declared["spec"]["restartPolicy"] = phase, "Never"
    scenario.add(declared)
    scenario.tick(40)
    result = cgwatch("explain", "web", "--from", scenario.save(tmp_path / "node.cgw"))
    assert (result.status, result.err) == (status, doubt)
