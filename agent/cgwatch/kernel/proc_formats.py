"""What several readers of /proc need to know of its formats."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

USER_HZ = 100  # the ticks in a second, in which `stat` files count time


class Mount(NamedTuple):
    point: Path
    filesystem: str
    options: list[str]


def parse_mounts(mountinfo: bytes) -> Iterator[Mount]:
    for line in os.fsdecode(mountinfo).split("\n"):
        before, _, after = (part.split(" ") for part in line.partition(" - "))
        if len(before) > 4:
            point = re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), before[4])
            yield Mount(Path(point), after[0], after[-1].split(","))
