"""Settings of the node checks."""

from ipaddress import ip_network
from typing import Annotated

from cgwatch.model.settings.base import TopicSection, doc


class NodeSettings(TopicSection, frozen=True):
    key = "node"

    required_links: Annotated[
        tuple[str, ...], doc("network links that must be up; of those that match a pattern such as eth*, one must")
    ] = ()
    required_routes: Annotated[
        tuple[str, ...], doc("networks that must have a route other than the default one, or `default` for that one")
    ] = ()
    leftover_cgroups: Annotated[int, doc("how many left-over cgroup directories make a leak")] = 20
    dying_cgroups: Annotated[int, doc("how many dying cgroups make a leak, if their number keeps growing")] = 10_000

    def __post_init__(self) -> None:
        if self.leftover_cgroups < 1:
            raise ValueError("leftover-cgroups must be at least 1")
        if self.dying_cgroups < 1:
            raise ValueError("dying-cgroups must be at least 1")
        for name in self.required_links:
            if not name or "/" in name or " " in name or not name.isprintable():
                raise ValueError(f"required-links: {name!r} cannot name a link")
        for route in self.required_routes:
            try:
                if route != "default":
                    ip_network(route)
            except ValueError:
                raise ValueError(f"required-routes: {route!r} is not `default` or a network like 10.0.0.0/8") from None
