"""The state of the required links and routes, over netlink."""

import errno
import os
import socket
from collections.abc import Iterator
from fnmatch import fnmatchcase
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any

from cgwatch.kernel.layout import Layout
from cgwatch.model.survey import LinkState, Network
from cgwatch.topics.node.settings import NodeSettings

_IFF_UP, _IFF_RUNNING = 0x1, 0x40
_RTN_UNICAST = 1
_RTNH_F_DEAD = 0x1
_LOCAL_TABLE = 255
# Links, then addresses and routes of both families: IPv4 routes go without a word when their address does.
_CHANGES = 0x1 | 0x10 | 0x40 | 0x100 | 0x400


class NetworkReader:
    """Decoding a dump is slow, so it asks only after the kernel has announced a change."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._announcements: socket.socket | None = None
        self._last: tuple[NodeSettings, Network] | None = None

    def read(self, settings: NodeSettings, kubelet_pid: int | None) -> Network | None:
        if not (settings.required_links or settings.required_routes):
            return None
        if not self._layout.live:
            return Network(error="a copy of a node holds no links or routes")
        if kubelet_pid is not None and self._is_elsewhere(kubelet_pid):
            return Network(error="cgwatch is not in the node's network namespace; the chart needs links.enabled")
        from pyroute2 import NetlinkError

        try:
            if self._changed() or self._last is None or self._last[0] != settings:
                self._last = (settings, _ask(settings))
        except (OSError, NetlinkError) as error:
            self._last = None
            return Network(error=f"netlink failed: {error}")
        return self._last[1]

    def _is_elsewhere(self, pid: int) -> bool:
        """Each network namespace has files of its own in /proc, and these take no privilege, unlike ns/net."""
        try:
            return os.stat(f"{self._layout.proc}/{pid}/net/dev").st_ino != os.stat("/proc/self/net/dev").st_ino
        except OSError:
            return False

    def _changed(self) -> bool:
        if self._announcements is None:
            self._announcements = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
            self._announcements.bind((0, _CHANGES))
        changed = False
        while True:
            try:
                self._announcements.recv(1, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return changed
            except OSError as error:
                if error.errno != errno.ENOBUFS:  # that only means more changes than fitted
                    raise
            changed = True


def _ask(settings: NodeSettings) -> Network:
    from pyroute2 import IPRoute

    with IPRoute(groups=0) as netlink:
        links = {pattern: _best_state(netlink, pattern) for pattern in settings.required_links}
        routed = set(_destinations(netlink)) if settings.required_routes else set()
    return Network(links, {wanted: _is_routed(wanted, routed) for wanted in settings.required_routes})


def _best_state(netlink: Any, pattern: str) -> LinkState:
    from pyroute2 import NetlinkError

    best: LinkState = "missing"
    for index in (index for index, name in socket.if_nameindex() if fnmatchcase(name, pattern)):
        try:
            (link,) = netlink.link("get", index=index)
        except NetlinkError as error:
            if error.code == errno.ENODEV:
                continue
            raise
        # A bridge has no carrier while it has no ports, as on a drained node.
        idle_bridge = link.get(("linkinfo", "kind")) == "bridge"
        if link["flags"] & _IFF_UP and (link["flags"] & _IFF_RUNNING or idle_bridge):
            return "up"
        best = "no-carrier" if link["flags"] & _IFF_UP else "down"
    return best


def _destinations(netlink: Any) -> Iterator[IPv4Network | IPv6Network]:
    for family, anywhere in ((socket.AF_INET, "0.0.0.0"), (socket.AF_INET6, "::")):
        for route in netlink.route("dump", family=family):
            usable = route["type"] == _RTN_UNICAST and not route["flags"] & _RTNH_F_DEAD
            if usable and route["family"] == family and route["table"] != _LOCAL_TABLE:
                yield ip_network((route.get("dst") or anywhere, route["dst_len"]), strict=False)


def _is_routed(wanted: str, routed: set[IPv4Network | IPv6Network]) -> bool:
    if wanted == "default":
        return any(each.prefixlen == 0 for each in routed)
    network = ip_network(wanted)
    wider = (network.supernet(new_prefix=length) for length in range(1, network.prefixlen))
    return network in routed or any(each in routed for each in wider)
