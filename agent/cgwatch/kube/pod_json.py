"""The API's Pod, as JSON, into ours. Only the fields named here are ever decoded, so no environment is."""

import re
import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Literal

import msgspec

from cgwatch.kube.wire import ApiStruct, Owner
from cgwatch.model.pod import (
    Container,
    LastResize,
    MemoryVolume,
    NotReady,
    Pod,
    Probe,
    ResizeCondition,
    ResizeState,
    Resources,
    Termination,
    Workload,
)
from cgwatch.model.quantity import OutOfRangeError, to_bytes, to_millicores

# How much of a pod is kept. Whoever may create a pod chooses its size, and the API server allows megabytes.
MAX_CONTAINERS = 200
MAX_MEMORY_VOLUMES = 32
MAX_PORTS = 32
MAX_TEXT_CHARACTERS = 1024
LABEL_BYTES = 8 << 10
ANNOTATION_BYTES = 16 << 10
_ENTRY_BYTES = 64  # charged for each label or annotation beside its text, so that many tiny ones count too
_KEPT_ANNOTATIONS = re.compile(
    r"cgwatch/.*|vpa(ObservedContainers|Updates|InPlaceUpdated)|(koordinator\.sh|alibabacloud\.com)/cpuBurst"
    r"|cpu-(quota|shared|load-balancing)\.crio\.io.*|io\.kubernetes\.cri\.untrusted-workload|(?i:vpaCpuStartupBoost)/.*"
    r"|kubernetes\.io/limit-ranger"
)
_Amounts = dict[str, str | int | float] | None


class _Resources(ApiStruct, frozen=True):
    requests: _Amounts = None
    limits: _Amounts = None


class _ResizePolicy(ApiStruct, frozen=True):
    resource_name: str = ""
    restart_policy: str = ""


class _Handler(ApiStruct, frozen=True):
    port: int | str | None = None
    host: str = ""


class _Port(ApiStruct, frozen=True):
    name: str = ""
    container_port: int | None = None


class _Probe(ApiStruct, frozen=True):
    http_get: _Handler | None = None
    tcp_socket: _Handler | None = None
    grpc: _Handler | None = None
    initial_delay_seconds: int = 0
    termination_grace_period_seconds: int | None = None
    timeout_seconds: int = 1
    period_seconds: int = 10
    failure_threshold: int = 3


class _EmptyDir(ApiStruct, frozen=True):
    medium: str = ""
    size_limit: str | int | float | None = None


class _Volume(ApiStruct, frozen=True):
    name: str = ""
    empty_dir: _EmptyDir | None = None


class _Container(ApiStruct, frozen=True):
    name: str
    image: str = ""
    resources: _Resources | None = None
    resize_policy: list[_ResizePolicy] | None = None
    restart_policy: str | None = None
    liveness_probe: _Probe | None = None
    startup_probe: _Probe | None = None
    readiness_probe: _Probe | None = None
    ports: list[_Port] | None = None


class _Phase(ApiStruct, frozen=True):
    reason: str | None = None
    message: str | None = None
    exit_code: int | None = None
    container_id: str | None = msgspec.field(default=None, name="containerID")
    started_at: datetime | None = None
    finished_at: datetime | None = None


class _State(ApiStruct, frozen=True):
    waiting: _Phase | None = None
    running: _Phase | None = None
    terminated: _Phase | None = None


class _ContainerStatus(ApiStruct, frozen=True):
    name: str
    container_id: str | None = msgspec.field(default=None, name="containerID")
    state: _State = _State()
    last_state: _State = _State()
    started: bool | None = None
    ready: bool = False
    restart_count: int = 0
    allocated_resources: _Amounts = None
    resources: _Resources | None = None


class _Condition(ApiStruct, frozen=True):
    type: str
    status: str | bool = ""  # YAML reads an unquoted True as a boolean
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None
    observed_generation: int | None = None


class _Manager(ApiStruct, frozen=True):
    manager: str = ""
    subresource: str = ""
    time: datetime | None = None


class _Metadata(ApiStruct, frozen=True):
    name: str
    uid: str
    namespace: str = "default"
    resource_version: str | int = ""
    generation: int | None = None
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: list[Owner] | None = None
    managed_fields: list[_Manager] | None = None


class _Sysctl(ApiStruct, frozen=True):
    name: str = ""
    value: str | int = ""


class _SecurityContext(ApiStruct, frozen=True):
    sysctls: list[_Sysctl] | None = None


