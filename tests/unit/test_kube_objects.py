"""What commands make of the objects that kubectl prints beside pods."""

import json

import pytest

from cgwatch.history.windows import grid_for_agents, history_of
from cgwatch.kube.kubectl import Kubectl
from cgwatch.kube.manifests import add_manifests
from cgwatch.kube.origins import limit_origins
from cgwatch.kube.owners import read_owners
from cgwatch.kube.pod_json import convert_pod
from cgwatch.kube.testimony import read_pod_events
from cgwatch.recommend.workloads import Choice, Workloads
from tools.support.pods import container, pod


@pytest.fixture
def objects(monkeypatch):
    """What kubectl finds, by the kind that it is asked for: a list, or one object."""
    found = {}

    def run(_self, *words):
        kind = next(word for word in words[1:] if not word.startswith("--")).partition(".")[0]
        return json.dumps(found[kind] if "--ignore-not-found" in words else {"items": found.get(kind, [])})

    monkeypatch.setattr(Kubectl, "run", run)
    return found


@pytest.mark.parametrize(
    ("policies", "resources"),
    [
        ([], {"cpu", "memory"}),
        ([{"containerName": "app", "controlledResources": ["memory"]}], {"memory"}),
        ([{"containerName": "app", "mode": "Off"}], set()),
        ([{"containerName": "other", "mode": "Off"}], {"cpu", "memory"}),
        ([{"containerName": "*", "mode": "Off"}, {"containerName": "app"}], {"cpu", "memory"}),
    ],
)
def test_rightsize_and_fix_agree_on_what_a_vpa_sets(objects, policies, resources):
    manifest = pod("web", annotations={"vpaObservedContainers": "app"})
    web = convert_pod(manifest)
    target = {"kind": web.workload.kind, "name": web.workload.name}
    spec = {"targetRef": target, "resourcePolicy": {"containerPolicies": policies}}
    objects["verticalpodautoscalers"] = [{"metadata": {"namespace": "default"}, "spec": spec}]
    objects["deployment"] = {"metadata": {}}
    workloads = Workloads([web], Choice())

    add_manifests(Kubectl(), "default", workloads, history_of(grid_for_agents(0, 3600), workloads, {}, ()), [manifest])

    assert set(workloads.all()[0].autoscalers) == resources
    assert read_owners(Kubectl(), web, web.workload).vpa_sets == {("app", each) for each in resources}


@pytest.mark.parametrize(
    ("defaulted", "who"),
    [
        ("memory limit for container app", "LimitRange"),
        ("cpu limit for container app", "admission webhook"),
        ("memory request for container app; memory limit for container proxy", "admission webhook"),
    ],
)
def test_a_limit_range_is_named_only_for_the_limit_that_it_set(objects, defaulted, who):
    marks = {"kubernetes.io/limit-ranger": f"LimitRanger plugin set: {defaulted}"}
    objects["pod"] = pod("web", container(memory=(None, 64 << 20)), annotations=marks)
    template = {"spec": {"containers": [{"name": "app"}]}}
    objects["replicaset"] = {"kind": "ReplicaSet", "metadata": {}, "spec": {"template": template}}

    (sentence,) = limit_origins(Kubectl(), "default", "web", "app", 0.0)

    assert who in sentence


def test_an_event_with_a_time_that_only_the_api_accepts_is_the_oldest(objects):
    times = {"Odd": "0000-01-01T00:00:00Z", "Usual": "2026-01-01T00:00:00Z"}
    objects["events"] = [{"involvedObject": {"uid": "a"}, "reason": k, "lastTimestamp": v} for k, v in times.items()]
    assert [each.reason for each in read_pod_events(Kubectl(), None)["a"]] == ["Usual", "Odd"]
