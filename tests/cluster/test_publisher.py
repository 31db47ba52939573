"""Conditions and Events on a real API server, written with the chart's role and under its admission policy."""

import itertools
from contextlib import closing, contextmanager

import pytest
from msgspec.structs import replace

from cgwatch.daemon.publisher import Publisher
from cgwatch.kube.client import Api, ApiError
from cgwatch.kube.events import BURST, REFILL_EVERY_S, REPEAT_EVERY_S, EventNote, EventTarget, EventWriter, node_target
from cgwatch.model.conditions import PROVEN
from cgwatch.model.settings import Settings
from cgwatch.model.settings.publishing import ConditionSettings, EventSettings
from tests.support import resizes
from tests.support.node_reports import MISMATCH, report
from tools.lab import pods
from tools.lab.chart import render
from tools.lab.host import wait_for
from tools.lab.kube import unique

KIND = MISMATCH.reason
LEAK = replace(MISMATCH, reason="CgroupLeak", severity="warning")


class Site:
    """One Node, and its agent's credentials."""

    def __init__(self, plane):
        self.plane = plane
        self.name = unique("node")
        status = {"conditions": [{"type": "Ready", "status": "True"}, {"type": "RequiredLinkDown", "status": "True"}]}
        plane.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": self.name}, "status": status})
        plane.apply(pods.pod(self.name, nodeName=self.name, serviceAccountName="cgwatch"), namespace="cgwatch")
        self.api = Api(str(plane.token_kubeconfig("cgwatch", "cgwatch", self.name)))
        self.errors = []

    @contextmanager
    def agent(self, conditions=True):
        settings = Settings(
            node_name=self.name, conditions=ConditionSettings(conditions), events=EventSettings(enabled=True)
        )
        with closing(Publisher(self.api, settings, lambda *error: self.errors.append(error))) as publisher:
            yield publisher

    def conditions(self):
        return {each["type"]: each for each in self.plane.get("node", self.name)["status"]["conditions"]}

    def events(self, namespace="default"):
        events = self.plane.get("events", "--field-selector=reportingComponent=cgwatch", namespace=namespace)
        return [each for each in events if each["source"]["host"] == self.name]

    def counts(self):
        return {each["reason"]: each["count"] for each in self.events()}


@pytest.fixture(scope="module")
def plane(control_plane):
    control_plane.create_namespace("cgwatch")
    control_plane.apply(*render({"conditions": {"enabled": True}, "events": {"enabled": True}}))
    site = Site(control_plane)

    def policy_holds():
        try:
            body = {"metadata": {"labels": {"a": unique("b")}}}
            site.api.patch(f"/api/v1/nodes/{site.name}/status", body, dict, "strategic")
        except ApiError as error:
            return "labels" in str(error)

    wait_for(policy_holds, "the policy to load")
    return control_plane


@pytest.fixture
def site(plane):
    site = Site(plane)
    yield site
    site.api.close()


def offer_until(publisher, probe, from_s, *findings):
    """Reports come all the time, as they do from the loop, but the agent's age stands still."""
    ticks = itertools.count(from_s, 5)

    def offered():
        publisher.offer(replace(report(from_s, *findings), monotonic_s=next(ticks)))
        return probe()

    wait_for(offered, "the publisher", pause_s=0.2)


def test_a_fault_outlasts_a_restart_and_clears(site):
    with site.agent() as publisher:
        offer_until(publisher, lambda: site.counts() == {KIND: 1}, 5, MISMATCH)
    before = site.conditions()
    assert {kind: each["status"] for kind, each in before.items()} == {
        "Ready": "True",
        KIND: "True",
        "CgroupControllerMissing": "False",
        "LimitsNotEnforced": "False",
        "CgroupLeak": "False",
    }
    assert before[KIND]["reason"] == PROVEN
    assert KIND in site.plane.kubectl("describe", "node", site.name).partition("\nEvents:")[2]

    site.plane.kubectl("delete", "events", "--all")  # as if an hour had passed
    with site.agent() as publisher:
        offer_until(publisher, lambda: site.conditions()["CgroupLeak"] != before["CgroupLeak"], 0)
        assert site.conditions()[KIND] == before[KIND]
        offer_until(publisher, lambda: "CgroupLeak" in site.counts(), 10, MISMATCH, LEAK)
        assert site.counts() == {"CgroupLeak": 1}
        assert site.conditions()[KIND]["lastTransitionTime"] == before[KIND]["lastTransitionTime"]
        offer_until(publisher, lambda: "CgroupDriversMatch" in site.counts(), 200)
    assert site.conditions()[KIND]["status"] == "False"

    with site.agent() as publisher:  # a fault that had cleared is news, however soon after a restart
        offer_until(publisher, lambda: site.counts()["CgroupLeak"] == 2, 5, LEAK)
    assert site.errors == []