class _Address(ApiStruct, frozen=True):
    ip: str = ""


class _Spec(ApiStruct, frozen=True):
    containers: list[_Container]
    init_containers: list[_Container] | None = None
    ephemeral_containers: list[_Container] | None = None
    node_name: str | None = None
    restart_policy: str = "Always"
    termination_grace_period_seconds: int | None = None
    host_network: bool = False
    runtime_class_name: str | None = None
    security_context: _SecurityContext | None = None
    volumes: list[_Volume] | None = None
    overhead: _Amounts = None
    resources: _Resources | None = None


class _Status(ApiStruct, frozen=True):
    phase: str = ""
    reason: str | None = None
    message: str | None = None
    qos_class: str | None = None
    pod_ips: list[_Address] | None = msgspec.field(default=None, name="podIPs")
    observed_generation: int | None = None
    conditions: list[_Condition] | None = None
    resize: str = ""
    container_statuses: list[_ContainerStatus] | None = None
    init_container_statuses: list[_ContainerStatus] | None = None
    ephemeral_container_statuses: list[_ContainerStatus] | None = None
    allocated_resources: _Amounts = None
    resources: _Resources | None = None
    node_allocatable_resource_claim_statuses: list[object] | None = None


class _Pod(ApiStruct, frozen=True):
    metadata: _Metadata
    spec: _Spec
    status: _Status = _Status()


def decode_pod(json: bytes | msgspec.Raw) -> Pod:
    """Return the pod in this JSON. Raises ValueError, which names the field."""
    return _pod(msgspec.json.decode(json, type=_Pod))


def convert_pod(document: object) -> Pod:
    """Return the pod in a JSON or YAML document that is already parsed. Raises ValueError, which names the field."""
    return _pod(msgspec.convert(document, _Pod))


def _pod(raw: _Pod) -> Pod:
    meta, spec, status = raw.metadata, raw.spec, raw.status
    labels = _shortest_entries(meta.labels or {}, LABEL_BYTES)
    annotations = {key: value for key, value in (meta.annotations or {}).items() if _KEPT_ANNOTATIONS.fullmatch(key)}
    workload, workload_uid = _workload(meta)
    return Pod(
        uid=meta.uid,
        namespace=sys.intern(meta.namespace),
        name=meta.name,
        containers=_containers(spec, status),
        node_name=spec.node_name and sys.intern(spec.node_name),
        config_hash=_config_hash(meta),
        resource_version=str(meta.resource_version),
        generation=meta.generation,
        observed_generation=status.observed_generation,
        workload=workload,
        workload_uid=workload_uid,
        labels=labels,
        has_all_labels=len(labels) == len(meta.labels or {}),
        annotations=_shortest_entries(annotations, ANNOTATION_BYTES),
        phase=status.phase,
        qos_class=status.qos_class,
        restart_policy=spec.restart_policy,
        runtime_class=spec.runtime_class_name,
        created_wall_s=_wall_s(meta.creation_timestamp),
        deleting=meta.deletion_timestamp is not None,
        overhead=_resources(_Resources(spec.overhead, spec.overhead)),
        spec=_resources(spec.resources),
        allocated=_resources(_Resources(status.allocated_resources)),
        status=_resources(status.resources),
        resize=_resize(status),
        has_claimed_resources=bool(status.node_allocatable_resource_claim_statuses),
        memory_volumes=_memory_volumes(spec)[:MAX_MEMORY_VOLUMES],
        status_reason=status.reason,
        status_message=status.message and status.message[:MAX_TEXT_CHARACTERS],
        grace_s=30 if spec.termination_grace_period_seconds is None else spec.termination_grace_period_seconds,
        not_ready=_not_ready(status),
        ready_wall_s=_ready_wall_s(status),
        resizer=_resizer(meta),
        host_network=spec.host_network,
        has_disk_volume=any(each.empty_dir and not each.empty_dir.medium for each in spec.volumes or ()),
        addresses=() if spec.host_network else tuple(each.ip[:64] for each in (status.pod_ips or [])[:2]),
        port_range=_port_range(spec),
    )


def _port_range(spec: _Spec) -> tuple[int, int] | None:
    for each in (spec.security_context and spec.security_context.sysctls) or ():
        ends = re.fullmatch(r"\s*([0-9]{1,5})\s+([0-9]{1,5})\s*", str(each.value))
        if ends and each.name.replace("/", ".") == "net.ipv4.ip_local_port_range" and int(ends[1]) <= int(ends[2]):
            return int(ends[1]), int(ends[2])
    return None


