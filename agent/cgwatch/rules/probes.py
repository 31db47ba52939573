"""When the kubelet's probes end a container, and so how long a start may take."""

import math
from typing import Literal, NamedTuple

from msgspec.structs import replace

from cgwatch.model.pod import Container, Probe

KillingProbe = Literal["startup", "liveness"]
_LEAST_GRACE_S = 2
_STATUS_LAG_S = 5.0  # from the last failed probe to the exit's timestamp, beside the grace period
_SIGNALS = {
    129: "SIGHUP",
    130: "SIGINT",
    131: "SIGQUIT",
    132: "SIGILL",
    133: "SIGTRAP",
    134: "SIGABRT",
    135: "SIGBUS",
    136: "SIGFPE",
    137: "SIGKILL",
    139: "SIGSEGV",
    141: "SIGPIPE",
    142: "SIGALRM",
    143: "SIGTERM",
    152: "SIGXCPU",
    153: "SIGXFSZ",
    159: "SIGSYS",
}


def status_text(exit_code: int | None) -> str:
    """Return an exit status, with the name of the signal that it stands for."""
    return f"{exit_code} ({_SIGNALS[exit_code]})" if exit_code in _SIGNALS else str(exit_code)


class StartBudget(NamedTuple):
    """The ages, in seconds, between which the kubelet stops a container that has never passed this probe."""

    kind: KillingProbe
    probe: Probe
    earliest_s: float
    latest_s: float


def start_budget(container: Container) -> StartBudget | None:
    """Return how long the container may take to start, or None if no probe can end it.

    A startup probe holds the liveness probe back until it has passed.
    """
    if container.startup_probe:
        return StartBudget("startup", container.startup_probe, *failing_ages_s(container.startup_probe))
    if container.liveness_probe:
        return StartBudget("liveness", container.liveness_probe, *failing_ages_s(container.liveness_probe))
    return None


def failing_ages_s(probe: Probe) -> tuple[float, float]:
    """Return the least and the greatest age of a container at which a probe that never passes reaches its threshold.

    The kubelet's timer does not begin with the container, so the first try comes up to a period after the delay.
    """
    earliest_s = probe.initial_delay_s + (probe.failure_threshold - 1) * probe.period_s
    tries_s = (probe.failure_threshold - 1) * max(probe.period_s, probe.timeout_s) + probe.timeout_s
    return earliest_s, probe.initial_delay_s + probe.period_s + tries_s


def ends_like_a_failed_start(budget: StartBudget, run_s: float, pod_grace_s: int) -> bool:
    """Return whether a run of this length is what the probe would leave of a container that never passed it."""
    grace_s = max(_LEAST_GRACE_S, budget.probe.grace_s or pod_grace_s)
    return budget.earliest_s - 1 <= run_s <= budget.latest_s + grace_s + _STATUS_LAG_S


def would_miss_probe(budget: StartBudget, age_s: float) -> bool:
    """Return whether a start that its CPU limit holds back has spent half of its budget, and so may be killed."""
    return age_s >= budget.earliest_s / 2


def allowing(probe: Probe, start_s: float) -> Probe:
    """Return the same probe with a failure threshold that lets a start take `start_s`."""
    tries = math.ceil(max(0.0, start_s - probe.initial_delay_s) / probe.period_s) + 1
    return replace(probe, failure_threshold=max(probe.failure_threshold, tries))
