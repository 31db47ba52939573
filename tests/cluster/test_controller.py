"""The controller, `nodes` and `undo` on a real API server, with the chart's roles and made-up nodes."""

import json
import time
from contextlib import suppress
from itertools import pairwise

import pytest

from cgwatch.kube.client import ApiError
from cgwatch.model.conditions import TAINTING_TYPES
from tools.lab.isolation.proxy import Proxy
from tools.lab.isolation.rival import KEY, Rival
from tools.lab.isolation.stage import NODES, PatientApi, Stage, eventually, grant
from tools.support import fleet
from tools.support.fleet import MISMATCH, MISSING, STARTING, UNHEALTHY

NAMESPACE = "cgwatch"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
DAEMON_SETS = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets"
LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases"
HEALTHY = [f"healthy-{index}" for index in range(3)]


@pytest.fixture(scope="module")
def credentials(control_plane):
    control_plane.create_namespace(NAMESPACE)
    grant(control_plane, NAMESPACE, policy=True)
    return control_plane.token_kubeconfig(NAMESPACE, "cgwatch-controller")


@pytest.fixture
def stage(control_plane, credentials):
    with Stage(control_plane, NAMESPACE, credentials) as stage:
        for path in (NODES, f"{PODS}?gracePeriodSeconds=0", DAEMON_SETS, LEASES, stage.ledger_path):
            with suppress(ApiError):
                stage.api.request("DELETE", path, dict)
        for namespace in ("default", NAMESPACE):
            stage.api.request("DELETE", f"/api/v1/namespaces/{namespace}/events", dict)
        stage.add_nodes(HEALTHY)
        yield stage


def set_ready(stage, pod, ready):
    status = {"status": {"conditions": [{"type": "Ready", "status": str(ready)}]}}
    stage.api.patch(f"{PODS}/{pod}/status", status, dict, "strategic")


def run_daemon_set(stage, nodes):
    stage.create(DAEMON_SETS, [fleet.daemon_set("cni")])
    stage.create(PODS, [fleet.daemon_pod("cni", name) for name in nodes])
    for name in nodes:
        set_ready(stage, f"cni-{name}", True)


def test_from_dry_run_through_pause_to_a_taint_and_back(stage):
    stage.add_nodes(["a"], broken=[MISMATCH], taints=["theirs=1:NoExecute"])
    before = stage.api.get(f"{NODES}/a", dict)
    controller = stage.controller({"dry-run": True})
    controller.wait("would_taint_nodes", 1)
    assert UNHEALTHY in eventually(lambda: stage.events("WouldTaint"))["a"]
    assert [stage.kube.http_get(f"{controller.url}/{path}") for path in ("healthz", "readyz")] == ["ok\n"] * 2

    controller.configure({"paused": True})
    controller.wait("held_nodes", 1, guard="paused", cause=MISMATCH)
    controller.configure({"max-tainted": "lots"})
    controller.wait("problems", 1, problem="bad-config")
    stage.pause("true")
    controller.configure({})
    controller.wait("problems", None)
    controller.wait("held_nodes", 1, guard="paused")
    assert stage.api.get(f"{NODES}/a", dict) == before

    stage.pause(None)
    assert MISMATCH in eventually(lambda: stage.events("NodeTainted"))["a"]
    assert stage.taints("a") == ["theirs:NoExecute", UNHEALTHY]
    stage.pause("true")
    stage.report("a")
    eventually(lambda: stage.events("NodeReleased") and not stage.reserved())
    assert stage.api.get(f"{NODES}/a", dict)["spec"] == before["spec"]


def test_one_of_two_replicas_leads_and_the_other_takes_over(stage):
    leader = stage.controller({"lease-duration": "10m"})
    leader.wait("leader", 1)
    standby = stage.controller()
    eventually(lambda: stage.kube.http_get(f"{standby.url}/readyz"))
    assert (standby.metric("leader"), standby.metric("tainted_nodes")) == (0, None)
    leader.daemon.process.terminate()
    assert leader.daemon.process.wait(60) == 0
    standby.wait("leader", 1)


