"""The commands that advice prints, pasted into a shell against a real API server."""

import json

import pytest

from cgwatch.kube.pod_json import convert_pod
from cgwatch.model.finding import Subject
from cgwatch.model.view import ContainerView, PodView
from cgwatch.recommend import change

MI = 1 << 20
EQUAL = {"limits": {"cpu": "200m", "memory": "64Mi"}}
LOWER = {"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"cpu": "200m", "memory": "64Mi"}}
SIDECAR = {"name": "proxy", "image": "x", "restartPolicy": "Always", "resources": EQUAL}


def app(resources):
    secret = {"name": "OMP_NUM_THREADS", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}
    return {"name": "app", "image": "x", "resources": resources, "env": [{"name": "KEPT", "value": "1"}, secret]}


SHAPES = {
    "guaranteed": {"containers": [app(EQUAL)]},
    "burstable": {"containers": [app(LOWER)]},
    "limit-only": {"containers": [app({"limits": {"cpu": "200m"}})]},
    "no-cpu": {"containers": [app({"limits": {"memory": "64Mi"}})]},
    "best-effort": {"containers": [app({})]},
    "sidecar": {"containers": [app(EQUAL)], "initContainers": [SIDECAR | {"env": app({})["env"]}]},
    "pod-guaranteed": {"containers": [app({})], "resources": EQUAL},
    "pod-burstable": {"containers": [app(LOWER)], "resources": {"limits": {"cpu": "300m", "memory": "128Mi"}}},
}


@pytest.fixture(scope="module")
def space(control_plane):
    namespace = control_plane.create_namespace("shop")
    namespace.apply(*(bare(name, spec) for name, spec in SHAPES.items()))
    return namespace


@pytest.fixture(scope="module")
def running(space):
    return {pod["metadata"]["name"]: pod for pod in space.get("pods")}


def bare(name, spec):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def workload(kind, name, pod_spec):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod_spec}
    version, spec = "apps/v1", {"selector": {"matchLabels": labels}, "template": template}
    if kind == "ReplicationController":
        version, spec["selector"] = "v1", labels
    if kind == "CronJob":
        template["spec"] = pod_spec | {"restartPolicy": "OnFailure"}
        version, spec = "batch/v1", {"schedule": "@daily", "jobTemplate": {"spec": {"template": template}}}
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def views(pod_json, container, owner=None):
    if owner:
        reference = {"kind": owner[0], "name": owner[1], "controller": True}
        pod_json = pod_json | {"metadata": pod_json["metadata"] | {"ownerReferences": [reference]}}
    pod = convert_pod(pod_json)
    spec = next((each for each in pod.containers if each.name == container), None)
    return PodView(Subject(), pod), spec and ContainerView(Subject(), spec, None)


def paste(space, fix):
    """The object as the server would store it."""
    return json.loads(space.kube.run("sh", "-c", f"{fix.command} --dry-run=server -o json").stdout)


def part(spec, container):
    everything = spec["containers"] + spec.get("initContainers", [])
    return next((each for each in everything if each["name"] == container), spec)


def template_of(stored):
    return stored["spec"].get("jobTemplate", stored)["spec"]["template"]


# Shape, container, what is asked for, then the request and the limit that must result.
RESIZES = [
    ("guaranteed", "app", "cpu-limit", 450, "450m", "450m"),
    ("guaranteed", "app", "cpu-request", 1000, "1", "1"),
    ("guaranteed", "app", "memory-limit", 96 * MI, "96Mi", "96Mi"),
    ("burstable", "app", "cpu-limit", 450, "100m", "450m"),
    ("burstable", "app", "cpu-limit", 50, "50m", "51m"),
    ("burstable", "app", "cpu-request", 200, "200m", "201m"),
    ("burstable", "app", "memory-limit", 96 * MI, "64Mi", "96Mi"),
    ("limit-only", "app", "cpu-limit", 450, "200m", "450m"),
    ("no-cpu", "app", "cpu-limit", 450, "450m", "451m"),
    ("no-cpu", "app", "cpu-request", 450, "450m", None),
    ("sidecar", "proxy", "cpu-limit", 450, "450m", "450m"),
    ("pod-guaranteed", None, "cpu-limit", 450, "450m", "450m"),
    ("pod-guaranteed", None, "memory-limit", 96 * MI, "96Mi", "96Mi"),
    ("pod-guaranteed", "app", "cpu-limit", 450, "450m", "450m"),
    ("pod-burstable", None, "cpu-limit", 450, "100m", "450m"),
    ("pod-burstable", "app", "cpu-limit", 450, "100m", "450m"),
    ("pod-burstable", "app", "cpu-request", 400, "400m", "400m"),
]


