"""The rules on sockets, descriptors and locks, for the histories that real programs do not give on cue."""

import msgspec
import pytest

from cgwatch.app.peers import with_peer_names
from cgwatch.engine.step import Engine
from cgwatch.kube.kubectl import ForbiddenError
from cgwatch.model.frame import Collect, Collected
from cgwatch.model.settings import Settings
from cgwatch.topics.blocked.collect import BLOCKED, Blocked, LockWait
from cgwatch.topics.catalog import CHECKS
from cgwatch.topics.conntrack import TABLE, Table
from cgwatch.topics.shared.descriptors import DESCRIPTORS, Descriptors
from cgwatch.topics.shared.sockets.counters import NODE_COUNTERS, POD_COUNTERS, Counts, SocketReading
from cgwatch.topics.shared.sockets.tables import POD_TABLES, Crowd, Endpoint, SilentPeer, Tables, UdpPort
from tools.support.pods import container, pod
from tools.support.scenario import Scenario

DATABASE = Endpoint("10.96.0.7", 5432)
STEP_S = 5


class Network(Scenario):
    """Answers each request for a pod's tables with `tables`."""

    def __init__(self, *pods):
        super().__init__()
        self.tables, self.table_reads, self._counts = Tables(queues={8080: 17}), 0, {}
        self.collect(NODE_COUNTERS, SocketReading(Counts()))
        for each in pods or [pod("web")]:
            name = self.add(each)["metadata"]["name"]
            self._counts[name] = Counts()
            self.collect(POD_COUNTERS, SocketReading(Counts(), is_sending=True), name, None)
        self.tick()

    def collect(self, collector, value, name=None, container="app", error=None):
        now_s, where = self.frame.monotonic_s, name and self.cgroup_id(name, container)
        raw = msgspec.Raw(msgspec.json.encode(value))
        self.frame.collected.append(Collected(collector.name, where, now_s, raw, error, now_s - STEP_S))

    def next_frame(self):
        for want in (each for each in self.wants if isinstance(each, Collect) and each.name == POD_TABLES.name):
            raw, self.table_reads = msgspec.Raw(msgspec.json.encode(self.tables)), self.table_reads + 1
            self.frame.collected.append(Collected(want.name, want.cgroup_id, self.frame.monotonic_s, raw))
        return self.frame

    def run(self, seconds, names=("web",), throttled=None, socket_count=0, **rise):
        """The pods' counters rise by this much in each step, while one container of each is throttled."""
        for _ in range(seconds // STEP_S):
            for second in range(STEP_S):
                for name in names if throttled else ():
                    stall = {"throttled_us": 800_000, "throttled_local_us": 800_000, "cpu_pressure_full_us": 800_000}
                    self.count(name, throttled, cpu_usage_us=200_000, nr_periods=10, nr_throttled=10, **stall)
                for name in names if second == STEP_S - 1 else ():
                    self.rise(name, socket_count, **rise)
                self.tick()

    def rise(self, name, socket_count=0, **rise):
        before = self._counts[name]
        after = self._counts[name] = Counts(*map(sum, zip(before, Counts(**rise), strict=True)))
        self.collect(POD_COUNTERS, SocketReading(after, before, socket_count, True), name, None)

    def found(self, reason):
        return [
            (str(each.subject), each.cause, each.severity) for each in self.report.findings if each.reason == reason
        ]

    def ever_warned(self):
        return {each.finding.reason for each in self.changes if each.finding.severity != "info"}


def with_proxy(declares_port):
    result = pod("web", container(cpu=(200, 200)), container("proxy", (200, 200)))
    result["spec"]["containers"][0]["ports"] = [{"containerPort": 8080}] * declares_port
    return result


def test_a_healthy_pod_never_has_its_tables_read():
    network = Network()
    network.run(120, sent=10_000, resent=20, accepted=500, socket_count=5000)

    assert (network.table_reads, network.changes) == (0, [])


def test_one_burst_of_overflows_is_only_info_and_passes():
    network = Network()
    network.run(10, overflows=200, accepted=100)
    network.tick(30)
    assert network.found("AcceptQueueOverflow") == [("default/web/app", "workers-or-backlog", "info")]

    network.tick(30)
    assert (network.report.findings, network.ever_warned()) == ((), set())


@pytest.mark.parametrize(
    ("declares_port", "blamed"),
    [(True, ("default/web/app", "workers-or-backlog")), (False, ("default/web/proxy", "cpu-limit"))],
)
def test_a_throttled_sidecar_is_not_blamed_for_a_port_that_another_container_declares(declares_port, blamed):
    network = Network(with_proxy(declares_port))
    network.run(40, throttled="proxy", overflows=20, accepted=100)

    assert network.found("AcceptQueueOverflow") == [(*blamed, "warning")]


def test_the_cure_is_that_of_the_stall_and_the_cause_outlasts_it():
    network = Network(with_proxy(declares_port=True))
    network.run(40, throttled="app", overflows=200, accepted=100)
    fixes = {each.reason: each.fix for each in network.report.findings}
    assert fixes["AcceptQueueOverflow"] == fixes["CPUThrottled"]

    network.tick(35)
    assert network.found("AcceptQueueOverflow") == [("default/web/app", "cpu-limit", "critical")]


def test_counters_that_cannot_be_read_close_nothing_and_are_said_to_be_unread():
    network = Network()
    network.run(30, overflows=200)
    network.collect(POD_COUNTERS, None, "web", None, error="Permission denied")
    report = network.tick(120)

    assert [each.unconfirmed for each in report.findings] == ["socket counters cannot be read: Permission denied"]
    assert "sockets" in {each.check for each in report.skipped}


def test_a_late_client_goes_on_as_the_agent_does():
    network = Network()
    network.run(30, overflows=200)
    late = Engine(Settings(), CHECKS)
    late.step(msgspec.json.decode(msgspec.json.encode(network.engine.snapshot()), type=type(network.frame)))
    seen = len(network.frames)
    network.run(20, overflows=100)

    assert [late.step(frame)[0] for frame in network.frames[seen:]][-1].findings == network.report.findings != ()


@pytest.mark.parametrize(("port", "severity"), [(53, "critical"), (45000, "info")])
def test_a_client_need_not_read_its_replies(port, severity):
    network = Network()
    network.tables = Tables(udp=(UdpPort(port, 900, False),))
    network.run(30, dropped_datagrams=100)

    assert network.found("DatagramsDropped") == [("default/web/app", "workers-or-buffer", severity)]


@pytest.mark.parametrize(("outage_s", "warned"), [(20, set()), (60, {"PeerNotAnswering"})])
def test_retries_while_a_peer_restarts_are_no_finding(outage_s, warned):
    network = Network()
    network.tables = Tables(silences=(SilentPeer(DATABASE, 3, 0, 2, 0),), silent_count=1)
    network.run(outage_s, resent_syns=6, resent=6, timeouts=6, dialled=3)
    network.tables = Tables()
    network.tick(60)

    assert ({each.finding.reason for each in network.changes}, network.report.findings) == (warned, ())


@pytest.mark.parametrize("is_silent", [True, False])
def test_a_look_of_any_length_gives_no_all_clear_for_a_peer_that_was_silent_throughout(is_silent):
    network = Network()
    network.tables = Tables(silences=(SilentPeer(DATABASE, 3, 0, 2, 0),) * is_silent)
    for _ in range(8):
        network.run(10, resent_syns=6 * is_silent, resent=6 * is_silent, timeouts=6 * is_silent, dialled=3)
        doubted = {reason for each in network.report.doubts for reason in each.reasons}
        assert doubted ^ network.ever_warned() == ({"PeerNotAnswering"} if is_silent else set())


@pytest.mark.parametrize(("overflows", "warned"), [(50, {"AcceptQueueOverflow"}), (0, {"PeerNotAnswering"})])
def test_the_pods_own_port_is_a_silent_peer_unless_its_queue_explains_that(overflows, warned):
    network = Network()
    network.tables = Tables(silences=(SilentPeer(Endpoint("127.0.0.1", 8080), 3, 0, 2, 0, True),), silent_count=1)
    network.run(60, overflows=overflows, resent_syns=6, resent=6, timeouts=6, dialled=3)

    assert network.ever_warned() == warned


@pytest.mark.parametrize("cycle_s", [5, 6, 10, 11, 12, 15, 30])
def test_a_client_that_pauses_between_attempts_is_seen_whatever_its_rhythm(cycle_s):
    for phase_s in range(cycle_s):
        network = Network()
        for second in range(150):
            age_s = (second + phase_s) % cycle_s
            is_trying = age_s < 0.8 * cycle_s
            network.tables = Tables(silences=(SilentPeer(DATABASE, 1, 0, age_s, 0),) * is_trying)
            if second % STEP_S == 0:
                network.rise("web", resent_syns=3, resent=3, timeouts=3, dialled=int(age_s < STEP_S))
            network.tick()

        assert network.ever_warned() == {"PeerNotAnswering"}, phase_s


class Cluster:
    def __init__(self, services):
        self.services = services

    def items(self, kind, *_):
        if self.services is None:
            raise ForbiddenError("kubectl: forbidden", "Forbidden")
        return self.services if kind == "services" else []


@pytest.mark.parametrize("may_list", [True, False])
def test_the_caller_names_a_service_if_it_may(may_list):
    network = Network()
    network.tables = Tables(silences=(SilentPeer(DATABASE, 3, 0, 2, 0),), silent_count=1)
    network.run(60, resent_syns=6, resent=6, timeouts=6, dialled=3)
    service = {"metadata": {"namespace": "shop", "name": "db"}, "spec": {"clusterIPs": [DATABASE.address]}}

    (finding,) = with_peer_names(Cluster([service] if may_list else None), network.report.findings)

    assert (f"{DATABASE} (Service shop/db)" in finding.message) == may_list


@pytest.mark.parametrize(
    ("highest_port", "reused", "found"), [(60999, 0, ["critical"]), (60999, 400, []), (65535, 0, ["warning"])]
)
def test_ports_that_are_reused_or_beyond_the_usual_range_count_as_room(highest_port, reused, found):
    network = Network()
    network.tables = Tables(crowd=Crowd(DATABASE, 28000, 28000, 0, 32768, highest_port), is_sample=True)
    network.run(120, socket_count=28000, dialled=2000, reused_ports=reused)

    assert [severity for *_, severity in network.found("PortsExhausted")] == found
    assert network.table_reads <= 5


def test_a_node_full_of_overflows_reads_about_one_table_a_second():
    names = [f"web-{n}" for n in range(40)]
    network = Network(*map(pod, names))
    network.run(120, names, overflows=100)

    assert len(network.found("AcceptQueueOverflow")) == 40
    assert network.table_reads <= 40 + 120


@pytest.mark.parametrize(("losing", "warned"), [(3, {"node"}), (2, {"default/a/app", "default/b/app"})])
def test_loss_in_most_pods_is_the_nodes(losing, warned):
    network = Network(*map(pod, "abcd"))
    network.run(40, "abcd"[:losing], sent=1000, resent=100)

    assert {subject for subject, _, severity in network.found("PacketLoss") if severity != "info"} == warned


def test_segments_that_were_only_late_are_not_lost():
    network = Network()
    network.run(60, sent=1000, resent=100, resent_needlessly=95)

    assert network.changes == []


def test_the_conntrack_table_warns_before_it_drops_and_names_the_largest_pod():
    network = Network(pod("web"), pod("proxy"))
    network.run(5, ["proxy"], socket_count=9000)
    network.collect(TABLE, Table(9300, 10_000, 77, 0))
    network.tick(15)
    assert network.found("ConntrackFull") == [("node", "nearly-full", "warning")]

    network.collect(TABLE, Table(10_000, 10_000, 99, 0))
    (finding,) = network.tick(6).findings
    assert (finding.severity, finding.evidence["dropped"]) == ("critical", 22)
    assert finding.evidence["most_sockets"] == {"default/proxy": 9000}


@pytest.mark.parametrize(
    ("count_at", "warned"),
    [
        (lambda s: 820 + s // 60, {"DescriptorsExhausted"}),
        (lambda s: 520 + s // 60, set()),
        (lambda s: 600 + s % 40 * 8, set()),
    ],
    ids=["slow leak near the limit", "slow leak far from it", "sawtooth"],
)
def test_a_slow_leak_of_descriptors_is_told_from_a_sawtooth(count_at, warned):
    network = Network()
    for second in range(0, 1200, 10):
        network.collect(DESCRIPTORS, Descriptors(7, "api", count_at(second), 1024, 4096), "web")
        network.tick(2, STEP_S)

    assert network.ever_warned() == warned


@pytest.mark.parametrize(("is_ready", "severity"), [(True, "info"), (False, "warning")])
def test_a_ready_standby_may_wait_for_its_replicas_lock(is_ready, severity):
    owner = {"ownerReferences": [{"kind": "StatefulSet", "name": "db", "controller": True}]}
    network = Network(pod("db-0", **owner), pod("db-1", container(ready=is_ready), **owner))
    path = network.engine.node.tracks[network.cgroup_id("db-0")].cgroup.path
    wait = LockWait(1, network.frame.monotonic_s, "db", "fe:00:12", 41, "db", f"/../..{path}", False)
    network.collect(BLOCKED, Blocked(lock=wait), "db-1")
    (finding,) = (each for each in network.tick(40).findings if each.reason == "FileLockWait")

    assert (finding.severity, finding.evidence["holder"]) == (severity, "default/db-0/app")


def test_a_recording_from_before_these_topics_gives_no_all_clear_on_them(cgwatch, tmp_path):
    old = Scenario()
    old.add(pod("web"))
    old.tick(20)
    path = old.save(tmp_path / "old.cgw")

    assert "sockets" not in cgwatch("check", "--from", path).out
    assert cgwatch("check", "--from", path, "--only", "AcceptQueueOverflow").status == 2