def test_a_refused_edit_or_a_damaged_ledger_holds_taints_and_lifts_them_still(stage):
    stage.add_nodes(["mended"], broken=[MISMATCH])
    controller = stage.controller({"max-tainted": 3})
    controller.wait("tainted_nodes", 1)
    controller.configure({"max-tainted": 3, "pasued": True})
    controller.wait("problems", 1, problem="bad-config")
    stage.add_nodes(["broken"], broken=[MISMATCH])
    controller.wait("held_nodes", 1, guard="bad-config")
    stage.api.patch(stage.ledger_path, {"data": {"reservations.json": "{"}}, dict, "merge")
    controller.wait("held_nodes", 1, guard="no-reservations")
    controller.configure({"max-tainted": 3})
    stage.report("mended")
    eventually(lambda: not stage.taints("mended"))
    assert stage.taints("broken") == []
    stage.api.request("DELETE", stage.ledger_path, dict)
    eventually(lambda: stage.taints("broken") == [UNHEALTHY])


def test_a_thousand_nodes_due_at_once_with_a_killed_leader_a_frozen_one_and_a_rival(stage):
    names = [f"node-{index:04}" for index in range(1000)]
    stage.add_nodes(names, broken=[MISMATCH])
    witness, rival = stage.witness(), Rival(stage.api, names[:200])
    stop_rival = stage.in_background(rival.toggle)

    def stopped_mid_round(name):
        """A leader that has reserved this node and sent its patch, which has not arrived."""
        proxy = stage.enter_context(Proxy(stage.kube, stage.kubeconfig))
        held = proxy.hold("PATCH", f"/nodes/{name}")
        controller = stage.controller(kubeconfig=proxy.kubeconfig)
        eventually(lambda: held.path, f"the patch of {name}")
        return controller, held

    killed, lost_patch = stopped_mid_round(names[30])
    killed.daemon.kill()
    frozen, late_patch = stopped_mid_round(names[60])
    frozen.daemon.freeze()
    assert names[60] in stage.reserved()

    # Its node recovers, so the successor hands that reservation to another.
    stage.report(names[60])
    successor = stage.controller()
    successor.wait("held_nodes", 899, guard="cap", cause=MISMATCH)
    successor.wait("tainted_nodes", 100)
    frozen.daemon.thaw()
    for held in (lost_patch, late_patch):
        held.release.set()
        assert eventually(lambda held=held: held.status) == 409
    frozen.wait("leader", 0)

    # Releasing goes on at the cap, and the room is used again.
    for name in names[:30]:
        stage.report(name)
    successor.wait("held_nodes", 869, guard="cap")
    successor.wait("tainted_nodes", 100)
    stop_rival()
    witness.catch_up()
    assert witness.most == 100
    assert witness.tainted.keys() == stage.reserved().keys() == set(names[30:131]) - {names[60]}
    assert {name for name, taints in witness.taints.items() if f"{KEY}:PreferNoSchedule" in taints} == rival.placed
    assert rival.writes > 20
    assert MISMATCH in eventually(lambda: stage.events("TaintsHeldBack"))["cgwatch-reservations"]


def test_a_name_is_freed_only_after_its_node_has_a_new_version(stage):
    """Nothing else writes to this node, so only the successor's fence can stop the late patch."""
    settings = {"daemon-sets": [{"name": "cni"}], "grace": "0s"}
    run_daemon_set(stage, HEALTHY)
    first, second = HEALTHY[:2]
    set_ready(stage, f"cni-{first}", False)
    witness, proxy = stage.witness(), stage.enter_context(Proxy(stage.kube, stage.kubeconfig))
    held = proxy.hold("PATCH", "/nodes/")
    frozen = stage.controller(settings, proxy.kubeconfig)
    eventually(lambda: held.path)
    frozen.daemon.freeze()

    set_ready(stage, f"cni-{first}", True)
    set_ready(stage, f"cni-{second}", False)
    stage.controller(settings)
    eventually(lambda: stage.taints(second) == [MISSING])
    held.release.set()
    assert eventually(lambda: held.status) == 409
    frozen.daemon.thaw()
    frozen.wait("leader", 0)
    assert (witness.catch_up().most, stage.taints(first)) == (1, [])


