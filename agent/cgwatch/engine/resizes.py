"""Follows each resize from the patch to its receipt."""

from cgwatch.model.receipt import Receipt
from cgwatch.model.view import NodeView, PodView


def advance_resizes(pod: PodView, node: NodeView) -> tuple[list[Receipt], bool]:
    """The receipts now due, and whether to be called again on the next tick.

    Also called, before the checks, in each frame that changed the Pod or its cgroups' limits, or answered a GET.
    """
    return [], False


def end_resizes(pod: PodView, node: NodeView) -> list[Receipt]:
    """The pod was deleted; the view still holds its last state."""
    return []
