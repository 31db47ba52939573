"""When a whole node goes without burst. Pure."""

from collections.abc import Sequence

from cgwatch.model.host import HostLoad
from cgwatch.model.settings.burst import BurstSettings
from cgwatch.model.view import NodeView

_WINDOW_S = 10.0
_CALM_FRACTION = 5 / 6  # of the level that withdraws: 75% for the default of 90%
_BLIND_AFTER_S = 60.0  # rides out a restart of the API server


class Pause:
    """Decides when the node goes without burst. It must see every tick, to time how long a state has lasted."""

    def __init__(self) -> None:
        self._contended = False
        self._calm_since_s: float | None = None
        self._stale_since_s: float | None = None

    def why(self, node: NodeView, settings: BurstSettings) -> str | None:
        """Return the reason to grant no burst now, or None."""
        self._follow_load(node, settings)
        if node.pod_feed.state != "stale":
            self._stale_since_s = None
        elif self._stale_since_s is None:
            self._stale_since_s = node.now_s

        if node.survey is not None and node.survey.koordlet_running:
            return "koordlet runs on this node, and sets burst itself"
        if self._stale_since_s is not None and node.now_s - self._stale_since_s >= _BLIND_AFTER_S:
            return "the API server is out of reach, so a resize would go unseen"
        return "the node's CPUs are contended" if self._contended else None

    def _follow_load(self, node: NodeView, settings: BurstSettings) -> None:
        busy = busy_percent(node.loads)
        if settings.busy_percent == 100:
            self._contended = False
        elif busy is not None and busy > settings.busy_percent:
            self._contended, self._calm_since_s = True, None
        elif busy is None or busy > settings.busy_percent * _CALM_FRACTION:
            self._calm_since_s = None
        elif self._contended:
            if self._calm_since_s is None:
                self._calm_since_s = node.now_s
            self._contended = node.now_s - self._calm_since_s < settings.restore_after_s


def busy_percent(loads: Sequence[tuple[float, HostLoad]]) -> float | None:
    """How much of the last ten seconds the CPUs were not idle; None until that much has been seen.

    CPU pressure would not do: it counts the time that containers wait for their own quota, on an idle node too.
    """
    if not loads:
        return None
    end_s, end = loads[-1]
    start = next((load for at_s, load in reversed(loads) if end_s - at_s >= _WINDOW_S), None)
    if start is None:
        return None
    busy_s = end.busy_s - start.busy_s + end.steal_s - start.steal_s
    idle_s = max(0.0, end.idle_s - start.idle_s)  # iowait, which is part of it, can run backwards
    return 100 * busy_s / (busy_s + idle_s) if busy_s >= 0 and busy_s + idle_s > 0 else None
