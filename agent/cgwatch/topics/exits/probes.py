"""Did a startup or liveness probe end a container, and why did it fail?

A pod's status does not say who stopped a container, so this goes by the exit code, the run's length against the
probe's budget, the ports that listened, and the stall.
"""

import math

from cgwatch.model.diagnosis import Advice
from cgwatch.model.finding import Fix
from cgwatch.model.need import Need
from cgwatch.model.pod import Container, Probe
from cgwatch.model.text import format_bytes, format_cores, format_duration, format_share
from cgwatch.recommend.needs import after_throttling
from cgwatch.recommend.render import container_patch_command
from cgwatch.rules.probes import StartBudget, allowing, ends_like_a_failed_start, failing_ages_s, start_budget
from cgwatch.rules.resize import target_of
from cgwatch.topics.exits.case import SIGKILL, SIGTERM, Case, Death, DownCause
from cgwatch.topics.exits.listeners import Listeners
from cgwatch.topics.exits.meter import QUEUE, QUOTA, RecentStall, SeenRun, least_stall_share
from cgwatch.topics.shared.advice import advise

_STALL_SLACK_S = 15.0  # from the last sign of a stall to the exit, beside the grace period
_LATE_S = 30.0
_STILL_STALLED_S = 8.0
_PROMPT_EXIT_S = 5  # a program that handles SIGTERM does not use up its grace period
_READING_GAP_S = 3.0
_USUAL_START_S = 300.0
_LONGEST_START_S = 1800.0
_NAMED_PORTS = 4


def probe_kill(case: Case, death: Death) -> tuple[DownCause | None, bool]:
    """Return why a probe would have ended this run, if one could have, and whether that is likely.

    A program that handles SIGTERM exits as it does by itself. So without a signal in its exit status, it takes a sign
    that the probe was failing: a port that never opened, a startup probe that never passed, or a stall.
    """
    budget, run, code = _budget_in_force(case, death.run), death.run, death.ended.exit_code
    run_s = case.end_s(run) - run.started_s if run and case.is_unreported else death.run_s
    if budget is None or case.pod.deleting or (run_s is not None and run_s < budget.earliest_s - 1):
        return None, False
    is_signalled, has_failed_start = code in (SIGKILL, SIGTERM), _has_failed_start(case, death, budget)
    text, may_be_stopped = case.exit_text(death), is_signalled or code in (0, None)
    is_busy = run and run.stall and run.seen_s - run.stall.at_s < _STILL_STALLED_S
    if has_failed_start and run and not is_busy and (wrong := wrong_port(case, budget.kind, budget.probe, run)):
        return wrong._replace(message=f"{text} The kubelet killed it: {wrong.message}"), True
    if has_failed_start and run and run.stall and _was_held_back(run, run.stall, budget):
        return _stalled_start(case, budget, run, run.stall, text), may_be_stopped
    if (
        has_failed_start
        and run
        and run.closed_age_s is not None
        and (run.opened_age_s or math.inf) >= budget.earliest_s
    ):
        return _slow_start(case, budget, run, text), may_be_stopped
    if run and (stall := run.stall) and _stall_before(case, death, run, stall):
        return _timed_out(case, budget, run, stall, text), is_signalled or (may_be_stopped and stall.lost_to != QUEUE)
    is_likely = is_signalled and (has_failed_start or case.ended_runs > 1)
    is_unstarted = may_be_stopped and run is not None and budget.kind == "startup"
    return _failed(case, budget, run, text, has_failed_start), is_likely or is_unstarted


def _was_held_back(run: SeenRun, stall: RecentStall, budget: StartBudget) -> bool:
    """One that was idle when its time ran out waited for something else, however it was stalled before."""
    was_still_stalled = stall.at_s - run.started_s >= budget.earliest_s - _STILL_STALLED_S
    return was_still_stalled and run.stalled_share >= least_stall_share(stall.lost_to)


def _stalled_by(case: Case, run: SeenRun, stall: RecentStall) -> str:
    """Return the words for what stalled it, with the limit if one did."""
    if stall.lost_to == "memory" and case.memory_limit_bytes:
        return f"waiting for memory under its memory limit of {format_bytes(case.memory_limit_bytes)}"
    return f"its CPU limit of {format_cores(run.limit_cores)}" if stall.lost_to == QUOTA else stall.lost_to


def stall_remark(case: Case, run: SeenRun | None) -> str:
    """Return a space and a sentence if this run is stalled now, or was when it ended. It blames nothing."""
    if run is None or (stall := run.stall) is None or case.end_s(run) - stall.at_s >= _STALL_SLACK_S:
        return ""
    when = "It is" if run is case.present_run and case.container.track else "Just before, it was"
    return f" {when} stalled {format_share(stall.share)} of the time, mostly by {_stalled_by(case, run, stall)}."


