"""The TCP ports on which something listens in a container's network namespace."""

from contextlib import suppress
from ipaddress import ip_address
from itertools import islice

from msgspec import Struct

from cgwatch.model.collector import Collector, ProcFiles
from cgwatch.topics.shared.sockets.tables import endpoint_of

_LISTEN = b"0A"
_MOST_PORTS = 64
_TABLE_BYTES = 32 << 10  # the kernel lists the listeners first


class Listeners(Struct, frozen=True, omit_defaults=True):
    ports: tuple[int, ...] = ()  # those that the kubelet can reach
    loopback_ports: tuple[int, ...] = ()
    is_whole: bool = True  # false if there are more than were read


def read_listeners(files: ProcFiles) -> Listeners | None:
    """Return the listeners, or None if the container has no process left to read them through."""
    for pid in islice(files.pids(), 3):
        with suppress(FileNotFoundError, ProcessLookupError):
            tables = [files.read(f"{pid}/net/tcp", _TABLE_BYTES)]
            with suppress(FileNotFoundError):  # a kernel without IPv6
                tables.append(files.read(f"{pid}/net/tcp6", _TABLE_BYTES))
            return _parse(tables)
    return None


def _parse(tables: list[bytes]) -> Listeners:
    reachable: set[int] = set()
    loopback: set[int] = set()
    is_whole = True
    for table in tables:
        rows = [line.split() for line in table.split(b"\n")[1:-1]]
        is_whole = is_whole and (len(table) < _TABLE_BYTES or rows[-1][3] != _LISTEN)
        for each in (endpoint_of(row[1]) for row in rows if row[3] == _LISTEN):
            (loopback if ip_address(each.address).is_loopback else reachable).add(each.port)
    ports, loopback_ports = (tuple(sorted(each)[:_MOST_PORTS]) for each in (reachable, loopback - reachable))
    return Listeners(ports, loopback_ports, is_whole and len(reachable) <= _MOST_PORTS)


LISTENERS: Collector[Listeners | None] = Collector("listeners", "container", Listeners | None, read_listeners)
