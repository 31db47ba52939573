"""The DaemonSet with its default privilege on a real node, as Prometheus sees it."""

import json
import re
from string import Template

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tools.lab import pods
from tools.lab.chart import DASHBOARD
from tools.lab.host import wait_for


def guaranteed(cpu, memory="64Mi"):
    return {key: {"cpu": cpu, "memory": memory} for key in ("requests", "limits")}


@pytest.fixture(scope="module")
def workloads(module_namespace):
    module_namespace.start(
        pods.pod("spinner", pods.container(command=pods.SPIN, **guaranteed("200m"))),
        pods.pod("drifter", pods.container(requests={"cpu": "10m"}, limits={"cpu": "500m"})),
    )
    return module_namespace


@pytest.fixture(scope="module")
def monitor(cluster, workloads, default_agent, prometheus):
    return prometheus(netns=cluster.netns, jobs=[default_agent.scrape_job()])


def of(namespace, pod):
    return f'namespace="{namespace}", pod="{pod}"'


def test_the_agent_is_not_root_and_has_no_capability(default_agent):
    name = default_agent.pod()["metadata"]["name"]
    status = default_agent.namespace.kubectl("exec", name, "--", "cat", "/proc/self/status")
    fields = dict(line.split(None, 1) for line in status.splitlines() if len(line.split()) > 1)
    assert (fields["Uid:"].split()[1], int(fields["CapBnd:"], 16)) == ("19780", 0)


def test_a_spinning_container_is_throttled(monitor, workloads):
    (finding,) = monitor.wait_for(f'cgwatch_finding{{reason="CPUThrottled", {of(workloads, "spinner")}}}')
    assert (finding["metric"]["container"], finding["metric"]["resource"]) == ("app", "cpu")
    assert monitor.value(f"cgwatch_container_cpu_limit_cores{{{of(workloads, 'spinner')}}}") == 0.2


def test_a_limit_overwritten_by_hand_is_reported_until_it_is_put_back(cluster, monitor, workloads):
    limit_file = cluster.node.cgroup(workloads.get("pod", "drifter"), "app") + "/cpu.max"
    limit, findings = (
        f"{name}{{{of(workloads, 'drifter')}}}" for name in ("cgwatch_container_cpu_limit_cores", "cgwatch_finding")
    )
    monitor.wait_for(f"{limit} == 0.5")
    assert monitor.query(findings) == []

    cluster.node.write(limit_file, "30000 100000")
    (finding,) = monitor.wait_for(findings)
    assert (finding["metric"]["reason"], monitor.value(limit)) == ("LimitDrift", 0.3)

    cluster.node.write(limit_file, "50000 100000")
    monitor.wait_for(f"{limit} == 0.5 unless on (pod) {findings}")


def test_counters_agree_with_the_files_and_with_cadvisor(cluster, monitor, workloads):
    node, labels = cluster.node, of(workloads, "spinner")
    cgroup = node.cgroup(workloads.get("pod", "spinner"), "app")
    monitor.wait_for(f"cgwatch_container_cpu_throttled_periods_total{{{labels}}} > 20")

    def from_files():
        stat = {key: int(value) for key, value in map(str.split, node.read(f"{cgroup}/cpu.stat").splitlines())}
        return [
            stat["usage_usec"] / 1e6,
            stat["nr_periods"],
            stat["nr_throttled"],
            int(node.read(f"{cgroup}/memory.max")),
        ]

    def from_agent():
        names = ("cpu_usage_seconds_total", "cpu_periods_total", "cpu_throttled_periods_total", "memory_limit_bytes")
        return [monitor.value(f"cgwatch_container_{name}{{{labels}}}") for name in names]

    def from_cadvisor():
        text = cluster.kubectl("get", f"--raw=/api/v1/nodes/{node.name}/proxy/metrics/cadvisor")
        wanted = {"namespace": workloads.name, "pod": "spinner", "container": "app"}
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        values = {sample.name: sample.value for sample in samples if wanted.items() <= sample.labels.items()}
        names = (
            "cpu_usage_seconds_total",
            "cpu_cfs_periods_total",
            "cpu_cfs_throttled_periods_total",
            "spec_memory_limit_bytes",
        )
        return [values.get(f"container_{name}") for name in names]

    def agree():
        files = pytest.approx(from_files(), abs=1e-6)
        assert from_agent() == files
        assert from_cadvisor() == files
        return True

    # Frozen, the counters stand still, so readers that look at different times must agree exactly.
    node.write(f"{cgroup}/cgroup.freeze", "1")
    try:
        wait_for(agree, "the three to agree", pause_s=4)
    finally:
        node.write(f"{cgroup}/cgroup.freeze", "0")


def test_a_guaranteed_pod_is_followed_through_resizes_without_a_finding(default_agent, monitor, namespace):
    def follows(cores):
        monitor.wait_for(f"cgwatch_container_cpu_limit_cores{{{of(namespace, 'resized')}}} == {cores}")

    namespace.start(pods.pod("resized", pods.container(**guaranteed("700m"))))
    follows(0.7)
    namespace.resize("resized", **guaranteed("800m"))
    follows(0.8)
    applied = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "resized"}}
    applied["spec"] = {"containers": [{"name": "app", "resources": guaranteed("900m")}]}
    namespace.kubectl(
        "apply", "--server-side", "--force-conflicts", "--subresource=resize", "-f-", stdin=json.dumps(applied)
    )
    follows(0.9)
    namespace.wait_resized("resized")
    assert namespace.get("pod", "resized")["status"]["qosClass"] == "Guaranteed"

    # Longer than a difference must last to become a finding.
    monitor.wait_for(f"min_over_time(cgwatch_container_cpu_limit_cores{{{of(namespace, 'resized')}}}[10s]) == 0.9")
    assert monitor.query(f"max_over_time(cgwatch_finding{{{of(namespace, 'resized')}}}[1h])") == []
    # A finding of one tick would fall between scrapes, but not out of the log.
    lines = [json.loads(line) for line in default_agent.logs().splitlines()]
    opened = [line for line in lines if line["event"] == "finding opened"]
    assert [line for line in opened if line.get("namespace") == namespace.name] == []


def test_every_query_of_the_dashboard_gets_data(monitor, workloads):
    dashboard = json.loads(DASHBOARD.read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
    queries += [annotation["expr"] for annotation in dashboard["annotations"]["list"]]
    for variable in dashboard["templating"]["list"]:
        if listing := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
            # Only series that have the label.
            queries.append(f"{listing[1]} unless on ({listing[2]}) vector(1)")
    assert len(queries) > 20

    monitor.wait_for(f"cgwatch_container_cpu_limit_cores{{{of(workloads, 'spinner')}}}")
    workloads.resize("spinner", **guaranteed("150m", "80Mi"))
    chosen = {"node": ".+", "namespace": workloads.name, "pod": "spinner", "__rate_interval": "10m"}
    for query in queries:
        expression = Template(query).substitute(chosen)
        wait_for(
            lambda e=expression: [s for s in monitor.query(e) if s["value"][1] != "NaN"], expression, timeout_s=120
        )
