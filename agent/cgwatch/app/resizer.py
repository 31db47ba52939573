"""Drives one run of `resize/`: it patches with the user's own kubectl, and watches the pods through their agents."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, get_args

from cgwatch.app.fleet import Fleet
from cgwatch.app.reader import NodeReader
from cgwatch.kube.agents import agents_on
from cgwatch.kube.kubectl import KubectlError
from cgwatch.kube.pod_json import convert_pod
from cgwatch.model.frame import Focus
from cgwatch.model.pod import Pod
from cgwatch.model.question import Question
from cgwatch.model.settings import Settings
from cgwatch.model.text import compact_json
from cgwatch.model.verification import PlanOutcome
from cgwatch.recommend.render import pod_patch
from cgwatch.resize.order import Order
from cgwatch.resize.reading import Sighter, Sighting
from cgwatch.resize.result import Ending, Note, Proposal
from cgwatch.resize.run import Run
from cgwatch.resize.steps import Annotate, Failure, ListPods, Observation, Outlook, Patch, Predict, StepAnswer, Wait
from cgwatch.rules.resize import amount_of, values_of
from cgwatch.sources.feeds import NodeFeeds

_WAIT_S = 1.0
_PLAN_WITHIN_S = 20.0
_REFUSALS = ("Forbidden", "Invalid", "BadRequest", "MethodNotAllowed", "NotFound")


class Resizer:
    """`focus` holds all the pods that `list_pods` can return."""

    def __init__(self, fleet: Fleet, order: Order, focus: Focus, list_pods: Callable[[], list[Pod]]) -> None:
        self.has_written = False
        self.feeds = NodeFeeds(self._connect, Question(focus=focus, diagnose="all", verify=True))
        self._fleet, self._order, self._list_pods = fleet, order, list_pods
        self._sighters: dict[str, Sighter] = {}  # by node, as is the next
        self._heard_s: dict[str, float] = {}
        self._sightings: list[Sighting] = []
        self._latest: dict[str, Pod] = {}  # as the agents have them, by UID

    def drive(self, tell: Callable[[Note, tuple[int, int] | None], None], ask: Callable[[Proposal], bool]) -> Ending:
        """Carry out the run. `tell` hears each piece of news, with how many pods are done and how many there are."""
        run, answer = Run(self._order), None
        with closing(self.feeds):
            while True:
                self._listen(0.0)
                sightings, self._sightings = self._sightings, []
                step = run.step(Observation(time.time(), answer, sightings))
                while run.news:
                    tell(run.news.pop(0), run.progress)
                if isinstance(step, Ending):
                    return step
                self.feeds.follow(run.nodes - self._order.silent_nodes.keys())
                answer = ask(step) if isinstance(step, Proposal) else self._carry_out(step)

    @contextmanager
    def _connect(self, node: str) -> Iterator[tuple[str, Settings]]:
        """Reach the node's agent. After a break it is looked up again, since it may be a new pod."""
        fleet = self._fleet
        (agent,) = agents_on([node], fleet.list_agent_pods() if node in self.feeds.errors else fleet.agent_pods)
        with fleet.tunnels.to(agent) as url:
            yield url, NodeReader(fleet.reader.config, agent=url).agent_settings()

    def _listen(self, wait_s: float) -> None:
        for node, report, is_first in self.feeds.reports(wait_s):
            self._sighters[node] = Sighter() if is_first else self._sighters[node]
            for each in self._sighters[node].sightings(report):
                self._sightings.append(each)
                self._latest[each.pod.uid], self._heard_s[node] = each.pod, time.time()

    def _carry_out(self, step: ListPods | Predict | Annotate | Patch | Wait) -> StepAnswer:
        if isinstance(step, Wait):
            self._listen(_WAIT_S)
            return None
        try:
            if isinstance(step, ListPods):
                return self._list_pods()
            if isinstance(step, Predict):
                return self._predict(step)
            self.has_written = True
            version = {"resourceVersion": step.pod.resource_version}
            if isinstance(step, Annotate):
                return self._patch(step.pod, {"metadata": version | {"annotations": step.annotations}})
            return self._patch(step.pod, pod_patch(step.edits) | {"metadata": version}, "--subresource=resize")
        except KubectlError as error:
            return _failure(error)

    def _patch(self, pod: Pod, patch: dict[str, Any], *flags: str) -> Pod:
        where = ("pod", pod.name, f"--namespace={pod.namespace}")
        return convert_pod(self._fleet.kubectl.json("patch", *where, f"--patch={compact_json(patch)}", *flags))

    def _predict(self, step: Predict) -> Outlook:
        """Return the worst of the node's plans for the pod's containers, unless the API server's dry run refuses."""
        outlook = self._plan(step)
        try:
            self._patch(step.pod, pod_patch(step.edits), "--subresource=resize", "--dry-run=server")
        except KubectlError as error:
            if (failure := _failure(error)).kind != "refused":
                raise
            if outlook.outcome != "rejected":
                return Outlook("rejected", f"The API server refuses it: {failure.detail}")
        return outlook

    def _plan(self, step: Predict) -> Outlook:
        pod, node, plans = step.pod, str(step.pod.node_name), []
        heard_s = self._heard_s.setdefault(node, time.time())
        deadline_s = 0.0 if node in self._order.silent_nodes else heard_s + min(_PLAN_WITHIN_S, self._order.timeout_s)
        while time.time() < deadline_s and (
            pod.uid not in self._latest or values_of(self._latest[pod.uid]) != values_of(pod)
        ):
            self._listen(_WAIT_S)
        for name in dict.fromkeys(edit.container for edit in step.edits):
            wishes = {edit.field: amount_of(edit) or 0 for edit in step.edits if edit.container == name}
            question = Question(focus=Focus(pod.namespace, pod.name, name), verify=True, plan=wishes)
            found = self.feeds.ask(node, question).verifications if time.time() < deadline_s else ()
            if (plan := next((each.plan for each in found if each.pod.uid == pod.uid), None)) is None:
                return Outlook("unknown", "Its agent does not answer, or does not know the pod as it is now.")
            plans.append(plan)
        worst = min(plans, key=lambda each: get_args(PlanOutcome).index(each.outcome))
        return Outlook(worst.outcome, " ".join(each.message for each in worst.predictions))


def _failure(error: KubectlError) -> Failure:
    detail = str(error).removeprefix("kubectl: ")
    if error.status == "Conflict" or (error.status == "NotFound" and detail.startswith("pods ")):
        return Failure("conflict", detail)  # the next listing shows what became of the pod
    return Failure("refused" if error.status in _REFUSALS or "is invalid" in detail else "unavailable", detail)
