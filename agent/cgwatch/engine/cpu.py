"""Advances the CPU meters."""

from cgwatch.model.view import NodeView, PodView


def advance_cpu(pod: PodView, node: NodeView) -> None:
    """Called in each frame that changed the pod or one of its samples, before the checks run."""
