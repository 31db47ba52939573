"""Which conditions and Events a run of reports leads to."""

import pytest
from msgspec.structs import replace

from cgwatch.daemon.conditions import ConditionPlanner, checked_types
from cgwatch.daemon.notes import EventNarrator
from cgwatch.kube.events import EventTarget
from cgwatch.kube.wire import Condition
from cgwatch.model.conditions import HEARTBEAT_S, PROVEN, SUSPECTED, NodeFacts, parse_facts
from cgwatch.model.doubt import Skipped
from cgwatch.model.finding import Subject
from cgwatch.model.pod import Workload
from cgwatch.model.receipt import Receipt
from cgwatch.topics.node.settings import NodeSettings
from tests.support.node_reports import MISMATCH, report
from tests.support.resizes import done, patched, running, web

KIND = MISMATCH.reason
WEB = Subject("shop", "web-1", pod_uid="u", workload=Workload("Deployment", "web"))
NOT_LANDED = replace(MISMATCH, reason="ResizeNotLanded", subject=replace(WEB, container="app"))
INHERITED = Condition(KIND, "True", PROVEN, "old", "2020-01-01T00:00:00Z", "2020-01-01T00:00:00Z")


class Node:
    """Applies what the planner asks for, as the API server would."""

    def __init__(self, *conditions):
        self.conditions = {each.type: each for each in conditions}
        self.planner = ConditionPlanner()
        self.writes = 0

    def at(self, age_s, *findings, **fields):
        update = self.planner.plan(report(age_s, *findings, **fields), self.conditions, checked_types(NodeSettings()))
        self.planner.written(update, age_s)
        self.writes += bool(update.write or update.remove)
        self.conditions |= {each.type: each for each in update.write}
        self.conditions = {kind: each for kind, each in self.conditions.items() if kind not in update.remove}
        return self.conditions[KIND]


def test_a_healthy_node_is_sound_and_costs_one_write_a_heartbeat():
    node = Node()
    first = node.at(0)
    assert {each.status for each in node.conditions.values()} == {"False"}
    assert parse_facts(first.message) == NodeFacts(2, "systemd", None)
    last = [node.at(age_s) for age_s in range(5, int(2 * HEARTBEAT_S) + 1, 5)][-1]
    assert node.writes == 3
    assert first.last_transition_time == last.last_transition_time < last.last_heartbeat_time


def test_the_transition_time_moves_with_the_status_alone():
    node = Node()
    node.at(0)
    suspected, proven, clear = node.at(10, replace(MISMATCH, severity="warning")), node.at(20, MISMATCH), node.at(30)
    assert [each.reason for each in (suspected, proven, clear)] == [SUSPECTED, PROVEN, "CgroupDriversMatch"]
    assert suspected.last_transition_time == proven.last_transition_time < clear.last_transition_time


def test_a_message_that_keeps_changing_is_written_once_a_minute():
    node = Node()
    for age_s in range(121):
        node.at(age_s, replace(MISMATCH, message=f"{age_s} pods"))
    assert node.writes == 3


def test_a_restart_keeps_a_fault_and_its_time():
    node = Node(INHERITED)
    assert node.at(0, pending=[KIND]) == node.at(1) == node.at(5, replace(MISMATCH, severity="warning")) == INHERITED
    confirmed = node.at(6, MISMATCH)
    assert (confirmed.reason, confirmed.last_transition_time) == (PROVEN, INHERITED.last_transition_time)


def test_a_fault_that_was_mended_while_no_agent_ran_clears():
    node = Node(INHERITED)
    assert [node.at(age_s).status for age_s in (0, 59, 60)] == ["True", "True", "False"]


@pytest.mark.parametrize(
    "doubt", [{"pending": [KIND]}, {"skipped": [Skipped("c", (KIND,), "unreadable", failed=False)]}]
)
def test_doubt_is_never_an_all_clear(doubt):
    assert Node().at(0, **doubt).status == "Unknown"
    node = Node(INHERITED)
    assert [node.at(age_s, **doubt).status for age_s in (60, 179, 180, 9000)] == ["True", "True", "Unknown", "Unknown"]


