"""Sums up the socket tables of a network namespace. That takes milliseconds, so it is done on demand."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import IPv6Address, ip_address
from itertools import takewhile

from msgspec import Struct

from cgwatch.model.collector import Collector, ProcFiles
from cgwatch.topics.shared.processes import of_any_process
from cgwatch.topics.shared.sockets.counters import NODE_PID, socket_counts

_MOST_BYTES = 192 << 10  # of each table, which is about 1,200 sockets. They come in the order of a hash, as a sample
_MOST_KEPT = 16
_ESTABLISHED, _SYN_SENT, _TIME_WAIT, _CLOSE_WAIT, _LISTEN = b"01", b"02", b"06", b"08", b"0A"
_STUCK_RETRIES = 3


class Endpoint(Struct, frozen=True, array_like=True, order=True):
    address: str
    port: int

    def __str__(self) -> str:
        return f"[{self.address}]:{self.port}" if ":" in self.address else f"{self.address}:{self.port}"


class SilentPeer(Struct, frozen=True, array_like=True):
    """A destination for which some sockets of the namespace wait."""

    peer: Endpoint
    connecting: int
    stuck: int  # connected, and resending the same data again and again
    retries: int  # the most of any of these
    working: int  # its other sockets, also those that were closed in the last minute
    is_own: bool = False  # it is a listener of the same namespace


class Crowd(Struct, frozen=True, array_like=True):
    """The destination with the most sockets from one local address. Each takes a port."""

    peer: Endpoint
    count: int
    time_wait: int
    close_wait: int
    lowest_port: int
    highest_port: int


class UdpPort(Struct, frozen=True, array_like=True):
    port: int
    drops: int  # since its sockets were opened
    is_connected: bool


class Tables(Struct, frozen=True, omit_defaults=True):
    queues: dict[int, int] = {}  # the longest accept queue of each listening port
    udp: tuple[UdpPort, ...] = ()  # those that have dropped something
    silences: tuple[SilentPeer, ...] = ()
    silent_count: int = 0  # of destinations, of which only some are kept
    crowd: Crowd | None = None
    is_sample: bool = False  # there were too many sockets to read, so the crowd's counts are estimates


@dataclass(slots=True)
class _Sockets:
    """The sockets from one local address to one destination."""

    states: Counter[bytes]
    ports: list[bytes]
    stuck: int = 0
    retries: int = 0


def endpoint_of(text: bytes) -> Endpoint:
    """The kernel prints an address as 32-bit words in the machine's order, which is little-endian wherever we run."""
    digits, _, port = text.decode().partition(":")
    packed = bytes.fromhex(digits)
    address = ip_address(b"".join(packed[at : at + 4][::-1] for at in range(0, len(packed), 4)))
    mapped = address.ipv4_mapped if isinstance(address, IPv6Address) else None
    return Endpoint(str(mapped or address), int(port, 16))


def _lines(files: ProcFiles, pid: int, name: str) -> tuple[list[bytes], bool]:
    """Return a table's whole lines without its heading, and whether it was cut."""
    try:
        text = files.read(f"{pid}/net/{name}", _MOST_BYTES)
    except FileNotFoundError:
        if name.endswith("6"):  # IPv6 is off
            return [], False
        raise
    return text.split(b"\n")[1:-1], len(text) == _MOST_BYTES


def _is_listener(line: bytes) -> bool:
    return line.split(None, 4)[3] == _LISTEN


def _outgoing(lines: list[bytes], queues: dict[int, int]) -> dict[tuple[bytes, bytes], _Sockets]:
    """Return a table's sockets by source address and destination, without those on a listening port."""
    groups: defaultdict[tuple[bytes, bytes], _Sockets] = defaultdict(lambda: _Sockets(Counter(), []))
    for line in lines:
        _, local, remote, state, _, _, retried, _ = line.split(None, 7)
        if int(local[-4:], 16) not in queues:
            group, retries = groups[local[:-5], remote], int(retried, 16)
            group.states[state] += 1
            group.ports.append(local[-4:])
            if state == _SYN_SENT or (state == _ESTABLISHED and retries >= _STUCK_RETRIES):
                group.stuck += state == _ESTABLISHED
                group.retries = max(group.retries, retries)
    return groups


def _silences(groups: dict[tuple[bytes, bytes], _Sockets], queues: dict[int, int]) -> Iterator[SilentPeer]:
    for (source, remote), each in groups.items():
        if (connecting := each.states[_SYN_SENT]) or each.stuck:
            peer = endpoint_of(remote)
            is_own = peer.port in queues and (remote[:-5] == source or ip_address(peer.address).is_loopback)
            working = len(each.ports) - connecting - each.stuck
            yield SilentPeer(peer, connecting, each.stuck, each.retries, working, is_own)


def _crowd(groups: dict[tuple[bytes, bytes], _Sockets], scale: float) -> Crowd:
    (_, remote), most = max(groups.items(), key=lambda item: len(item[1].ports))
    counts = (round(scale * n) for n in (len(most.ports), most.states[_TIME_WAIT], most.states[_CLOSE_WAIT]))
    count, time_wait, close_wait = counts
    return Crowd(endpoint_of(remote), count, time_wait, close_wait, int(min(most.ports), 16), int(max(most.ports), 16))


def _udp_ports(lines: list[bytes]) -> tuple[UdpPort, ...]:
    drops, connected = Counter[int](), {}
    for fields in (line.split() for line in lines if not line.rstrip().endswith(b" 0")):
        port = int(fields[1][-4:], 16)
        drops[port] += int(fields[-1])
        connected[port] = fields[3] == _ESTABLISHED
    return tuple(UdpPort(port, count, connected[port]) for port, count in drops.most_common(_MOST_KEPT))


def _read(files: ProcFiles, pid: int) -> Tables:
    total, tables = socket_counts(files, pid)[0], [_lines(files, pid, name) for name in ("tcp", "tcp6")]
    whole, sampled = (sum(len(lines) for lines, is_cut in tables if is_cut == wanted) for wanted in (False, True))
    queues: dict[int, int] = {}
    for line in (line for lines, _ in tables for line in takewhile(_is_listener, lines)):  # they come first
        fields = line.split(None, 5)
        port = int(fields[1][-4:], 16)
        queues[port] = max(queues.get(port, 0), int(fields[4][9:], 16))
    silences, crowds = list[SilentPeer](), []
    for lines, is_cut in tables:
        if groups := _outgoing(lines, queues):
            silences += _silences(groups, queues)
            crowds.append(_crowd(groups, max(1.0, (total - whole) / sampled) if is_cut else 1.0))
    silences.sort(key=lambda each: (-each.connecting - each.stuck, each.peer))
    return Tables(
        queues=dict(sorted(queues.items(), key=lambda item: (-item[1], item[0]))[:_MOST_KEPT]),
        udp=_udp_ports([line for name in ("udp", "udp6") for line in _lines(files, pid, name)[0]]),
        silences=tuple(silences[:_MOST_KEPT]),
        silent_count=len(silences),
        crowd=max(crowds, key=lambda each: each.count, default=None),
        is_sample=sampled > 0,
    )


POD_TABLES: Collector[Tables | None] = Collector(
    "pod-socket-tables", "pod", Tables | None, lambda files: of_any_process(files, _read)
)
NODE_TABLES: Collector[Tables | None] = Collector(
    "node-socket-tables", "node", Tables | None, lambda files: _read(files, NODE_PID)
)
