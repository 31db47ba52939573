"""How a pod asks for CPU burst."""

import re
from functools import lru_cache
from typing import Annotated, Literal

import msgspec
from msgspec import Struct

from cgwatch.model.pod import Pod
from cgwatch.model.settings.base import Duration
from cgwatch.model.settings.burst import BurstSettings

ANNOTATION = "cgwatch/cpu-burst"
KOORDINATOR_ANNOTATIONS = ("koordinator.sh/cpuBurst", "alibabacloud.com/cpuBurst")

_ALLOWED = "give a percentage of the quota or a duration, for every container (100%) or by name (app=50%,proxy=10ms)"
_PERCENT = re.compile(r"[0-9]{1,6}(?:\.[0-9]{1,6})? ?%|0")
_QUOTED_CHARS = 80  # an annotation can hold 256 KiB


class Amount(Struct, frozen=True):
    value: float
    unit: Literal["percent", "us"]

    def burst_us(self, quota_us: int) -> int:
        """Return the burst for a cgroup with this quota. The kernel allows no more than the quota."""
        return min(quota_us, int(quota_us * self.value / 100 if self.unit == "percent" else self.value))


class BurstRequest(Struct, frozen=True):
    default: Amount | None
    by_container: dict[str, Amount] = {}

    def of(self, container: str) -> Amount | None:
        return self.by_container.get(container, self.default)


def read_request(pod: Pod, settings: BurstSettings) -> BurstRequest | None:
    """Return the burst that the pod's annotations ask for, or None.

    Ours wins over Koordinator's. Raises ValueError, which says what is allowed.
    """
    keys = (ANNOTATION, *KOORDINATOR_ANNOTATIONS) if settings.koordinator_annotations else (ANNOTATION,)
    key = next((key for key in keys if key in pod.annotations), None)
    if key is None:
        return None
    text = pod.annotations[key]
    try:
        request = _parse(text) if key == ANNOTATION else _parse_koordinator(text)
        if request and request.by_container:
            _check_names(request, pod)
    except ValueError as error:
        shown = text if len(text) <= _QUOTED_CHARS else text[:_QUOTED_CHARS] + "..."
        raise ValueError(f"{key}: {shown!r} is not valid: {error}") from error
    return request


@lru_cache(maxsize=128)
def _parse(text: str) -> BurstRequest:
    amounts: dict[str | None, Amount] = {}
    for item in text.split(","):
        before, has_name, after = item.rpartition("=")
        name, amount = before.strip() if has_name else None, _parse_amount(after.strip())
        if name in amounts:
            raise ValueError("give each container one amount, and at most one amount without a name")
        amounts[name] = amount
    return BurstRequest(amounts.get(None), {name: amount for name, amount in amounts.items() if name is not None})


def _parse_amount(text: str) -> Amount:
    if _PERCENT.fullmatch(text):
        return Amount(float(text.removesuffix("%")), "percent")
    # A bare number could be either, and 500m is more likely millicores than minutes.
    if not text.endswith("s"):
        raise ValueError(_ALLOWED)
    try:
        return Amount(round(Duration.parse(text) * 1e6), "us")
    except ValueError:
        raise ValueError(_ALLOWED) from None


def _check_names(request: BurstRequest, pod: Pod) -> None:
    names = [container.name for container in pod.containers if container.role != "ephemeral"]
    if not request.by_container.keys() <= set(names):
        raise ValueError(f"the pod's containers are {', '.join(names)}")


class _KoordinatorBurst(Struct, rename="camel"):
    policy: Literal["none", "cpuBurstOnly", "cfsQuotaBurstOnly", "auto"] = "none"
    cpu_burst_percent: Annotated[int, msgspec.Meta(ge=0, le=10_000)] = 1000


@lru_cache(maxsize=128)
def _parse_koordinator(text: str) -> BurstRequest | None:
    """Read Koordinator's annotation. Its mode that raises the quota is ignored, since cgwatch never does that."""
    try:
        asked = msgspec.json.decode(text, type=_KoordinatorBurst)
    except (msgspec.DecodeError, RecursionError):
        raise ValueError('give JSON such as {"policy": "cpuBurstOnly", "cpuBurstPercent": 100}') from None
    return (
        BurstRequest(Amount(asked.cpu_burst_percent, "percent")) if asked.policy in ("cpuBurstOnly", "auto") else None
    )
