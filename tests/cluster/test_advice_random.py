"""Seeded pods in seeded trouble: the real API server takes every change that is offered, and `--plan` says it lands."""

import json
import random
from collections import Counter

import pytest

from cgwatch.kube.bounds import read_bounds
from cgwatch.kube.kubectl import Kubectl
from cgwatch.kube.pod_json import convert_pod
from cgwatch.model.host import HostLoad, NodeInfo
from cgwatch.model.need import Need
from cgwatch.model.question import Question
from cgwatch.recommend.constraints import Constraints
from cgwatch.recommend.decide import recommend
from cgwatch.recommend.render import fix_of
from cgwatch.rules.expected import qos_class
from cgwatch.rules.resize import Resize, container_named, pod_after, valid_resize
from cgwatch.topics.shared.landing.plan import predict
from tools.support.loads import count
from tools.support.pods import container, pod
from tools.support.scenario import Scenario

from .test_change import bare, template_of, workload

MI = 1 << 20
ALLOCATABLE = {"allocatable_millicores": 4000, "allocatable_bytes": 1500 * MI}


def random_pod(chance, name):
    def pair(limit, is_guaranteed):
        shapes = [(limit, limit), (limit // 2, limit), (limit // 2, None), (None, None)]
        return shapes[0] if is_guaranteed else chance.choices(shapes, (2, 4, 1, 1))[0]

    is_guaranteed = chance.random() < 0.3
    containers = [
        container(
            each,
            cpu=pair(chance.choice([50, 125, 200, 333, 700]), is_guaranteed),
            memory=pair(chance.choice([32 * MI, 100_000_000, 256 * MI]), is_guaranteed),
        )
        for each in ("app", "side")[: chance.randint(1, 2)]
    ]
    manifest = pod(name, *containers, namespace="random")
    if chance.random() < 0.3:
        del manifest["metadata"]["ownerReferences"]
    if chance.random() < 0.2:
        manifest["spec"]["containers"][0]["resizePolicy"] = [
            {"resourceName": "memory", "restartPolicy": "RestartContainer"}
        ]
    return manifest


def troubled_node(seed):
    """A node with five pods, whose first containers are each throttled, contended, OOM-killed, or several of these."""
    chance, scenario = random.Random(seed), Scenario(question=Question(diagnose="all"))
    manifests = [scenario.add(random_pod(chance, f"p{seed}-{n}")) for n in range(5)]
    scenario.frame.node_info = NodeInfo(kubelet_version="v1.34.3", **ALLOCATABLE)
    scenario.tick(5)
    troubles = {each["metadata"]["name"]: (convert_pod(each).containers[0].spec, chance.random()) for each in manifests}
    for name, (spec, _) in troubles.items():
        for level in ("app", None):
            scenario.set(name, level, memory_current_bytes=16 * MI)
        if spec.memory_limit_bytes and chance.random() < 0.5:
            for level in ("app", None):
                scenario.count(name, level, oom_kills=1, oom_events=1, oom_local_events=int(level == "app"))
    for _ in range(35):
        scenario.frame.load = HostLoad(busy_s=4 * scenario.frame.monotonic_s, idle_s=0)
        for name, (spec, luck) in troubles.items():
            if (cores := (spec.cpu_limit_millicores or 0) / 1000) and luck < 0.5:
                held = dict.fromkeys(("throttled_us", "throttled_local_us", "cpu_pressure_full_us"), 1 - cores)
                count(scenario, name, cpu_usage_us=cores, nr_periods=10, nr_throttled=10, **held)
            elif luck < 0.85:
                count(scenario, name, cpu_usage_us=0.02, cpu_pressure_full_us=0.9)
            else:
                count(scenario, name, cpu_usage_us=cores or 1.5)
        scenario.tick()
    return scenario, manifests


def offered(report):
    advice = [each.advice for own in report.diagnoses.values() for each in own if each.advice]
    fixes = [
        *(each.fix for each in report.findings),
        *(fix for each in advice for fix in (each.lasting, each.stopgap)),
    ]
    return list({fix.command: fix for fix in fixes if fix and fix.command}.values())


@pytest.fixture(scope="module")
def space(control_plane):
    return control_plane.create_namespace("random")


def dry_run(space, command):
    return json.loads(space.kube.run("sh", "-c", f"{command} --dry-run=server -o json").stdout)


@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 14), marks=pytest.mark.slow)], ids=["few", "many"])
def test_every_change_that_is_offered_is_accepted_and_would_land(space, seeds):
    checked = Counter()
    for seed in seeds:
        scenario, manifests = troubled_node(seed)
        specs = {each["metadata"]["name"]: {"containers": each["spec"]["containers"]} for each in manifests}
        space.apply(
            *(made for name, spec in specs.items() for made in (bare(name, spec), workload("Deployment", name, spec)))
        )
        node = scenario.engine.node
        views = {view.subject.pod: view for view in node.pods.values()}
        for fix in offered(scenario.report):
            stored, action = dry_run(space, fix.command), fix.action
            view, after = views[action.target.pod], pod_after(views[action.target.pod].pod, action.edits)
            if action.kind == "edit-template":
                new_pod = json.dumps(bare("new", template_of(stored)["spec"]))
                stored = json.loads(space.kubectl("create", "--dry-run=server", "-o", "json", "-f", "-", stdin=new_pod))
            assert [each.spec for each in convert_pod(stored).containers] == [each.spec for each in after.containers]
            checked[action.kind] += 1
            if qos_class(view.pod) == "BestEffort":  # only a new pod can have a request
                assert action.kind == "edit-template"
                continue
            plan = predict(
                Resize(view.pod, container_named(view.pod, action.edits[0].container), action.edits), view, node
            )
            assert plan.outcome in ("landed", "restart"), (seed, fix.command, plan.predictions)
    print(dict(checked))
    assert min(checked["edit-template"], checked["resize-pod"]) >= 2 * len(seeds)


