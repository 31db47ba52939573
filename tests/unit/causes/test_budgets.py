"""The arithmetic of probes and heap caps."""

import pytest

from cgwatch.kube.pod_json import convert_pod
from cgwatch.model.pod import Container, Probe
from cgwatch.model.process import Process
from cgwatch.rules import heaps, probes
from tools.support.pods import container, pod

MIB = 1 << 20
R60 = probes.start_budget(Container("app", liveness_probe=Probe(failure_threshold=5, initial_delay_s=30)))


def test_a_startup_probe_holds_the_liveness_probe_back():
    assert (R60.kind, R60.earliest_s, R60.latest_s) == ("liveness", 70, 81)
    both = Container("app", liveness_probe=Probe(), startup_probe=Probe(period_s=2, failure_threshold=31))
    assert probes.start_budget(both)[::2] == ("startup", 60)
    assert probes.start_budget(Container("app", readiness_probe=Probe())) is None


def test_a_start_that_would_miss_its_probe():
    assert [probes.would_miss_probe(R60, age_s) for age_s in (10, 40)] == [False, True]
    assert probes.failing_ages_s(probes.allowing(R60.probe, 200))[0] == 200


@pytest.mark.parametrize(
    ("handler", "port"),
    [
        ({"httpGet": {"port": "web"}}, 8080),
        ({"httpGet": {"port": "other"}}, None),
        ({"grpc": {"port": 9}}, 9),
        ({"tcpSocket": {"port": 80, "host": "db"}}, None),
        ({"exec": {"command": ["true"]}}, None),
    ],
)
def test_the_port_of_a_probe(handler, port):
    declared = pod("web", container())
    declared["spec"]["containers"][0] |= {"startupProbe": handler, "ports": [{"name": "web", "containerPort": 8080}]}
    probe = convert_pod(declared).containers[0].startup_probe
    assert (probe.handler, probe.port) == (*handler, port)


def test_a_jvm_without_flags_takes_a_quarter_of_its_limit():
    jvm = Process(1, 0, "java", 20, runtime="jvm", version="21")

    assert heaps.assumed_heap_cap(jvm, 512 * MIB) == (128 * MIB, "assumed", None)