def _budget_in_force(case: Case, run: SeenRun | None) -> StartBudget | None:
    spec = case.spec
    if run and not run.was_started and not spec.startup_probe:  # a recording of 0.1.0 lacks its settings
        return StartBudget("startup", Probe(), 0.0, 0.0)
    if run and run.was_started and spec.startup_probe:
        probe = spec.liveness_probe
        return StartBudget("liveness", probe, *failing_ages_s(probe)) if probe else None
    return start_budget(spec)


def _fits(case: Case, death: Death, budget: StartBudget) -> bool:
    """Return whether the run was as long as one that never passed the probe."""
    if death.run_s is None or budget.probe.handler is None:  # its delay is unknown
        return death.run is not None and death.run.seen_s - death.run.started_s < _USUAL_START_S
    grace_s = case.pod.grace_s if death.ended.exit_code == SIGKILL else min(case.pod.grace_s, _PROMPT_EXIT_S)
    return ends_like_a_failed_start(budget, death.run_s, grace_s)


def _has_failed_start(case: Case, death: Death, budget: StartBudget) -> bool:
    """Return whether the run never passed this probe, as far as can be told."""
    run, spec = death.run, case.spec
    if run and budget.kind == "startup":
        return True
    if run and spec.startup_probe:  # that passed, so the start was over
        return False
    if run and run.opened_age_s is not None:
        return (run.closed_age_s or 0.0) + _READING_GAP_S > budget.earliest_s and _fits(case, death, budget)
    if run and run.closed_age_s is not None:  # a busy kubelet is late
        return (death.run_s or 0.0) <= max(2 * budget.latest_s, run.closed_age_s) + case.pod.grace_s + _LATE_S
    if run and spec.readiness_probe and run.was_ready:
        return False
    return _fits(case, death, budget) and (case.ended_runs > 1 or bool(run and not run.was_ready))


def _stall_before(case: Case, death: Death, run: SeenRun, stall: RecentStall) -> bool:
    grace_s = case.pod.grace_s if death.ended.exit_code == SIGKILL else 0
    return case.end_s(run) - stall.at_s <= grace_s + _STALL_SLACK_S


def _evidence(kind: str, probe: Probe, run: SeenRun | None) -> dict[str, object]:
    listeners = run.listeners if run else None
    return {"probe": kind, "probe_port": probe.port, "listening_ports": list(listeners.ports) if listeners else None}


def _allows(budget: StartBudget) -> str:
    return f", which allows a start {format_duration(budget.earliest_s)}" if budget.probe.handler else ""


def _patch(case: Case, kind: str, fields: dict[str, object]) -> str | None:
    return container_patch_command(target_of(case.pod), case.spec, {f"{kind}Probe": fields})


def _ports_of(container: Container) -> list[int | None]:
    probes = (container.startup_probe, container.liveness_probe, container.readiness_probe)
    return [*container.ports, *(each.port for each in probes if each)]


def wrong_port(case: Case, kind: str, probe: Probe, run: SeenRun) -> DownCause | None:
    """Return the answer if the pod listens, but not where the probe asks. Its message begins in lower case."""
    listeners, port = run.listeners or Listeners(), probe.port
    if port is None or port in listeners.ports or not listeners.is_whole:
        return None
    evidence = _evidence(kind, probe, run)
    if port in listeners.loopback_ports:
        message = f"its {kind} probe asks port {port} at the pod's address, and it listens on loopback only."
        fix = Fix(f"Have the program listen on 0.0.0.0:{port} or [::]:{port}.")
        return DownCause("probe-port", message, Advice("probe", "listen on all addresses", fix), evidence)
    theirs = {port for each in case.pod.containers if each is not case.spec for port in _ports_of(each)}
    if not (own := [each for each in listeners.ports if each not in theirs]) or case.pod.host_network:
        return None  # on the node's network, the listeners are the whole node's
    others = ", ".join(map(str, own[:_NAMED_PORTS]))
    message = f"its {kind} probe asks port {port}, where nothing listens. The pod listens on {others}."
    is_plain = len(listeners.ports) == 1 and sum(each.state == "running" for each in case.pod.containers) <= 1
    fix = Fix(
        f"Point the {kind}Probe at the port that serves it, or have the program listen on {port}. "
        f"If it only opens {port} later, give it more time with a startupProbe.",
        _patch(case, kind, {str(probe.handler): {"port": listeners.ports[0]}}) if is_plain else None,
    )
    summary = f"probe port {others}" if is_plain else "probe a port that listens"
    return DownCause("probe-port", message, Advice("probe", summary, fix), evidence)


