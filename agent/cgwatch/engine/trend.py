"""Keeps what the node checks need of earlier surveys."""

from cgwatch.model.view import NodeView


def advance_trend(node: NodeView) -> None:
    """Called in each frame that brought a survey, before the checks run."""