@pytest.mark.parametrize(
    ("bound", "most"),
    [
        ({"kind": "LimitRange", "spec": {"limits": [{"type": "Container", "max": {"cpu": "450m"}}]}}, 450),
        ({"kind": "LimitRange", "spec": {"limits": [{"type": "Pod", "max": {"cpu": "0.6"}}]}}, 600),
        (
            {"kind": "LimitRange", "spec": {"limits": [{"type": "Container", "maxLimitRequestRatio": {"cpu": "3"}}]}},
            300,
        ),
        ({"kind": "ResourceQuota", "spec": {"hard": {"limits.cpu": "700m"}}}, 700),
    ],
)
def test_the_most_that_a_namespace_allows_is_the_most_that_the_server_takes(control_plane, monkeypatch, bound, most):
    space = control_plane.create_namespace(f"bounded-{most}")
    space.apply(bare("web", {"containers": pod("web", container(cpu=(100, 200)))["spec"]["containers"]}))
    space.apply(bound | {"apiVersion": "v1", "metadata": {"name": "caps"}})
    if bound["kind"] == "ResourceQuota":  # no controller runs here to count
        status = json.dumps({"status": {"hard": bound["spec"]["hard"], "used": {"limits.cpu": "200m"}}})
        space.kubectl("patch", "resourcequota", "caps", "--subresource=status", "--type=merge", "-p", status)
    monkeypatch.setenv("PATH", control_plane.environment()["PATH"])
    found = convert_pod(space.get("pod", "web"))

    bounds = read_bounds(Kubectl(str(control_plane.kubeconfig)), space.name)
    need = Need(field="cpu-limit", at_least=2000, cause="limit-too-low", span_s=30, is_harmed=True)
    result = recommend(need, Constraints(pod=found, container="app", bounds=bounds))

    def is_taken(millicores):
        command = fix_of(valid_resize(found, found.containers[0], "cpu-limit", millicores).action("resize-pod")).command
        return control_plane.run("sh", "-c", f"{command} --dry-run=server", check=False).returncode == 0

    assert result.value == most
    assert f"{bound['kind']} caps" in result.cap.text
    assert (is_taken(most), is_taken(most + 10)) == (True, False)
