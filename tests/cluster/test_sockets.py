"""Each wait on sockets, descriptors and threads, in real pods under the default chart."""

import json
import sys
from contextlib import ExitStack, contextmanager

import pytest

from tools.bench.causes import programs
from tools.bench.sockets.development import ASKS_FOR_GZIP, GZIP
from tools.bench.sockets.stage import ACTORS, REASONS, nginx
from tools.lab import pods
from tools.lab.host import wait_for

pytestmark = pytest.mark.slow

HOME = "/run/sockets-test"
ACT = "python3 -S /shared/actors.py"
ROOT_USER = "echo root:x:0:0::/: >/etc/passwd; echo root:x:0: >/etc/group; "
LIBRARIES = programs.ENVIRONMENT["LD_LIBRARY_PATH"]


def pod(name, script, limit=None, port=None, container=None, **spec):
    paths = {"shared": HOME, "programs": programs.ON_THE_NODE}
    script = f"export DIR=/tmp PATH=$PATH:/programs/usr/sbin LD_LIBRARY_PATH={LIBRARIES}\n{script}"
    app = pods.container(
        command=("sh", "-c", script),
        requests={"cpu": "10m"},
        limits={"cpu": limit} if limit else {},
        ports=[{"containerPort": port}] if port else [],
        volumeMounts=[{"name": each, "mountPath": f"/{each}"} for each in paths],
        **container or {},
    )
    return pods.pod(name, app, volumes=[{"name": k, "hostPath": {"path": v}} for k, v in paths.items()], **spec)


@contextmanager
def on_the_node(node, script, undo):
    try:
        node.sh(script)
        yield
    finally:
        node.run(undo, check=False)


def firewall(node, *rules):
    add, remove = ("; ".join(f"iptables {verb} {rule}" for rule in rules) for verb in ("-I", "-D"))
    return on_the_node(node, f"set -e; {add}", remove)


@pytest.fixture(scope="module")
def node(cluster):
    programs.install(cluster.node)
    with on_the_node(cluster.node, f"mkdir -p {HOME}", f"rm -r {HOME}"):
        cluster.node.write(f"{HOME}/actors.py", ACTORS.read_text())
        yield cluster.node


def alarms(release, namespace):
    """By the pod's name, or None for the node, and REASON/CAUSE."""
    return {
        (each["pod"], f"{each['reason']}/{each['cause']}"): each
        for each in release.api("/api/v1/report")["findings"]
        if each["reason"] in REASONS and each["severity"] != "info" and each["namespace"] in (None, namespace.name)
    }


def wait_alarms(release, namespace, wanted):
    def found():
        now = alarms(release, namespace)
        print(*(f"{key}: {each['message']}" for key, each in now.items()), "", sep="\n")
        assert now.keys() >= wanted, wanted - now.keys()
        return now

    return wait_for(found, "the findings", 400, 15)


def plugin(cluster, release, *arguments):
    code = "import sys; from cgwatch.cli.main import plugin_main; sys.exit(plugin_main())"
    flags = ("--kubeconfig", cluster.kubeconfig, "--agent-namespace", release.namespace.name)
    return cluster.run(sys.executable, "-c", code, *arguments, *flags, check=False).stdout


def address_of(namespace, name):
    return wait_for(lambda: namespace.get("pod", name)["status"].get("podIP"), f"the address of {name}", 300)


