"""An explanation on the terminal: what is wrong, the evidence, what other limits would do, and the change."""

from collections.abc import Sequence

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.text import Text

from cgwatch.history.timeline import Episode
from cgwatch.model.finding import Fix, Subject
from cgwatch.model.text import counted, format_cores, format_duration, format_time
from cgwatch.output.explain_plots import capture_plots, history_plot
from cgwatch.output.plot import ASCII, BLOCKS, MARGIN
from cgwatch.output.terminal import SEVERITY_STYLES, open_console, table, text
from cgwatch.topics.cpu.check import REASONS
from cgwatch.topics.cpu.explain.advice import Change
from cgwatch.topics.cpu.explain.explanation import Explanation, Sampled
from cgwatch.topics.cpu.explain.inquiry import Inquiry
from cgwatch.topics.cpu.explain.replay import Forecast
from cgwatch.topics.cpu.explain.what_if import WhatIf
from cgwatch.topics.cpu.verdict import format_share

_WIDEST_PLOT = 90
_INDENT = "  "


def print_explanations(explained: Sequence[tuple[Subject, Explanation]], inquiry: Inquiry, past: bool) -> None:
    """The first is told in full, and so is every other that has a change to make."""
    console = open_console()
    if not explained:
        console.print(text(f"{inquiry.focus.pod}: not running", "bold"))
    for index, (subject, explanation) in enumerate(explained):
        if index:
            console.print()
        _print_verdict(console, subject, explanation, past)
        if index == 0 or explanation.change:
            _print_evidence(console, explanation)
            _print_plots(console, subject, inquiry, past)
            _print_what_if(console, explanation)
            _print_advice(console, explanation)
    _print_findings(console, [each for each in inquiry.history.episodes if past or not _is_told(each, explained)])


def _is_told(episode: Episode, explained: Sequence[tuple[Subject, Explanation]]) -> bool:
    finding = episode.finding
    return any(finding.subject == subject and finding.reason == each.reason for subject, each in explained)


def _heading(console: Console, heading: str) -> None:
    console.print()
    console.print(text(heading, "bold"))


def _indented(console: Console, content: RenderableType) -> None:
    """Wrapped under its own start, without the trailing blanks that rich pads with."""
    for segments in console.render_lines(Padding(content, (0, 0, 0, len(_INDENT)), expand=False), pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)


def _print_verdict(console: Console, subject: Subject, explanation: Explanation, past: bool) -> None:
    line = text(f"{subject}: ", "bold")
    if explanation.reason is None:
        line.append("not measured" if explanation.stall_share is None else "not stalled")
    else:
        undecided = "undecided" if explanation.reason == "CPUThrottled" else None
        line.append(", ".join(filter(None, (explanation.reason, explanation.cause or undecided))), "bold")
        line.append(
            f" ({explanation.severity or 'too little to matter'})", SEVERITY_STYLES[explanation.severity or "info"]
        )
        line.append(f", at {explanation.at}" if past else "")
    console.print(line)
    _indented(console, text(explanation.message))


def _print_evidence(console: Console, explanation: Explanation) -> None:
    rows = _evidence_rows(explanation.evidence) + (_sampled_rows(explanation.sampled) if explanation.sampled else [])
    if explanation.burst and explanation.burst.verdict == "on":
        rows.append(("burst", explanation.burst.message))
    if rows:
        _heading(console, "Evidence")
        grid = table(("", ""), rows)
        grid.show_header = False
        _indented(console, grid)


def _evidence_rows(evidence: dict[str, object]) -> list[tuple[str, str]]:
    def number(name: str) -> float | None:
        value = evidence.get(name)
        return value if isinstance(value, int | float) else None

    if number("use_cores") is None:
        return []
    limit = number("limit_cores")
    rows = [("use", format_cores(number("use_cores")) + (f" of {format_cores(limit)}" if limit else ", with no limit"))]
    throttled = f"{format_share(number('throttled_share'))} of the time"
    if ratio := number("throttled_periods_ratio"):
        throttled += f", in {format_share(ratio)} of its active periods"
    rows.append(("throttled", throttled))
    if (waiting := number("waiting_share")) is not None:
        rows.append(("waiting", f"{format_share(waiting)} of the time, for a CPU"))
    if processes := number("busy_processes"):
        threads = counted(int(number("busy_threads") or 0), "busy thread")
        runtime = f" of {evidence['runtime']}" if evidence.get("runtime") else ""
        rows.append(("runs", f"{threads} in {counted(int(processes), 'process')}{runtime}"))
    return rows


def _sampled_rows(sampled: Sampled) -> list[tuple[str, str]]:
    rows = []
    if sampled.median_spike_cpu_s and sampled.largest_spike_cpu_s:
        median, largest = format_duration(sampled.median_spike_cpu_s), format_duration(sampled.largest_spike_cpu_s)
        rows.append(("spikes", f"{sampled.spikes} stalled, of {median} of CPU as a rule and {largest} at most"))
    if sampled.running_cores and sampled.throttled_share:
        rows.append(("parallelism", f"{sampled.running_cores:.1f} CPUs between stalls"))
    interval, span = format_duration(sampled.interval_s), format_duration(sampled.duration_s)
    return [*rows, ("sampled", f"every {interval} for {span}")]


