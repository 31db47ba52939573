"""What `fix` does to the cluster: patches with the user's own kubectl, and looks through the agents."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

from cgwatch.app.fleet import Fleet
from cgwatch.app.reader import NodeReader
from cgwatch.kube.kubectl import KubectlError
from cgwatch.kube.pod_json import convert_pod
from cgwatch.model.action import Edit
from cgwatch.model.errors import UserError
from cgwatch.model.frame import Focus
from cgwatch.model.pod import Pod
from cgwatch.model.question import Question
from cgwatch.model.text import compact_json, format_duration
from cgwatch.model.verification import Landing
from cgwatch.recommend.render import pod_patch
from cgwatch.resize import harm, proof, record
from cgwatch.resize.cluster import InterferenceError, Outlook
from cgwatch.resize.reading import Reading, Tally
from cgwatch.rules.resize import amount_of
from cgwatch.sources.look import Look

_SETTLING_SHARE = 0.25  # of a measurement
_FETCH_WITHIN_S = 30.0
_SLOW_AGENT_S = 30.0
_MOST_CONFLICTS = 8


class Dialog(Protocol):
    """The person who follows a run of `fix`."""

    def say(self, line: str) -> None: ...

    def confirm(self, question: str) -> bool: ...


class Resizer:
    """A `fix.cluster.Cluster`. It keeps a port-forward to each node that it has looked at, until it is closed."""

    def __init__(self, fleet: Fleet, dialog: Dialog, duration_s: float, timeout_s: float) -> None:
        self._fleet, self._dialog = fleet, dialog
        self._duration_s, self._timeout_s = duration_s, timeout_s
        self._tunnels: dict[str, tuple[str, ExitStack]] = {}  # by node
        self._lock = threading.Lock()
        self.has_written = False

    def close(self) -> None:
        for _, stack in self._tunnels.values():
            stack.close()

    def fetch(self, pod: Pod) -> Pod | None:
        item = self._fleet.kubectl.get("pod", pod.name, f"--namespace={pod.namespace}")
        return found if item and (found := convert_pod(item)).uid == pod.uid else None

    def dry_run(self, pod: Pod, edits: Sequence[Edit]) -> str | None:
        try:
            self._patch(pod, pod_patch(edits), "--subresource=resize", "--dry-run=server")
        except KubectlError as error:
            if error.status is None and "is invalid" not in str(error):
                raise
            return f"The API server refuses it: {str(error).removeprefix('kubectl: ')}"
        return None

    def resize(self, pod: Pod, edits: Sequence[Edit]) -> Pod:
        """Both patches carry the version that was checked, so nothing can come between the check and the change."""
        for _ in range(_MOST_CONFLICTS):
            found = self.fetch(pod)
            if why := harm.interference(pod, found):
                raise InterferenceError(why)
            assert found is not None
            note = {"annotations": {record.ANNOTATION: record.annotation_for(found, edits)}}
            try:
                self.has_written = True
                noted = self._patch(pod, {"metadata": note | {"resourceVersion": found.resource_version}})
                version = {"metadata": {"resourceVersion": noted.resource_version}}
                return self._patch(pod, pod_patch(edits) | version, "--subresource=resize")
            except KubectlError as error:
                if error.status != "Conflict":  # as when the kubelet wrote its status
                    raise
        raise UserError(f"{pod.name} keeps changing")

    def forget(self, pod: Pod) -> None:
        self._patch(pod, {"metadata": {"uid": pod.uid, "annotations": {record.ANNOTATION: None}}})

    def _patch(self, pod: Pod, patch: dict[str, Any], *flags: str) -> Pod:
        where = ("pod", pod.name, f"--namespace={pod.namespace}")
        return convert_pod(self._fleet.kubectl.json("patch", *where, f"--patch={compact_json(patch)}", *flags))

    def plan(self, pod: Pod, edits: Sequence[Edit]) -> Outlook:
        plans = []
        for name in dict.fromkeys(edit.container for edit in edits):
            wishes = {edit.field: amount_of(edit) or 0 for edit in edits if edit.container == name}
            question = Question(focus=Focus(pod.namespace, pod.name, name), verify=True, plan=wishes)
            with self._look(pod, question) as look:
                fresh = (
                    each for report in look.reports(_FETCH_WITHIN_S) for each in report.verifications if each.is_fresh
                )
                plans.append(found.plan if (found := next(fresh, None)) else None)
        return proof.outlook_of(plans)

    def prove(self, pod: Pod, taking_back: bool = False, until_ready: bool = False) -> Landing:
        with self._look(pod, Question(focus=Focus(pod.namespace, pod.name), verify=True)) as look:
            for report in look.reports(self._timeout_s):
                if (landing := proof.landing_of(pod, report, taking_back, until_ready)).final:
                    return landing
        return Landing(landing.outcome, f"After {format_duration(self._timeout_s)}: {landing.message}")

    def measure(self, pods: Sequence[Pod], is_over: Callable[[Pod, Reading], bool] | None = None) -> list[Reading]:
        outcomes: list[queue.SimpleQueue[Reading | Exception]] = [queue.SimpleQueue() for _ in pods]

        def work(pod: Pod, outcome: queue.SimpleQueue[Reading | Exception]) -> None:
            try:
                outcome.put(self._measure(pod, is_over))
            except Exception as error:
                outcome.put(error)

        for pair in zip(pods, outcomes, strict=True):  # not a pool, which an interrupted command would wait for
            threading.Thread(target=work, args=pair, name="measure", daemon=True).start()
        results = [each.get() for each in outcomes]
        if failure := next((each for each in results if isinstance(each, Exception)), None):
            raise failure
        return [each for each in results if isinstance(each, Reading)]

    def _measure(self, pod: Pod, is_over: Callable[[Pod, Reading], bool] | None) -> Reading:
        tally = Tally(pod.uid, _SETTLING_SHARE * self._duration_s)
        with self._look(pod, Question(focus=Focus(pod.namespace, pod.name), diagnose="all")) as look:
            # An agent on a starved node sends few frames, and a stall takes two after the settling time.
            for report in look.reports(self._duration_s + _SLOW_AGENT_S):
                reading = tally.add(report)
                is_whole = report.age_s >= self._duration_s - 0.1 and all(
                    each.use for each in reading.containers.values()
                )
                if is_whole or (is_over and is_over(pod, reading)):
                    break
        if why := report.pod_feed.why_stale:
            raise UserError(f"the agent on {pod.node_name} has stale pod data: {why}")
        return reading

    @contextmanager
    def _look(self, pod: Pod, question: Question) -> Iterator[Look]:
        node = str(pod.node_name)
        try:
            with self._lock:
                if node not in self._tunnels:
                    stack = ExitStack()
                    self._tunnels[node] = (
                        stack.enter_context(self._fleet.tunnels.to(self._fleet.agents([node])[0])),
                        stack,
                    )
                url = self._tunnels[node][0]
            with NodeReader(self._fleet.reader.config, agent=url).look(question) as look:
                yield look
        except UserError as error:
            with self._lock:  # the next look makes a new one
                _, stack = self._tunnels.pop(node, ("", ExitStack()))
            stack.close()
            raise UserError(f"{node} could not be watched: {error}") from error

    def say(self, line: str) -> None:
        self._dialog.say(self._fleet.addressed(line))

    def confirm(self, question: str) -> bool:
        return self._dialog.confirm(question)
