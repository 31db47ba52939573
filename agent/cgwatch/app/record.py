"""`record`: one node's frames, written to a file for a later replay."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import IO

from cgwatch.app.reader import NodeReader
from cgwatch.app.site import PodAt, Site
from cgwatch.app.span import When
from cgwatch.app.status import CommandResult
from cgwatch.history.past import covered_s
from cgwatch.history.recording import Recorder
from cgwatch.model.errors import UserError
from cgwatch.model.past import Past
from cgwatch.model.question import Question
from cgwatch.model.text import format_duration
from cgwatch.output.times import format_span

_CAPTURE_S = 5.0


@dataclass(frozen=True)
class RecordRequest:
    when: When
    create: Callable[[], AbstractContextManager[IO[bytes]]]  # opens the file to write


class RecordResult(CommandResult, kw_only=True):
    frame_count: int
    span: str  # in words
    missing: list[str]  # sentences on what the history lacked


def record(site: Site, request: RecordRequest) -> RecordResult:
    """A KeyboardInterrupt ends the recording early, and leaves a whole file."""
    chosen = site.one_node(request.when)
    return site.ask_one(chosen.node, partial(_record, request, chosen))


def _record(request: RecordRequest, pod: PodAt, reader: NodeReader) -> RecordResult:
    duration_s = request.when.duration_s
    focus = pod.focus(None, _CAPTURE_S if duration_s is None else min(_CAPTURE_S, duration_s / 2)) if pod.name else None
    with reader.look(Question(focus=focus), request.when) as look:
        steps = look.steps(duration_s)
        first = next(steps, None)  # before the file is made, so that bad input leaves none
        if first is None:
            raise UserError("the history has no frames of that span any more; `check --since` has its findings")
        with request.create() as file:
            recorder = Recorder(file, look.has_parts)
            with suppress(KeyboardInterrupt):
                for frame, _ in chain([first], steps):
                    recorder.write(frame)
            recorder.close()
        report = look.conclude()
    span = f"from {format_span(first[0].wall_s, frame.wall_s)}" if look.span else f"({format_duration(report.age_s)})"
    missing = _missing(look.past, [doubt.why for doubt in report.doubts]) if look.past else []
    return RecordResult(frame_count=recorder.frame_count, span=span, missing=missing)


def _missing(past: Past, gaps: list[str]) -> list[str]:
    held_s = sum(each.end_wall_s - each.start_wall_s for each in past.chapters if each.pods is None)
    if any(each.pods for each in past.chapters) or held_s < 0.9 * covered_s(past):
        gaps = [*gaps, f"{format_duration(held_s)} of it holds the whole node; before that, only incidents are kept"]
    return gaps