def test_without_conditions_a_restart_repeats_no_event_either(site):
    for findings in ([MISMATCH], [MISMATCH, LEAK]):
        with site.agent(conditions=False) as publisher:
            offer_until(publisher, lambda expected=findings: len(site.events()) == len(expected), 5, *findings)
    assert site.counts() == {KIND: 1, "CgroupLeak": 1}
    assert KIND not in site.conditions()


@pytest.mark.parametrize(
    ("kind", "command"),
    [("Deployment", ("events", "--for=deployment/web")), ("StatefulSet", ("describe", "statefulset/web"))],
)
def test_a_deletion_in_mid_resize_is_found_on_the_workload(site, kind, command):
    space = site.plane.create_namespace(unique("shop"))
    space.apply(pods.deployment("web", pods.container()) | {"kind": kind})
    web = resizes.web(namespace=space.name)
    if kind == "StatefulSet":
        uid = space.get(kind, "web")["metadata"]["uid"]
        web["metadata"]["ownerReferences"] = [{"kind": kind, "name": "web", "uid": uid, "controller": True}]
    node = resizes.running(web)
    node.declare(resizes.patched(web, cpu=(100, 900)))
    node.tick()
    node.delete(web)
    with site.agent(conditions=False) as publisher:
        publisher.offer(node.tick())
        wait_for(lambda: site.events(space.name), "the Event")
    assert "deleted in mid-resize (app: CPU limit 500m to 900m)" in space.kubectl(*command)


def test_repeats_are_counted_in_one_event_across_writers(site):
    note = EventNote(node_target(site.name), "Warning", "Flaps", "first")
    for _ in range(2):
        writer = EventWriter(site.api, "cgwatch", site.name)
        for now_s in range(3):
            writer.add(note._replace(message="later\n\x1b"))
            writer.flush(now_s, 1_700_000_000)
        assert site.counts()["Flaps"] % 3 == 1
        writer.flush(REPEAT_EVERY_S, 1_700_000_060)
    (event,) = site.events()
    assert (event["count"], event["message"]) == (6, "later\\n\\x1b")
    assert event["firstTimestamp"] < event["lastTimestamp"]


def test_a_storm_is_rate_limited_and_does_not_hold_up_the_node(site):
    writer = EventWriter(site.api, "cgwatch", site.name)
    for index in range(1000):
        writer.add(EventNote(EventTarget("Pod", f"web-{index}", "cgwatch", "uid"), "Warning", "OOMKilled", "killed"))
        if index == 0:
            writer.add(EventNote(node_target(site.name), "Warning", KIND, "broken"))
    writer.flush(0, 1_700_000_000)
    assert (len(site.events("cgwatch")), site.counts()) == (BURST, {KIND: 1})
    writer.flush(REFILL_EVERY_S, 1_700_000_000)
    assert len(site.events("cgwatch")) == BURST + 1


def test_an_event_in_a_namespace_that_is_going_is_dropped(site):
    doomed = site.plane.create_namespace(unique("doomed"))
    site.plane.kubectl("delete", "namespace", doomed.name, "--wait=false")
    writer = EventWriter(site.api, "cgwatch", site.name)
    for namespace in (doomed.name, "gone", "default"):
        writer.add(
            EventNote(EventTarget("Deployment", "web", namespace, None, "apps/v1"), "Warning", "Deleted", "gone")
        )
    writer.flush(0, 1_700_000_000)
    assert site.counts() == {"Deleted": 1}


def test_what_was_found_during_an_outage_is_written_after_it(site):
    with site.agent() as publisher:
        offer_until(publisher, lambda: KIND in site.conditions(), 0)
        site.plane.apiserver.kill()
        try:
            offer_until(publisher, lambda: len(site.errors) == 2, 200, MISMATCH)
        finally:
            site.plane.restart()
        offer_until(publisher, lambda: site.counts() and site.conditions()[KIND]["status"] == "True", 9000, MISMATCH)
    assert site.counts() == {KIND: 1}
    assert len(site.errors) == 2
