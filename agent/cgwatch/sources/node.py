"""Opens the node that the settings name."""

import threading
import time
from collections.abc import Callable

from cgwatch.cluster.service_account import in_cluster
from cgwatch.kernel.layout import Layout, find_layout
from cgwatch.model.errors import UserError
from cgwatch.model.settings import Settings
from cgwatch.sources.copy import CopySource
from cgwatch.sources.live import LiveSource
from cgwatch.sources.pods import FilePods, PodSupply
from cgwatch.sources.sampler import Sampler
from cgwatch.stderr import print_error


def uses_api(settings: Settings) -> bool:
    return not settings.pods and bool(settings.kubeconfig or in_cluster())


def open_node(
    settings: Settings,
    prompt: bool = False,
    patient: bool = False,
    on_error: Callable[[str], None] = print_error,
    layout: Layout | None = None,
) -> LiveSource | CopySource:
    """A source for a live node or a plain copy.

    `prompt`: also yield a frame as soon as a pod changes. `patient`: go on when the API server does not answer.
    `on_error` hears, on any thread, of trouble that does not stop the source.
    """
    layout = layout or find_layout(settings)
    # The cluster that we happen to run in says nothing about a copy.
    with_api = uses_api(settings) and (layout.live or bool(settings.kubeconfig))
    sampler = Sampler(layout, settings.interval_s, with_units=not (settings.pods or with_api))
    sampler.discovery.refresh(time.monotonic())
    wake = threading.Event()
    pods = PodSupply()
    if settings.pods:
        cgroup_uids = {cgroup.pod_uid for cgroup in sampler.discovery.cgroups.values()}
        pods = FilePods(settings.pods, settings.node_name, cgroup_uids)
    elif with_api:
        pods = _open_api(settings, patient, wake, on_error)
    if layout.live:
        return LiveSource(sampler, pods, settings, wake if prompt else None, on_error)
    return CopySource(sampler, pods, settings)


def _open_api(settings: Settings, patient: bool, wake: threading.Event, on_error: Callable[[str], None]) -> PodSupply:
    from cgwatch.cluster.client import Api
    from cgwatch.sources.api_pods import ApiPods

    if not settings.node_name:
        raise UserError("to ask the API server for pods, say which node this is with --node-name")
    pods = ApiPods(Api(settings.kubeconfig), settings.node_name, wake.set, on_error)
    pods.start(patient)
    return pods
