"""Settings of stalls and their causes."""

from cgwatch.model.settings.base import Section


class CpuSettings(Section, frozen=True):
    pass