def test_each_kind_in_a_pod_and_the_cure_of_nginx(cluster, node, namespace, default_agent):
    page = "head -c 32000 /dev/urandom | od -An -tx1 >/tmp/index.html; " + ROOT_USER
    servers = (
        pod("web", page + nginx(f"listen 8080 backlog=8; {GZIP}"), "40m", 8080),
        pod("store", f"flock /shared/lock sleep 9999 & exec {ACT} sink 6379"),
        pod("files", "ulimit -Sn 16; exec python3 -m http.server 8000 2>/dev/null", port=8000),
        pod(
            "uploads",
            f"exec {ACT} dead_mount /tmp/store ls /tmp/store/x",
            container={"securityContext": {"privileged": True}},
        ),
    )
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "db"}, "spec": {"ports": [{"port": 5432}]}}
    namespace.apply(*servers, service)
    web, store, files = (address_of(namespace, name) for name in ("web", "store", "files"))
    db = namespace.get("service", "db")["spec"]["clusterIP"]
    narrow = {"sysctls": [{"name": "net.ipv4.ip_local_port_range", "value": "40000 40199"}]}
    idlers = f"for n in $(seq 40); do sleep 9999 | nc {files} 8000 & done; {ACT} get {files} 8000 1 1"
    namespace.apply(
        pod("visitor", f'exec {ACT} get {web} 8080 1 0.2 2 "{ASKS_FOR_GZIP}"'),
        pod("idlers", f"sleep 20; {idlers}"),
        pod("dialler", f"flock /shared/lock true & exec {ACT} dial {store} 6379 3 0.5", securityContext=narrow),
        pod("client", f"while :; do nc -w 20 {db} 5432; done"),
        pod("streamer", f"until {ACT} stream {store} 6379 2; do :; done"),
    )
    namespace.wait_ready("streamer")
    pid = node.read(f"{node.cgroup(namespace.get('pod', 'streamer'), 'app')}/cgroup.procs").split()[0]
    node.sh(f"nsenter -t {pid} -n tc qdisc add dev eth0 root netem loss 15%")

    with firewall(node, f"FORWARD -d {db} -j DROP"):
        found = wait_alarms(
            default_agent,
            namespace,
            {
                ("web", "AcceptQueueOverflow/cpu-limit"),
                ("files", "DescriptorsExhausted/at-limit"),
                ("files", "AcceptQueueOverflow/descriptor-limit"),
                ("dialler", "PortsExhausted/time-wait"),
                ("dialler", "FileLockWait/held"),
                ("client", "PeerNotAnswering/no-connection"),
                ("streamer", "PacketLoss/pod"),
                ("uploads", "ThreadsStuck/remote-mount"),
            },
        )
        told = plugin(cluster, default_agent, "check", "-n", namespace.name, "client", "-o", "json")
    assert found["dialler", "PortsExhausted/time-wait"]["evidence"]["peer_name"] == f"pod {namespace}/store"
    assert found["dialler", "FileLockWait/held"]["evidence"]["holder"] == f"{namespace}/store/app"
    (of_the_node,) = json.loads(told)["nodes"]
    assert f"Service {namespace}/db" in [each["evidence"].get("peer_name") for each in of_the_node["findings"]]
    assert "store" not in {name for name, _ in found}
    namespace.kubectl("delete", "pod", "files", "idlers", "dialler", "client", "streamer", "uploads", "--wait=false")

    def follow_advice():
        if (finding := alarms(default_agent, namespace).get(("web", "AcceptQueueOverflow/cpu-limit"))) is None:
            return not any(name == "web" for name, _ in alarms(default_agent, namespace))
        print(finding["message"], finding["fix"]["text"], namespace.kubectl("logs", "visitor", "--tail=1"))
        for edit in (finding["fix"]["action"] or {}).get("edits", ()):
            namespace.resize("web", limits={"cpu": edit["value"]})
        return False

    wait_for(follow_advice, "the overflows to stop", 400, 10)
    print(namespace.kubectl("logs", "visitor", "--tail=12"))
    assert namespace.kubectl("logs", "visitor", "--tail=1").endswith(" 0 failed\n")


def test_a_throttled_dns_server(node, namespace, default_agent):
    dnsmasq = "exec dnsmasq -d -u root -g root -R -h -C /dev/null -A /shop/10.0.0.1"
    namespace.start(pod("dns", ROOT_USER + dnsmasq, "100m", 53))
    namespace.apply(pod("resolver", f"exec {ACT} query {address_of(namespace, 'dns')} 53 60 0.3"))
    namespace.resize("dns", limits={"cpu": "10m"})
    wanted = ("dns", "DatagramsDropped/cpu-limit")

    assert wait_alarms(default_agent, namespace, {wanted})[wanted]["evidence"]["port"] == 53


@pytest.mark.reconfigures
def test_the_nodes_own_faults_blame_no_pod_and_move_no_taint(cluster, node, namespace, default_agent):
    """Only UDP is tracked, so that the full table spares the kubelet's connections."""
    bridge, limit = "10.244.0.1", "/proc/sys/net/netfilter/nf_conntrack_max"
    senders = [pod(f"sender-{n}", f"until {ACT} stream {bridge} 6379 {n}; do :; done") for n in (2, 3, 12)]
    on_host = f"{ACT} sink 6379 & {ACT} serve 8099 1 0 9 & exec {ACT} get 127.0.0.1 8099 1 0.3"
    namespace.start(pod("on-the-host", on_host, hostNetwork=True), *senders)
    taints = cluster.get("node", node.name)["spec"].get("taints")

    with ExitStack() as stack:
        stack.enter_context(
            firewall(node, "INPUT -p tcp --dport 6379 -m statistic --mode nth --every 5 --packet 0 -j DROP")
        )
        wanted = {(None, "PacketLoss/node"), (None, "AcceptQueueOverflow/None")}
        assert wait_alarms(default_agent, namespace, wanted).keys() == wanted
        untracked = (f"{chain} -t raw ! -p udp -j CT --notrack" for chain in ("PREROUTING", "OUTPUT"))
        stack.enter_context(firewall(node, *untracked, "OUTPUT -p udp -m conntrack --ctstate NEW -j ACCEPT"))
        stack.enter_context(on_the_node(node, f"echo 128 >{limit}", f"echo {node.read(limit)} >{limit}"))
        stack.enter_context(node.spawn(f"until python3 -S {HOME}/actors.py query 127.0.0.1 9 1 0.05; do :; done"))
        full = wait_alarms(default_agent, namespace, {(None, "ConntrackFull/dropping")})[None, "ConntrackFull/dropping"]

        assert next(iter(full["evidence"]["most_sockets"])) == f"{namespace}/sender-12"
        assert cluster.get("node", node.name)["spec"].get("taints") == taints
