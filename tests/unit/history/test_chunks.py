"""Frames into chunks and back."""

import msgspec

from cgwatch.engine.step import Engine
from cgwatch.history.chunks import Chunk, ChunkBuilder, Cutter, frames_of, pack, unpack
from cgwatch.model.frame import Frame
from cgwatch.model.sample import UNLIMITED, DeviceIo, Sample
from cgwatch.model.settings import Settings
from cgwatch.topics.catalog import CHECKS
from tools.support.pods import container, pod
from tools.support.scenario import Scenario


def chunk_of(frames):
    builder = ChunkBuilder()
    for frame in frames:
        builder.add(frame)
    return unpack(pack(builder.take()))


def two_pods(seconds):
    """`doomed` is killed at 13 s and deleted at 15 s."""
    node = Scenario()
    doomed, _ = (node.add(pod(name, container(memory=(None, 64 << 20)))) for name in ("doomed", "calm"))
    node.set("calm", io=(DeviceIo("8:0", 1, 2, 3, 4),), pids_max=UNLIMITED)
    for second in range(seconds):
        node.count("calm", cpu_usage_us=second)
        if second == 13:
            node.count("doomed", oom_kills=1)
        if second == 15:
            node.delete(doomed)
        node.tick()
    return node


def test_frames_come_back_as_they_were():
    frames = two_pods(20).frames
    assert list(frames_of(chunk_of(frames))) == frames


def test_samples_are_read_by_the_names_that_the_chunk_gives():
    values = msgspec.Raw(msgspec.msgpack.encode([(0, (7, "of a later version", 3))]))
    chunk = Chunk(("oom_kills", "unheard_of", "cpu_usage_us"), [msgspec.json.encode(Frame(1.0, 1.0))], {5: values})
    (frame,) = frames_of(chunk)
    assert frame.samples == {5: Sample(cpu_usage_us=3, oom_kills=7)}


def test_a_fold_keeps_the_last_sample_of_a_cgroup_that_died_within_it():
    first, *rest = two_pods(25).frames
    engine, folded = Engine(Settings(), CHECKS), list(frames_of(chunk_of(rest), step_s=10))
    changes = [(each.kind, each.finding.reason) for frame in (first, *folded) for each in engine.step(frame)[0].changes]
    assert changes == [("opened", "OOMKilled"), ("closed", "OOMKilled")]
    assert len(folded) < 6


def test_a_fold_ends_only_where_every_pod_was_read():
    frames = [Frame(float(second), 0.0, only_pods=None if second in (4, 14) else []) for second in range(17)]
    folded = [(each.monotonic_s, each.is_whole) for each in frames_of(chunk_of(frames), step_s=10)]
    assert folded == [(14, True), (15, False), (16, False)]


def test_a_cut_keeps_every_pod_and_the_cgroups_of_the_chosen_ones():
    node = two_pods(10)
    snapshot = node.engine.snapshot()
    calm = next(each for each in snapshot.pods if each.name == "calm")
    (frame,) = frames_of(Cutter({calm.uid}).cut(chunk_of([snapshot])))
    assert frame.pods == snapshot.pods
    assert {each.pod_uid for each in frame.cgroups} == {calm.uid}
    assert frame.samples.keys() == {each.id for each in frame.cgroups} & snapshot.samples.keys()
    assert list(frame.checkpoint.pods) == [calm.uid]