@pytest.mark.parametrize(("shape", "container", "field", "value", "request_", "limit"), RESIZES)
def test_both_commands_pass_and_keep_the_qos_class(space, running, shape, container, field, value, request_, limit):
    resource = "memory" if field == "memory-limit" else "cpu"
    space.apply(workload("Deployment", shape, SHAPES[shape]))
    advice = change.resized(*views(running[shape], container, ("Deployment", shape)), field, value)

    # This server cannot resize a pod that has pod-level resources.
    assert (advice.stopgap is None) == shape.startswith("pod-")
    new_pod = json.dumps(bare("new", template_of(paste(space, advice.lasting))["spec"]))
    recreated = json.loads(space.kubectl("create", "--dry-run=server", "-o", "json", "-f", "-", stdin=new_pod))

    for pod in [recreated, paste(space, advice.stopgap)] if advice.stopgap else [recreated]:
        resources = part(pod["spec"], container)["resources"]
        assert (resources["requests"][resource], resources["limits"].get(resource)) == (request_, limit)
    assert recreated["status"]["qosClass"] == running[shape]["status"]["qosClass"]


def test_the_server_does_refuse_a_patch_that_changes_the_qos_class(space):
    patch = '{"spec":{"containers":[{"name":"app","resources":{"limits":{"cpu":"450m"}}}]}}'
    command = ("kubectl", "-n", "shop", "patch", "pod", "guaranteed", "--subresource=resize", "--dry-run=server")
    assert "QOS" in space.kube.run(*command, "-p", patch, check=False).stderr


def test_a_best_effort_pod_gets_the_template_change_alone(space, running):
    space.apply(workload("Deployment", "best-effort", SHAPES["best-effort"]))
    advice = change.resized(*views(running["best-effort"], "app", ("Deployment", "best-effort")), "cpu-request", 300)
    assert advice.stopgap is None
    assert part(template_of(paste(space, advice.lasting))["spec"], "app")["resources"] == {"requests": {"cpu": "300m"}}


@pytest.mark.parametrize(
    "kind", ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "CronJob"]
)
def test_each_kind_of_template_takes_each_kind_of_change(space, running, kind):
    space.apply(workload(kind, "web", SHAPES["sidecar"]))
    for name in ("app", "proxy"):
        pod, container = views(running["sidecar"], name, (kind, "web"))

        def changed(fix, name=name):
            return part(template_of(paste(space, fix))["spec"], name)

        assert (
            changed(change.resized(pod, container, "cpu-limit", 1500).lasting)["resources"]["limits"]["cpu"] == "1500m"
        )
        variables = changed(change.environment(pod, container, {"OMP_NUM_THREADS": "1"}))["env"]
        assert {each["name"]: each.get("value") for each in variables} == {"KEPT": "1", "OMP_NUM_THREADS": "1"}
    assert changed(change.no_cpu_limit(pod, container).lasting)["resources"]["limits"] == {"memory": "64Mi"}
    policy = changed(change.restart_on_resize(pod, container, "memory"))["resizePolicy"]
    assert {"resourceName": "memory", "restartPolicy": "RestartContainer"} in policy
    annotated = paste(space, change.annotation(pod, "cgwatch/cpu-burst", "app=100%").lasting)
    assert template_of(annotated)["metadata"]["annotations"] == {"cgwatch/cpu-burst": "app=100%"}


def test_a_running_pod_takes_the_annotation(space, running):
    advice = change.annotation(views(running["burstable"], "app")[0], "cgwatch/cpu-burst", "app=100%")
    assert paste(space, advice.stopgap)["metadata"]["annotations"]["cgwatch/cpu-burst"] == "app=100%"
