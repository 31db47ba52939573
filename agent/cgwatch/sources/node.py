"""Opens the node that the settings name."""

import threading
import time

from cgwatch.kernel.layout import Layout, find_layout
from cgwatch.kube.service_account import in_cluster
from cgwatch.model.errors import OnError, UserError, error_text
from cgwatch.model.settings import Settings
from cgwatch.sources.copy import CopySource, PollingSampler
from cgwatch.sources.live import LiveSource
from cgwatch.sources.pods import FilePods, PodSupply
from cgwatch.sources.sampler import Sampler
from cgwatch.stderr import print_error


def uses_api(settings: Settings) -> bool:
    return not settings.pods and bool(settings.kubeconfig or in_cluster())


def print_failure(event: str, error: Exception) -> None:
    print_error(f"{event}: {error_text(error)}")


def open_node(
    settings: Settings,
    wake_on_pod_change: bool = False,
    patient: bool = False,
    on_error: OnError = print_failure,
    layout: Layout | None = None,
) -> LiveSource | CopySource:
    """A source for a live node or a plain copy.

    `wake_on_pod_change`: also yield a frame as soon as a pod changes. `patient`: go on when the API server does not
    answer. `on_error` hears of errors that do not stop the source.
    """
    layout = layout or find_layout(settings)
    # The cluster that we happen to run in says nothing about a copy.
    with_api = uses_api(settings) and (layout.live or bool(settings.kubeconfig))
    make_sampler = PollingSampler if settings.live and not layout.live else Sampler
    sampler = make_sampler(layout, settings.interval_s, with_units=not (settings.pods or with_api))
    sampler.discovery.refresh(time.monotonic())
    wake = threading.Event()
    pods = PodSupply()
    cgroup_uids = {cgroup.pod_uid for cgroup in sampler.discovery.cgroups.values() if cgroup.pod_uid}
    if settings.pods:
        pods = FilePods(settings.pods, settings.node_name, cgroup_uids, on_error)
    elif with_api:
        pods = _open_api(settings, cgroup_uids, patient, wake, on_error)
    if layout.live or settings.live:
        return LiveSource(sampler, pods, settings, wake if wake_on_pod_change else None, on_error)
    return CopySource(sampler, pods, settings)


def _open_api(
    settings: Settings, cgroup_uids: set[str], patient: bool, wake: threading.Event, on_error: OnError
) -> PodSupply:
    from cgwatch.kube.client import Api
    from cgwatch.sources.api_pods import ApiPods

    if not settings.node_name:
        raise UserError("to ask the API server for pods, say which node this is with --node-name")
    pods = ApiPods(Api(settings.kubeconfig), settings.node_name, cgroup_uids, wake.set, on_error)
    pods.start(patient)
    return pods
