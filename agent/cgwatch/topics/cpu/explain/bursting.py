"""Would CPU burst help this container, and what does it do where it is on?"""

from typing import Literal

from cgwatch.model.burst import ANNOTATION, read_request
from cgwatch.model.diagnosis import MINOR_SHARE
from cgwatch.model.explanation import Bursting
from cgwatch.model.sample import Sample, increase
from cgwatch.model.settings.burst import BurstSettings
from cgwatch.model.text import counted, format_duration, format_share
from cgwatch.model.view import ContainerView, PodView
from cgwatch.topics.cpu.explain.measurement import Measurement
from cgwatch.topics.cpu.explain.what_if import FULL_BURST_PERCENT

_CURES_BELOW = 0.15  # of the stall without it
_HELPS_BELOW = 0.7


def judge_burst(measured: Measurement, first: Sample, last: Sample) -> Bursting | None:
    """None where burst is off and there is no stall for it to cure."""
    limit, stall = measured.limit_millicores, round(measured.timeline.stall, 4)
    if limit is None or (not measured.burst_us and stall < MINOR_SHARE):
        return None
    if measured.burst_us is None:
        return Bursting(verdict="unsupported", message="This kernel has no CPU burst; it came with Linux 5.14.")
    without = measured.replay.forecast(limit).stall_share
    if measured.burst_us:
        return _in_use(measured, without, first, last)
    # Scaled, so that the model's error at the present limit does not pass for an effect of burst.
    left = min(1.0, measured.replay.forecast(limit, FULL_BURST_PERCENT).stall_share / without) if without else 1.0
    verdict: Literal["cures", "helps", "cannot-help"]
    if left <= _HELPS_BELOW:
        verdict = "cures" if left <= _CURES_BELOW else "helps"
        message = (
            f"Burst would take the stall from {format_share(stall)} to {format_share(stall * left)} at this limit."
        )
    else:
        verdict, message = "cannot-help", f"Burst cannot help: {_why_not(measured)}."
    return Bursting(
        verdict=verdict, message=message, burst_us=0, stall_without_share=stall, stall_with_share=round(stall * left, 4)
    )


def _why_not(measured: Measurement) -> str:
    if measured.replay.demand.hidden or measured.timeline.use_cores > 0.9 * measured.limit_cores:
        return "it spends all of its quota, so there is none to bank"
    bank = format_duration(measured.limit_cores * measured.period_us / 1e6)
    return f"its spikes are far larger than the {bank} that the kernel would bank"


def _in_use(measured: Measurement, without: float, first: Sample, last: Sample) -> Bursting:
    stall = round(measured.timeline.stall, 4)
    bursts, used_us = increase(first.nr_bursts, last.nr_bursts), increase(first.burst_used_us, last.burst_used_us)
    message = f"Burst is on: {format_duration((measured.burst_us or 0) / 1e6)}, {measured.burst_percent}% of the quota."
    if bursts == 0:
        message += " The kernel counted no use of it."
    elif bursts is not None and used_us is not None:
        message += f" It drew {format_duration(used_us / 1e6)} in {counted(bursts, 'period')}."
    message += f" The stall is {format_share(stall)} with it, and would be {format_share(without)} without."
    if measured.replay.demand.hidden:
        message += f" Burst cannot help: {_why_not(measured)}."
    return Bursting(
        verdict="on",
        message=message,
        burst_us=measured.burst_us,
        bursts=bursts,
        used_us=used_us,
        stall_without_share=without,
        stall_with_share=stall,
    )


def obstacle(pod: PodView, container: ContainerView, settings: BurstSettings) -> str | None:
    """Why burst that the pod asks for, or might ask for, is not in force."""
    if pod.pod is None or container.track is None or container.spec is None:
        return None
    try:
        request = read_request(pod.pod, settings)
    except ValueError as error:
        return f"The annotation {error}."
    amount = request.of(container.spec.name) if request else None
    if not (container.track.inner or container.track).sample.cpu_burst_us:
        if amount and amount.value:
            return (
                f"The pod asks for burst ({ANNOTATION}) and has none. The agent's `burst` container logs why; "
                "without that container, the chart's burst.enabled is off."
            )
        return None
    above = pod.track.sample if pod.track else None
    if above and above.cpu_burst_us == 0 and isinstance(above.cpu_quota_us, int):
        return "The pod's cgroup has a quota and no burst, so it may go on stalling what the container's burst lets by."
    return None
