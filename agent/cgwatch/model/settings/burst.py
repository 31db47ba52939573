"""Settings of the burst writer."""

from cgwatch.model.settings.base import Section


class BurstSettings(Section, frozen=True):
    pass
