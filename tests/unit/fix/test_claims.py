"""`kubectl cgwatch fix` claims only what it proved, and says beforehand what will follow."""

import json
import time

import pytest
import yaml

from cgwatch.cli.main import plugin_main
from cgwatch.model.process import Process
from cgwatch.model.quantity import to_millicores
from tests.unit.fix.cluster import MI
from tests.unit.fix.test_harm import JSON, once

WEB = {"kind": "Deployment", "name": "web"}
JVM = Process(
    1, time.time() - 3600, "java", 20, runtime="jvm", version="21.0.4", heap_cap_bytes=256 * MI, privileged=True
)


def test_a_cure_says_how_long_it_takes_shows_progress_and_goes_to_the_template(cluster):
    cluster.start()

    ran = cluster("--template")

    assert ran.status == 0
    assert "This takes 24s to 1m" in ran.said
    assert "[3/3] web-2: throttled 80% to 0%" in ran.said
    assert "Done. Resized 3 pods: app: CPU limit 200m to 600m; throttled 80% to 0%." in ran.said
    (patch,) = cluster.template_patches
    assert patch["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "600m"}


def test_a_dry_run_gives_the_cause_and_the_action_of_check(cluster, capsys):
    cluster.start(replicas=1)
    plugin_main(["check", "deployment/web", "-n", "shop", *JSON])
    (finding,) = json.loads(capsys.readouterr().out)["nodes"][0]["findings"]

    result = cluster("--dry-run", *JSON).result

    assert [(each["reason"], each["cause"]) for each in result["cures"]] == [(finding["reason"], finding["cause"])]
    assert result["template"]["command"] == finding["fix"]["command"]
    assert (cluster.resizes, cluster.annotations()) == ([], [None])


def test_when_the_load_ends_as_the_first_trial_begins_the_advised_value_stays_and_is_not_proved(cluster):
    cluster.start()
    once(cluster, "on_resize", lambda _: True, lambda: setattr(cluster, "need", 5))

    ran = cluster("--template", *JSON)

    assert (ran.status, ran.result["outcome"], ran.result["stalls"]) == (1, "not-proved", [])
    assert (cluster.values(), cluster.template_patches) == ([1000] * 3, [])
    assert cluster("--template", *JSON).result["template"] is None


def test_when_the_load_falls_later_the_smallest_proved_value_stays(cluster):
    cluster.start()
    once(cluster, "on_resize", lambda _: len(cluster.resizes) == 2, lambda: setattr(cluster, "need", 210))
    assert (cluster().status, cluster.values()) == (0, [1000] * 3)


def test_a_cut_under_a_load_that_has_ended_is_taken_back(cluster):
    cluster.start(cpu=(50, 1000))
    once(cluster, "on_resize", lambda _: True, lambda: setattr(cluster, "need", 5))
    assert "The load of web-0 fell" in cluster("--set=cpu=250m").said
    assert cluster.values() == [1000] * 3


def test_a_stall_that_does_not_fall_is_rolled_back(cluster):
    def wait_for_a_cpu():
        if cluster.resizes:
            cluster.need = 200  # all that it gets of the node
            cluster.node.count("web-0", cpu_pressure_full_us=800_000)

    cluster.start(replicas=1)
    cluster.on_tick = wait_for_a_cpu
    assert "The stall of app in web-0 did not fall" in cluster().said
    assert cluster.values() == [200]


def test_a_batch_of_ten_on_one_node_takes_one_stream(cluster):
    cluster.start(replicas=11, for_s=2)
    assert cluster("--set=cpu=600m", "--batch=10").status == 0
    assert cluster.stream_count == 1


def test_a_replica_that_appears_is_done_too(cluster):
    cluster.start()
    once(cluster, "on_resize", lambda name: name == "web-2", cluster.add_pod)
    assert (cluster().status, cluster.values()) == (0, [600] * 4)


def test_a_replica_that_appears_and_does_not_run_yet_is_named(cluster):
    def add():
        cluster.add_pod()
        cluster.set_status("web-3", state={"waiting": {"reason": "ContainerCreating"}}, ready=False)

    cluster.start()
    once(cluster, "on_resize", lambda name: name == "web-2", add)
    result = cluster(*JSON).result
    assert (result["outcome"], [each["pod"] for each in result["notes"]]) == ("partial", ["web-3"])


def test_a_named_pod_is_the_only_one_that_changes(cluster):
    cluster.start()
    assert (cluster("--set=cpu=600m", target="web-1").status, cluster.values()) == (0, [200, 600, 200])


def test_what_an_hpa_will_do_is_said_before_the_question(cluster):
    cluster.start(cpu=(200, 200), memory=(64 * MI, 64 * MI))
    spec = {"scaleTargetRef": WEB, "metrics": [{"resource": {"name": "cpu"}}]}
    cluster.objects["horizontalpodautoscalers"] = [{"spec": spec}]
    assert "An HPA scales on CPU use as a share of the request" in cluster("--dry-run").said
    assert "HPA" not in cluster("--dry-run", "--set=memory=128Mi").said


@pytest.mark.parametrize(
    "mark",
    [{"annotations": {"argocd.argoproj.io/tracking-id": "x"}}, {"managedFields": [{"manager": "argocd-controller"}]}],
)
def test_a_synced_template_gets_a_patch_for_git(cluster, mark):
    cluster.start(replicas=1)
    cluster.deployment["metadata"] |= mark

    ran = cluster("--set=cpu=600m", "--template", *JSON)

    assert ran.said.index("Argo CD syncs deployment/web") < ran.said.index("the kernel has")
    assert (ran.status, cluster.template_patches, ran.result["template"]["command"]) == (1, [], None)
    (app,) = yaml.safe_load(ran.result["git_patch"])["spec"]["template"]["spec"]["containers"]
    assert app["resources"]["limits"] == {"cpu": "600m"}


@pytest.mark.parametrize(
    ("updates", "policy", "is_done"),
    [
        ("container 0: memory request, memory limit", None, True),
        ("container 0: cpu request, cpu limit", None, False),
        ("container 0: ", None, False),  # it has no recommendation yet
        ("container 0: memory request", {"containerName": "app", "controlledResources": ["memory"]}, True),
        ("container 0: ", {"containerName": "*", "mode": "Off"}, True),
        ("container 0: memory request", {"containerName": "other", "mode": "Off"}, False),
    ],
)
def test_only_a_vpa_that_sets_that_resource_is_in_the_way(cluster, updates, policy, is_done):
    marks = {"vpaObservedContainers": "app", "vpaUpdates": f"Pod resources updated by web: {updates}"}
    cluster.start(replicas=1, annotations=marks)
    vpa = {"spec": {"targetRef": WEB, "resourcePolicy": {"containerPolicies": [policy]}}}
    cluster.objects["verticalpodautoscalers"] = [vpa] if policy else []
    assert ("Done." if is_done else "A VPA sets the CPU of app") in cluster().said


def advice_file(tmp_path, field, before, value, **advised):
    edit = {"container": "app", "field": field, "value": value, "before": before}
    action = {"kind": "edit-template", "target": {"namespace": "shop", "workload": WEB}, "edits": [edit]}
    (tmp_path / "sizes.json").write_text(
        json.dumps({"rows": [{"container": "app", "advised": advised, "action": action}]})
    )
    return f"--filename={tmp_path / 'sizes.json'}"


@pytest.mark.parametrize("advised", [{"cpu_limit_cores": 0.8}, {}, {"cpu_limit_cores": 0.6, "cpu_request_cores": 1}])
def test_advised_values_that_were_edited_by_hand_are_refused(cluster, tmp_path, advised):
    cluster.start(for_s=1)
    ran = cluster(advice_file(tmp_path, "limits.cpu", "200m", "600m", **advised), target=None)
    assert (ran.status, cluster.resizes) == (2, [])
    assert "in `action` differ: give both the same value, or use --set" in ran.said


def test_advice_for_other_values_than_the_pod_has_is_refused(cluster, tmp_path):
    cluster.start(replicas=1, for_s=1)
    ran = cluster(advice_file(tmp_path, "limits.cpu", "300m", "600m", cpu_limit_cores=0.6), target=None)
    assert "it was made for a CPU limit of 300m, and web-0 has a CPU limit of 200m" in ran.said


CAPS = {
    "limitranges": {"metadata": {"name": "caps"}, "spec": {"limits": [{"type": "Container", "max": {"cpu": "400m"}}]}},
    "resourcequotas": {
        "metadata": {"name": "team"},
        "spec": {"hard": {"limits.cpu": "1200m"}},
        "status": {"used": {"limits.cpu": "600m"}},
    },
}


@pytest.mark.parametrize(
    ("kind", "name"), [("limitranges", "LimitRange caps"), ("resourcequotas", "ResourceQuota team")]
)
def test_a_cap_is_kept_and_named(cluster, tmp_path, kind, name):
    cluster.start()
    cluster.objects[kind] = [CAPS[kind]]
    refused = cluster(advice_file(tmp_path, "limits.cpu", "200m", "600m", cpu_limit_cores=0.6), *JSON).result
    assert (refused["outcome"], name in refused["message"]) == ("refused", True)

    result = cluster(*JSON).result

    assert (result["outcome"], cluster.values()) == ("partial", [400] * 3)
    assert name in result["message"]


def test_a_cap_that_leaves_too_little_to_help_is_named(cluster):
    cluster.start(cpu=(50, 350))
    cluster.objects["limitranges"] = [CAPS["limitranges"]]
    assert "did not fall. It needs a CPU limit of 1, but LimitRange caps" in cluster().said


@pytest.mark.parametrize("how", ["--set", "-f"])
def test_no_cut_goes_below_a_known_heap_cap(cluster, tmp_path, how):
    cluster.process, cluster.need = JVM, 50
    cluster.start(memory=(32 * MI, 1024 * MI))
    cut = advice_file(tmp_path, "limits.memory", "1Gi", "200Mi", memory_limit_bytes=200 * MI)
    assert "keeps a heap cap of 256Mi" in cluster(cut if how == "-f" else "--set=memory=200Mi").said
    assert cluster.resizes == []


def test_a_raise_that_the_heap_does_not_follow_says_that_it_needs_a_restart(cluster):
    cluster.process, cluster.need = JVM, 50
    cluster.start(replicas=1, memory=(32 * MI, 1024 * MI))
    ran = cluster("--set=memory=2Gi")
    assert "Partly done." in ran.said
    assert "The heap in web-0 needs a restart to grow" in ran.said


def test_a_raise_after_a_kill_says_what_was_proved(cluster):
    cluster.need = 50
    cluster.start(replicas=1, for_s=70)
    cluster.kill("web-0")
    cluster.tick(5)

    ran = cluster()

    assert ran.status == 0
    assert "0% to 0%" not in ran.said
    assert (
        f"app holds 40Mi of its new limit of {cluster.values('memory_limit_bytes')[0] // MI}Mi, and was not" in ran.said
    )


def test_a_leak_is_never_called_cured_and_the_time_that_is_bought_is_told(cluster):
    cluster.need, cluster.on_tick = 50, lambda: setattr(cluster, "held_bytes", cluster.held_bytes + MI // 2)
    cluster.start(replicas=1, memory=(32 * MI, 256 * MI), for_s=430)
    cluster.kill("web-0")
    cluster.on_tick = lambda: None
    cluster.held_bytes = 40 * MI
    cluster.tick(2)

    ran = cluster("--template", *JSON)

    assert (ran.status, ran.result["outcome"], cluster.template_patches) == (1, "partial", [])
    assert "is no cure, and buys only about 8m" in ran.result["message"]  # 256Mi more, at half a MiB a second


@pytest.mark.parametrize(("later_need", "is_raised"), [(500, False), (800, True)])
def test_the_template_gets_what_an_earlier_fix_proved_unless_that_no_longer_holds(cluster, later_need, is_raised):
    cluster.start(replicas=1)
    assert (cluster().status, cluster.values()) == (0, [600])
    cluster.need, cluster.spike_need = later_need, 700
    cluster.tick(60)
    assert "CPUThrottled" in cluster.node.reasons()

    assert cluster("--template").status == 0

    (value,), (patch,) = cluster.values(), cluster.template_patches
    assert (value > 600) == is_raised
    assert to_millicores(patch["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["cpu"]) == value


def test_undo_after_the_template_points_to_rollout_undo(cluster):
    cluster.start(replicas=1)
    cluster("--set=cpu=600m", "--template")
    cluster.delete_pod("web-0")
    cluster.add_pod()
    assert "`kubectl -n shop rollout undo deployment/web` takes that back" in cluster("--undo").said


@pytest.mark.parametrize("replicas", [1, 2], ids=["alone", "beside-a-sound-one"])
def test_a_crash_loop_is_offered_the_change_of_the_template(cluster, replicas):
    cluster.need = 50
    cluster.start(replicas, for_s=70)
    cluster.kill("web-0", state={"waiting": {"reason": "CrashLoopBackOff"}}, ready=False)
    cluster.tick(3)

    offered = cluster(*JSON)

    assert (offered.status, offered.result["outcome"], cluster.resizes) == (1, "needs-template", [])
    assert "--limits=memory=" in offered.result["template"]["command"]
    assert (cluster("--template").status, len(cluster.template_patches)) == (0, 1)


def test_a_container_that_is_starting_is_offered_the_change_of_the_template(cluster):
    cluster.start(replicas=1, for_s=20, started_wall_s=time.time())
    result = cluster(*JSON).result
    assert (result["outcome"], cluster.resizes) == ("needs-template", [])
    assert "--limits=cpu=1" in result["template"]["command"]


def test_a_limit_that_could_not_be_taken_off_again_is_not_added(cluster):
    cluster.start(memory=(None, None), for_s=1)
    assert "cannot be taken off again" in cluster("--set=memory=128Mi").said
    assert cluster.resizes == []


def test_without_a_yes_nothing_is_written(cluster, monkeypatch, capsys):
    cluster.start()
    monkeypatch.setattr("sys.stdin.readline", lambda: "n\n")
    assert plugin_main(["fix", "deployment/web", "-n", "shop"]) == 1
    assert "Not confirmed. Nothing was changed." in capsys.readouterr().out
    assert cluster.annotations() == [None] * 3


@pytest.mark.parametrize(("behind_s", "outcome"), [(8, "done"), (1000, "partial")], ids=["catches-up", "needs-more"])
def test_a_replica_that_is_still_throttled_is_measured_again_and_then_named(cluster, behind_s, outcome):
    cluster.start(replicas=2)
    resized = once(cluster, "on_resize", lambda name: name == "web-1", lambda: None)

    def keep_busy():
        is_behind = resized and cluster.node.frame.wall_s < resized[0] + behind_s
        cluster.needs["web-1"] = 1000 if is_behind else 500

    cluster.on_tick = keep_busy
    result = cluster(*JSON).result
    assert result["outcome"] == outcome
    assert [each["pod"] for each in result["notes"]] == ["web-1"] * (outcome == "partial")
