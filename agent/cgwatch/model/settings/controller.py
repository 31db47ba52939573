"""Settings of the controller."""

from cgwatch.model.settings.base import Section


class ControllerSettings(Section, frozen=True):
    pass
