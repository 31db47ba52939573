"""Writes what the view of the node remembers into a checkpoint, and back into another engine's view."""

from array import array
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from cgwatch.model.checkpoint import Checkpoint, SavedContainer, SavedPod, SavedStates
from cgwatch.model.settings import Settings
from cgwatch.model.view import NodeView, State, States
from cgwatch.topics.base import Topic

T = TypeVar("T")


def _encode_custom(value: "array[float] | float") -> object:
    """msgspec asks about subclasses of float too, such as a setting's Duration that a meter kept."""
    return value.tolist() if isinstance(value, array) else float(value)


_ENCODER = msgspec.json.Encoder(enc_hook=_encode_custom)


def encoded(value: object) -> Raw:
    return Raw(_ENCODER.encode(value))


def decoded(raw: Raw, shape: type[T]) -> T:
    """Raises msgspec.DecodeError."""
    return msgspec.json.decode(raw, type=shape, dec_hook=_decode_custom)


def _decode_custom(shape: type, value: Any) -> object:
    """msgspec asks about `object` too, which evidence is made of."""
    return array("d", value) if shape is array else value


def changed_settings(topics: Sequence[Topic], settings: Settings) -> dict[str, dict[str, str]]:
    """By topic. Defaults are left out, so that two versions agree though one has a setting more."""
    changed = {}
    for topic in topics:
        if topic.settings:
            ours, usual = map(msgspec.structs.asdict, (topic.settings.of(settings), topic.settings()))
            changed[topic.name] = {key: _text(value) for key, value in ours.items() if value != usual[key]}
    return {name: section for name, section in changed.items() if section}


def _text(value: object) -> str:
    return f"{value:g}" if isinstance(value, int | float) else str(value)


def save_view(node: NodeView) -> Checkpoint:
    pods = {
        key: SavedPod(
            pod.fetched_s,
            dict(pod.times_s),
            _saved(pod.states),
            {str(each.subject): SavedContainer(each.inspected_s, _saved(each.states)) for each in pod.containers},
            None if (pod.previous_s, pod.read_s) == (node.previous_s, node.whole_s) else (pod.previous_s, pod.read_s),
        )
        for key, pod in node.pods.items()
    }
    return Checkpoint(
        node.started_s,
        node.previous_s,
        loads=list(node.loads),
        tracks={key: (track.first_seen_s, track.sampled_s) for key, track in node.tracks.items()},
        states=_saved(node.states),
        pods=pods,
    )


def restore_view(node: NodeView, checkpoint: Checkpoint, is_whole: bool, topics: Sequence[Topic]) -> None:
    """The view must hold the frame that carried the checkpoint. Raises msgspec.DecodeError."""
    kinds = {kind.__name__: kind for topic in topics for kind in topic.states}
    node.started_s, node.previous_s, node.loads = checkpoint.started_s, checkpoint.previous_s, list(checkpoint.loads)
    node.whole_s = node.now_s if is_whole else node.previous_s
    node.states = _restored(checkpoint.states, kinds)
    for cgroup_id, times in checkpoint.tracks.items():
        if track := node.tracks.get(cgroup_id):
            track.first_seen_s, track.sampled_s = times
    for key, saved in checkpoint.pods.items():
        if (pod := node.pods.get(key)) is None:
            continue
        pod.fetched_s, pod.times_s, pod.states = saved.fetched_s, dict(saved.times_s), _restored(saved.states, kinds)
        pod.previous_s, pod.read_s = saved.reads_s or (node.previous_s, node.whole_s)
        for container in pod.containers:
            if its := saved.containers.get(str(container.subject)):
                container.inspected_s, container.states = its.inspected_s, _restored(its.states, kinds)


def _saved(states: States) -> SavedStates:
    return {kind.__name__: encoded(state) for kind, state in states.items() if state != kind()}


def _restored(saved: SavedStates, kinds: dict[str, type[State]]) -> States:
    return {kinds[name]: decoded(raw, kinds[name]) for name, raw in saved.items() if name in kinds}
