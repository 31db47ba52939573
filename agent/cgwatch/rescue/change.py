"""One change of one limit: whether it may be made, and the requests that make it."""

from collections.abc import Generator

from msgspec import Struct
from msgspec.structs import replace

from cgwatch.model.action import Edit
from cgwatch.model.field import resource_of
from cgwatch.model.pod import Container, Pod
from cgwatch.model.view import NodeView, PodView
from cgwatch.recommend.change import is_sized_by_vpa
from cgwatch.resize import record
from cgwatch.resize.steps import Annotate, Failure, ListPods, Patch
from cgwatch.rules.rescue import CEILINGS, RECORD, Raise, RescuedField, edits_for, record_text
from cgwatch.rules.resize import container_named, exact_resize, pod_after, values_of
from cgwatch.topics.shared.landing.plan import predict

_TRIES = 4  # the kubelet writes a pod's status several times after each resize

Steps = Generator[Annotate | Patch | ListPods, Pod | Failure, "Written"]
"""ListPods is answered with the one pod."""


class Written(Struct, frozen=True):
    pod: Pod  # as the API server last showed it
    failure: Failure | None = None
    may_be_made: bool = True


class LimitChange(Struct, frozen=True):
    """Sets the limit to `entry.value`, or if `entry.is_back` to `entry.first`."""

    pod: Pod
    entry: Raise

    @property
    def value(self) -> int:
        return self.entry.first if self.entry.is_back else self.entry.value

    @property
    def edits(self) -> tuple[Edit, ...]:
        return edits_for(self.pod, self.entry.container, self.entry.field, self.value)

    @property
    def after(self) -> Pod:
        annotations = self.pod.annotations | {RECORD: record_text(self.pod, [self.entry])}
        return replace(pod_after(self.pod, self.edits), annotations=annotations)

    def obstacle(self, view: PodView, node: NodeView) -> str | None:
        """Return why it would not land without a restart, in words that follow "but"."""
        container = container_named(self.pod, self.entry.container)
        values = {
            field: value for (name, field), value in values_of(self.after).items() if name == self.entry.container
        }
        plan = predict(exact_resize(self.pod, container, values), view, node)
        if plan.outcome == "landed":
            return None
        return f"the resize would not land: {plan.predictions[0].message.rstrip('.')}"

    def steps(self) -> Steps:
        """Write the records and then resize, so that wherever this is cut short the change can be taken back."""
        pod, edits = self.pod, self.edits
        expected = [_grounds(self.pod)]
        for _ in range(_TRIES):
            records = Annotate(pod, record.unattended(pod, edits), {RECORD: record_text(pod, [self.entry])})
            answer = pod if len(expected) > 1 else (yield records)
            if isinstance(answer, Pod):
                pod = answer
                expected.append(_grounds(pod))
                if isinstance(answer := (yield Patch(pod, edits)), Pod):
                    return Written((yield from _tidied(answer, {})) if self.entry.is_back else answer)
                if answer.kind == "unavailable":
                    return Written(pod, answer)
                if answer.kind == "refused":
                    pod = yield from _tidied(pod, {RECORD: self.pod.annotations.get(RECORD)})
            if answer.kind != "conflict" or not isinstance(fresh := (yield ListPods()), Pod):
                break
            if _grounds(pod := fresh) != expected[-1]:
                break
        assert isinstance(answer, Failure)
        return Written(pod, answer, may_be_made=False)


def _tidied(pod: Pod, others: dict[str, str | None]) -> Generator[Annotate | ListPods, Pod | Failure, Pod]:
    """Take what needs no undoing out of the undo record. If that fails, the record is still true."""
    for _ in range(_TRIES):
        if isinstance(answer := (yield Annotate(pod, record.unattended(pod, ()), others)), Pod):
            return answer
        if answer.kind != "conflict" or not isinstance(fresh := (yield ListPods()), Pod):
            break
        if _grounds(fresh) != _grounds(pod):
            return fresh
        pod = fresh
    return pod


def _grounds(pod: Pod) -> tuple[object, ...]:
    """Return all of a pod that a decision rests on. If only the rest has changed, the decision stands."""
    runs = [(each.id, each.state) for each in pod.containers]
    return pod.uid, values_of(pod), pod.annotations, runs, pod.deleting


def why_left_alone(pod: Pod, container: Container, field: RescuedField, wall_s: float) -> str | None:
    """Return why this limit is not ours to change, in words that follow "but"."""
    resource, claim = resource_of(field), record.claim_on(pod)
    reasons = {
        f"the annotation {CEILINGS[field]} is gone": CEILINGS[field] not in pod.annotations,
        "its resizePolicy would restart it": resource in container.restart_on_resize,
        "a VPA sets that value": is_sized_by_vpa(pod, container.name, resource),
        "its pod has pod-level resources": pod.spec is not None,
        "a run of `fix` is changing its pod": claim is not None and claim.deadline_wall_s > wall_s,
    }
    return next((why for why, applies in reasons.items() if applies), None)
