"""The reservations: the one record by which all controllers, past and present, count tainted nodes."""

from msgspec import Struct

HOUR_S = 3600.0


class Reservation(Struct, frozen=True, gc=False):
    uid: str
    pool: str
    causes: tuple[str, ...]  # the rules that must find the node sound again


class TaintLedger(Struct, frozen=True, kw_only=True):
    nodes: dict[str, Reservation] = {}
    tainted_wall_s: tuple[int, ...] = ()  # when each node was reserved, whatever became of it
    keys: tuple[str, ...] = ()  # so that a taint is still known as ours when its rule, or the whole chart, is gone
    startup_keys: tuple[str, ...] = ()
    serial: int = 0  # the API server ignores a write that changes nothing, and each of ours must count

    def recent(self, wall_s: float) -> tuple[int, ...]:
        """Return the times of the last hour's reservations, including those from a leader whose clock was ahead."""
        return tuple(each for each in self.tainted_wall_s if abs(wall_s - each) < HOUR_S)

    def reservation(self, name: str, uid: str) -> Reservation | None:
        """Return this node's reservation. That of an earlier node with the same name does not count."""
        found = self.nodes.get(name)
        return found if found and found.uid == uid else None
