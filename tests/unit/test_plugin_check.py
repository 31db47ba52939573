"""How `kubectl cgwatch check` merges a large fleet."""

from cgwatch.api.check import NodeEntry
from cgwatch.api.common import Silence
from cgwatch.kube.selection import Selection
from cgwatch.model.doubt import doubts_from
from cgwatch.model.finding import Finding, Subject
from cgwatch.model.pod import Workload
from tests.support.fleet import run_plugin
from tools.support.documents import document_of

OLD = Finding(reason="CgroupV1", severity="info", message="Old.")


def killed(namespace):
    return Finding(reason="OOMKilled", severity="critical", subject=Subject(namespace, "web", "app"), message="Killed.")


def check(findings_by_node, *silences, stale_why=None, flags=()):
    doubts = list(doubts_from(stale_why, (), True))
    documents = {
        name: document_of(NodeEntry(name, 1, None, None), findings, doubts)
        for name, findings in findings_by_node.items()
    }
    return run_plugin(["check", *flags], documents, silences, selection=Selection(None, "shop"))


def test_the_worst_comes_first_and_what_nodes_share_is_said_once(capsys):
    findings = {f"n{index}": [OLD] for index in range(7)} | {"n7": [killed("shop"), killed("other")]}
    assert check(findings, Silence("n8", "timed out")) == 1
    assert capsys.readouterr().out.splitlines() == [
        "CRITICAL OOMKilled shop/web/app",
        "  Killed.",
        "  On n7.",
        "",
        "INFO CgroupV1 node",
        "  Old.",
        "  On n0, n1, n2, n3, n4 and 2 other nodes.",
        "",
        "8 of 9 nodes answered, for 0 containers: 7 info, 1 critical. "
        "Checked CPU: 0 containers, at 2026-01-01T00:00:00Z.",
    ]


def test_another_namespaces_finding_does_not_fail_the_check(capsys):
    assert check({"a": [killed("other")], "b": []}) == 0
    assert (
        capsys.readouterr().out
        == "2 of 2 nodes answered, for 0 containers: no findings. Checked CPU: 0 containers, at 2026-01-01T00:00:00Z.\n"
    )


def test_agents_with_stale_pods_give_no_all_clear(capsys):
    assert check({"a": [], "b": []}, stale_why="the watch broke") == 2
    assert "Not all was checked on a, b" in capsys.readouterr().out


def throttled(workload, number, severity="warning"):
    subject = Subject("shop", f"{workload}-{number}", "app", workload=Workload("Deployment", workload))
    return Finding(reason="CPUThrottled", severity=severity, subject=subject, message=f"Stalled {number}%.")


def test_a_workload_has_one_finding_that_of_its_worst_pod(capsys):
    findings = {f"n{n}": [throttled("web", n, "critical" if n == 7 else "warning")] for n in range(500)}

    assert check(findings) == 1

    title, _, spread, _, _ = capsys.readouterr().out.splitlines()
    assert title == "CRITICAL CPUThrottled shop/web-7/app"
    assert spread == "  The worst of 500 pods of Deployment web. On n7, n0, n1, n2, n3 and 495 other nodes."


def test_a_long_list_is_cut_and_says_so_unless_all_is_asked_for(capsys):
    findings = {node: [throttled(f"web{n}", node) for n in range(40)] for node in "ab"}

    check(findings)
    short = capsys.readouterr().out
    check(findings, flags=["--all"])

    assert short.count("CPUThrottled") == 30
    assert "10 lesser findings left out" in short
    assert capsys.readouterr().out.count("CPUThrottled") == 80
