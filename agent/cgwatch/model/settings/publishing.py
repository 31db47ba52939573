"""Settings of what the agent writes to the cluster."""

from typing import Annotated

from cgwatch.model.settings.base import Section, doc


class ConditionSettings(Section, frozen=True):
    enabled: Annotated[bool, doc("write the node's faults as conditions on its Node object")] = False


class EventSettings(Section, frozen=True):
    enabled: Annotated[bool, doc("write Kubernetes Events")] = False
    resize_success: Annotated[bool, doc("also write an Event for each resize that landed")] = False