def test_a_lagging_watch_of_pods_taints_nothing(stage):
    run_daemon_set(stage, HEALTHY)
    set_ready(stage, f"cni-{HEALTHY[0]}", False)
    proxy = stage.enter_context(Proxy(stage.kube, stage.kubeconfig))
    settings = {"daemon-sets": [{"name": "cni"}, {"name": "typo"}], "grace": "0s"}
    controller = stage.controller(settings | {"paused": True}, proxy.kubeconfig)
    controller.wait("daemonset_missing_nodes", 1, daemonset="cgwatch/cni")
    assert controller.metric("problems", problem="daemonset-not-found") == 1
    proxy.flowing["pods"].clear()
    set_ready(stage, f"cni-{HEALTHY[0]}", True)
    controller.configure(settings)
    eventually(lambda: any("spec.nodeName" in path for _, path in proxy.requests), "a fresh look at the pods")
    proxy.flowing["pods"].set()
    controller.wait("daemonset_missing_nodes", 0, daemonset="cgwatch/cni")
    assert (controller.metric("taint_changes_total", change="added"), stage.reserved()) == (0, {})


def test_a_start_up_taint_is_lifted_when_the_node_is_fit_or_the_wait_is_over(stage):
    silent = {"conditions": dict.fromkeys(fleet.TAINTING_TYPES), "taints": [STARTING]}
    stage.add_nodes(["fit", "silent"], **silent)
    controller = stage.controller({"startup": {"enabled": True}})
    controller.wait("starting_nodes", 2)
    stage.report("fit")
    eventually(lambda: not stage.taints("fit"))
    assert (stage.taints("silent"), controller.metric("startup_timeouts_total")) == ([STARTING], 0)
    controller.configure({"startup": {"enabled": True, "max-wait": "1s"}})
    controller.wait("startup_timeouts_total", 1)
    assert stage.taints("silent") == []
    assert "waiting for the agent's report" in eventually(lambda: stage.events("StartupWaitExceeded"))["silent"]


def test_nodes_and_an_event_name_what_the_start_up_taint_waits_for(stage):
    def waiting_for():
        rows = json.loads(stage.cgwatch("nodes", "-o", "json", check=False).stdout)["nodes"]
        return {row["name"]: row["waiting_for"] for row in rows if row["waiting_for"]}

    run_daemon_set(stage, HEALTHY)
    stage.add_nodes(["new"], taints=[STARTING])
    stage.create(PODS, [fleet.daemon_pod("cni", "new")])
    assert waiting_for() == {"new": "the controller"}

    stage.controller({"startup": {"enabled": True}, "daemon-sets": [{"name": "cni"}]})
    assert "waits for DaemonSet cgwatch/cni" in eventually(lambda: stage.events("StartupWaiting"))["new"]
    assert waiting_for() == {"new": "DaemonSet cgwatch/cni"}
    table = stage.cgwatch("nodes", check=False).stdout
    assert f"{STARTING} (waits for DaemonSet cgwatch/cni)" in table
    assert "1 held by the start-up taint" in table

    set_ready(stage, "cni-new", True)
    eventually(lambda: not stage.taints("new"))
    assert "annotations" not in stage.api.get(f"{NODES}/new", dict)["metadata"]


