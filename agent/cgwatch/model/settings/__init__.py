"""Everything that can be configured."""

from typing import Annotated, ClassVar, Literal

from cgwatch.model.finding import Reason
from cgwatch.model.selector import parse_selector
from cgwatch.model.settings.base import Duration, Section, doc
from cgwatch.model.settings.burst import BurstSettings
from cgwatch.model.settings.controller import ControllerSettings
from cgwatch.model.settings.history import HistorySettings
from cgwatch.model.settings.publishing import ConditionSettings, EventSettings
from cgwatch.model.settings.rescue import RescueSettings

MetricsLevel = Literal["findings", "standard", "full"]


class MuteRule(Section, frozen=True, omit_defaults=True):
    """Mutes the findings that match every field given."""

    refuses_empty_keys: ClassVar[bool] = True

    namespace: Annotated[str | None, doc("a namespace; `*` matches any run of characters")] = None
    selector: Annotated[str | None, doc("a label selector on the pod, as kubectl takes it")] = None
    reasons: tuple[Reason, ...] = ()  # `config.schema` narrows these to the topics' own

    def __post_init__(self) -> None:
        if not (self.namespace or self.selector or self.reasons):
            raise ValueError("a mute rule needs a namespace, a selector or reasons")
        parse_selector(self.selector or "")


class Settings(Section, frozen=True):
    """The settings that belong to no topic. `config.schema.AllSettings` adds a section for each topic."""

    root: Annotated[str, doc("the directory that holds the node's files, live or a plain copy")] = "/"
    live: Annotated[bool, doc("read ROOT again on each tick, though it is no cgroup filesystem")] = False
    cgroup_root: Annotated[str | None, doc("where cgroups are mounted, if not at ROOT/sys/fs/cgroup")] = None
    proc_root: Annotated[str | None, doc("where /proc is mounted, if not at ROOT/proc")] = None
    pods: Annotated[str | None, doc("the output of `kubectl get pods -o json|yaml`, in place of the API")] = None
    kubeconfig: Annotated[str | None, doc("credentials for the API, if not those of the pod we run in")] = None
    node_name: Annotated[str | None, doc("this node's name in the cluster")] = None
    interval_s: Annotated[Duration, doc("time between samples, from 100ms to 1m")] = Duration(1)
    calm_interval_s: Annotated[
        Duration, doc("the most time between the agent's samples of a calm pod on a full node, up to 10s")
    ] = Duration(10)
    listen: Annotated[str, doc("address of /metrics, /healthz and /readyz")] = ":19780"
    api_listen: Annotated[str, doc("address of the read-only JSON API; empty turns it off")] = "127.0.0.1:19781"
    tls_cert: Annotated[str | None, doc("serve the metrics port over TLS with this PEM certificate")] = None
    tls_key: Annotated[str | None, doc("the certificate's key, if it is in a file of its own")] = None
    metrics: Annotated[MetricsLevel, doc("how many series to export")] = "standard"
    log_level: Annotated[Literal["debug", "info", "warning", "error"], doc("the least that is logged")] = "info"
    mute: tuple[MuteRule, ...] = ()
    history: HistorySettings = HistorySettings()
    conditions: ConditionSettings = ConditionSettings()
    events: EventSettings = EventSettings()
    rescue: RescueSettings = RescueSettings()
    burst: BurstSettings = BurstSettings()
    controller: ControllerSettings = ControllerSettings()

    def __post_init__(self) -> None:
        if not 0.1 <= self.interval_s <= 60:
            raise ValueError("interval must be from 100ms to 1m")
        if self.calm_interval_s > 10:
            raise ValueError("calm-interval must be at most 10s")
        if self.tls_key and not self.tls_cert:
            raise ValueError("tls-key needs tls-cert")
