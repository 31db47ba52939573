"""A container that has not started, or that runs and is not ready."""

import re

from cgwatch.model.diagnosis import STARTING, Advice
from cgwatch.model.finding import Fix
from cgwatch.model.sample import Sample
from cgwatch.model.text import format_bytes, format_cores, format_duration, printable
from cgwatch.rules.probes import failing_ages_s
from cgwatch.rules.shortages import MORE_TO_START, lacks_memory_to_start
from cgwatch.topics.exits.case import Case, DownCause
from cgwatch.topics.exits.crashes import ran_out
from cgwatch.topics.exits.probes import cure_stall, stall_remark, wrong_port
from cgwatch.topics.shared.excuses import excuse_of

ON_ITS_WAY = (None, "ContainerCreating", "PodInitializing")
"""The reasons for which every container waits at first."""
_LEAST_LIMIT_BYTES = 1 << 20  # runc needs several times that, and crun half
_THROTTLED_CREATION_S = 20.0
_TIMED_OUT = r"deadline exceeded|context canceled|time(d )?out|failed to reserve container name"


def not_started(case: Case) -> DownCause:
    """Return what the kubelet says of a container that waits for something other than its next restart."""
    spec, reason = case.spec, case.spec.waiting_reason or ""
    message = "It has not started" + (f": {printable(reason)}" if reason else "")
    message += f": {printable(spec.waiting_message).rstrip('.')}." if spec.waiting_message else "."
    if "Image" in reason:
        text = f"Check the name and tag of the image {printable(spec.image)}, and the pod's right to pull it."
        advice = case.read_events(text, "mend the image")
    elif reason == "CreateContainerConfigError":
        advice = case.read_events("Create or mend what the message names; the kubelet tries again.", "mend its spec")
    else:
        advice = case.read_events()
    found = None if "Image" in reason or "Config" in reason else too_small(case, message)
    return (found or DownCause("not-started", message, advice))._replace(evidence={"waiting_reason": reason or None})


def too_small(case: Case, message: str) -> DownCause | None:
    """Return the answer if a limit keeps the runtime from making the sandbox or the container, as `message` says.

    Until some container has run, all that the pod's cgroup counts is the runtime's own work.
    """
    is_new = not any(
        each.state == "running" or (each.termination and each.termination.reason != "StartError")
        for each in case.pod.containers
    )
    sample, limit_bytes = case.view.track.sample if case.view.track and is_new else Sample(), case.memory_limit_bytes
    if limit_bytes and (limit_bytes < _LEAST_LIMIT_BYTES or sample.oom_events or lacks_memory_to_start(message)):
        message += f" Its memory limit of {format_bytes(limit_bytes)} is too low for the runtime to start it."
        return DownCause("start-up", message, case.read_events(MORE_TO_START, "a higher memory limit"))
    throttled_s = (sample.throttled_us or 0) / 1e6
    is_late = (case.spec.waiting_reason in ON_ITS_WAY and not case.spec.termination) or re.search(_TIMED_OUT, message)
    if is_late and throttled_s >= _THROTTLED_CREATION_S and case.spec.spec.cpu_limit_millicores:
        limit = format_cores(case.spec.spec.cpu_limit_millicores / 1000)
        message += (
            f" Its CPU limit of {limit} has stalled the runtime's own work on it for {format_duration(throttled_s)}."
        )
        return DownCause("stalled-start", message, case.read_events("Raise its CPU limit.", "a higher CPU limit"))
    return None


def still_initializing(case: Case) -> DownCause:
    age = format_duration(case.age_s(case.spec.started_wall_s) or 0.0)
    fix = Fix("See what it waits for.", case.logs_command(of_last_run=False))
    message = f"This init container has run for {age}, and the pod's other containers wait for it."
    message += stall_remark(case, case.present_run)
    return DownCause("initializing", message, Advice("logs", "read its logs", fix))


def unready_s(case: Case) -> float:
    """Return for how long a running container has not been ready."""
    since_wall_s = case.pod.not_ready.since_wall_s if case.pod.not_ready else None
    ages_s = [each for each in map(case.age_s, (since_wall_s, case.spec.started_wall_s)) if each is not None]
    return min(ages_s, default=0.0)


def unready(case: Case) -> DownCause:
    """Return why a running container, or by a readiness gate its pod, gets no traffic."""
    spec, run, probe = case.spec, case.present_run, case.spec.readiness_probe
    text = f"It has not been ready for {format_duration(unready_s(case))}"
    if spec.ready and case.pod.not_ready:
        message = f"The pod is not ready: {printable(case.pod.not_ready.message)}."
        return DownCause("unready", message, case.read_events("Look at the controller that sets that readiness gate."))
    stalled = stall_remark(case, run)
    stall = run.stall if run and stalled else None
    if not spec.started:
        startup = spec.startup_probe
        allows = f", which allows {format_duration(failing_ages_s(startup)[0])}" if startup else ""
        advice = Advice("logs", "wait, or read its logs", Fix("See how far it is.", case.logs_command(False)))
        return DownCause("starting", f"{text}: it has yet to pass its startup probe{allows}.{stalled}", advice)
    if run and probe and not stall and (wrong := wrong_port(case, "readiness", probe, run)):
        return wrong._replace(cause="unready", message=f"{text}: {wrong.message}")
    message, is_open = (
        f"{text}: its readiness probe fails.{stalled}",
        probe and run and run.listeners and probe.port in run.listeners.ports,
    )
    if lack := ran_out(case, run):
        return lack._replace(message=f"{message} {lack.message}", evidence={**lack.evidence, "is_unready": True})
    excuse = excuse_of(case.view, case.container, case.node, 0.0)
    if stall and run and (excuse in (None, STARTING) if run.was_ready else is_open and not excuse):
        advice = cure_stall(case, run, stall).remarked("Until then, raise the probe's timeoutSeconds.")
        return DownCause("readiness-probe", message, advice, {"is_unready": True})
    if run and run.listeners and probe and probe.port:
        message += f" Port {probe.port} is open." if is_open else f" Nothing listens on port {probe.port}."
    return DownCause("unready", message, case.read_events("The kubelet's events say how.", "see why its probe fails"))
