"""`kubectl cgwatch fix` does no harm on a real node, and `verify` waits for a whole workload."""

import json
import os
import random
import re
import signal

import pytest

from cgwatch.app.resizer import Resizer
from cgwatch.cli.main import plugin_main
from cgwatch.resize.steps import Outlook
from tools.lab import pods
from tools.lab.host import wait_for

from .fixing.cuts import Pause, Relay
from .fixing.operator import QUICK, Operator, finished

pytestmark = pytest.mark.slow

WEB = ("deployment/web", "--duration=5s")
BUSY = ("sh", "-c", "while :; do i=0; while [ $i -lt 100 ]; do i=$((i+1)); done; usleep 500000; done")


@pytest.fixture(scope="module")
def operator(cluster, default_agent, module_namespace, tmp_path_factory):
    app = pods.container(command=BUSY, requests={"cpu": "10m"}, limits={"cpu": "500m", "memory": "32Mi"})
    module_namespace.apply(pods.deployment("web", app, replicas=3))
    operator = Operator(cluster, default_agent, module_namespace, tmp_path_factory.mktemp("bin"))
    operator.wait_ready("web", 3)
    return operator


def assert_as_at_first(operator):
    for pod in operator.pods("web"):
        (app,) = pod.containers
        assert (app.spec.cpu_request_millicores, app.spec.cpu_limit_millicores) == (10, 500)
        assert app.status == app.spec
        assert pod.resize == ()
        assert pod.annotations == {}
        assert app.restart_count == 0
    assert operator.read_each("web", "cpu.max") == ["50000 100000"] * 3


def generations(operator):
    return {pod.name: pod.generation for pod in operator.pods("web")}


def test_a_harmful_value_reaches_one_pod_and_is_taken_back(operator):
    before = generations(operator)

    status, result = operator.fix(*WEB, "--set", "cpu=15m")

    assert (status, result["outcome"]) == (1, "rolled-back")
    assert "rose from" in result["message"]
    assert sorted(now - before[name] for name, now in generations(operator).items()) == [0, 0, 2]
    assert_as_at_first(operator)


def test_a_resize_that_is_deferred_since_the_room_went_while_it_asked_is_taken_back(operator):
    process = operator.start("fix", operator.pods("web")[0].name, "--duration=5s", "--set", "cpu=1,requests.cpu=900m")
    while "goes first" not in (line := process.stdout.readline()):
        assert line, process.stderr.read()
    operator.namespace.start(pods.pod("filler", pods.container(requests={"cpu": "1200m"})))
    try:
        result = finished(process, "y\n")
    finally:
        operator.namespace.kubectl("delete", "pod", "filler")

    assert result.returncode == 1
    assert "the kubelet calls it deferred" in result.stdout
    assert_as_at_first(operator)


def test_an_infeasible_resize_is_not_tried_and_is_taken_back_if_the_plan_was_wrong(operator, monkeypatch, capsys):
    before, too_much = generations(operator), ("--set", "requests.cpu=64,limits.cpu=65")
    status, result = operator.fix(*WEB, *too_much)
    assert (status, result["outcome"], generations(operator)) == (1, "refused", before)

    monkeypatch.setattr(Resizer, "_plan", lambda *_: Outlook("landed"))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    for name, value in operator.environment.items():
        monkeypatch.setenv(name, value)
    with operator.cluster.network():
        status = plugin_main(["fix", *WEB, *too_much, "--yes", "-n", operator.namespace.name, *QUICK])

    assert (status, "the kubelet calls it infeasible" in capsys.readouterr().out) == (1, True)
    assert_as_at_first(operator)


def test_harm_to_the_first_pod_while_the_next_is_tried_takes_all_back(operator):
    process = operator.start("fix", *WEB, "--set", "cpu=600m", "--batch=1", "--yes")
    landed = []
    while len(landed) < 2:
        line = process.stdout.readline()
        assert line, process.stderr.read()
        landed += re.findall(r"(web-\S+): the kernel has", line)
    (first,) = (each for each in operator.manifests("web") if each["metadata"]["name"] == landed[0])
    cgroup = operator.cluster.node.cgroup(first, "app")
    # Only this process is to die, so that the container goes on and the next tests find it as it was.
    join = f"echo 0 >{cgroup}/memory.oom.group; echo $$ >{cgroup}/cgroup.procs; echo 1000 >/proc/$$/oom_score_adj"
    operator.cluster.node.sh(f"sh -c '{join}; exec dd if=/dev/zero of=/dev/null bs=64M count=1' || true")
    result = finished(process)

    assert result.returncode == 1
    assert f"A process of app in {landed[0]} was OOM-killed" in " ".join(result.stdout.split())
    assert_as_at_first(operator)


