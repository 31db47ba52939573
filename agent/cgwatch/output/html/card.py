"""One problem: whose it is, why, and what to change. Then what happened, its plots, and the evidence."""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from cgwatch.history.timeline import Episode
from cgwatch.model.diagnosis import MINOR_SHARE
from cgwatch.model.explanation import AdvisedChange, Explanation
from cgwatch.model.finding import Finding, Fix
from cgwatch.model.text import format_duration, format_share
from cgwatch.output.html.axis import Axis
from cgwatch.output.html.charts import close_up
from cgwatch.output.html.content import PageProblem
from cgwatch.output.html.events import owner_name
from cgwatch.output.html.evidence import labelled
from cgwatch.output.html.markup import Content, pairs, prose, table, tag
from cgwatch.output.what_if import WHAT_IF_TITLE, smallest_limit, what_if_table
from cgwatch.topics.catalog import cause_title, change_title

_MOST_SPANS = 4


def card(problem: PageProblem, name: Content, plots: Sequence[Element], axis: Axis) -> Element:
    """Return a problem's card. One that is not serious is folded to its heading."""
    explanation, finding, subject = problem.explanation, problem.finding, problem.subject
    lead = explanation or finding
    assert lead is not None
    title = cause_title(lead)
    state = "muted" if problem.muted else None if problem.state == "open" else problem.state
    owner = owner_name(subject) if subject.pod else str(subject)
    heading = tag(
        "h3",
        tag("span", ", ".join(filter(None, (problem.severity, state))), class_="severity"),
        " " + (f"node {problem.node}" if owner == "node" and problem.node else owner),
        f": {title or problem.reason}",
    )
    kind = ", ".join(filter(None, (problem.reason, lead.cause)))
    what = tag("p", *prose(lead.message), class_="message")
    body = (
        tag("p", tag("span", kind, class_="kind"), " · ", name, f" · {_when(problem, axis)}", class_="quiet"),
        what,
        tag("p", f"Unconfirmed: {finding.unconfirmed}.", class_="quiet") if finding and finding.unconfirmed else None,
        *_changes(problem),
        tag("div", *plots, class_="charts") if plots else None,
        tag("details", tag("summary", "Evidence"), *_evidence(problem, lead), class_="evidence"),
    )
    style = problem.severity + ("" if state is None else " over")
    if problem.is_serious:
        return tag("article", heading, *body, class_=style)
    return tag("article", tag("details", tag("summary", heading), *body), class_=style)


def _when(problem: PageProblem, axis: Axis) -> str:
    spans = [_span(each, axis) for each in problem.episodes]
    if len(spans) > _MOST_SPANS:
        spans[1:-1] = [f"{len(spans) - 2} more times"]
    if problem.explanation and problem.explanation.stall_share is not None:
        spans.append(f"figures as of {problem.explanation.at[11:19]}")
    return "; ".join(spans) or ("still so at the end" if problem.state == "open" else "earlier in this time")


def _span(episode: Episode, axis: Axis) -> str:
    opened = axis.time(episode.opened_wall_s)
    if episode.closed_wall_s is None:
        return f"open since {opened}{episode.easing}"
    if episode.is_cut_off:
        return f"from {opened} until the history broke off at {axis.time(episode.closed_wall_s)}"
    lasted = format_duration(episode.closed_wall_s - episode.opened_wall_s)
    return f"from {opened} to {axis.time(episode.closed_wall_s)} ({lasted})"


def _changes(problem: PageProblem) -> Iterator[Element]:
    explanation, fix = problem.explanation, problem.finding and problem.finding.fix
    if explanation and explanation.change:
        yield _change("Change", explanation.change, explanation.resource)
    elif fix:
        yield tag("div", tag("h4", "Change"), *_fix(fix), class_="change")
    else:
        yield tag("h4", "Change: none can be named")
    remarks = list(problem.remarks)
    if problem.state == "over" and (fix or (explanation and explanation.change)):
        remarks.append("The problem is over, so check that the change is still needed.")
    if remarks:
        yield tag("p", " ".join(remarks), class_="quiet")


def _change(label: str, change: AdvisedChange, resource: str) -> Element:
    fixes = (part for fix in (change.lasting, change.stopgap) if fix for part in _fix(fix))
    return tag("div", tag("h4", f"{label}: {change_title(change, resource)}"), *fixes, class_=label.lower())


def _fix(fix: Fix) -> Iterator[Element]:
    yield tag("p", *prose(fix.text))
    if fix.command:
        yield tag("pre", fix.command)


def _evidence(problem: PageProblem, lead: Explanation | Finding) -> Iterator[Element]:
    if lost := [f"{format_share(share)} to {part}" for part, share in problem.lost_to.items() if share >= MINOR_SHARE]:
        yield tag("p", f"Time lost: {', '.join(lost)}.")
    facts = lead.facts if isinstance(lead, Explanation) else ()
    yield pairs(
        dict([*((name[:1].upper() + name[1:], value) for name, value in facts), *labelled(lead.evidence)]).items()
    )
    if explanation := problem.explanation:
        yield from _explained(explanation)
        if (finding := problem.finding) and (finding.message != explanation.message or _differs(finding, explanation)):
            when = "at the end" if problem.state in ("open", "eased") else "while it was open"
            heading = tag("h4", *prose(f"The finding {when}, as `cgwatch check` gives it"))
            fix = _fix(finding.fix) if finding.fix and _differs(finding, explanation) else ()
            yield tag("div", heading, tag("p", *prose(finding.message)), *fix, class_="finding")


def _differs(finding: Finding, explanation: Explanation) -> bool:
    """Whether the finding has another command. It may join the changes of two resources, or rest on a later time."""
    change, command = explanation.change, finding.fix and finding.fix.command
    return bool(
        change and command and command not in (each and each.command for each in (change.lasting, change.stopgap))
    )


def _explained(explanation: Explanation) -> Iterator[Element]:
    if explanation.plots:
        yield tag("div", *map(close_up, explanation.plots), class_="charts")
    if what_if := explanation.what_if:
        headings, rows = what_if_table(what_if)
        yield tag("h4", WHAT_IF_TITLE)
        yield table([each.capitalize() for each in headings], rows)
        yield tag("p", smallest_limit(what_if))
    if explanation.alternative:
        yield _change("Alternative", explanation.alternative, explanation.resource)
    notes = [*([explanation.burst.message] if explanation.burst else []), *explanation.notes]
    if untold := [each for each in notes if each not in explanation.message]:
        yield tag("ul", *(tag("li", *prose(each)) for each in untold))
