"""What all commands share: -n narrows them, their kubectl commands name the cluster, and `app` prints nothing."""

import re
from pathlib import Path

import pytest

from cgwatch.app.address import addressed
from cgwatch.app.advise import advise
from cgwatch.app.check import CheckRequest, check
from cgwatch.app.explain import ExplainRequest, explain
from cgwatch.app.reader import NodeReader
from cgwatch.app.report import report
from cgwatch.app.site import Site
from cgwatch.app.span import When, moment
from cgwatch.app.top import top
from cgwatch.app.top_rows import BARS
from cgwatch.app.verify import VerifyRequest, verify
from cgwatch.config.load import Config
from cgwatch.engine.diagnoses import Diagnoses
from cgwatch.kube.selection import PodQuery
from cgwatch.model.finding import Fix

KILLED = Path(__file__).parents[2] / "agent/cgwatch/demo/killed.cgw"
NAMESPACE = "causes-edfa50"  # of its pod `worker`
LISTINGS = [
    f"{command} {when}"
    for command in ("check", "check -o json", "top", "top -o json", "advise", "advise -o csv", "report -")
    for when in ("", "--since=100s")
]


@pytest.mark.parametrize("words", LISTINGS)
def test_a_namespace_narrows_every_listing(cgwatch, words):
    assert "worker" in cgwatch(*words.split(), "--from", KILLED, "-n", NAMESPACE).out
    other = cgwatch(*words.split(), "--from", KILLED, "-n", "other")
    assert "worker" not in other.out
    assert NAMESPACE not in other.out


def test_a_fault_of_the_node_is_shown_in_every_namespace(cgwatch, capture):
    node = capture("driver-mismatch")
    result = cgwatch("check", "--root", node / "root", "--pods", node / "pods.json", "-n", "other")
    assert "CgroupDriverMismatch" in result.out


@pytest.mark.parametrize(
    "words",
    [
        "check",
        "check -o json",
        "check --since=100s -o json",
        "advise",
        "advise -o json",
        "advise -o csv",
        "explain worker",
        "explain worker -o json",
        "verify worker --plan=cpu=1",
        "verify worker --plan=cpu=1 -o json",
        "report -",
    ],
)
def test_every_printed_command_names_the_kubeconfig(cgwatch, words):
    printed = cgwatch(*words.split(), "--from", KILLED, "--kubeconfig=prod.yaml").out
    assert set(re.findall(r"kubectl (?:cgwatch \w+ ?)?([-=.\w]*)", printed)) == {"--kubeconfig=prod.yaml"}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("kubectl get x | kubectl apply && kubectl y", "kubectl @ get x | kubectl @ apply && kubectl @ y"),
        ("kubectl cgwatch fix web", "kubectl cgwatch fix @ web"),
        ("kubectl set env pod/kubectl 'A=b && kubectl c'", "kubectl @ set env pod/kubectl 'A=b && kubectl c'"),
        ("systemctl restart kubelet", "systemctl restart kubelet"),
    ],
)
def test_flags_go_into_each_step_of_a_command_and_into_no_argument(before, after):
    fix = addressed(Fix("kubectl is a name here.", before), ["--context=my prod"])
    assert fix == Fix("kubectl is a name here.", after.replace("@", "'--context=my prod'"))


@pytest.mark.parametrize(
    ("words", "ask"),
    [
        ("check", lambda site: check(site, CheckRequest(When()))),
        ("top", lambda site: top(site, When())),
        ("advise", lambda site: advise(site, When())),
        ("report -", lambda site: report(site, When())),
        ("explain worker", lambda site: explain(site, ExplainRequest(When()))),
        ("verify worker", lambda site: verify(site, VerifyRequest())),
    ],
)
def test_a_program_gets_the_commands_status_and_nothing_is_printed(cgwatch, capsys, words, ask):
    result = ask(Site(NodeReader(Config(None, {}, {}), str(KILLED)), PodQuery("worker")))
    assert tuple(capsys.readouterr()) == ("", "")
    assert result.status == cgwatch(*words.split(), "--from", KILLED).status


@pytest.mark.parametrize("words", ["check", "top --once", "advise", "report -", "explain worker"])
def test_a_replay_shows_its_progress_on_a_terminal(cgwatch, monkeypatch, words):
    piped = cgwatch(*words.split(), "--from", KILLED)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    shown = cgwatch(*words.split(), "--from", KILLED)
    assert re.search("Replaying.*100%", shown.err)
    assert "Replaying" not in piped.err
    assert shown.out == piped.out


def test_top_diagnoses_only_the_end_of_a_recording_and_says_the_same(cgwatch, monkeypatch):
    diagnosed, of_containers = [], Diagnoses.of_containers
    monkeypatch.setattr(Diagnoses, "of_containers", lambda *args: diagnosed.append(1) or of_containers(*args))
    brief = cgwatch("top", "--once", "-ojson", "--from", KILLED).out
    assert len(diagnosed) == BARS
    monkeypatch.setattr("cgwatch.app.top.BARS", 0)
    assert cgwatch("top", "--once", "-ojson", "--from", KILLED).out == brief
    assert len(diagnosed) > 2 * BARS


def test_top_keeps_only_the_rows_and_the_span_of_a_past():
    result = top(Site(NodeReader(Config(None, {}, {}), str(KILLED)), PodQuery()), When(since=moment("100s")))
    assert "worker" in {row.pod for row in result.rows}
    assert [(past.pods, past.containers) for past in result.pasts] == [([], [])]
