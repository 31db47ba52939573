"""Advice that was seen to be wrong on a real node, and the bounds that it must keep."""

import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from cgwatch.engine.step import Engine
from cgwatch.kube.pod_json import convert_pod
from cgwatch.model.finding import Finding
from cgwatch.model.host import HostLoad, NodeInfo
from cgwatch.model.need import Need
from cgwatch.model.question import Question
from cgwatch.model.settings import Settings
from cgwatch.model.verification import Landing
from cgwatch.recommend import gate
from cgwatch.rules.resize import amount_of
from cgwatch.rules.wishes import parse_plan
from cgwatch.topics.catalog import CHECKS
from cgwatch.topics.resize.agreement import with_one_change_each
from cgwatch.topics.shared.advice import advise
from tests.support.resizes import MI, patched, running, seen, web
from tests.unit.test_memory import after_kill, kill, started
from tests.unit.test_memory import web as limited
from tools.bench.zoo.keeper import frames_of
from tools.support.loads import count, diagnosis, inspected, node_with, run, saturate
from tools.support.pods import container, pod
from tools.support.scenario import Scenario

NOISY = Path(__file__).parents[2] / "fixtures/recordings/noisy.cgw"


def need(field, at_least):
    return Need(field=field, at_least=at_least, cause="stall", span_s=30, is_harmed=True)


def test_one_thread_beside_a_spinner_is_advised_what_the_node_has_and_nothing_while_its_resize_waits():
    engine, requests, texts, pending = Engine(Settings(), CHECKS), set(), [], set()
    for frame in frames_of(NOISY, ()):
        ours = {
            each.reason: each.fix for each in engine.step(frame)[0].findings if str(each.subject).startswith("shop/api")
        }
        if (fix := ours.get("CPUContended")) and "ResizeDeferred" in ours:
            pending.add(fix.command)
        elif fix and fix.action:
            requests |= {amount_of(edit) for edit in fix.action.edits if not edit.follows}
            texts.append(fix.text)
    assert max(requests) == 880  # other pods hold 1100m of 2 CPUs, and the old pod 20m during the rollout
    assert "Or set a CPU limit on batch/miner" in texts[-1]
    assert pending == {None}


def contended(request, hog_request, allocatable=4000):
    scenario = node_with(pod("web", container(cpu=(request, None))), pod("hog", container(cpu=(hog_request, None))))
    scenario.frame.node_info = NodeInfo(allocatable_millicores=allocatable)
    inspected(scenario, {"cpu_cores": 0.3, "run_delay_cores": 0.7})
    for _ in range(10):
        scenario.frame.load = HostLoad(busy_s=4 * scenario.frame.monotonic_s, idle_s=0)
        count(scenario, "hog", cpu_usage_us=3.6)
        run(scenario, 1, cpu_usage_us=0.3, cpu_pressure_full_us=0.7)
    return diagnosis(scenario).advice


def test_a_request_is_no_more_than_the_threads_can_use():
    assert contended(900, 1000).value == 1000


@pytest.mark.parametrize(("request_", "allocatable"), [(1000, 4000), (100, 1100)], ids=["no-use", "no-room"])
def test_where_no_request_would_do_the_neighbour_gets_a_limit(request_, allocatable):
    command = contended(request_, 1000, allocatable).fix.command
    assert command.endswith("deployment/hog -c app --requests=cpu=1 --limits=cpu=1800m")


def test_a_neighbour_within_its_request_is_not_blamed():
    advice = contended(100, 3900)
    assert (advice.kind, advice.fix.command) == ("move", None)


def test_the_room_is_shared_among_the_replicas_on_the_node():
    replicas = [pod(f"web-{n}", container(cpu=(200, 200), memory=(MI, MI))) for n in range(3)]
    for each in replicas:
        each["metadata"]["ownerReferences"][0]["name"] = "web-7d9f"
    node = running(*replicas)
    node.frame.node_info = NodeInfo(allocatable_millicores=1500)
    node.tick()
    view = next(iter(node.engine.node.pods.values()))
    advice = advise(view, view.containers[0], node.engine.node, need("cpu-limit", 1000))
    assert advice.value == 500
    assert "extra pod will not fit" in advice.lasting.text


