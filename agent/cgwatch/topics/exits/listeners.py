"""The TCP ports on which something listens in a container's network namespace."""

from contextlib import suppress
from ipaddress import IPv6Address, ip_address
from itertools import islice

from msgspec import Struct

from cgwatch.model.collector import Collector, ProcFiles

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
        for address, _, port in (row[1].decode().partition(":") for row in rows if row[3] == _LISTEN):
            (loopback if _is_loopback(address) else reachable).add(int(port, 16))
    ports, loopback_ports = (tuple(sorted(each)[:_MOST_PORTS]) for each in (reachable, loopback - reachable))
    return Listeners(ports, loopback_ports, is_whole and len(reachable) <= _MOST_PORTS)


def _is_loopback(words_hex: str) -> bool:
    """The kernel prints an address as 32-bit words, which are little-endian on amd64 and arm64."""
    words = bytes.fromhex(words_hex)
    address = ip_address(b"".join(words[at : at + 4][::-1] for at in range(0, len(words), 4)))
    return ((isinstance(address, IPv6Address) and address.ipv4_mapped) or address).is_loopback


LISTENERS: Collector[Listeners | None] = Collector("listeners", "container", Listeners | None, read_listeners)
