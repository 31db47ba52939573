"""Opens one node for a command: this machine, a copy of a node's files, a recording or an agent."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from cgwatch.api.check import CheckDocument
from cgwatch.app.observer import Observer
from cgwatch.app.span import When, resolve_span
from cgwatch.config.load import Config
from cgwatch.history.recording import RecordingSource
from cgwatch.model.errors import UserError
from cgwatch.model.frame import Focus
from cgwatch.model.past import Past, PastQuery
from cgwatch.model.question import Question
from cgwatch.model.report import AskedPod, Report
from cgwatch.model.settings import Settings
from cgwatch.sources.look import Look
from cgwatch.topics.catalog import CHECKS, Check

_NOW = When()
_EVERYTHING = PastQuery()
_LEAST_STEPS = 40
FOR_PLOTS = -1.0
"""As the step of a PastQuery: one that is fine enough for a plot of the span."""


@dataclass
class NodeReader:
    """Reads the recording, else the agent at that URL, else the node that the settings name."""

    config: Config
    recording: str | None = None
    agent: str | None = None
    timeout_s: float = 20.0  # for the agent's report
    observer: Observer = field(default_factory=Observer)
    _report: CheckDocument | None = None

    @contextmanager
    def look(
        self,
        question: Question,
        when: When = _NOW,
        about: PastQuery = _EVERYTHING,
        checks: Sequence[Check] = CHECKS,
        needs_api: bool = True,
    ) -> Iterator[Look]:
        """The node's frames, behind an engine. Without `needs_api`, it goes on when the API server is silent.

        The past is a span of the recording, or the agent's history of the pods of `about`. Where no agent is named,
        that is the agent on this machine.
        """
        settings = self.config.settings
        if self.recording:
            source = RecordingSource(self.recording)
            span = _spanned(about, when, source.survey()[0]) if when.is_past else None
            look = Look(source, settings, checks, question, span)
        elif self.agent or when.is_past:
            from cgwatch.sources.agent import AgentSource
            from cgwatch.sources.past import look_back

            address, settings = self.agent or settings.api_listen, self.agent_settings()
            if when.is_past:
                look = look_back(address, partial(_spanned, about, when), settings, checks, question)
            else:
                look = Look(AgentSource(address, question.focus), settings, checks, question)
        else:
            from cgwatch.sources.node import open_node

            look = Look(open_node(settings, patient=not needs_api), settings, checks, question)
        pod = question.focus and question.focus.pod
        title = f"Sampling {pod or 'the node'}" if look.endless else "Replaying"
        with closing(look), self.observer.progress(title) as look.show_progress:
            yield look

    def agent_settings(self) -> Settings:
        """The settings to judge an agent's frames by: its own, so that our verdict is the one that raised the alert."""
        from cgwatch.sources.agent import get_from_agent

        if self.config.path:
            return self.config.settings
        its_own = get_from_agent(self.agent or self.config.settings.api_listen, "settings", object)
        return self.config.over(its_own, "the agent's settings (--config replaces them)")

    def past(self, when: When, about: PastQuery) -> Past:
        """What the history says of the span. For a recording, it is what a replay says."""
        with self.look(Question(), when, about) as look:
            return look.summary()

    def agent_report(self) -> CheckDocument:
        """The findings that the agent holds now. It is asked only once."""
        from cgwatch.sources.agent import get_from_agent

        if self._report is None:
            self._report = get_from_agent(str(self.agent), "report", CheckDocument, self.timeout_s)
        return self._report


def _spanned(about: PastQuery, when: When, now_wall_s: float) -> PastQuery:
    """The query with its span, by the source's clock, so that a laptop's own makes no difference to `--since 10m`."""
    assert when.since is not None
    since_wall_s, until_wall_s = resolve_span(when.since, when.until, now_wall_s)
    step_s = (until_wall_s - since_wall_s) / _LEAST_STEPS if about.step_s == FOR_PLOTS else about.step_s
    until = None if until_wall_s == now_wall_s else until_wall_s
    return replace(about, since_wall_s=since_wall_s, until_wall_s=until, step_s=step_s)


def find_pod(report: Report, focus: Focus) -> AskedPod:
    """The one pod that was asked for, or a UserError that says why there is none."""
    found = report.asked_pods
    if len(found) > 1:
        namespaces = ", ".join(sorted(str(pod.subject.namespace) for pod in found))
        raise UserError(f"there is a pod {focus.pod} in each of {namespaces}: choose one with -n")
    if not found:
        hint = ": no pods are known; give --pods or --kubeconfig" if report.pod_feed.state == "none" else ""
        hint = f"; pod data is stale: {why}" if (why := report.pod_feed.why_stale) else hint
        raise UserError(f"no pod {'/'.join(filter(None, (focus.namespace, focus.pod)))} on this node{hint}")
    names = [each.name for each in found[0].pod.containers] if found[0].pod else []
    if focus.container and focus.container not in names:
        raise UserError(
            f"{found[0].subject} has no container {focus.container}; it has {', '.join(names) or 'none by name'}"
        )
    return found[0]
