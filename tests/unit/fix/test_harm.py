"""`kubectl cgwatch fix` leaves no workload worse, whatever else happens while it runs."""

import json

import pytest

from cgwatch.kube.kubectl import KubectlError
from tests.support.resizes import seen
from tests.unit.fix.cluster import MI

JSON = ("-o", "json")
ERROR_500 = KubectlError("kubectl: an error on the server has prevented the request", "InternalError")


def once(cluster, hook, condition, action):
    """Call `action` the first time that the hook meets the condition. The list that is returned gets that time."""
    happened = []

    def call(*arguments):
        if not happened and condition(*arguments):
            happened.append(cluster.node.frame.wall_s)
            action()

    setattr(cluster, hook, call)
    return happened


def throw(error):
    raise error


def is_resize(words):
    return "--subresource=resize" in words and "--dry-run=server" not in words


@pytest.mark.parametrize(
    ("harm", "code"),
    [
        (lambda cluster: cluster.kill("web-0"), "oom-killed"),
        (lambda cluster: cluster.set_status("web-0", ready=False), "unready"),
        (lambda cluster: cluster.set_status("web-0", restartCount=1), "restarted"),
    ],
)
def test_harm_to_the_first_pod_while_later_ones_are_done_takes_all_back(cluster, harm, code):
    cluster.need = 100
    cluster.start(replicas=5)
    once(cluster, "on_resize", lambda name: name == "web-2", lambda: harm(cluster))

    ran = cluster("--set=cpu=400m", "--template", *JSON)

    assert (ran.status, ran.result["outcome"]) == (1, "rolled-back")
    assert (ran.result["notes"][0]["code"], ran.result["notes"][0]["pod"]) == (code, "web-0")
    assert cluster.values() == [200] * 5
    assert cluster.annotations() == [None] * 5
    assert cluster.template_patches == []
    assert not {"web-3", "web-4"} & {name for name, _ in cluster.resizes}


def test_harm_beside_a_replaced_pod_is_named_and_taken_back(cluster):
    def both():
        cluster.delete_pod("web-1")
        cluster.add_pod()
        cluster.kill("web-2")

    cluster.need = 100
    cluster.start()
    once(cluster, "on_resize", lambda name: name == "web-2", both)

    ran = cluster("--set=memory=48Mi")

    assert "Failed. Rolled back 2 pods. A process of app in web-2 was OOM-killed." in ran.said
    assert cluster.values("memory_limit_bytes") == [64 * MI] * 3


@pytest.mark.parametrize("replaced", ["web-0", "web-1"])
def test_a_replaced_pod_is_no_reason_to_stop(cluster, replaced):
    cluster.start()
    once(cluster, "on_resize", lambda name: name == replaced, lambda: (cluster.delete_pod(replaced), cluster.add_pod()))
    assert cluster().status == 0
    assert min(cluster.values()) >= 500


def test_a_harmful_value_that_was_interrupted_as_it_landed_is_tried_before_anything_else(cluster):
    cluster.start(replicas=1, cpu=(50, 1000))
    once(cluster, "on_resize", lambda _: True, lambda: throw(KeyboardInterrupt))
    assert cluster("--set=cpu=100m", "--template").status == 130
    assert cluster.values() == [100]

    ran = cluster("--set=cpu=100m", "--template")

    assert "Its trial is finished first" in ran.said
    assert "The stall of app in web-0 rose from 0% to 90%" in ran.said
    assert (ran.status, cluster.values(), cluster.template_patches) == (1, [1000], [])


@pytest.mark.parametrize("words", [(), ("--dry-run",)])
def test_another_runs_unfinished_trial_is_never_advice(cluster, words):
    cluster.need = 50
    cluster.start(replicas=1, cpu=(50, 1000))
    once(cluster, "on_resize", lambda _: True, lambda: throw(KeyboardInterrupt))
    cluster("--set=cpu=100m")

    ran = cluster("--template", *words, *JSON)

    assert (ran.result["template"], cluster.template_patches) == (None, [])
    assert cluster.values() == [100 if words else 1000]


def test_a_cure_that_was_interrupted_is_resumed_without_going_back(cluster):
    cluster.start()
    once(cluster, "on_resize", lambda _: True, lambda: throw(KeyboardInterrupt))
    cluster()

    ran = cluster(*JSON)

    assert (ran.result["outcome"], cluster.values()) == ("done", [600] * 3)
    assert ran.result["stalls"][0]["before_share"] == pytest.approx(0.8, abs=0.02)
    assert {"limits": {"cpu": "200m"}} not in [resources for _, resources in cluster.resizes]