def _not_ready(status: _Status) -> NotReady | None:
    false = {each.type: each for each in status.conditions or () if str(each.status) == "False"}
    if (first := false.get("PodScheduled") or false.get("Ready")) is None:
        return None
    reason, message = first.reason[:MAX_TEXT_CHARACTERS], first.message[:MAX_TEXT_CHARACTERS]
    return NotReady(reason, message, _wall_s(first.last_transition_time))


def _ready_wall_s(status: _Status) -> float | None:
    ready = (each for each in status.conditions or () if (each.type, str(each.status)) == ("Ready", "True"))
    return next((_wall_s(each.last_transition_time) for each in ready), None)


def _resizer(meta: _Metadata) -> LastResize | None:
    entries = (each for each in meta.managed_fields or () if each.subresource == "resize")
    last = max(entries, key=lambda each: _wall_s(each.time) or 0.0, default=None)
    return LastResize(last.manager[:MAX_TEXT_CHARACTERS], _wall_s(last.time)) if last else None


def _memory_volumes(spec: _Spec) -> tuple[MemoryVolume, ...]:
    return tuple(
        MemoryVolume(each.name, to_bytes(str(each.empty_dir.size_limit or 0)) or None)
        for each in spec.volumes or ()
        if each.empty_dir and each.empty_dir.medium == "Memory"
    )


def _config_hash(meta: _Metadata) -> str | None:
    """Return a mirror pod's hash. Anyone can put `config.hash` on a pod, but admission guards `config.mirror`."""
    return (meta.annotations or {}).get("kubernetes.io/config.mirror")


def _workload(meta: _Metadata) -> tuple[Workload, str | None]:
    """Return the pod's workload, and its UID if known. Going by the owner's name needs no right to read owners."""
    owner = next((owner for owner in meta.owner_references or () if owner.controller), None)
    if owner is None or owner.kind == "Node":
        return Workload("Pod", meta.name), None
    name, uid = owner.name[:MAX_TEXT_CHARACTERS], owner.uid and owner.uid[:MAX_TEXT_CHARACTERS]
    stem, _, suffix = name.rpartition("-")
    for label, kind in (("rollouts-pod-template-hash", "Rollout"), ("pod-template-hash", "Deployment")):
        if owner.kind == "ReplicaSet" and suffix == (meta.labels or {}).get(label):
            return Workload(kind, stem), None
    if owner.kind == "Job" and _is_schedule_stamp(suffix, meta.creation_timestamp):
        return Workload("CronJob", stem), None
    return Workload(owner.kind[:MAX_TEXT_CHARACTERS], name), uid


def _is_schedule_stamp(suffix: str, created: datetime | None) -> bool:
    """Return whether a Job's name ends with the minute that it was scheduled for, as a CronJob's Jobs do."""
    created_wall_s = _wall_s(created)
    if created_wall_s is None or not re.fullmatch("[0-9]{8}", suffix):
        return False
    return -3600 <= created_wall_s - int(suffix) * 60 <= 30 * 86400


def _containers(spec: _Spec, status: _Status) -> tuple[Container, ...]:
    if len([*spec.containers, *(spec.init_containers or ())]) > MAX_CONTAINERS:
        raise OutOfRangeError(f"it has more than {MAX_CONTAINERS} containers")
    lists = (status.init_container_statuses, status.container_statuses, status.ephemeral_container_statuses)
    statuses = {each.name: each for statuses in lists for each in statuses or ()}
    return (
        *(
            _container(each, "sidecar" if each.restart_policy == "Always" else "init", statuses)
            for each in spec.init_containers or ()
        ),
        *(_container(each, "app", statuses) for each in spec.containers),
        *(_container(each, "ephemeral", statuses) for each in spec.ephemeral_containers or ()),
    )


