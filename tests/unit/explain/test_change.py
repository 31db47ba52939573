"""What the advice says where no API server is needed to judge it; tests/cluster/test_change.py runs the commands."""

import json
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from cgwatch.model.action import Action, Edit, Target
from cgwatch.model.cgroup import Cgroup
from cgwatch.model.finding import Fix, Subject
from cgwatch.model.pod import Container, Pod, Resources, Workload
from cgwatch.model.view import ContainerView, PodView, Track
from cgwatch.recommend import change
from cgwatch.rules.expected import qos_class
from cgwatch.rules.resize import pod_after, valid_resize
from cgwatch.rules.wishes import parse_plan, propose

MI = 1 << 20
BURSTABLE = Resources(100, 200, 64 * MI, 64 * MI)
APP = Container("app", spec=BURSTABLE)


def views(kind="Deployment", container=APP, **fields):
    pod = Pod("uid", "shop", "web-1", (container,), workload=Workload(kind, "web"), **fields)
    return PodView(Subject(), pod), ContainerView(Subject(), container, None)


def test_a_finding_carries_the_template_change():
    assert change.resized(*views(), "cpu-limit", 450).fix == Fix(
        "Set the CPU limit of container app to 450m in Deployment web.",
        "kubectl -n shop set resources deployment/web -c app --requests=cpu=100m --limits=cpu=450m",
        Action(
            "edit-template",
            Target("shop", "web-1", Workload("Deployment", "web")),
            (Edit("app", "requests.cpu", "100m", "100m", follows=True), Edit("app", "limits.cpu", "450m", "200m")),
        ),
    )


def test_the_action_of_a_stopgap_gives_the_pod_that_a_plan_of_the_same_value_gives():
    pod, container = views()
    action = change.resized(pod, container, "cpu-limit", 450).stopgap.action
    assert pod_after(pod.pod, action.edits) == propose(pod.pod, "app", parse_plan("cpu=450m")).after


def test_a_request_that_must_follow_is_named():
    guaranteed = Container("app", spec=Resources(200, 200, MI, MI))
    assert (
        "to 450m, and the request to 450m," in change.resized(*views(container=guaranteed), "cpu-limit", 450).fix.text
    )


@pytest.mark.parametrize("kind", ["Pod", "Job", "SparkApplication"])
def test_without_a_template_to_patch_the_finding_carries_the_stopgap(kind):
    advice = change.resized(*views(kind), "cpu-limit", 450)
    assert advice.lasting.command is None
    assert advice.fix.command.startswith("kubectl -n shop patch pod web-1 --subresource=resize")


def test_a_static_pod_changes_only_through_its_manifest():
    pod, container = views("Pod", config_hash="abc")
    for advice in (change.resized(pod, container, "cpu-limit", 450), change.annotation(pod, "k", "v")):
        assert (advice.lasting.command, advice.stopgap) == (None, None)
        assert "static pod's manifest" in advice.lasting.text


def test_the_stopgap_warns_of_a_restart():
    container = structs.replace(APP, restart_on_resize=("memory",))
    assert "restarts" in change.resized(*views(container=container), "memory-limit", 128 * MI).stopgap.text
    assert "restarts" not in change.resized(*views(container=container), "cpu-limit", 450).stopgap.text


def test_pod_level_resources_get_a_stopgap_where_the_status_reports_them():
    level = Resources(100, 300, 64 * MI, 128 * MI)
    assert change.resized(views(spec=level)[0], None, "cpu-limit", 450).stopgap is None
    command = change.resized(views(spec=level, status=level)[0], None, "cpu-limit", 450).stopgap.command
    expected = {"spec": {"resources": {"requests": {"cpu": "100m"}, "limits": {"cpu": "450m"}}}}
    assert json.loads(shlex.split(command)[-1]) == expected


def test_a_pod_that_never_restarts_gets_no_resize_policy():
    assert change.restart_on_resize(*views("CronJob", restart_policy="Never"), "memory").command is None


def test_memory_is_never_rounded():
    assert "--limits=memory=100000001" in change.resized(*views(), "memory-limit", 100_000_001).lasting.command


def test_foreign_text_stays_one_word_of_the_command():
    command = change.environment(*views(), {"A": "$(date); 'x'"}).command
    assert shlex.split(command)[-1] == "A=$(date); 'x'"


@pytest.mark.parametrize(
    ("cgroup", "command"),
    [
        (Cgroup(1, "/system.slice/web.service", "unit"), "systemctl set-property -- web.service CPUQuota=45%"),
        (
            Cgroup(1, "/docker/a", "unit", runtime="docker", container_id="a" * 64),
            f"docker update --cpus=0.45 {'a' * 12}",
        ),
        (Cgroup(1, "/handmade", "unit"), None),
    ],
)
def test_outside_kubernetes(cgroup, command):
    container = ContainerView(Subject(), None, Track(cgroup, 0.0))
    fix = change.resized(PodView(Subject()), container, "cpu-limit", 450).fix
    assert (fix.text, fix.command) == ("Set its CPU limit to 450m.", command)


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 5), st.integers(0, 2), st.booleans(), st.integers(1, 8), st.booleans())
def test_any_edit_is_valid_and_keeps_the_class(request, gap, memory_tied, wanted, of_limit):
    container = Container("app", spec=Resources(request, request + gap, MI, MI if memory_tied else 2 * MI))
    pod = views(container=container)[0].pod
    spec = valid_resize(pod, container, "cpu-limit" if of_limit else "cpu-request", wanted).after.containers[0].spec
    new_request, new_limit = spec.cpu_request_millicores, spec.cpu_limit_millicores
    assert new_request <= new_limit
    assert 0 <= (new_limit if of_limit else new_request) - wanted <= 1
    assert qos_class(views(container=Container("app", spec=spec))[0].pod) == qos_class(pod)
