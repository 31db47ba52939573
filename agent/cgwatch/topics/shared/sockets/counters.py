"""Reads the counters of a network namespace. The result changes only when something fails, so health wakes nothing."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from cgwatch.model.collector import Collector, ProcFiles
from cgwatch.topics.shared.processes import coarse, of_any_process

NODE_PID = 1
_EVERY_S = 20.0
_HURRY_S = 15.0
_NOTABLE_RESENT_SHARE = 0.01
_SENDING_SEGMENTS_PER_S = 10.0


class Counts(NamedTuple):
    """The kernel's counters since the namespace was made, or their increase. The first five count failures."""

    overflows: int = 0  # connection attempts that met a full accept queue
    dropped_datagrams: int = 0  # at a full receive buffer
    resent_syns: int = 0
    timeouts: int = 0
    resent: int = 0  # segments, SYNs included
    resent_needlessly: int = 0  # the peer said that it had them already
    sent: int = 0
    accepted: int = 0
    dialled: int = 0
    reused_ports: int = 0  # taken over from a socket in TIME_WAIT
    read_datagrams: int = 0

    def since(self, before: "Counts") -> "Counts":
        return Counts(*(max(0, after - earlier) for after, earlier in zip(self, before, strict=True)))

    @property
    def is_notable(self) -> bool:
        """Whether this increase could be part of a fault. A few resent segments are not."""
        return any(self[:4]) or self.resent > _NOTABLE_RESENT_SHARE * self.sent


class SocketReading(Struct, frozen=True, omit_defaults=True):
    """One namespace's counters, as of the last run at which a failure was counted or ports were reused."""

    counts: Counts
    before: Counts | None = None  # at the run before that one
    socket_count: int = 0  # of TCP, with those in TIME_WAIT; coarse
    is_sending: bool = False


@dataclass(slots=True)
class _Memory:
    pid: int
    namespace: int
    at_s: float = 0.0
    segments: tuple[int, ...] = ()
    extended: tuple[int, ...] = ()
    ipv6: tuple[int, ...] = (0, 0)
    counts: Counts | None = None
    reading: SocketReading | None = None


@lru_cache(maxsize=16)
def _columns(header: bytes, names: tuple[bytes, ...]) -> tuple[int, ...]:
    titles = header.split()
    return tuple(titles.index(name) for name in names)


def _pick(text: bytes, section: bytes, names: tuple[bytes, ...]) -> tuple[int, ...]:
    """Return these columns of a section, which is a line of names and then a line of values."""
    header, line, _ = text[text.index(section) :].split(b"\n", 2)
    values = line.split()
    return tuple([int(values[at]) for at in _columns(header, names)])


def _after(text: bytes, label: bytes) -> int:
    return int(text.partition(label)[2].split(None, 1)[0])


def socket_counts(files: ProcFiles, pid: int) -> tuple[int, bool]:
    """Return the number of TCP sockets in the namespace of this process, and whether it has a UDP socket on IPv6."""
    usage = files.read(f"{pid}/net/sockstat")
    count = _after(usage, b"TCP: inuse") + _after(usage, b" tw ")
    try:
        usage = files.read(f"{pid}/net/sockstat6")
    except FileNotFoundError:  # IPv6 is off
        return count, False
    return count + _after(usage, b"TCP6: inuse"), _after(usage, b"UDP6: inuse") > 0


def _counts(files: ProcFiles, memory: _Memory, has_udp6: bool) -> Counts:
    snmp = files.read(f"{memory.pid}/net/snmp")
    segments = _pick(snmp, b"Tcp:", (b"InSegs", b"OutSegs", b"RetransSegs", b"PassiveOpens", b"ActiveOpens"))
    if segments != memory.segments:  # netstat costs three times as much, and moves only with these
        netstat = files.read(f"{memory.pid}/net/netstat")
        needless = b"TCPDSACKRecvSegs" if b"TCPDSACKRecvSegs" in netstat else b"TCPDSACKRecv"  # from Linux 5.9
        names = (b"ListenOverflows", b"TCPSynRetrans", b"TCPTimeouts", needless, b"TWRecycled")
        memory.extended, memory.segments = _pick(netstat, b"TcpExt:", names), segments
    if has_udp6 or memory.counts is None:
        try:
            snmp6 = files.read(f"{memory.pid}/net/snmp6")
            memory.ipv6 = _after(snmp6, b"Udp6RcvbufErrors"), _after(snmp6, b"Udp6InDatagrams")
        except FileNotFoundError:
            if has_udp6:
                raise
    (_, sent, resent, accepted, dialled), (overflows, syns, timeouts, needless_count, reused) = (
        segments,
        memory.extended,
    )
    dropped, read = _pick(snmp, b"Udp:", (b"RcvbufErrors", b"InDatagrams"))
    dropped, read = dropped + memory.ipv6[0], read + memory.ipv6[1]
    return Counts(overflows, dropped, syns, timeouts, resent, needless_count, sent, accepted, dialled, reused, read)


def _node_namespace(files: ProcFiles) -> int:
    return files.inode(f"{NODE_PID}/net/snmp")


def _read(files: ProcFiles, pid: int) -> SocketReading | None:
    """Return None for a pod that shares the node's namespace."""
    memory: _Memory | None = files.remembered
    if memory is None or memory.pid != pid:
        namespace = files.inode(f"{pid}/net/snmp")
        memory = files.remembered = memory if memory and memory.namespace == namespace else _Memory(pid, namespace)
        memory.pid = pid
    if pid != NODE_PID and memory.namespace == files.once(_node_namespace):
        return None
    socket_count, has_udp6 = socket_counts(files, pid)
    counts, before, last = _counts(files, memory, has_udp6), memory.counts, memory.reading
    if before is None or last is None:
        memory.reading = SocketReading(counts, None, socket_count)
    else:
        least_sent = _SENDING_SEGMENTS_PER_S * (files.now_s - memory.at_s) * (0.5 if last.is_sending else 1)
        has_news = counts[:5] != before[:5] or counts.reused_ports != before.reused_ports
        if has_news and counts.since(before).is_notable:
            files.hurry_until_s = files.now_s + _HURRY_S
        pair = (counts, before) if has_news else (last.counts, last.before)
        memory.reading = SocketReading(
            *pair, coarse(socket_count, last.socket_count), counts.sent - before.sent > least_sent
        )
    memory.counts, memory.at_s = counts, files.now_s
    return memory.reading


POD_COUNTERS: Collector[SocketReading | None] = Collector(
    "pod-sockets", "pod", SocketReading | None, lambda files: of_any_process(files, _read), _EVERY_S
)
NODE_COUNTERS: Collector[SocketReading | None] = Collector(
    "node-sockets", "node", SocketReading | None, lambda files: _read(files, NODE_PID), _EVERY_S
)