def _more_time(case: Case, budget: StartBudget, run: SeenRun | None) -> Advice:
    """Twice what the start took, if that was seen. Else what the budget would be worth without the stall."""
    unstalled_s = budget.earliest_s / max(0.05, 1 - (run.stalled_share if run else 0.0))
    wanted_s = (
        2 * run.opened_age_s if run and run.opened_age_s and run.closed_age_s else max(_USUAL_START_S, unstalled_s)
    )
    wanted_s = max(min(wanted_s, _LONGEST_START_S), 2 * budget.earliest_s)
    if budget.kind == "startup" and budget.probe.handler:
        tries = allowing(budget.probe, wanted_s).failure_threshold
        text = f"Set the startupProbe's failureThreshold to {tries}, which allows {format_duration(wanted_s)}."
        fix = Fix(text, _patch(case, "startup", {"failureThreshold": tries}))
        return Advice("probe", f"startupProbe failureThreshold {tries}", fix)
    probe = allowing(Probe(), wanted_s)
    text = (
        f"Give it a startupProbe with the same check, periodSeconds {probe.period_s} and failureThreshold "
        f"{probe.failure_threshold}, which allows {format_duration(wanted_s)}."
    )
    return Advice("probe", f"a startupProbe that allows {format_duration(wanted_s)}", Fix(text))


def cure_stall(case: Case, run: SeenRun, stall: RecentStall) -> Advice:
    span_s = max(1.0, run.seen_s - run.started_s)
    if stall.lost_to == QUOTA and run.limit_cores:
        need = after_throttling("limit-too-low", run.limit_cores, max(stall.cpus, run.limit_cores), 1.0, span_s)
    elif stall.lost_to == QUEUE:
        requested = case.spec.spec.cpu_request_millicores or 0
        at_least = max(2 * requested, 1000 * stall.share / 2)
        need = Need(field="cpu-request", at_least=at_least, cause="contended", span_s=span_s, is_harmed=True)
    else:
        text = f"Cure its wait for {stall.lost_to}: `kubectl cgwatch explain` with --since 15m gives the cause."
        return Advice("probe", "cure the stall", Fix(text))
    advice = advise(case.view, case.container, case.node, need)
    return Advice(advice.kind, f"CPU {advice.summary}" if advice.value else advice.summary, advice.lasting)


def _stalled_start(case: Case, budget: StartBudget, run: SeenRun, stall: RecentStall, text: str) -> DownCause:
    by = _stalled_by(case, run, stall)
    message = (
        f"{text} The kubelet killed it before it had passed its {budget.kind} probe{_allows(budget)}. "
        f"It was stalled {format_share(run.stalled_share)} of that time, mostly by {by}."
    )
    message += f" Port {budget.probe.port} was not open yet." if run.closed_age_s is not None else ""
    other_way = _more_time(case, budget, run).lasting.text
    advice = cure_stall(case, run, stall).remarked(f"Or {other_way[0].lower()}{other_way[1:]}")
    evidence = _evidence(budget.kind, budget.probe, run) | {"stalled_share": round(run.stalled_share, 4)}
    return DownCause("stalled-start", message, advice, evidence | {"limit_cores": run.limit_cores})


def _slow_start(case: Case, budget: StartBudget, run: SeenRun, text: str) -> DownCause:
    opened = f"opened only after {format_duration(run.opened_age_s)}" if run.opened_age_s else "had not opened"
    message = (
        f"{text} The kubelet killed it before it had passed its {budget.kind} probe{_allows(budget)}. "
        f"Port {budget.probe.port} {opened}. It was not stalled then, so more CPU would not help."
    )
    advice = _more_time(case, budget, run)
    advice = advice if run.opened_age_s else advice.remarked("If it never opens that port, its log may say why.")
    return DownCause("slow-start", message, advice, _evidence(budget.kind, budget.probe, run))


def _timed_out(case: Case, budget: StartBudget, run: SeenRun, stall: RecentStall, text: str) -> DownCause:
    message = (
        f"{text} Just before, it was stalled {format_share(stall.share)} of the time, mostly by "
        f"{_stalled_by(case, run, stall)}. Most likely its {budget.kind} probe timed out: "
        f"it allows {format_duration(budget.probe.timeout_s)}."
    )
    advice = cure_stall(case, run, stall).remarked("Until then, raise the probe's timeoutSeconds.")
    return DownCause("liveness-probe", message, advice, _evidence(budget.kind, budget.probe, run))


def _failed(case: Case, budget: StartBudget, run: SeenRun | None, text: str, has_failed_start: bool) -> DownCause:
    message = f"{text} Most likely the kubelet killed it because its {budget.kind} probe failed."
    if run and run.opened_age_s is not None:
        message += f" Port {budget.probe.port} was open and it was not stalled, so it answered wrongly or hung."
    elif run:
        message += " It was not stalled."
    advice = case.read_events(
        "The kubelet's events say how the probe failed.", f"see why its {budget.kind} probe fails"
    )
    if has_failed_start and (budget.kind == "startup" or not (run and run.opened_age_s)):
        more_time = _more_time(case, budget, run).lasting.text
        advice = advice.remarked(f"If it is only slow to start, {more_time[0].lower()}{more_time[1:]}")
    return DownCause("probe-failed", message, advice, _evidence(budget.kind, budget.probe, run))
