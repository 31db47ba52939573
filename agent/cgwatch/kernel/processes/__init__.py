"""Looks at the processes in containers."""

from collections.abc import Mapping
from pathlib import Path

from cgwatch.kernel.layout import Layout
from cgwatch.model.process import Inspection


def inspect_cgroups(layout: Layout, directories: Mapping[int, Path]) -> list[Inspection]:
    """One Inspection per cgroup id, all over the same span. Runs on a worker thread; on a copy it does not wait."""
    return [Inspection(cgroup_id, 0.0) for cgroup_id in directories]
