"""Is the node's table of tracked connections nearly full, or dropping packets? No node condition follows from it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec import Struct

from cgwatch.model.collector import Collector, ProcFiles
from cgwatch.model.diagnosis import Diagnosis
from cgwatch.model.finding import NODE, Finding, FindingKey, Fix, Undecided
from cgwatch.model.frame import Frame
from cgwatch.model.series import Family
from cgwatch.model.text import counted, format_share
from cgwatch.model.view import ContainerView, NodeView, PodView, State
from cgwatch.topics.base import CheckOutcome, Claim, NodeCheck, Topic
from cgwatch.topics.shared.sockets.counters import NODE_PID
from cgwatch.topics.shared.sockets.judging import of_the_node
from cgwatch.topics.shared.sockets.namespace import SocketTrail

_KEY: FindingKey = ("ConntrackFull", "conntrack", NODE)
_WARNING_SHARE = 0.9
_CLOSING_SHARE = 0.85
_DROP_WINDOW_S = 60.0
_MOST_NAMED = 3


class Table(Struct, frozen=True):
    entries: int
    limit: int
    drops: int  # packets, since the boot
    evictions: int  # entries without a reply yet, which were removed to make room


def _read(files: ProcFiles) -> Table | None:
    """Return None if the node tracks no connections. The limit is the same in every namespace; the rest is not."""
    try:
        limit = int(files.read("sys/net/netfilter/nf_conntrack_max"))
    except FileNotFoundError:
        return None
    try:
        header, *cpus = (line.split() for line in files.read(f"{NODE_PID}/net/stat/nf_conntrack", 1 << 18).splitlines())
    except FileNotFoundError:
        raise FileNotFoundError("this kernel was built without CONFIG_NF_CONNTRACK_PROCFS") from None
    drops, clashes, evictions = (
        sum(int(cpu[header.index(name)], 16) for cpu in cpus) for name in (b"drop", b"insert_failed", b"early_drop")
    )
    # A clash of two new entries counts as a drop too, and has nothing to do with the table's size.
    return Table(int(cpus[0][0], 16), limit, max(0, drops - clashes), evictions) if limit else None


TABLE: Collector[Table | None] = Collector("conntrack", "node", Table | None, _read, every_s=5.0)


@dataclass(slots=True)
class ConntrackTrail(State):
    table: Table | None = None
    losses: list[tuple[float, int]] = field(default_factory=list)  # times, and how many drops and evictions


def _advance(node: NodeView, frame: Frame) -> None:
    if any(each.name == TABLE.name for each in frame.collected):
        trail = ConntrackTrail.of(node)
        before, table = trail.table, TABLE.latest(node)
        trail.table, trail.losses = table, [each for each in trail.losses if each[0] > node.now_s - _DROP_WINDOW_S]
        if before and table and (lost := table.drops + table.evictions - before.drops - before.evictions) > 0:
            is_for_room = 2 * max(table.entries, before.entries) >= table.limit or table.evictions > before.evictions
            trail.losses += [(node.now_s, lost)] * is_for_room


def _check(node: NodeView) -> Iterator[CheckOutcome]:
    if why := TABLE.error(node):
        yield Undecided((_KEY[0],), f"the conntrack table cannot be read: {why}")
    trail = ConntrackTrail.of(node)
    if (table := trail.table) is None:
        return
    share, lost = table.entries / table.limit, sum(n for at_s, n in trail.losses if at_s > node.now_s - _DROP_WINDOW_S)
    if not lost and share < (_CLOSING_SHARE if _KEY in node.open else _WARNING_SHARE):
        return
    readings = ((SocketTrail.of(pod).reading, str(pod.subject)) for pod in node.pods.values())
    counts = sorted(((each.socket_count, name) for each, name in readings if each and each.socket_count), reverse=True)
    holders = {name: count for count, name in counts[:_MOST_NAMED]}
    message = f"The node's conntrack table holds {table.entries} of {table.limit} entries ({format_share(share)})."
    if lost:
        message += f" For lack of room it dropped {counted(lost, 'new connection')} in the last minute."
    if holders:
        message += f" The pods with the most TCP sockets: {', '.join(f'{k} ({n})' for k, n in holders.items())}."
    finding = Finding(
        reason=_KEY[0],
        resource=_KEY[1],
        cause="dropping" if lost else "nearly-full",
        severity="critical" if lost else "warning",
        message=message,
        evidence={"entries": table.entries, "limit_entries": table.limit, "dropped": lost, "most_sockets": holders},
        fix=Fix(
            f"Raise the node's sysctl net.netfilter.nf_conntrack_max to {2 * table.limit}; kube-proxy sets it from "
            "conntrack.maxPerCore. If one pod makes most of the connections, have it reuse them."
        ),
    )
    yield Claim(finding, open_after_s=0.0 if lost else 5.0)


def _is_dropping(_pod: PodView, container: ContainerView, node: NodeView) -> bool:
    return _KEY in node.open and node.open[_KEY].cause == "dropping" and container.track is not None


def _diagnose(pod: PodView, container: ContainerView, node: NodeView) -> Diagnosis:
    if _is_dropping(pod, container, node):
        return of_the_node("conntrack", container, node.open[_KEY].message)
    return Diagnosis(resource="conntrack", subject=container.subject, message="The node's table drops nothing now.")


def _totals(node: NodeView) -> dict[str, float]:
    if (table := ConntrackTrail.of(node).table) is None:
        return {}
    drops = table.drops + table.evictions
    return {"conntrack_entries": table.entries, "conntrack_limit": table.limit, "conntrack_drops": drops}


TOPIC = Topic(
    name="conntrack",
    states=(ConntrackTrail,),
    collectors=(TABLE,),
    advance_node=_advance,
    node_totals=_totals,
    checks=(NodeCheck("conntrack", (_KEY[0],), _check),),
    diagnose=_diagnose,
    is_active=_is_dropping,
    is_rare=True,
    only_explains=True,
    node_series=(
        Family("conntrack_entries", "Tracked connections.", lambda row: row.totals.get("conntrack_entries")),
        Family("conntrack_max_entries", "nf_conntrack_max.", lambda row: row.totals.get("conntrack_limit")),
        Family(
            "conntrack_drops_total",
            "Packets that conntrack dropped, and entries that it evicted.",
            lambda row: row.totals.get("conntrack_drops"),
        ),
    ),
)