def test_a_run_that_is_alive_is_left_alone(cluster):
    def renew():
        record = json.loads(cluster.annotations()[0])
        record["claim"]["deadline_wall_s"] += 1
        cluster.pods["web-0"]["metadata"]["annotations"]["cgwatch/undo"] = json.dumps(record)

    cluster.start()
    once(cluster, "on_resize", lambda _: True, lambda: throw(KeyboardInterrupt))
    cluster()
    cluster.on_tick = renew

    ran = cluster()

    assert "Not changed. Another run of fix is at work on web-0." in ran.said
    assert len(cluster.resizes) == 1


def test_one_500_on_a_get_does_not_take_a_cure_back(cluster):
    cluster.start()
    failed = once(cluster, "on_call", lambda words: cluster.resizes and words[0] == "get", lambda: throw(ERROR_500))
    assert (cluster().status, cluster.values()) == (0, [600] * 3)
    assert failed


def test_one_500_during_a_rollback_is_tried_again(cluster):
    cluster.need = 100
    cluster.start(replicas=4)
    once(cluster, "on_resize", lambda name: name == "web-3", lambda: cluster.kill("web-3"))
    failed = once(
        cluster, "on_call", lambda words: len(cluster.resizes) == 4 and is_resize(words), lambda: throw(ERROR_500)
    )
    assert cluster("--set=cpu=400m", *JSON).result["outcome"] == "rolled-back"
    assert cluster.values() == [200] * 4
    assert failed


def test_a_pod_that_cannot_be_rolled_back_stops_no_other_and_the_next_run_finishes_it(cluster):
    cluster.need = 100
    cluster.start(replicas=4)
    once(cluster, "on_resize", lambda name: name == "web-3", lambda: cluster.kill("web-3"))
    cluster.on_call = lambda words: len(cluster.resizes) >= 4 and "web-3" in words and throw(ERROR_500)

    ran = cluster("--set=cpu=400m", "--timeout=20s", *JSON)

    assert (ran.result["outcome"], ran.result["pods"]) == ("not-restored", ["web-3"])
    assert cluster.values() == [200, 200, 200, 400]
    cluster.on_call = lambda _: None
    assert "OOM-killed" in cluster("--set=cpu=400m").said
    assert cluster.values() == [200] * 4


def test_undo_restores_the_others_and_names_the_pod_whose_request_a_colleague_raised(cluster):
    cluster.start()
    cluster("--set=cpu=600m")
    cluster.resize("web-0", {"requests": {"cpu": "300m"}})

    ran = cluster("--undo", *JSON)

    assert (ran.result["outcome"], ran.result["pods"]) == ("not-restored", ["web-1", "web-2"])
    assert "The API server refuses the change of web-0" in ran.result["message"]
    assert cluster.values() == [600, 200, 200]


def test_it_stops_when_somebody_else_resizes_a_pod_and_undo_leaves_that_alone(cluster):
    cluster.start()
    once(
        cluster, "on_resize", lambda name: name == "web-1", lambda: cluster.resize("web-1", {"limits": {"cpu": "777m"}})
    )
    assert cluster("--set=cpu=600m", "--batch=1", *JSON).result["outcome"] == "stopped"
    assert cluster.values() == [600, 777, 200]
    assert "web-1 is left alone, because somebody else resized it" in cluster("--undo").said
    assert cluster.values() == [200, 777, 200]


def test_on_1_33_the_cpu_goes_back_without_the_memory_and_the_question_says_so(cluster):
    cluster.start(cpu=(50, 1000), version="v1.33.4")

    ran = cluster("--set=cpu=100m,memory=128Mi")

    assert ran.said.index("The memory limit cannot be put back: Kubernetes 1.33") < ran.said.index("the kernel has")
    assert "web-0 keeps its higher memory limit" in ran.said
    assert cluster.values() == [1000] * 3
    assert cluster.values("memory_limit_bytes") == [128 * MI, 64 * MI, 64 * MI]


@pytest.mark.parametrize("why", ["killed", "in use"])
def test_a_memory_limit_is_not_put_back_where_that_would_kill(cluster, why):
    def harm():
        cluster.held_bytes = 100 * MI if why == "in use" else 10 * MI
        cluster.kill("web-0") if why == "killed" else cluster.set_status("web-0", ready=False)

    cluster.start()
    once(cluster, "on_tick", lambda: cluster.resizes, harm)
    assert cluster("--set=cpu=600m,memory=128Mi", *JSON).result["outcome"] == "not-restored"
    assert (cluster.values()[0], cluster.values("memory_limit_bytes")[0]) == (200, 128 * MI)


def test_the_timeout_holds_when_an_agent_freezes(cluster):
    cluster.start()
    frozen = once(cluster, "on_resize", lambda _: True, lambda: setattr(cluster, "is_frozen", True))

    ran = cluster("--timeout=20s")

    assert cluster.node.frame.wall_s - frozen[0] < 25  # by the played clock
    assert "its agent does not answer" in ran.said
    assert cluster.values() == [200] * 3


