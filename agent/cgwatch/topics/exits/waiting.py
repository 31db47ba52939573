"""A container that has not started, or that runs and is not ready."""

from cgwatch.model.diagnosis import Advice
from cgwatch.model.finding import Fix
from cgwatch.model.text import format_duration, format_share, printable
from cgwatch.rules.probes import failing_ages_s
from cgwatch.topics.exits.case import Case, DownCause
from cgwatch.topics.exits.crashes import full_volume
from cgwatch.topics.exits.probes import wrong_port
from cgwatch.topics.shared.excuses import excuse_of

ON_ITS_WAY = (None, "ContainerCreating", "PodInitializing")
"""The reasons for which every container waits at first."""
_STALL_LASTS_S = 15.0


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
    return DownCause("not-started", message, advice, {"waiting_reason": reason or None})


def still_initializing(case: Case) -> DownCause:
    age = format_duration(case.age_s(case.spec.started_wall_s) or 0.0)
    fix = Fix("See what it waits for.", case.logs_command(of_last_run=False))
    message = f"This init container has run for {age}, and the pod's other containers wait for it."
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
    stall = run.stall if run and run.stall and case.node.now_s - run.stall.at_s < _STALL_LASTS_S else None
    stalled = f" It is stalled {format_share(stall.share)} of the time, mostly by {stall.lost_to}." if stall else ""
    if not spec.started:
        startup = spec.startup_probe
        allows = f", which allows {format_duration(failing_ages_s(startup)[0])}" if startup else ""
        advice = Advice("logs", "wait, or read its logs", Fix("See how far it is.", case.logs_command(False)))
        return DownCause("starting", f"{text}: it has yet to pass its startup probe{allows}.{stalled}", advice)
    if run and probe and not stall and (wrong := wrong_port(case, "readiness", probe, run)):
        return wrong._replace(cause="unready", message=f"{text}: {wrong.message}")
    if stall and run and run.was_ready and not excuse_of(case.view, case.container, case.node, 0.0):
        fix = Fix("Cure the stall, which has a finding of its own. Until then, raise the probe's timeoutSeconds.")
        return DownCause(
            "unready", f"{text}: its readiness probe fails.{stalled}", Advice("probe", "cure the stall", fix)
        )
    message = f"{text}: its readiness probe fails.{stalled}"
    if full := full_volume(case, None):
        return full._replace(message=f"{message} {full.message}")
    if run and run.listeners and probe and probe.port:
        is_open = probe.port in run.listeners.ports
        message += f" Port {probe.port} is open." if is_open else f" Nothing listens on port {probe.port}."
    return DownCause("unready", message, case.read_events("The kubelet's events say how.", "see why its probe fails"))
