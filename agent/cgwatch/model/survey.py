"""The slow look at a node: its configuration files, controllers and links."""

from msgspec import Struct


class KubeletPolicy(Struct, frozen=True, omit_defaults=True):
    """From the kubelet's configuration. None where that is unreadable, as it is with the default privilege."""

    cfs_quota: bool | None = None
    cfs_period_us: int | None = None
    cpu_manager_policy: str | None = None
    memory_manager_policy: str | None = None


class Survey(Struct, frozen=True, omit_defaults=True):
    kubelet_policy: KubeletPolicy = KubeletPolicy()
    koordlet_running: bool | None = None


class SurveyTrend:
    """What the engine keeps of earlier surveys."""