@pytest.mark.slow
def test_it_outlives_a_restart_of_the_api_server(stage):
    controller = stage.controller()
    controller.wait("tainted_nodes", 0)
    stage.kube.apiserver.kill()
    controller.wait("leader", 0)
    assert controller.metric("problems", problem="api")
    stage.kube.restart()
    stage.add_nodes(["a"], broken=[MISMATCH])
    controller.wait("tainted_nodes", 1)


def test_an_agents_token_reaches_only_its_own_conditions(stage):
    own, other = HEALTHY[:2]
    pod = fleet.daemon_pod("agent", own)
    pod["spec"]["serviceAccountName"] = "cgwatch"
    stage.create(PODS, [pod])
    agent = PatientApi(str(stage.kube.token_kubeconfig(NAMESPACE, "cgwatch", pod=f"agent-{own}")))
    unbound = PatientApi(str(stage.kube.token_kubeconfig(NAMESPACE, "cgwatch")))

    def refusal(api, path, patch):
        try:
            api.patch(f"{NODES}/{path}", patch, dict, "strategic")
        except ApiError as error:
            assert error.status == 403  # noqa: PT017
            return str(error)
        return ""

    def says(kind):
        return {"status": {"conditions": [fleet.condition(kind, "True", time.time())]}}

    assert "only the node that it runs on" in eventually(lambda: refusal(agent, f"{other}/status", says(MISMATCH)))
    assert "only the node that it runs on" in refusal(unbound, f"{own}/status", says(MISMATCH))
    assert "labels" in refusal(agent, f"{own}/status", {"metadata": {"labels": {"cgwatch/isolate": "false"}}})
    assert "annotations" in refusal(agent, f"{own}/status", {"metadata": {"annotations": {"a": "b"}}})
    assert "its own conditions" in refusal(agent, f"{own}/status", says("MemoryPressure"))
    assert "cannot patch" in refusal(agent, own, {"spec": {"taints": [fleet.taint(UNHEALTHY)]}})
    assert refusal(agent, f"{own}/status", says(MISMATCH)) == ""


def test_nodes_shows_the_damage_and_undo_removes_it_without_the_configuration(stage):
    stage.add_nodes(["a"], broken=[MISMATCH], taints=["theirs:NoSchedule"])
    stage.add_nodes(["new"], conditions={MISMATCH: None}, taints=["example.com/new:NoSchedule"])
    rules = [{"condition": MISMATCH, "key": "example.com/bad"}]
    controller = stage.controller({"rules": rules, "startup": {"enabled": True, "key": "example.com/new"}})
    controller.wait("tainted_nodes", 1)

    listing = stage.cgwatch("nodes", "-o", "json", check=False)
    row = json.loads(listing.stdout)["nodes"][0]
    assert (listing.returncode, row["coverage"]) == (1, "unmonitored")
    assert row["taints"] == ["theirs:NoSchedule", "example.com/bad:NoSchedule"]

    undo = ("undo", f"--root={stage.kube.directory}")
    undo += (f"--kubeconfig={stage.kube.token_kubeconfig(NAMESPACE, 'cgwatch-undo')}",)
    before = stage.api.get(NODES, dict)["items"]
    rehearsal = stage.cgwatch(*undo, "--dry-run")
    assert "would remove the taint example.com/bad:NoSchedule from a" in rehearsal.stdout
    assert "a controller is still running" in rehearsal.stderr
    assert stage.api.get(NODES, dict)["items"] == before

    controller.daemon.kill()
    warnings = stage.cgwatch(*undo).stderr
    assert "may still register with the taint example.com/new" in warnings
    assert "still running" not in warnings
    for node in stage.api.get(NODES, dict)["items"]:
        assert [each["type"] for each in node["status"]["conditions"]] == ["Ready"]
        assert [each["key"] for each in node["spec"].get("taints", [])] == ["theirs"] * (
            node["metadata"]["name"] == "a"
        )
    again = stage.cgwatch(*undo)
    assert (again.stdout, again.stderr) == ("nothing to undo\n", "")