def _container(
    spec: _Container, role: Literal["app", "sidecar", "init", "ephemeral"], statuses: dict[str, _ContainerStatus]
) -> Container:
    status = statuses.get(spec.name) or _ContainerStatus(spec.name)
    state = status.state
    ended = state.terminated or status.last_state.terminated
    return Container(
        name=sys.intern(spec.name),
        role=role,
        image=sys.intern(spec.image[:MAX_TEXT_CHARACTERS]),
        spec=_resources(spec.resources) or Resources(),
        allocated=_resources(_Resources(status.allocated_resources)),
        status=_resources(status.resources),
        restart_on_resize=tuple(
            policy.resource_name for policy in spec.resize_policy or () if policy.restart_policy == "RestartContainer"
        ),
        id=_bare_id(status.container_id),
        state="running" if state.running else "terminated" if state.terminated else "waiting",
        waiting_reason=state.waiting.reason if state.waiting else None,
        started_wall_s=_wall_s(state.running.started_at) if state.running else None,
        started=status.started is not False,
        ready=status.ready,
        restart_count=status.restart_count,
        termination=_termination(ended) if ended else None,
        liveness_probe=_probe(spec.liveness_probe, spec),
        startup_probe=_probe(spec.startup_probe, spec),
        readiness_probe=_probe(spec.readiness_probe, spec),
        waiting_message=_message(state.waiting) if state.waiting else None,
        ports=tuple(filter(None, (each.container_port for each in spec.ports or ())))[:MAX_PORTS],
    )


def _probe(raw: _Probe | None, container: _Container) -> Probe | None:
    """Return the probe with its port as a number. A zero stands for the default, as it does for the API server."""
    if raw is None:
        return None
    target = raw.http_get or raw.tcp_socket or raw.grpc
    port = target.port if target and not target.host else None
    if isinstance(port, str):
        port = next((each.container_port for each in container.ports or () if each.name == port), None)
    return Probe(
        timeout_s=raw.timeout_seconds or 1,
        period_s=raw.period_seconds or 10,
        failure_threshold=raw.failure_threshold or 3,
        initial_delay_s=raw.initial_delay_seconds,
        handler="httpGet" if raw.http_get else "tcpSocket" if raw.tcp_socket else "grpc" if raw.grpc else "exec",
        port=port,
        grace_s=raw.termination_grace_period_seconds,
    )


def _message(phase: _Phase) -> str | None:
    return phase.message[:MAX_TEXT_CHARACTERS] if phase.message and phase.reason != "CrashLoopBackOff" else None


def _termination(ended: _Phase) -> Termination:
    times = _wall_s(ended.finished_at), _wall_s(ended.started_at)
    message = _message(ended) if ended.reason in ("StartError", "ContainerCannotRun") else None
    return Termination(ended.reason, ended.exit_code, _bare_id(ended.container_id), *times, message)


def _resources(raw: _Resources | None) -> Resources | None:
    if raw is None:
        return None
    requests, limits = raw.requests or {}, raw.limits or {}
    cpu = [to_millicores(str(amounts["cpu"])) if "cpu" in amounts else None for amounts in (requests, limits)]
    memory = [to_bytes(str(amounts["memory"])) if "memory" in amounts else None for amounts in (requests, limits)]
    # The kubelet takes a limit of zero for none.
    resources = Resources(cpu[0], cpu[1] or None, memory[0], memory[1] or None)
    return None if resources == Resources() else resources


_OLD_DIALECT: dict[str, ResizeState] = {
    "Proposed": "proposed",
    "Deferred": "deferred",
    "Infeasible": "infeasible",
    "InProgress": "in-progress",
}


def _resize(status: _Status) -> tuple[ResizeCondition, ...]:
    found = []
    for condition in status.conditions or ():
        state: ResizeState
        if str(condition.status) != "True":
            continue
        if condition.type == "PodResizePending":
            state = "infeasible" if condition.reason == "Infeasible" else "deferred"
        elif condition.type == "PodResizeInProgress":
            state = "error" if condition.reason == "Error" else "in-progress"
        else:
            continue
        since_wall_s, message = _wall_s(condition.last_transition_time), condition.message[:MAX_TEXT_CHARACTERS]
        found.append(ResizeCondition(state, message, since_wall_s, condition.observed_generation))
    if not found and status.resize in _OLD_DIALECT:
        found.append(ResizeCondition(_OLD_DIALECT[status.resize]))
    return tuple(found)


def _bare_id(container_id: str | None) -> str | None:
    return container_id.rpartition("://")[2] if container_id else None


def _wall_s(moment: datetime | None) -> float | None:
    return None if moment is None else moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _shortest_entries(entries: Mapping[str, str], budget_bytes: int) -> dict[str, str]:
    """Return the labels or annotations that fit the budget, shortest first, so that a huge one displaces no other."""
    kept = {}
    for key, value in sorted(entries.items(), key=lambda entry: len(entry[0]) + len(entry[1])):
        budget_bytes -= len(key) + len(value.encode(errors="replace")) + _ENTRY_BYTES
        if budget_bytes < 0:
            break
        kept[sys.intern(key)] = value
    return kept
