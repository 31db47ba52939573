"""Several fixes for one container, made into one."""

from collections.abc import Sequence

from cgwatch.model.action import EDIT_TEMPLATE, RESIZE_POD, Action, Edit
from cgwatch.model.finding import Fix, Subject
from cgwatch.model.pod import Pod
from cgwatch.recommend.render import fix_of, sentence_of
from cgwatch.rules.resize import NAMED_FIELDS, amount_of, valid_edits


def is_resize_of(fix: Fix, subject: Subject) -> bool:
    """Whether the fix sets requests or limits, and nothing else, of this subject's pod or of its template."""
    action = fix.action
    if action is None or action.kind not in (EDIT_TEMPLATE, RESIZE_POD):
        return False
    is_own = (action.target.namespace, action.target.pod) == (subject.namespace, subject.pod)
    return is_own and all(edit.field in NAMED_FIELDS and edit.value is not None for edit in action.edits)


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
    return [one.remarked(remarks) if (remarks := _remarks(each)) else one for each in fixes]


def _remarks(fix: Fix) -> str:
    sentence = sentence_of(fix.action) if fix.action else ""
    return fix.text.removeprefix(sentence).strip() if fix.text.startswith(sentence) else ""