def test_the_way_back_is_told_before_the_first_change_and_again_when_it_is_cut_short(cluster):
    cluster.start()
    once(cluster, "on_resize", lambda name: name == "web-1", lambda: throw(KeyboardInterrupt))
    ran, hint = cluster("--set=cpu=600m"), "kubectl cgwatch fix --undo deployment/web --namespace=shop"
    assert ran.out.index(hint) < ran.out.index("the kernel has")
    assert ran.said.count(hint) == 2


def test_a_lost_api_server_ends_the_run_with_the_way_back(cluster):
    cluster.start()
    cluster.on_call = lambda _: cluster.resizes and throw(KubectlError("kubectl: connection refused"))
    ran = cluster("--set=cpu=600m")
    assert ran.status == 2
    assert "connection refused; to restore the pods: kubectl cgwatch fix --undo" in ran.said


def test_undo_goes_back_past_a_second_fix_and_a_rollback_does_not(cluster):
    cluster.start(replicas=2)
    cluster("--set=cpu=600m")
    assert (cluster("--set=cpu=300m").status, cluster.values()) == (1, [600] * 2)
    cluster("--set=cpu=700m")
    assert (cluster("--undo").status, cluster.values(), cluster.annotations()) == (0, [200] * 2, [None] * 2)


def test_an_annotation_of_0_1_0_still_undoes(cluster):
    cluster.start(replicas=1, cpu=(50, 400))
    metadata = cluster.pods["web-0"]["metadata"]
    values = '"before":{"app/limits.cpu":100},"ours":[{"app/limits.cpu":100},{"app/limits.cpu":400}]'
    metadata["annotations"] = {"cgwatch/undo": f'{{"uid":"{metadata["uid"]}",{values}}}'}
    assert (cluster("--undo").status, cluster.values(), cluster.annotations()) == (0, [100], [None])


@pytest.mark.parametrize("text", ["{", "[]", '{"uid":"uid-0","before":{"gone/limits.cpu":1},"ours":[]}'])
def test_a_damaged_record_is_named_and_changes_nothing(cluster, text):
    cluster.start(replicas=1, for_s=1, annotations={"cgwatch/undo": text})
    assert "is damaged" in cluster("--undo").said
    assert cluster.resizes == []


def test_a_guaranteed_pod_stays_guaranteed_at_every_step(cluster):
    cluster.start(cpu=(200, 200), memory=(64 * MI, 64 * MI))
    assert cluster().status == 0
    assert all(resources["requests"] == resources["limits"] for _, resources in cluster.resizes)


def test_a_restart_takes_consent_and_happens_once_for_each_pod(cluster):
    cluster.start(replicas=2)
    for name, found in cluster.pods.items():
        found["spec"]["containers"][0]["resizePolicy"] = [{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]
        cluster.set_status(name)
    cluster.on_resize = lambda name: cluster.set_status(name, restartCount=1)
    assert "--allow-restart" in cluster().said
    assert (cluster("--allow-restart").status, len(cluster.resizes)) == (0, 2)
    assert "--allow-restart" in cluster("--undo").said
    assert len(cluster.resizes) == 2


def test_a_replica_whose_restart_was_not_in_the_question_is_left_out(cluster):
    cluster.start()
    policy = [{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]
    cluster.pods["web-1"]["spec"]["containers"][0]["resizePolicy"] = policy
    cluster.set_status("web-1")
    assert cluster("--set=cpu=600m", *JSON).result["outcome"] == "partial"
    assert cluster.values() == [600, 200, 600]


def test_a_replica_without_room_is_put_back_alone(cluster):
    def defer():
        cluster.landing.remove("web-1")
        cluster.pods["web-1"] = seen(cluster.pods["web-1"], "Pending", "Deferred")
        cluster.set_status("web-1", moves_kernel=False)

    cluster.start()
    once(cluster, "on_resize", lambda name: name == "web-1", defer)

    result = cluster("--set=cpu=600m,memory=128Mi", *JSON).result

    assert (result["outcome"], result["pods"]) == ("partial", ["web-0", "web-2"])
    assert cluster.values("memory_limit_bytes") == [128 * MI, 64 * MI, 128 * MI]
    assert cluster.annotations()[1] is None


def test_cpu_is_not_lowered_where_its_stall_was_not_measured(cluster):
    cluster.start(cpu=(50, 1000), for_s=1)
    cluster.hide_stalls()
    assert "could not be measured" in cluster("--set=cpu=600m").said
    assert cluster.resizes == []


def test_a_stall_that_can_no_longer_be_measured_is_no_success(cluster):
    cluster.start(cpu=(50, 1000))
    once(cluster, "on_resize", lambda _: True, cluster.hide_stalls)
    assert "could not be measured" in cluster("--set=cpu=600m").said
    assert cluster.values() == [1000] * 3
