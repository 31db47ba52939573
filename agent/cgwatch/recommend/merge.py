"""Resizes that have been advised already: made into one, or held to what a namespace allows."""

from collections.abc import Sequence

from msgspec.structs import replace

from cgwatch.model.action import EDIT_TEMPLATE, RESIZE_POD, Action, Edit
from cgwatch.model.diagnosis import Advice
from cgwatch.model.finding import Fix, Subject
from cgwatch.model.need import Need, Recommendation, Refusal
from cgwatch.model.pod import Pod
from cgwatch.recommend.change import summary_of
from cgwatch.recommend.constraints import Constraints
from cgwatch.recommend.decide import recommend
from cgwatch.recommend.render import fix_of
from cgwatch.recommend.words import refused, remarks
from cgwatch.rules.resize import NAMED_FIELDS, amount_of, valid_edits


def is_resize_of(fix: Fix, subject: Subject) -> bool:
    """Whether the fix sets requests or limits, and nothing else, of this subject's pod or of its template."""
    action = resize_in(fix)
    return action is not None and (action.target.namespace, action.target.pod) == (subject.namespace, subject.pod)


def resize_in(fix: Fix) -> Action | None:
    """Return the fix's action, if it sets requests or limits of a pod or a template, and nothing else."""
    action = fix.action
    if action is None or action.kind not in (EDIT_TEMPLATE, RESIZE_POD):
        return None
    return action if all(edit.field in NAMED_FIELDS and edit.value is not None for edit in action.edits) else None


def joined(fixes: Sequence[Fix], pod: Pod | None = None) -> list[Fix]:
    """Each of these resizes with one action for all of them, which has the largest of each value.

    Each keeps its own remarks. Given the pod, the values are also kept from changing its QoS class together.
    """
    actions = [each.action for each in fixes if each.action]
    largest: dict[tuple[str | None, str], Edit] = {}
    for edit in sorted((edit for each in actions for edit in each.edits), key=lambda edit: amount_of(edit) or 0):
        if pod is None or not edit.follows:
            largest[edit.container, edit.field] = edit
    edits = tuple(sorted(largest.values(), key=lambda edit: (edit.name, edit.field)))
    if pod is not None:
        edits = valid_edits(pod, {(each.container, NAMED_FIELDS[each.field]): amount_of(each) or 0 for each in edits})
    kind = RESIZE_POD if all(each.kind == RESIZE_POD for each in actions) else EDIT_TEMPLATE
    one = fix_of(Action(kind, actions[0].target, edits))
    return [one.remarked(more) if (more := _remarks(each)) else one for each in fixes]


def _remarks(fix: Fix) -> str:
    """Return what a resize's text says besides the resize itself."""
    return fix.text.partition(". ")[2].partition("Until then, ")[0].strip() if fix.text.startswith("Set ") else ""


def held_to(advice: Advice, constraints: Constraints) -> Advice:
    """Return a resize of `constraints.pod` as far as the constraints allow it. The text names each cap."""
    action, pod = advice.lasting.action, constraints.pod
    assert action is not None
    assert pod is not None
    values, capped = {}, []
    for edit in (each for each in action.edits if not each.follows):
        own, field, value = replace(constraints, container=edit.container), NAMED_FIELDS[edit.field], amount_of(edit)
        if value and own.cap_on(field, value):
            seen = advice.result.need if advice.result else Need(field=field, at_least=value, cause="advice", span_s=0)
            capped.append(result := recommend(replace(seen, at_least=value, is_harmed=True), own))
            value = result.value if isinstance(result, Recommendation) else None
        if value:
            values[edit.container, field] = value
    if not capped:
        return advice
    if isinstance(capped[0], Refusal) and not values:
        return refused(capped[0])
    edits, ((name, field), value) = valid_edits(pod, values), next(iter(values.items()))
    lasting = fix_of(Action(action.kind, action.target, edits)).remarked(" ".join(map(remarks, capped)))
    stopgap = advice.stopgap and fix_of(Action(RESIZE_POD, action.target, edits), advice.stopgap.text)
    return Advice(advice.kind, summary_of(field, value, of_pod=name is None), lasting, stopgap, capped[0])