def test_a_run_that_is_killed_is_resumed_by_the_next(operator):
    before, words = generations(operator), ("fix", *WEB, "--set", "cpu=600m", "--yes")
    process = operator.start(*words)
    while "the kernel has" not in (line := process.stdout.readline()):
        assert line, process.stderr.read()
    os.killpg(process.pid, signal.SIGKILL)
    finished(process)

    result = operator(*words)

    assert result.returncode == 0
    assert "Its trial is finished first" in result.stdout
    assert operator.read_each("web", "cpu.max") == ["60000 100000"] * 3
    assert [now - before[name] for name, now in generations(operator).items()] == [1, 1, 1]
    assert operator("fix", "deployment/web", "--undo", "--yes").returncode == 0
    assert_as_at_first(operator)


# Each pod takes two patches, the record and then the resize, and the run's claim is renewed by others.
POINTS = [(count, when) for count in range(1, 7) for when in ("before", "after")]
CUTS = list(zip(random.Random(18).sample(POINTS, 4), (signal.SIGINT, "lost", signal.SIGKILL, "lost"), strict=True))


@pytest.mark.parametrize(("point", "how"), CUTS, ids=str)
def test_undo_restores_every_pod_wherever_a_fix_was_cut_short(operator, tmp_path, point, how):
    pause = Pause(tmp_path / "shim", operator.environment["PATH"], *point)
    with Relay(operator.cluster, operator.environment["KUBECONFIG"]) as relay:
        environment = {"PATH": pause.path, "KUBECONFIG": str(relay.kubeconfig)}
        process = operator.start("fix", *WEB, "--set", "cpu=600m", "--yes", env=environment)
        wait_for(lambda: pause.is_held() or process.poll() is not None, "the patch", pause_s=0.2)
        assert pause.is_held(), finished(process).stderr
        if how == "lost":
            relay.cut()
        else:
            os.killpg(process.pid, how)  # as a terminal does, to its kubectl too
        pause.release()
        cut = finished(process)
    assert cut.returncode == {"lost": 2, signal.SIGINT: 130, signal.SIGKILL: -9}[how]
    assert ("fix --undo deployment/web" in cut.stderr) == (how != signal.SIGKILL)

    assert operator("fix", "deployment/web", "--undo", "--yes").returncode == 0
    assert_as_at_first(operator)


def test_the_advice_of_rightsize_goes_to_every_pod_and_then_to_the_template(operator):
    edit = {"container": "app", "field": "limits.cpu", "value": "700m", "before": "500m"}
    target = {"namespace": operator.namespace.name, "workload": {"kind": "Deployment", "name": "web"}}
    advice = json.dumps({"rows": [{"action": {"kind": "edit-template", "target": target, "edits": [edit]}}]})

    assert operator("fix", "-f", "-", "--yes", "--duration=5s", stdin=advice).returncode == 0
    assert operator.read_each("web", "cpu.max") == ["70000 100000"] * 3
    drifted = operator("verify", "deployment/web", "--expect", "cpu=700m")
    assert (drifted.returncode, drifted.stdout.count("differs from its template")) == (0, 3)
    assert operator("verify", operator.pods("web")[0].name, "--expect", "cpu=800m").returncode == 1

    assert operator("fix", "-f", "-", "--yes", "--template", stdin=advice).returncode == 0
    rolled = operator("verify", "deployment/web", "--wait", "--expect", "cpu=700m", "-o", "json-summary")
    summary = json.loads(rolled.stdout)
    assert (rolled.returncode, summary["differ_from_template"]) == (0, {})
    assert [each["generation"] for each in summary["pods"]] == [1, 1, 1]


def test_verify_does_not_pass_a_rollout_whose_new_pod_is_pending_or_a_pod_that_has_not_started(operator):
    operator.namespace.apply(pods.pod("unstarted", pods.container(image="lab.local/none:1", imagePullPolicy="Never")))
    operator.namespace.kubectl("set", "resources", "deployment/web", "--requests=cpu=64", "--limits=cpu=64")

    result = operator("verify", "deployment/web", "--wait", "--timeout=5s")
    assert (result.returncode, result.stdout.startswith("Pending. A rollout is under way. Not running: web-")) == (
        3,
        True,
    )
    result = operator("verify", "unstarted", "--wait", "--timeout=15s")
    assert (result.returncode, "Not started yet: app" in result.stdout) == (3, True)
