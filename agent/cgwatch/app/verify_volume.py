"""`verify pvc/NAME`: did a claim's resize reach its filesystem?"""

import re
import time
from collections.abc import Callable

from msgspec.structs import replace

from cgwatch.app.observer import Observer
from cgwatch.app.site import Site
from cgwatch.app.status import CommandResult, outcome_status
from cgwatch.kube.kubectl import Kubectl
from cgwatch.kube.volumes import read_claim
from cgwatch.model.errors import UserError
from cgwatch.model.quantity import to_bytes
from cgwatch.model.volume import Filesystem, VolumeClaim
from cgwatch.topics.volume import VolumeCheck, VolumeResult

_KINDS = ("pvc", "persistentvolumeclaim", "persistentvolumeclaims")
_POLL_S = 5.0


class VolumeAnswer(CommandResult, kw_only=True):
    claim: VolumeClaim
    verdict: VolumeResult


def is_claim(target: str) -> bool:
    kind, slash, _ = target.partition("/")
    return bool(slash) and kind in _KINDS


def verify_volume(site: Site, plan: str | None, wait: bool, timeout_s: float) -> VolumeAnswer:
    target = str(site.typed_query.target)
    name = target.partition("/")[2]
    if not re.fullmatch(r"[a-z0-9][-.a-z0-9]{0,252}", name):
        raise UserError(f"{target}: write pvc/NAME, and give its namespace with -n")
    kubectl = Kubectl(site.kubectl.kubeconfig, site.kubectl.context, site.typed_query.namespace)
    if plan is not None:
        size_bytes = _planned_bytes(plan)
        claim = read_claim(kubectl, name, measure=False)
        verdict = VolumeCheck(claim).plan(size_bytes)
    else:
        claim, verdict = follow(lambda: read_claim(kubectl, name), site.observer, wait, timeout_s)
    return VolumeAnswer(answered_status=outcome_status(verdict.outcome), claim=claim, verdict=verdict)


def _planned_bytes(plan: str) -> int:
    key, _, size = plan.partition("=")
    try:
        if key in ("storage", "requests.storage") and (size_bytes := to_bytes(size)) > 0:
            return size_bytes
    except ValueError as error:
        raise UserError(f"--plan: {error}") from error
    raise UserError("--plan for a claim takes one size, such as storage=20Gi")


def follow(
    read: Callable[[], VolumeClaim], observer: Observer, wait: bool, timeout_s: float, poll_s: float = _POLL_S
) -> tuple[VolumeClaim, VolumeResult]:
    """Look until the verdict stands. A filesystem is called too small only on a measurement newer than our first."""
    deadline_s = time.monotonic() + timeout_s
    doubted: Filesystem | None = None
    claim = first = read()
    while True:
        verdict = VolumeCheck(claim).verify(first)
        left_s = deadline_s - time.monotonic()
        if verdict.rests_on_measurement and claim.filesystem:
            if doubted is None and left_s > 0:
                observer.note("The filesystem looks too small; waiting for the kubelet to measure it again.")
            if doubted and claim.filesystem.pod == doubted.pod and claim.filesystem.measured_at != doubted.measured_at:
                return claim, verdict
            doubted = claim.filesystem
            message = f"{verdict.message} That figure may be stale: the kubelet took no new one within --timeout."
            verdict = replace(verdict, outcome="unknown", message=message, finding=None)
        elif verdict.outcome == "unknown" and claim.measurement_due:
            if not (wait or doubted):
                return claim, verdict
        elif not (wait and verdict.outcome == "pending"):
            return claim, verdict
        if left_s <= 0:
            return claim, verdict
        time.sleep(min(poll_s, left_s))
        claim = read()