def test_a_check_that_raises_does_not_vouch_for_its_last_finding():
    failed = [Skipped("c", (KIND,), "KeyError", failed=True)]
    assert Node().at(0, MISMATCH, skipped=failed).status == "Unknown"


@pytest.mark.parametrize("finding", [replace(MISMATCH, severity="info"), replace(MISMATCH, subject=WEB), NOT_LANDED])
def test_notes_and_workloads_do_not_mark_the_node(finding):
    node = Node()
    node.at(0, finding)
    assert {each.status for each in node.conditions.values()} == {"False"}


def test_a_muted_fault_is_shown_but_cannot_taint():
    assert Node().at(0, replace(MISMATCH, muted=True)).reason == SUSPECTED


def test_only_our_own_unchecked_condition_is_removed():
    node = Node(Condition("RequiredLinkDown", "True"), Condition("Ready", "True"))
    node.at(0)
    assert node.conditions.keys() & {"RequiredLinkDown", "Ready"} == {"Ready"}


def test_a_long_hostile_message_stays_one_line_and_keeps_the_facts():
    message = Node().at(0, replace(MISMATCH, message="\x1b[2J\n" * 1000)).message
    assert message.isprintable()
    assert len(message) < 1024
    assert parse_facts(message).cgroup_version == 2


def told(*reports, resize_success=False):
    narrator = EventNarrator("node-a")
    return [note for each in reports for note in narrator.notes(each, maybe_told=False, resize_success=resize_success)]


def test_a_fault_is_told_once_and_so_is_its_end():
    notes = told(report(0, MISMATCH), report(1, replace(MISMATCH, message="other")), report(2), report(3))
    assert [(each.kind, each.reason) for each in notes] == [("Warning", KIND), ("Normal", "CgroupDriversMatch")]


def test_losing_sight_of_a_fault_is_not_its_end():
    blind = report(1, skipped=[Skipped("c", (KIND,), "unreadable", failed=False)])
    assert [each.reason for each in told(report(0, MISMATCH), blind, report(2, MISMATCH))] == [KIND]
    assert [each.reason for each in told(report(0, MISMATCH), blind, report(2))] == [KIND, "CgroupDriversMatch"]


def test_muted_findings_and_throttling_are_not_told():
    quiet = (replace(MISMATCH, muted=True), replace(NOT_LANDED, muted=True), replace(NOT_LANDED, reason="CPUThrottled"))
    receipts = [Receipt(WEB, 2, outcome, 1.0, "", muted=True) for outcome in ("failed", "deleted")]
    assert told(report(0, *quiet), report(1, receipts=receipts)) == []


def test_receipts():
    receipts = [Receipt(WEB, 2, each, 1.0, each) for each in ("landed", "superseded", "failed", "deleted")]
    pod, deployment = (
        EventTarget("Pod", "web-1", "shop", "u"),
        EventTarget("Deployment", "web", "shop", api_version="apps/v1"),
    )
    notes = told(report(0, receipts=receipts))
    assert [(each.reason, each.target) for each in notes] == [("ResizeFailed", pod), ("PodDeletedInResize", deployment)]
    assert told(report(0, receipts=receipts), resize_success=True)[0].reason == "ResizeLanded"


@pytest.mark.parametrize(("lands", "reason"), [(True, "ResizeLanded"), (False, "ResizeNotLanded")])
def test_a_resize_that_the_engine_saw_is_one_event(lands, reason):
    node = running(web())
    (node.add if lands else node.declare)(done(patched(web(), cpu=(100, 900))))
    (note,) = told(*(node.tick() for _ in range(20)), resize_success=True)
    assert (note.reason, note.target.uid) == (reason, web()["metadata"]["uid"])


def test_a_failed_resize_with_a_finding_is_one_event():
    (note,) = told(report(0, NOT_LANDED, receipts=[Receipt(WEB, 2, "failed", 1.0, "no")]))
    assert (note.reason, note.target.field_path) == ("ResizeNotLanded", "spec.containers{app}")
