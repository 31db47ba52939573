"""Days of the agents' usage, as the rules see them."""

from cgwatch.api.rightsize import Values
from cgwatch.app.rightsize_rows import SizingOptions, rows_of
from cgwatch.history.windows import NodeHistory, grid_for_agents, history_of
from cgwatch.model.finding import Subject
from cgwatch.model.long_history import DAY_S
from cgwatch.model.past import Past, PastContainer, PastPod, Usage
from cgwatch.model.pod import Container, Pod, Resources, Workload
from cgwatch.recommend.policy import MIB
from cgwatch.recommend.workloads import Choice, Workloads

UNTIL_S = 3 * DAY_S + 130  # so that steps straddle the windows
GRID = grid_for_agents(130, UNTIL_S)
SPEC = Resources(1000, 2000, 256 * MIB, 384 * MIB)


def pod(name, node):
    return Pod(name, "shop", name, (Container("app", spec=SPEC),), node, workload=Workload("Deployment", "web"))


def usage_of(at_s, oom_kills, **counters):
    positions = {name: index for index, name in enumerate(counters)}
    return Usage(at_s, at_s + 300, 300, oom_kills, None, tuple(counters.values()), positions)


def node(pod, start_s=0, end_s=UNTIL_S, kills_at=(), mebibytes=lambda _: 220):
    """Answers as an agent does: with every step that touches the span."""
    steps = [
        usage_of(
            at_s,
            int(at_s in kills_at),
            cpu_used_s=60,
            cpu_stalled_s=0,
            cpu_throttled_s=0,
            cpu_throttled_periods_s=0,
            memory_peak_bytes=mebibytes(at_s) * MIB,
            memory_floor_bytes=mebibytes(at_s) * MIB,
            cpu_limit_millicores=2000,
            memory_limit_bytes=384 * MIB,
            cpu_request_millicores=1000,
            memory_request_bytes=256 * MIB,
        )
        for at_s in range(start_s, end_s, 300)
    ]

    def fetch(query):
        since_s, until_s = query.since_wall_s, query.until_wall_s
        assert until_s - since_s <= DAY_S
        usage = [each for each in steps if each.end_wall_s >= since_s and each.start_wall_s < until_s]
        return Past(
            node=pod.node_name,
            since_wall_s=since_s,
            until_wall_s=until_s,
            pods=[PastPod(pod, start_s, end_s, end_s < UNTIL_S)] if usage else [],
            containers=[PastContainer(Subject("shop", pod.name, "app"), "", usage)],
        )

    return NodeHistory(GRID, "shop", fetch)


def row(pods, nodes, silent=()):
    (only,) = rows_of(history_of(GRID, Workloads(pods, Choice()), nodes, silent), SizingOptions())
    return only


def test_a_kill_of_an_earlier_pod_on_another_node_counts_once():
    old, new = pod("web-old", "a"), pod("web-new", "b")
    found = row([new], {"a": node(old, end_s=2 * DAY_S, kills_at=[DAY_S]), "b": node(new, 2 * DAY_S)})
    assert found.use.oom_kills == 1
    assert found.needed == Values(cpu_request_cores=0.21, memory_limit_bytes=576 * MIB)


def test_growth_up_to_each_kill_is_a_leak():
    web, run_s = pod("web-1", "a"), 5 * 3600
    history = node(web, kills_at=range(run_s - 300, UNTIL_S, run_s), mebibytes=lambda at_s: 80 + at_s % run_s // 60)
    assert "leak of 60Mi an hour" in row([web], {"a": history}).reason


def test_a_replica_on_a_silent_node_stops_the_advice():
    one, other = pod("web-1", "a"), pod("web-2", "b")
    found = row([one, other], {"a": node(one)}, silent=["b"])
    assert (found.advised, found.judged, found.reason) == (Values(), False, "no history from node b")
