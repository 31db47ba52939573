"""What the token of an agent with `rescue.enabled` can do to pods, on a real API server with the chart's policy."""

import pytest

from cgwatch.kube.client import Api, ApiError
from tools.lab import pods
from tools.lab.chart import render
from tools.lab.host import wait_for
from tools.lab.kube import unique

MEMORY, CPU = {"cgwatch/rescue-memory": "1Gi"}, {"cgwatch/rescue-cpu": "2"}
LIMITS, REQUESTS = {"cpu": "500m", "memory": "256Mi"}, {"cpu": "100m", "memory": "64Mi"}


def resize(kind="containers", name="app", **resources):
    return {"spec": {kind: [{"name": name, "resources": resources}]}}


@pytest.fixture(scope="module")
def attempt(control_plane):
    """Makes a pod, patches it as the agent of the node `own`, and returns the API's complaint, if any."""
    namespace = control_plane.create_namespace("cgwatch")
    control_plane.apply(*render({"rescue": {"enabled": True}}))
    for name in ("own", "other"):
        control_plane.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})
    namespace.apply(pods.pod("agent", nodeName="own", serviceAccountName="cgwatch"))
    agents = {pod: Api(str(control_plane.token_kubeconfig("cgwatch", "cgwatch", pod))) for pod in ("agent", None)}
    admin, path = Api(str(control_plane.kubeconfig)), "/api/v1/namespaces/cgwatch/pods"

    def patch(body, annotations=MEMORY, *, part="/resize", node="own", token="agent", requests=REQUESTS, **fields):
        name, limits = unique("pod"), fields.pop("limits", LIMITS)
        app = pods.container(requests=requests, limits=limits, **fields)
        sidecar = pods.container("proxy", requests=requests, limits=LIMITS, restartPolicy="Always")
        admin.request(
            "POST", path, dict, pods.pod(name, app, annotations=annotations, nodeName=node, initContainers=[sidecar])
        )
        try:
            agents[token].patch(f"{path}/{name}{part}", body, dict, "strategic")
        except ApiError as error:
            return str(error)
        return ""

    wait_for(lambda: "denied" in patch(resize(limits={"memory": "1Gi"}), node="other"), "the policy", timeout_s=60)
    yield patch
    for api in (admin, *agents.values()):
        api.close()


def test_it_may_do_what_a_rescue_does(attempt):
    assert attempt(resize(limits={"memory": "1Gi"})) == ""
    assert attempt(resize("initContainers", "proxy", limits={"memory": "512Mi"})) == ""
    assert attempt(resize(limits={"memory": "1Gi"}, requests={"memory": "1Gi"}), requests=LIMITS) == ""
    assert attempt(resize(limits={"cpu": "2"}), CPU) == ""
    assert attempt(resize(limits={"cpu": "200m"}), CPU) == ""
    assert attempt(resize(limits={"cpu": "300m"}), {"cgwatch/rescue-cpu": "200m"}) == ""  # back, under a new ceiling
    assert attempt({"metadata": {"annotations": {"cgwatch/undo": "{}", "cgwatch/rescued": "{}"}}}, part="") == ""


@pytest.mark.parametrize("who", [{"node": "other"}, {"node": None}, {"token": None}], ids=str)
def test_another_nodes_pod_is_refused(attempt, who):
    assert "only pods on the node that it runs on" in attempt(resize(limits={"memory": "512Mi"}), **who)


def test_a_pod_without_the_annotation_is_refused(attempt):
    assert "that have the annotation" in attempt(resize(limits={"memory": "512Mi"}), None)
    assert "that have the annotation" in attempt({"metadata": {"annotations": MEMORY}}, None, part="")


@pytest.mark.parametrize(
    ("body", "annotations", "complaint"),
    [
        (resize(limits={"memory": "1073741825"}), MEMORY, "above the pod's ceiling"),
        (resize("initContainers", "proxy", limits={"memory": "2Gi"}), MEMORY, "above the pod's ceiling"),
        (resize(limits={"cpu": "2001m"}), CPU, "above the pod's ceiling"),
        (resize(limits={"memory": "512Mi"}), {"cgwatch/rescue-memory": "lots"}, "above the pod's ceiling"),
        (
            resize(limits={"memory": "2Gi"}) | {"metadata": {"annotations": {"cgwatch/rescue-memory": "2Gi"}}},
            MEMORY,
            "denied",
        ),
        (resize(limits={"cpu": "1"}), MEMORY, "for which the pod has a ceiling"),
        (resize(limits={"memory": "512Mi"}), CPU, "for which the pod has a ceiling"),
        (resize(limits={"memory": "128Mi"}), MEMORY, "may not lower a memory limit"),
        (resize(requests={"memory": "128Mi"}), MEMORY, "only in a Guaranteed pod"),
    ],
)
def test_a_resize_that_is_no_rescue_is_refused(attempt, body, annotations, complaint):
    assert complaint in attempt(body, annotations)


def test_it_may_not_add_a_limit_or_restart_a_container(attempt):
    assert "only a limit that exists" in attempt(resize(limits={"memory": "128Mi"}), limits={"cpu": "1"})
    policy = [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]
    assert "restarts a container" in attempt(resize(limits={"memory": "512Mi"}), resizePolicy=policy)
    assert attempt(resize(limits={"cpu": "1"}), CPU, resizePolicy=policy) == ""


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ({"metadata": {"annotations": {"cgwatch/rescue-memory": "64Gi"}}}, "metadata"),
        ({"metadata": {"annotations": CPU}}, "metadata"),
        ({"metadata": {"annotations": None}}, "metadata"),
        ({"metadata": {"labels": {"app": "other"}}}, "metadata"),
        ({"metadata": {"finalizers": ["example.com/hold"]}}, "metadata"),
        ({"spec": {"containers": [{"name": "app", "image": "other"}]}}, "spec"),
        ({"spec": {"initContainers": [{"name": "proxy", "image": "other"}]}}, "spec"),
        ({"spec": {"activeDeadlineSeconds": 1}}, "spec"),
    ],
)
def test_the_rest_of_a_pod_that_opted_in_is_refused(attempt, body, complaint):
    assert f"may change nothing in a pod's {complaint}" in attempt(body, part="")


@pytest.mark.parametrize("values", [{}, {"enabled": True, "dryRun": True}, {"dryRun": True}], ids=str)
def test_only_a_real_rescue_gets_the_right_to_change_pods(values):
    roles = [each for each in render({"rescue": values}) if each["kind"] == "ClusterRole"]
    assert [
        rule for role in roles for rule in role["rules"] if "pods" in rule["resources"] and "patch" in rule["verbs"]
    ] == []