def test_virtual_nodes_do_not_swell_the_cap(stage):
    stage.api.request("DELETE", NODES, dict)
    stage.add_nodes([f"bad-{index}" for index in range(20)], broken=[MISMATCH])
    fargate = {"labels": {"eks.amazonaws.com/compute-type": "fargate"}, "conditions": dict.fromkeys(TAINTING_TYPES)}
    stage.add_nodes([f"fargate-{index}" for index in range(200)], **fargate)
    witness = stage.witness()
    controller = stage.controller()
    controller.wait("held_nodes", 18)
    controller.wait("tainted_nodes", 2)
    assert witness.catch_up().most == 2


@pytest.fixture
def undo_through_proxy(stage):
    """One node bears a taint whose key only the reservations know. Gives the proxy, and a function that runs `undo`."""
    stage.add_nodes(["a"], taints=["example.com/bad:NoSchedule"])
    data = {"reservations.json": json.dumps({"keys": ["example.com/bad"]})}
    stage.create(stage.ledger_path.rpartition("/")[0], [{"metadata": {"name": "cgwatch-reservations"}, "data": data}])
    with Proxy(stage.kube, stage.kube.token_kubeconfig(NAMESPACE, "cgwatch-undo")) as proxy:
        options = (f"--root={stage.kube.directory}", f"--kubeconfig={proxy.kubeconfig}")
        yield proxy, lambda *more: stage.cgwatch("undo", *options, *more, check=False)


@pytest.mark.parametrize("status", [429, 500, 403])
def test_undo_removes_every_taint_though_each_request_is_refused_once(stage, undo_through_proxy, status):
    proxy, undo = undo_through_proxy
    proxy.refuse = lambda *request: proxy.requests.count(request) == 1 and status
    result = undo()
    assert result.returncode == 0, result.stderr
    assert stage.taints("a") == []


@pytest.mark.parametrize(
    ("status", "part"),
    [(429, "cgwatch-reservations"), (500, "cgwatch-reservations"), (403, "cgwatch-reservations"), (500, "nodes/a")],
)
def test_undo_fails_and_keeps_the_record_while_a_refusal_lasts(stage, undo_through_proxy, status, part):
    proxy, undo = undo_through_proxy
    proxy.refuse = lambda _, path: part in path and status
    result = undo()
    assert result.returncode == 2
    assert f"({status})" in result.stderr
    proxy.refuse = lambda *_: None
    assert "removed the taint example.com/bad:NoSchedule from a" in undo().stdout


def test_the_uninstall_job_does_nothing_while_the_release_is_there(stage, undo_through_proxy):
    _, undo = undo_through_proxy
    stage.kube.kubectl("create", "configmap", "release", f"--namespace={NAMESPACE}")
    assert "still installed" in undo("--unless-installed=release").stdout
    assert stage.taints("a") == ["example.com/bad:NoSchedule"]
    stage.kube.kubectl("delete", "configmap", "release", f"--namespace={NAMESPACE}")
    assert undo("--unless-installed=release").returncode == 0
    assert stage.taints("a") == []


@pytest.mark.slow
def test_a_server_that_fails_slowly_is_asked_ever_more_rarely(stage):
    asked_s = []

    def refuse(_, path):
        if path.startswith(f"{NODES}?"):
            asked_s.append(time.monotonic())
            time.sleep(6)
            return 500
        return None

    with Proxy(stage.kube, stage.kubeconfig) as proxy:
        proxy.refuse = refuse
        controller = stage.controller(kubeconfig=proxy.kubeconfig)
        eventually(lambda: len(asked_s) >= 6, "six lists")
        pauses_s = [later - earlier - 6 for earlier, later in pairwise(asked_s[:6])]
        print("pauses:", [round(each, 1) for each in pauses_s])
        assert pauses_s[-1] > 2 * pauses_s[0]
        proxy.refuse = lambda *_: None
        controller.wait("tainted_nodes", 0)