@pytest.mark.parametrize("state", ["backing off", "up for a moment", "failed Job"])
def test_an_oom_loop_or_a_failed_job_is_not_told_to_resize_in_place(state):
    scenario = started(limited())
    kill(scenario, at_container=1)
    scenario.tick()
    if state == "up for a moment":
        manifest = after_kill(scenario, restartCount=1)
        status = manifest["status"]["containerStatuses"][0]
        status["state"]["running"]["startedAt"] = status["lastState"]["terminated"]["finishedAt"]
    else:
        manifest = after_kill(scenario, state={"waiting": {"reason": "CrashLoopBackOff"}})
    if state == "failed Job":
        manifest["status"]["phase"] = "Failed"
        manifest["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "export", "controller": True}]
    scenario.add(manifest)
    scenario.tick(2)
    (found,) = (
        each for own in scenario.engine.ask(Question(diagnose="all")).diagnoses.values() for each in own if each.reason
    )
    assert (found.reason, found.advice.stopgap) == ("OOMKilled", None)
    assert found.fix.action.kind == "edit-template"


def killed_and_throttled():
    scenario = started(limited(container(cpu=(100, 200), memory=(50 * MI, 100 * MI))))
    kill(scenario, at_container=1)
    for _ in range(40):
        saturate(scenario)
        scenario.tick()
    return scenario


def test_a_throttled_container_that_is_also_killed_gets_one_command():
    scenario = killed_and_throttled()
    assert sorted(scenario.reasons()) == ["CPUThrottled", "OOMKilled"]
    (command,) = {each.fix.command for each in scenario.report.findings}
    assert "--limits=cpu=1,memory=152Mi" in command


def test_two_findings_do_not_set_one_limit_to_two_values():
    scenario = running(web(cpu=(100, 100)))
    node = scenario.engine.node
    (view,) = node.pods.values()
    findings = tuple(
        Finding(reason=reason, subject=view.containers[0].subject, severity="warning", message="", fix=advice.fix)
        for reason, advice in (
            ("CPUContended", advise(view, view.containers[0], node, need("cpu-request", 150))),
            ("CPUThrottled", advise(view, view.containers[0], node, need("cpu-limit", 550))),
        )
    )
    assert [each.fix.command.rpartition("=")[2] for each in findings] == ["150m", "550m"]
    agreed = with_one_change_each(replace(scenario.report, findings=findings), node).findings
    assert {each.fix.command.partition("-c app ")[2] for each in agreed} == {"--requests=cpu=150m --limits=cpu=550m"}


def test_a_refused_resize_leaves_only_the_command_that_takes_it_back():
    manifest = web(cpu=(100, 200))
    scenario = Scenario()
    scenario.add(manifest)
    for second in range(45):
        if second == 40:
            scenario.declare(seen(patched(manifest, cpu=(3000, 3000)), "Pending", "Deferred"))
        saturate(scenario)
        scenario.tick()
    commands = {each.reason: each.fix.command for each in scenario.report.findings}
    assert (commands["CPUThrottled"], '"cpu":"200m"' in commands["ResizeDeferred"]) == (None, True)


RUNNING = convert_pod(web())
WAITING = convert_pod(pod("new", container(state={"waiting": {}})))
LANDED = Landing("landed", "")


@pytest.mark.parametrize(
    ("rollout", "pods", "outcome", "words"),
    [
        (gate.Rollout(1, RUNNING), [RUNNING], "landed", "Every pod runs"),
        (gate.Rollout(1, RUNNING, is_under_way=True), [RUNNING, WAITING], "pending", "Not running: new"),
        (gate.Rollout(2, RUNNING), [RUNNING], "pending", "It has 1 of its 2 pods"),
        (gate.Rollout(1, RUNNING, failure="timed out"), [RUNNING], "failed", "timed out"),
        (None, [RUNNING, WAITING], "pending", "Not running: new"),
    ],
)
def test_a_workload_has_landed_only_when_all_its_pods_run(rollout, pods, outcome, words):
    verdict = gate.verdict(rollout, pods, [(RUNNING, LANDED)])
    assert (verdict.outcome, words in verdict.message) == (outcome, True)


def test_a_pod_with_no_container_started_has_not_landed(cgwatch, tmp_path):
    scenario = running(pod("web", container(cpu=(100, 200), state={"waiting": {"reason": "ErrImagePull"}})))
    result = cgwatch("verify", "web", "--from", scenario.save(tmp_path / "node.cgw"))
    assert (result.status, result.out.splitlines()[0]) == (3, "Pending. default/web: Not started yet: app.")


@pytest.mark.parametrize(
    ("expect", "status"), [("cpu=500m", 0), ("cpu=0.5,requests.cpu=100m,memory=200Mi", 0), ("cpu=800m", 1), ("cpu=", 2)]
)
def test_expect_fails_on_any_other_value(cgwatch, tmp_path, expect, status):
    path = running(web()).save(tmp_path / "node.cgw")
    result = cgwatch("verify", "web", "--from", path, "--expect", expect, "-o", "json-summary")
    assert result.status == status
    assert status == 2 or json.loads(result.out)["outcome"] == ("failed" if status else "landed")


def test_the_table_is_for_a_pod_that_differs_or_on_request(cgwatch, tmp_path):
    path = running(web()).save(tmp_path / "node.cgw")
    assert "ALLOCATED" not in cgwatch("verify", "web", "--from", path).out
    assert "ALLOCATED" in cgwatch("verify", "web", "--from", path, "--table").out


def test_a_pod_differs_from_its_template_only_in_what_that_sets():
    template = replace(RUNNING, containers=(convert_pod(web(cpu=(100, 300), memory=(None, None))).containers[0],))
    assert gate.template_differences(RUNNING, template) == ["app: CPU limit 500m, not 300m"]
    assert gate.unexpected(convert_pod(web(cpu=(100, None))), None, parse_plan("cpu=100m")) is None
