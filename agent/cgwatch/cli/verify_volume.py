"""`cgwatch verify pvc/NAME`: did a claim's resize reach its filesystem?"""

import argparse
import re
import sys
import time
from collections.abc import Callable

from msgspec.structs import replace

from cgwatch.cli.answer import outcome_status
from cgwatch.cli.options import load_config
from cgwatch.kube.kubectl import Kubectl
from cgwatch.kube.volumes import read_claim
from cgwatch.model.errors import UserError
from cgwatch.model.quantity import to_bytes
from cgwatch.model.volume import Filesystem, VolumeClaim
from cgwatch.output.terminal import print_json
from cgwatch.output.volume import print_volume, volume_json
from cgwatch.topics.volume import VolumeCheck, VolumeResult

_KINDS = ("pvc", "persistentvolumeclaim", "persistentvolumeclaims")
_POLL_S = 5.0


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--context", help="the kubeconfig context in which to look for pvc/NAME")


def is_claim(target: str) -> bool:
    kind, slash, _ = target.partition("/")
    return bool(slash) and kind in _KINDS


def run(args: argparse.Namespace) -> int:
    name = args.pod.partition("/")[2]
    if not re.fullmatch(r"[a-z0-9][-.a-z0-9]{0,252}", name):
        raise UserError(f"{args.pod}: write pvc/NAME, and give its namespace with -n")
    settings = load_config(args).settings
    if settings.pods or args.recording or args.agent or args.container:
        raise UserError("pvc/NAME is read from the cluster by kubectl; --pods, --from, --agent and -c do not apply")
    kubectl = Kubectl(settings.kubeconfig, args.context, args.namespace)
    prefix = ("kubectl", *kubectl.cluster_flags())
    if args.plan is not None:
        size_bytes = _planned_bytes(args.plan)
        claim = read_claim(kubectl, name, measure=False)
        verdict = VolumeCheck(claim, prefix).plan(size_bytes)
    else:
        claim, verdict = follow(lambda: read_claim(kubectl, name), prefix, args.wait, args.timeout)
    if args.output == "json":
        print_json(volume_json(claim, verdict))
    else:
        print_volume(claim, verdict)
    return outcome_status(verdict.outcome)


def _planned_bytes(plan: str) -> int:
    key, _, size = plan.partition("=")
    try:
        if key in ("storage", "requests.storage") and (size_bytes := to_bytes(size)) > 0:
            return size_bytes
    except ValueError as error:
        raise UserError(f"--plan: {error}") from error
    raise UserError("--plan for a claim takes one size, such as storage=20Gi")


def follow(
    read: Callable[[], VolumeClaim], prefix: tuple[str, ...], wait: bool, timeout_s: float, poll_s: float = _POLL_S
) -> tuple[VolumeClaim, VolumeResult]:
    """Look until the verdict stands. A filesystem is called too small only on a measurement newer than our first."""
    deadline_s = time.monotonic() + timeout_s
    doubted: Filesystem | None = None
    while True:
        claim = read()
        verdict = VolumeCheck(claim, prefix).verify()
        left_s = deadline_s - time.monotonic()
        if verdict.rests_on_measurement and claim.filesystem:
            if doubted is None and left_s > 0:
                print("The filesystem looks too small; waiting for the kubelet to measure it again.", file=sys.stderr)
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
