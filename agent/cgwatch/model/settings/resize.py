"""Settings of the checks that compare pods with the kernel."""

from cgwatch.model.settings.base import Section


class ResizeSettings(Section, frozen=True):
    pass