def _print_plots(console: Console, subject: Subject, inquiry: Inquiry, past: bool) -> None:
    measured, series = inquiry.followed[subject].measured, inquiry.history.series.get(subject)
    width = max(20, min(_WIDEST_PLOT, console.width - MARGIN))
    glyphs = BLOCKS if console.encoding.startswith("utf") else ASCII
    plots = [history_plot(series.points, width, glyphs)] if series and series.points and (past or not measured) else []
    for title, lines in plots + (capture_plots(measured, width, glyphs) if measured else []):
        _heading(console, title)
        for line in lines:
            console.print(line, soft_wrap=True)


def _print_what_if(console: Console, explanation: Explanation) -> None:
    what_if = explanation.what_if
    if what_if is None:
        return
    _heading(console, "What if: the stall of the same demand under other limits")
    bursts = sorted({forecast.burst_percent for forecast in what_if.forecasts})
    by_limit: dict[int, list[Forecast]] = {}
    for forecast in what_if.forecasts:
        by_limit.setdefault(forecast.limit_millicores, []).append(forecast)
    headings = [
        "POD LIMIT" if what_if.level == "pod" else "LIMIT",
        *(f"BURST {n}%" if n else "NO BURST" for n in bursts),
    ]
    rows = (
        (format_cores(limit / 1000), *(_stall(each, what_if) for each in forecasts), _role(limit, what_if))
        for limit, forecasts in by_limit.items()
    )
    _indented(console, table([*headings, ""], rows, right=headings))
    _indented(console, text(_smallest(what_if)))


def _stall(forecast: Forecast, what_if: WhatIf) -> str:
    likely, most = format_share(forecast.stall_share), format_share(forecast.stall_at_most_share)
    if what_if.demand_hidden and forecast.limit_millicores > (what_if.limit_millicores or 0):
        return most if most == "0%" else f"up to {most}"
    return f"{likely} (up to {most})" if forecast.stall_at_most_share >= forecast.stall_share + 0.01 else likely


def _role(limit: int, what_if: WhatIf) -> str:
    return (
        "now" if limit == what_if.limit_millicores else "advised" if limit == what_if.advised_limit_millicores else ""
    )


def _smallest(what_if: WhatIf) -> str:
    goal, smallest = format_share(what_if.target_share), what_if.smallest_limit_millicores
    if smallest is None:
        return f"No limit of its own keeps the stall under {goal}: the pod's other containers use up the pod's."
    sentence = f"The smallest limit that keeps the stall under {goal} is {'at most ' if what_if.demand_hidden else ''}"
    sentence += format_cores(smallest / 1000)
    if (with_burst := what_if.smallest_limit_with_burst_millicores or smallest) < 0.9 * smallest:
        sentence += f", or {format_cores(with_burst / 1000)} with burst"
    return f"{sentence}."


def _print_advice(console: Console, explanation: Explanation) -> None:
    for heading, change in (("Change", explanation.change), ("Alternative", explanation.alternative)):
        if change:
            _print_change(console, heading, change)
    if explanation.change is None and explanation.stall_share is not None:
        _heading(console, "Change: none" if explanation.severity is None else "Change: none can be named")
    burst = explanation.burst
    notes = [*([burst.message] if burst and burst.verdict != "on" else []), *explanation.notes]
    if notes:
        _heading(console, "Notes")
        grid = table(("", ""), (("-", note) for note in notes))
        grid.show_header, grid.padding = False, (0, 1, 0, 0)
        _indented(console, grid)


def _print_change(console: Console, heading: str, change: Change) -> None:
    _heading(console, f"{heading}: {change.summary}")
    for fix in filter(None, (change.lasting, change.stopgap)):
        _print_fix(console, fix)


def _print_fix(console: Console, fix: Fix) -> None:
    _indented(console, text(fix.text))
    if fix.command:  # on one line, whatever the terminal's width, or it would not paste
        console.print(text(2 * _INDENT + fix.command, "green"), soft_wrap=True)


def _print_findings(console: Console, episodes: Sequence[Episode]) -> None:
    if episodes:
        _heading(console, "Findings on this pod")
    for episode in episodes:
        finding = episode.finding
        when = f"since {format_time(episode.opened_wall_s)}{episode.easing}"
        if episode.closed_wall_s is not None:
            when = f"from {format_time(episode.opened_wall_s)} to {format_time(episode.closed_wall_s)}"
        facts = (finding.reason, finding.cause, finding.subject.container, when, "muted" if finding.muted else None)
        line = text(f"{finding.severity} ", SEVERITY_STYLES[finding.severity])
        _indented(console, line + text(f"{', '.join(filter(None, facts))}: {finding.message}"))
        if finding.fix and episode.closed_wall_s is None and finding.reason not in REASONS:
            _print_fix(console, finding.fix)
