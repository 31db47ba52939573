"""Settings of the controller."""

import re
from typing import Annotated, Final, Literal

from cgwatch.model.conditions import CONDITION_TYPES, STALE_AFTER_S, TAINTING_TYPES
from cgwatch.model.settings.base import Duration, Section, doc

Effect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
NodeLimit = int | str  # a count, or a percentage such as "10%"

STARTING_KEY: Final = "cgwatch/starting"
UNHEALTHY_KEY: Final = "cgwatch/unhealthy"
DAEMON_SET_KEY: Final = "cgwatch/daemonset-missing"

_POOL_LABELS = (
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "kops.k8s.io/instancegroup",
)
_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_DOMAIN = rf"(?=[^/]{{1,253}}(?:/|$)){_LABEL}(?:\.{_LABEL})*"
_KEY = rf"(?:{_DOMAIN}/)?[A-Za-z0-9](?:[A-Za-z0-9_.-]{{0,61}}[A-Za-z0-9])?"
# The controller lifts any taint that has one of its keys, so it must never be given one of these.
_FOREIGN_PREFIXES = (
    "node.kubernetes.io/",
    "node-role.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "karpenter.sh/",
    "CriticalAddonsOnly",
    "ToBeDeletedByClusterAutoscaler",
)


def check_taint_key(key: str) -> None:
    if not re.fullmatch(_KEY, key):
        raise ValueError(f"{key!r} is not a taint key such as example.com/broken")
    if key.startswith(_FOREIGN_PREFIXES):
        raise ValueError(f"the taint {key} belongs to Kubernetes or an autoscaler; choose a key of your own")


def check_namespace(namespace: str | None) -> None:
    if namespace is not None and not re.fullmatch(_LABEL, namespace):
        raise ValueError(f"{namespace!r} is not the name of a namespace")


def _check_limit(name: str, limit: NodeLimit | None) -> None:
    if limit is not None and not re.fullmatch(r"[1-9][0-9]{0,8}|(?:[1-9][0-9]?|100)%", str(limit)):
        raise ValueError(f"{name} must be a count from 1, or a percentage from 1% to 100%, not {limit!r}")


def nodes_allowed(limit: NodeLimit, among: int) -> int:
    """Return how many of `among` nodes the limit allows. A percentage is rounded down, but never to zero."""
    text = str(limit)
    return max(1, among * int(text[:-1]) // 100) if text.endswith("%") else int(text)


class ConditionRule(Section, frozen=True):
    condition: Annotated[str, doc("the type of a node condition, ours or anyone's")]
    broken_when: Annotated[bool, doc("the status that means broken")] = True
    key: Annotated[str, doc("the taint's key")] = UNHEALTHY_KEY
    effect: Annotated[Effect, doc("the taint's effect")] = "NoSchedule"
    taint_after_s: Annotated[Duration | None, doc("in place of the controller's taint-after")] = None
    stale_after_s: Annotated[Duration | None, doc("in place of the controller's stale-after")] = None

    def __post_init__(self) -> None:
        check_taint_key(self.key)
        if not self.condition:
            raise ValueError("a rule needs the type of a condition")
        healthy = True if self.condition == "Ready" else False if self.condition in CONDITION_TYPES else None
        if self.broken_when == healthy:
            raise ValueError(f"{self.condition} is {healthy} on a healthy node: set broken-when to {not healthy}")


class DaemonSetRule(Section, frozen=True):
    name: Annotated[str, doc("the DaemonSet's name")]
    namespace: Annotated[str | None, doc("its namespace, if not the controller's")] = None
    key: Annotated[str, doc("the taint's key")] = DAEMON_SET_KEY
    effect: Annotated[Effect, doc("the taint's effect")] = "NoSchedule"
    report_only: Annotated[bool, doc("report the nodes that lack it, and taint none")] = False

    def __post_init__(self) -> None:
        check_taint_key(self.key)
        check_namespace(self.namespace)
        if not re.fullmatch(_DOMAIN, self.name):
            raise ValueError(f"{self.name!r} is not the name of a DaemonSet; its namespace has a key of its own")


class StartupSettings(Section, frozen=True):
    enabled: Annotated[bool, doc("lift the taint that new nodes register with, once they are fit")] = False
    key: Annotated[str, doc("that taint's key")] = STARTING_KEY
    max_wait_s: Annotated[Duration, doc("lift it anyway, with an alert, from a node of this age")] = Duration(600)

    def __post_init__(self) -> None:
        check_taint_key(self.key)


class ControllerSettings(Section, frozen=True):
    namespace: Annotated[
        str | None, doc("where the Lease and the reservations are kept; else our pod's namespace, else cgwatch")
    ] = None
    dry_run: Annotated[bool, doc("say what would be done, and change no node")] = True
    paused: Annotated[bool, doc("add no taints; lifting them goes on")] = False
    rules: Annotated[tuple[ConditionRule, ...], doc("the conditions that taint a node")] = tuple(
        ConditionRule(kind) for kind in TAINTING_TYPES
    )
    daemon_sets: Annotated[tuple[DaemonSetRule, ...], doc("the DaemonSets that a node must run")] = ()
    taint_after_s: Annotated[Duration, doc("how long a fault must last before its taint")] = Duration(120)
    release_after_s: Annotated[Duration, doc("how long health must last before a taint is lifted")] = Duration(120)
    stale_after_s: Annotated[Duration, doc("a condition with an older heartbeat moves nothing; 0 for no limit")] = (
        Duration(STALE_AFTER_S)
    )
    grace_s: Annotated[Duration, doc("the time a DaemonSet gets on a new node or in a rollout")] = Duration(300)
    max_tainted: Annotated[NodeLimit, doc("the most nodes tainted at once: a count or a percentage")] = "10%"
    max_tainted_per_pool: Annotated[NodeLimit | None, doc("the same for each pool, if not max-tainted")] = None
    max_per_hour: Annotated[NodeLimit, doc("the most nodes newly tainted in an hour, deleted ones included")] = "10%"
    pool_labels: Annotated[tuple[str, ...], doc("labels that name a node's pool; the first it has counts")] = (
        _POOL_LABELS
    )
    taint_last_node: Annotated[bool, doc("allow a taint on a pool's last schedulable node")] = False
    lease_duration_s: Annotated[Duration, doc("how long a silent leader keeps the lead")] = Duration(15)
    startup: StartupSettings = StartupSettings()

    def __post_init__(self) -> None:
        check_namespace(self.namespace)
        _check_limit("max-tainted", self.max_tainted)
        _check_limit("max-tainted-per-pool", self.max_tainted_per_pool)
        _check_limit("max-per-hour", self.max_per_hour)
        if not 2 <= self.lease_duration_s <= 600:
            raise ValueError("lease-duration must be from 2s to 10m")
        if self.startup.enabled and self.dry_run:
            raise ValueError("a dry run would never lift start-up taints: turn dry-run off, with paused to add none")
        if self.startup.key in self.fault_keys:
            raise ValueError(f"{self.startup.key} is the start-up taint; a rule needs another key")

    @property
    def fault_keys(self) -> frozenset[str]:
        return frozenset(rule.key for rule in self.rules) | {
            rule.key for rule in self.daemon_sets if not rule.report_only
        }
