"""A real JVM whose memory the kubelet resizes in place."""

import json

import pytest

from tools.lab import pods
from tools.lab.host import wait_for

API_PORT = 19787
MIB = 1 << 20
REASON = "RuntimeUnawareOfResize"


def jvm(name, *flags, **fields):
    command = (pods.JAVA[0], *flags, *pods.JAVA[1:])
    sizes = {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": "512Mi"}}
    return pods.pod(name, pods.container(command=command, **sizes, **fields))


@pytest.fixture(scope="module")
def report(cluster):
    """Returns the report of an agent that runs without privilege."""
    address = f"{cluster.node.address}:{API_PORT}"
    flags = ("--listen", "127.0.0.1:0", "--api-listen", address)

    def read():
        return json.loads(cluster.http_get(f"http://{address}/api/v1/report"))

    with cluster.node.spawn("exec " + cluster.node.cgwatch_command("run", *flags, user="nobody", api=True)):
        yield read


@pytest.fixture(scope="module")
def resized(cluster, module_namespace, report):
    """Three JVMs that started with 512Mi under the eyes of an agent with the default privilege."""
    namespace = module_namespace
    restarts = [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]
    limits = {"grown": "1Gi", "shrunk": "256Mi", "restarted": "1Gi"}
    namespace.start(jvm("grown"), jvm("shrunk", "-XX:MaxRAMPercentage=75"), jvm("restarted", resizePolicy=restarts))
    wait_for(lambda: sum(each["namespace"] == namespace.name for each in report()["containers"]) == 3, "the agent")
    for name, limit in limits.items():
        wait_for(lambda name=name: namespace.kubectl("logs", name), "the JVM to start")
        namespace.resize(name, limits={"memory": limit})
    for name in limits:
        namespace.wait_resized(name)
    return namespace


def ours(document, namespace):
    found = (each for each in document["findings"] if (each["reason"], each["namespace"]) == (REASON, namespace.name))
    return {each["pod"]: each for each in found}


def test_the_default_privilege_sees_that_the_heap_stayed(cluster, resized, report):
    def reported():
        found = ours(report(), resized)
        assert set(found) == {"grown", "shrunk"}, found
        return found

    found = wait_for(reported, "two findings")

    grown, shrunk = found["grown"], found["shrunk"]
    assert (grown["severity"], grown["evidence"]["heap_cap_bytes"]) == ("info", None)
    assert "inspection.enabled" in grown["message"]
    assert (shrunk["severity"], shrunk["evidence"]["heap_cap_bytes"]) == ("warning", 384 * MIB)
    assert shrunk["evidence"]["heap_cap_basis"] == "derived"


def test_inspection_measures_the_heap_even_when_it_comes_after_the_resize(cluster, resized):
    for duration in ("10s", "1m", "5m"):
        done = cluster.node.cgwatch("check", "--only", REASON, "--duration", duration, "-o", "json", api=True)
        assert done.stdout, done.stderr
        document = json.loads(done.stdout)
        if not any("not been inspected" in each["why"] for each in document["skipped"]):
            break

    found = ours(document, resized)

    facts = {name: (each["severity"], each["evidence"]["heap_cap_bytes"]) for name, each in found.items()}
    assert facts == {"grown": ("info", 128 * MIB), "shrunk": ("warning", 384 * MIB)}, document["skipped"]
    assert {each["evidence"]["heap_cap_basis"] for each in found.values()} == {"measured"}
    # The JVM's own figure leaves out one survivor space.
    assert int(resized.kubectl("logs", "grown")) == pytest.approx(128 * MIB, rel=0.05)
