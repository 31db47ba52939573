"""Rates from the node's own readings: how busy its disks are, and what the units outside Kubernetes use."""

from collections.abc import Iterator
from typing import NamedTuple

from cgwatch.model.host import NodeUsage
from cgwatch.model.sample import Sample
from cgwatch.model.view import NodeView

_READING_AGE_S = 4.0  # a reading is repeated in the frames until the next


class DiskLoad(NamedTuple):
    name: str
    busy_share: float
    bytes_per_s: float
    operations_per_s: float
    latency_s: float


def latest_usage(node: NodeView) -> NodeUsage | None:
    return node.loads[-1][1].usage if node.loads else None


def readings_since(node: NodeView, start_s: float) -> list[NodeUsage]:
    """Oldest first, each once."""
    usages = (load.usage for _, load in node.loads)
    return list({each.at_s: each for each in usages if each and each.at_s >= start_s - _READING_AGE_S}.values())


def disk_loads(node: NodeView, start_s: float) -> dict[str, DiskLoad]:
    """By MAJOR:MINOR. Empty until there are two readings."""
    readings = readings_since(node, start_s)
    if len(readings) < 2:
        return {}
    first, last = readings[0], readings[-1]
    span_s, loads = last.at_s - first.at_s, {}
    for device, new in last.disks.items():
        old = first.disks.get(device)
        if old is not None and (operations := new.operations - old.operations) >= 0:
            loads[device] = DiskLoad(
                name=new.name,
                busy_share=min(1.0, (new.busy_s - old.busy_s) / span_s),
                bytes_per_s=(new.moved_bytes - old.moved_bytes) / span_s,
                operations_per_s=operations / span_s,
                latency_s=(new.waited_s - old.waited_s) / max(1, operations),
            )
    return loads


def unit_changes(node: NodeView, start_s: float) -> Iterator[tuple[str, Sample, Sample, float]]:
    """For each unit that was read twice: its path, its first and last sample, and the seconds between them."""
    readings = readings_since(node, start_s)
    for path, after in readings[-1].units.items() if readings else ():
        first = next(each for each in readings if path in each.units)
        if first is not readings[-1]:
            yield path, first.units[path], after, readings[-1].at_s - first.at_s


def innermost_unit_changes(node: NodeView, start_s: float) -> list[tuple[str, Sample, Sample, float]]:
    """The same by the unit's name, without the slices whose use is that of the units listed below them."""
    changes = list(unit_changes(node, start_s))
    slices = {path.rpartition("/")[0] for path, *_ in changes}
    return [(change[0].rpartition("/")[2], *change[1:]) for change in changes if change[0] not in slices]
