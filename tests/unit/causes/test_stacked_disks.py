"""Real recordings with device-mapper on top of each disk.

On Linux 6.12, io.stat has an equal line for each layer of such a stack, and /proc/diskstats a line named dm-N.
"""

import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from cgwatch.history.recording import Recorder, read_frames

RECORDINGS = Path(__file__).with_name("recordings")


def stacked(scene, layers, path, shows_lowest=True):
    """Write the recording with so many devices on top of each. Under multipath, io.stat lacks the lowest."""

    def upper(device):
        major, minor = map(int, device.split(":"))
        return [f"{500 + layer}:{major * 256 + minor}" for layer in range(layers)]

    def with_layers(sample):
        more = tuple(replace(each, device=device) for each in sample.io or () for device in upper(each.device))
        return replace(sample, io=sample.io and (sample.io if shows_lowest else ()) + more)

    with (RECORDINGS / f"{scene}.cgw").open("rb") as source, path.open("wb") as target:
        recorder = Recorder(target)
        for frame in read_frames(source, scene):
            frame.samples = {key: with_layers(each) for key, each in frame.samples.items()}
            if frame.load and (usage := frame.load.usage):
                pairs = [(device, disk) for key, disk in usage.disks.items() for device in upper(key)]
                disks = {device: replace(disk, name=f"dm-{index}") for index, (device, disk) in enumerate(pairs)}
                units = {key: with_layers(each) for key, each in usage.units.items()}
                frame.load = replace(frame.load, usage=replace(usage, disks=usage.disks | disks, units=units))
            recorder.write(frame)
        recorder.close()
    return path


def stalls(cgwatch, path):
    findings = json.loads(cgwatch("check", "--from", path, "--cpu-startup", "0s", "-o", "json").out)["findings"]
    return {
        (each["pod"], each["reason"], each["cause"], each["severity"]): each["evidence"]["stall_share"]
        for each in findings
        if each["reason"] in ("MemoryStalled", "IOStalled")
    }


@pytest.mark.parametrize(
    ("scene", "layers", "shows_lowest"),
    [("memory", 1, True), ("memory", 2, False), ("paging", 2, True), ("second-memory", 2, True), ("disk", 1, True)],
)
def test_each_request_counts_once(cgwatch, tmp_path, scene, layers, shows_lowest):
    plain = stalls(cgwatch, RECORDINGS / f"{scene}.cgw")

    found = stalls(cgwatch, stacked(scene, layers, tmp_path / "stacked.cgw", shows_lowest))

    assert plain
    assert found == pytest.approx(plain, abs=0.01)
