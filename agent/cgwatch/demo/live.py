"""Three real workloads in real cgroups, described to the real checks as pods."""

import sys
import time
from typing import NamedTuple

from cgwatch.demo.cgroups import OwnCgroups
from cgwatch.model.frame import PodFeed, PodFetched
from cgwatch.model.pod import Container, Pod, Resources, Workload
from cgwatch.model.settings import Settings
from cgwatch.sources.live import LiveSource
from cgwatch.sources.node import print_failure
from cgwatch.sources.pods import PodNews, PodSupply
from cgwatch.sources.sampler import Sampler

_REQUEST_MILLICORES = 100
_TOP_MILLICORES = 256_000  # or a busy machine would stall them all; their quotas keep them to one core in all
# It ends by itself, in case we are killed before we can end it.
_PROGRAM = """
import time
end = time.monotonic() + 120
while time.monotonic() < end:
    sum(range(20000))
    {rest}
"""


class _Workload(NamedTuple):
    name: str
    declared_millicores: int
    enforced_millicores: int
    rest: str


_WORKLOADS = (
    _Workload("checkout", 200, 200, "pass"),
    _Workload("search", 600, 300, "time.sleep(0.1)"),
    _Workload("catalog", 500, 500, "time.sleep(0.1)"),
)
STORY = (
    "Three workloads: checkout spins under a limit of 200m; search was resized from 300m to 600m, "
    "but its cgroup says 300m; catalog is healthy."
)


class _FixedPods(PodSupply):
    def __init__(self, pods: list[Pod]) -> None:
        self._news = PodNews(PodFeed("file"), {pod.uid: pod for pod in pods})

    def poll(self) -> PodNews:
        news, self._news = self._news, PodNews(PodFeed("file"))
        return news

    def fetch(self, uid: str) -> None:
        self._news.fetched.append(PodFetched(uid, time.monotonic()))


def stage(cgroups: OwnCgroups, settings: Settings) -> LiveSource:
    """Start the workloads, and return a source that looks at them."""
    pods = [_start(cgroups, workload, number) for number, workload in enumerate(_WORKLOADS, start=1)]
    cgroups.set_request("", _TOP_MILLICORES)
    sampler = Sampler(cgroups.layout, settings.interval_s, with_units=False)
    return LiveSource(sampler, _FixedPods(pods), settings, None, print_failure)


def _start(cgroups: OwnCgroups, workload: _Workload, number: int) -> Pod:
    uid, container_id = f"00000000-0000-4000-8000-{number:012}", f"{number:064}"
    pod_path = f"kubepods/burstable/pod{uid}"
    path = f"{pod_path}/{container_id}"
    cgroups.make(path)
    for level, millicores in ((pod_path, workload.declared_millicores), (path, workload.enforced_millicores)):
        cgroups.set_quota(level, millicores)
        cgroups.set_request(level, _REQUEST_MILLICORES)
    cgroups.start(path, [sys.executable, "-IS", "-c", _PROGRAM.format(rest=workload.rest)])

    declared = Resources(_REQUEST_MILLICORES, workload.declared_millicores)
    generation = 1 if workload.declared_millicores == workload.enforced_millicores else 2
    # Dated back, since throttling in a container's first minutes is only info.
    started_wall_s = time.time() - 3600
    container = Container(
        name="app",
        spec=declared,
        allocated=Resources(_REQUEST_MILLICORES),
        status=declared,
        id=container_id,
        state="running",
        started_wall_s=started_wall_s,
        ready=True,
    )
    return Pod(
        uid=uid,
        namespace="shop",
        name=f"{workload.name}-7d9f-x2",
        containers=(container,),
        generation=generation,
        observed_generation=generation,
        workload=Workload("Deployment", workload.name),
        phase="Running",
        qos_class="Burstable",
        created_wall_s=started_wall_s,
    )
