"""An explanation on the terminal: the verdict, the cause and the next step, and then the evidence."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from cgwatch.api.check import CheckDocument
from cgwatch.history.timeline import Episode, Series, Timeline
from cgwatch.model.diagnosis import MINOR_SHARE
from cgwatch.model.explanation import AdvisedChange, ContainerExplanation, Explanation
from cgwatch.model.finding import is_alarm, rank_of
from cgwatch.model.text import format_share, format_time
from cgwatch.output.findings import print_fix, print_indented
from cgwatch.output.plot import ASCII, BLOCKS, MARGIN, drawn, history_plot
from cgwatch.output.reach import reach_line
from cgwatch.output.terminal import SEVERITY_STYLES, TextTable, open_console, text
from cgwatch.output.what_if import WHAT_IF_TITLE, smallest_limit, what_if_table
from cgwatch.topics.catalog import PLOTS, cause_title, change_title

_WIDEST_PLOT = 90
_INDENT = "  "
_DEATHS = ("OOMKilled", "ContainerDown")


def print_explanations(
    containers: Sequence[ContainerExplanation], timeline: Timeline, document: CheckDocument, past: bool, is_sizing: bool
) -> None:
    """Print the pod's findings and each container's explanation.

    With `is_sizing`, show the table of limits even without a stall.
    """
    console = open_console()
    untold = [each for each in timeline.episodes if past or not _is_told(each, containers)]
    worst_rank = max((rank_of(each.resources[0].severity) for each in containers), default=-1)
    graver = [each for each in untold if is_alarm(each.finding) and rank_of(each.finding.severity) > worst_rank]
    first = graver if containers else untold
    if first:
        leading = first[0].finding
        heading = f"{leading.subject}: {leading.reason}" + ("" if containers else ", and not running")
        _print_findings(console, heading, first, containers)
    for index, container in enumerate(containers):
        if index or first:
            console.print()
        _print_container(console, container, timeline.series.get(container.subject), past, is_sizing)
    if rest := [each for each in untold if each not in first]:
        console.print()
        _print_findings(console, "Findings on this pod", rest, containers)
    console.print()
    console.print(text(reach_line([document]), "dim"))


def _is_told(episode: Episode, containers: Sequence[ContainerExplanation]) -> bool:
    finding = episode.finding
    its = (each for container in containers if container.subject == finding.subject for each in container.resources)
    return any(each.reason == finding.reason and each.severity for each in its)


def _print_container(
    console: Console, container: ContainerExplanation, series: Series | None, past: bool, is_sizing: bool
) -> None:
    # That it died comes before any stall.
    worst, *others = sorted(container.resources, key=lambda each: each.reason not in _DEATHS or each.severity == "info")
    shown = [each for each in others if _is_news(each) or (is_sizing and each.what_if)]
    verdict = text(f"{container.subject}: ", "bold") + _verdict(worst, past) + text(_lost_time(container))
    console.print(verdict, soft_wrap=True)
    caveats = [each.caveat for each in others if each not in shown and each.caveat]
    is_unexplained = any(each.caveat and each.stall_share is not None for each in container.resources)
    _print_resource(console, worst, series, past, is_sizing, caveats, is_unexplained)
    for explanation in shown:
        console.print()
        console.print(text("Also ", "bold") + _verdict(explanation, past), soft_wrap=True)
        _print_resource(console, explanation, series, past, is_sizing, [], is_unexplained)


def _is_news(explanation: Explanation) -> bool:
    """Return whether a resource other than the worst gets a section of its own: not for a mere `info` stall."""
    is_event = explanation.reason in (*_DEATHS, "Rescued")
    return explanation.severity is not None and (explanation.severity != "info" or is_event)


def _print_resource(
    console: Console,
    explanation: Explanation,
    series: Series | None,
    past: bool,
    is_sizing: bool,
    caveats: list[str],
    is_unexplained: bool,
) -> None:
    """Print the cause and the change, and then the evidence if there is a finding or `is_sizing` is set."""
    is_wanted = bool(explanation.severity or is_sizing or explanation.cause == "growth")
    cause = cause_title(explanation) if explanation.severity else None
    console.print(text(_INDENT + (f"Cause: {cause}." if cause else explanation.message)), soft_wrap=True)
    _print_next_step(console, explanation, is_wanted, is_unexplained)
    if cause:
        _heading(console, "What happened")
        print_indented(console, text(explanation.message))
    if is_wanted:
        _print_grid(console, "Evidence", explanation.facts)
        _print_plots(console, explanation, series, past)
        _print_what_if(console, explanation)
        if explanation.alternative:
            console.print()
            _print_change(console, "Alternative", explanation.alternative, explanation.resource)
    burst, own_notes = explanation.burst, explanation.notes if is_wanted else filter(None, [explanation.caveat])
    notes = [*([burst.message] if burst and burst.verdict != "on" and is_wanted else []), *own_notes, *caveats]
    _print_grid(console, "Notes", [("-", note) for note in notes if note not in explanation.message])


def _heading(console: Console, heading: str) -> None:
    console.print()
    console.print(text(heading, "bold"))


def _verdict(explanation: Explanation, past: bool) -> Text:
    if explanation.severity is None:
        share = explanation.stall_share
        return text("not measured" if share is None else "not stalled" if share < MINOR_SHARE else "no finding")
    line = text(", ".join(filter(None, (explanation.reason, explanation.cause))), "bold")
    grade = explanation.severity + (", muted" if explanation.muted else "")
    line.append(f" ({grade})", SEVERITY_STYLES[explanation.severity])
    # For a kill or an exit, the time that matters is in the message.
    return line + text(f", at {explanation.at}" if past and explanation.reason not in _DEATHS else "")


def _lost_time(container: ContainerExplanation) -> str:
    parts = [f"{format_share(share)} to {part}" for part, share in container.lost_to.items() if share >= MINOR_SHARE]
    return f". Time lost: {', '.join(parts)}." if parts else ""


def _print_next_step(console: Console, explanation: Explanation, is_wanted: bool, is_unexplained: bool) -> None:
    if explanation.change and is_wanted:
        _print_change(console, "Change", explanation.change, explanation.resource)
    elif explanation.stall_share is not None:
        is_needed = explanation.severity or is_unexplained
        print_indented(console, text("Change: none can be named" if is_needed else "Change: none needed", "bold"))


def _print_grid(console: Console, heading: str, rows: Sequence[tuple[str, str]]) -> None:
    if rows:
        _heading(console, heading)
        print_indented(console, TextTable(("", ""), rows))


def _print_plots(console: Console, explanation: Explanation, series: Series | None, past: bool) -> None:
    width = max(20, min(_WIDEST_PLOT, console.width - MARGIN))
    plots, reason = list(explanation.plots), explanation.reason
    # A plot without a time is a close look at some seconds, so a past moment needs the whole span beside it.
    is_needed = not plots or (past and all(each.start_wall_s is None for each in plots))
    if is_needed and series and series.points:
        curves = [each for each in PLOTS.get(explanation.resource, ()) if not each.reasons or reason in each.reasons]
        plots = [*(history_plot(series.points, each, width) for each in curves), *plots]
        if not plots and reason and explanation.stall_share is not None:
            plots = [history_plot(series.points, None, width)]
    for plot in plots:
        title, lines = drawn(plot, width, BLOCKS if console.encoding.startswith("utf") else ASCII)
        _heading(console, title)
        for line in lines:
            console.print(line, soft_wrap=True)


def _print_what_if(console: Console, explanation: Explanation) -> None:
    what_if = explanation.what_if
    if what_if is None:
        return
    _heading(console, WHAT_IF_TITLE)
    headings, rows = what_if_table(what_if)
    print_indented(console, TextTable(headings, rows, right=headings[:-1]))
    print_indented(console, text(smallest_limit(what_if)))


def _print_change(console: Console, heading: str, change: AdvisedChange, resource: str) -> None:
    print_indented(console, text(f"{heading}: {change_title(change, resource)}", "bold"))
    for fix in filter(None, (change.lasting, change.stopgap)):
        print_fix(console, fix)


def _print_findings(
    console: Console, heading: str, episodes: Sequence[Episode], containers: Sequence[ContainerExplanation]
) -> None:
    console.print(text(heading, "bold"))
    for episode in episodes:
        finding = episode.finding
        when = f"since {format_time(episode.opened_wall_s)}{episode.easing}"
        if episode.closed_wall_s is not None:
            when = f"from {format_time(episode.opened_wall_s)} to {format_time(episode.closed_wall_s)}"
        states = "muted" if finding.muted else None, "unconfirmed" if finding.is_unconfirmed else None
        facts = finding.reason, finding.cause, finding.subject.container, when, *states
        line = text(f"{finding.severity} ", SEVERITY_STYLES[finding.severity])
        is_told = _is_told(episode, containers)
        print_indented(
            console, line + text(", ".join(filter(None, facts)) + ("" if is_told else f": {finding.message}"))
        )
        if finding.fix and episode.closed_wall_s is None and not is_told:
            print_fix(console, finding.fix)
