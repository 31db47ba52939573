"""Tells the cluster what the agent found, as node conditions and Events."""

from cgwatch.cluster.client import Api
from cgwatch.model.report import Report
from cgwatch.model.settings import Settings


class Publisher:
    """Made only when conditions or Events are enabled. Writes on a thread of its own."""

    def __init__(self, api: Api, settings: Settings) -> None:
        self._api = api

    def offer(self, report: Report) -> None:
        """Called by the loop each tick; never blocks."""

    def close(self) -> None:
        """Returns within half a second."""
