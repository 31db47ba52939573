"""What a release printed for every capture and recording: the JSON and exit status of each command, and the scrape.

`python -m tools.generate.golden` saves the outputs of the cgwatch that is installed. Run it only on a release.
"""

import contextlib
import io
import json
import lzma
import tarfile
import tempfile
from pathlib import Path

from cgwatch.cli.main import main
from tools.support.agent import AgentProcess
from tools.support.waiting import wait_for

_TESTS = Path(__file__).parents[2] / "tests"
SAVED = _TESTS / "fixtures/released"
_CLOCK_METRICS = ("process_", "cgwatch_sample_age_seconds", "cgwatch_pod_data_age_seconds")

INPUTS = {
    path.name.removesuffix(".tar.xz").removesuffix(".cgw"): path
    for path in sorted([*_TESTS.glob("fixtures/captures/*.tar.xz"), *_TESTS.rglob("*.cgw")])
    if (SAVED / f"{path.name.partition('.tar')[0].removesuffix('.cgw')}.json.xz").exists()  # later ones have no release
} | {"demo": _TESTS.parent / "agent/cgwatch/demo/node.cgw"}


def saved(name):
    return json.loads(lzma.decompress((SAVED / f"{name}.json.xz").read_bytes()))


def source_flags(name, scratch):
    """The flags that read this input. A capture is unpacked into `scratch`."""
    path = INPUTS[name]
    if path.suffix == ".cgw":
        return ["--from", str(path)]
    with tarfile.open(path) as archive:
        archive.extractall(scratch, filter="data")
    return ["--root", f"{scratch}/root", "--pods", f"{scratch}/pods.json"]


def output_of(command, flags):
    """The exit status, and the JSON if the command printed any."""
    stdout = io.TextIOWrapper(io.BytesIO())
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(io.StringIO()):
        status = main([*command.split(), *flags])
    printed = stdout.buffer.getvalue()
    return {"status": status, "json": json.loads(printed) if printed.startswith(b"{") else None}


def scrape_of(flags):
    """Each series with its value, at the `full` level, once the agent has reached the end of its input."""
    end = output_of("check -o json", flags)["json"]["time"]
    with AgentProcess("--metrics", "full", *flags) as agent:
        wait_for(lambda: agent.report()["time"] == end, "the end of the input")
        samples = [each for each in agent.samples() if not each.name.startswith(_CLOCK_METRICS)]
    return {f"{each.name}{json.dumps(each.labels, sort_keys=True)}": str(each.value) for each in samples}


def _commands(flags):
    containers = output_of("check -o json", flags)["json"]["containers"]
    pods = sorted({f"{each['namespace']}/{each['pod']}" if each["pod"] else each["cgroup"] for each in containers})
    return [
        *(f"{command} -o json" for command in ("check", "check --scope node", "top", "advise")),
        "report -",
        *(f"{command} {pod} -o json" for pod in pods for command in ("explain", "verify", "verify --plan cpu=700m")),
    ]


if __name__ == "__main__":
    for name in INPUTS:
        with tempfile.TemporaryDirectory() as scratch:
            flags = source_flags(name, scratch)
            outputs = {command: output_of(command, flags) for command in _commands(flags)}
            document = {"commands": outputs, "scrape": scrape_of(flags)}
        (SAVED / f"{name}.json.xz").write_bytes(lzma.compress(json.dumps(document, indent=1).encode()))
