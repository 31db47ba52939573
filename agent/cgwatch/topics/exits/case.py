"""A container that is down or has died, and the parts that every answer about it is made of."""

from collections.abc import Mapping
from typing import NamedTuple

from cgwatch.model.diagnosis import Advice
from cgwatch.model.finding import Fix
from cgwatch.model.pod import Container, Pod, Termination
from cgwatch.model.text import counted, format_duration, format_time, shell
from cgwatch.model.view import ContainerView, NodeView, PodView
from cgwatch.rules.probes import status_text
from cgwatch.topics.exits.meter import Exits, SeenRun

SIGKILL, SIGTERM = 137, 143
RECENT_S = 900.0
USUAL_REPORT_S = 15.0  # from the end of a run to the kubelet's word of it


class DownCause(NamedTuple):
    cause: str
    message: str
    advice: Advice | None = None
    evidence: Mapping[str, object] = {}


class Death(NamedTuple):
    """The latest end of a container."""

    ended: Termination
    at_s: float | None
    run_s: float | None
    run: SeenRun | None  # what was seen of that run or, if it was missed, of one just before


class Case(NamedTuple):
    view: PodView
    pod: Pod
    container: ContainerView
    spec: Container
    node: NodeView

    @property
    def ended_runs(self) -> int:
        """The runs that have ended. A run whose cgroup is gone counts at once, since a busy kubelet reports it late."""
        is_reported = self.spec.state != "running" and self.spec.termination is not None
        return self.spec.restart_count + (is_reported or (self.present_run is not None and not self.container.track))

    @property
    def present_run(self) -> SeenRun | None:
        run = Exits.of(self.view).runs.get(self.spec.name)
        return run if run and run.container_id == self.spec.id and self.spec.state == "running" else None

    @property
    def is_unreported(self) -> bool:
        """Whether its first run's cgroup has long been gone, while a busy kubelet still says that it runs."""
        run, is_server = self.present_run, self.pod.restart_policy == "Always" and self.spec.role != "init"
        is_gone = self.view.track is not None and self.container.track is None and not self.spec.restart_count
        return is_server and is_gone and bool(run and run.gone_s and self.node.now_s - run.gone_s >= USUAL_REPORT_S)

    @property
    def memory_limit_bytes(self) -> int | None:
        """Its own limit or, without one, the pod's."""
        own_bytes = (self.spec.status or self.spec.spec).memory_limit_bytes
        return own_bytes or (self.pod.spec.memory_limit_bytes if self.pod.spec else None)

    def age_s(self, wall_s: float | None) -> float | None:
        """Return how long ago one of the pod's timestamps was."""
        at_s = self.view.time_s(wall_s)
        return None if at_s is None else self.node.now_s - at_s

    def end_s(self, run: SeenRun) -> float:
        """Return when a run ended or, if that was not reported, when it was last seen. For one that goes on, now."""
        ended = self.spec.termination
        if ended and ended.container_id == run.container_id:
            return self.view.time_s(ended.finished_wall_s) or run.seen_s
        return (run.gone_s or self.node.now_s) if run is self.present_run else run.seen_s

    def death(self) -> Death | None:
        """Return its latest end. The kubelet may have removed the dead container before it reported the exit."""
        exits, ended = Exits.of(self.view), self.spec.termination
        seen = (each.get(self.spec.name) for each in (exits.runs, exits.earlier_runs))
        run = next((each for each in seen if each and each is not self.present_run), None)
        if ended is None and self.is_unreported and (gone := self.present_run):
            return Death(Termination(), gone.gone_s, None, gone)
        if ended is None:
            if run is None or not self.spec.restart_count:
                return None
            streak = exits.streaks.get(self.spec.name)  # a loop goes on as it did
            return Death(Termination(exit_code=streak.exit_code if streak else None), run.seen_s, None, run)
        at_s, run_s = self.view.time_s(ended.finished_wall_s), None
        if ended.finished_wall_s and ended.started_wall_s:
            run_s = ended.finished_wall_s - ended.started_wall_s
        if run and run.container_id != ended.container_id and (at_s is None or at_s - run.seen_s > RECENT_S):
            run = None
        return Death(ended, at_s, run_s, run)

    def exit_text(self, death: Death) -> str:
        """Return a sentence on how and when it ended."""
        ended, streak = death.ended, Exits.of(self.view).streaks.get(self.spec.name)
        text = "It ended" if ended.exit_code is None else f"It exited with status {status_text(ended.exit_code)}"
        if self.spec.termination is None and ended.exit_code is not None:
            text = f"It keeps ending, at the kubelet's last report with status {status_text(ended.exit_code)}"
        if ended.finished_wall_s:
            text += f", {streak.length} times in a row, last" if streak and streak.length > 1 else ""
            text += f" at {format_time(ended.finished_wall_s)}"
            text += "" if death.run_s is None else f" after {format_duration(death.run_s)}"
        restarts = self.spec.restart_count
        return text + (f", and has restarted {counted(restarts, 'time')}." if restarts else ".")

    @property
    def events_command(self) -> str:
        return shell("kubectl", "-n", self.pod.namespace, "events", "--for", f"pod/{self.pod.name}")

    def logs_command(self, of_last_run: bool) -> str:
        previous = ("--previous",) if of_last_run and self.spec.state != "terminated" else ()
        return shell("kubectl", "-n", self.pod.namespace, "logs", self.pod.name, "-c", self.spec.name, *previous)

    def read_events(self, text: str = "The kubelet's events say more.", summary: str = "") -> Advice:
        return Advice("events", summary or "read the pod's events", Fix(text, self.events_command))
