"""The slow look at a node."""

from collections.abc import Sequence

from cgwatch.kernel.layout import Layout
from cgwatch.model.cgroup import Cgroup
from cgwatch.model.settings import Settings
from cgwatch.model.survey import Survey

SURVEY_INTERVAL_S = 10.0


class Surveyor:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def survey(self, cgroups: Sequence[Cgroup], settings: Settings) -> Survey:
        """Called for the first frame, then every SURVEY_INTERVAL_S on a worker thread."""
        return Survey()
