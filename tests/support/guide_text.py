"""The commands of a guide, and whether real output is what the guide shows."""

import re
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

GUIDES = Path(__file__).parents[2] / "docs/guides"
POD_SUFFIX = r"(?:-[b-df-hj-np-tv-z2-9]{8,10})?-[b-df-hj-np-tv-z2-9]{5}\b"  # Kubernetes draws no vowels
_FIGURE = r"\d[\d.,:]*(?:[KMG]i|[mhd]\d*s?|s)?(?![a-z])"


class Step(NamedTuple):
    command: str
    shown: list[str]


def steps_in(page):
    """Each `$ command` in the guide's `console` blocks, with the lines that follow it."""
    blocks = re.findall(r"(?ms)^ *```console\n(.*?)^ *```", page.read_text())
    parts = (part for block in blocks for part in re.split(r"(?m)^\$ ", dedent(block).replace("\\\n", ""))[1:])
    return [Step(command, shown) for command, *shown in map(str.splitlines, parts)]


def missing_line(shown, output):
    """The first line of the guide that the output lacks, in order; None if it has them all.

    Figures, pods' random suffixes and line breaks may differ, and `...` stands for anything.
    """
    rest = _outline(output)
    for line in shown:
        for piece in map(_outline, line.split("...")):
            _, found, rest = rest.partition(piece) if piece else ("", True, rest)
            if not found:
                return line
    return None


def _outline(text):
    return " ".join(re.sub(_FIGURE, "#", re.sub(POD_SUFFIX, "-POD", text)).split())
