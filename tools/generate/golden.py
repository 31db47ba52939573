"""What the last release printed for every capture and recording: each command's JSON and exit status, and the scrape.

A later version may add fields and change sentences. Any other difference must be recorded, with its reason:

    python -m tools.generate.golden diff [--input GLOB] [--only GLOB]
    python -m tools.generate.golden accept NAME "why the release was wrong" [--input GLOB] [--only GLOB]
    python -m tools.generate.golden save    # only on a release; it removes all corrections

A correction is one line of tests/fixtures/released/corrections/NAME.txt: "INPUT: COMMAND: PATH = VALUE". It has no
wildcards, so the corrected field is checked as strictly as any other.
"""

import argparse
import contextlib
import io
import json
import lzma
import os
import tarfile
import tempfile
from collections import Counter, defaultdict
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from cgwatch import __version__
from cgwatch.cli.main import main
from tools.support.agent import AgentProcess
from tools.support.waiting import wait_for

_TESTS = Path(__file__).parents[2] / "tests"
SAVED = _TESTS / "fixtures/released"
_CORRECTIONS = SAVED / "corrections"
SCRAPE = "scrape"
MISSING, ADDED = "(missing)", "(added)"
_AS_RELEASED = "what the release printed"

_UNSTABLE_METRICS = (
    "process_",
    "cgwatch_sample_age_seconds",
    "cgwatch_pod_data_age_seconds",
    "cgwatch_history_size_bytes",
)
_MOST_EXPLAINED_PODS = 4  # each one replays the whole recording
# Sentences for people. CGWATCH_COMPARE_PROSE=1 compares them too, to show that a refactoring changed nothing.
_PROSE = () if os.environ.get("CGWATCH_COMPARE_PROSE") else ("message", "text", "why", "note", "notes")
_UNSTABLE = ("newest_cgroup_id",)  # an inode, which an unpacked copy gets anew
_GROWING_LISTS = ("skipped", "resources", "reasons", "other_resources")  # a new check or topic adds an entry to each
_IDENTITY = ("check", "kind", "namespace", "pod", "container", "value", "resource", "name")

FILES = {
    path.name.removesuffix(".tar.xz").removesuffix(".cgw"): path
    for path in sorted([*_TESTS.glob("fixtures/captures/*.tar.xz"), *_TESTS.rglob("*.cgw")])
} | {"demo": _TESTS.parent / "agent/cgwatch/demo/node.cgw"}
INPUTS = [name for name in FILES if (SAVED / f"{name}.json.xz").exists()]  # a newer file has no released output


class Difference(NamedTuple):
    where: str  # "INPUT: COMMAND: PATH"
    expected: str  # as JSON, like `present`
    present: str

    def __str__(self):
        return f"{self.where}: {self.expected[:200]} became {self.present[:200]}"


def saved(name):
    """Return the release's outputs for one input, by command."""
    return json.loads(lzma.decompress((SAVED / f"{name}.json.xz").read_bytes()))


def source_flags(name, scratch):
    """Return the flags that read this input. A capture is unpacked into `scratch`."""
    path = FILES[name]
    if path.suffix == ".cgw":
        return ["--from", str(path)]
    with tarfile.open(path) as archive:
        archive.extractall(scratch, filter="data")
    return ["--root", f"{scratch}/root", "--pods", f"{scratch}/pods.json"]


def output_of(command, flags):
    """Run a command, and return its exit status and its JSON, if it printed any."""
    stdout = io.TextIOWrapper(io.BytesIO())
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(io.StringIO()):
        status = main([*command.split(), *flags])
    stdout.flush()
    printed = stdout.buffer.getvalue()
    return {"status": status} | ({"json": json.loads(printed)} if printed.startswith(b"{") else {})


def outputs_of(commands, flags):
    """Run each command, of which the first is `check`. The one named SCRAPE starts an agent."""
    outputs = {command: output_of(command, flags) for command in commands if command != SCRAPE}
    if SCRAPE in commands:
        outputs[SCRAPE] = _scrape_of(flags, outputs["check -o json"]["json"]["time"])
    return outputs


def _scrape_of(flags, end):
    """Return each series with its value, at the `full` level, once the agent has reached the end of its input."""
    with AgentProcess("--metrics", "full", *flags) as agent:
        wait_for(lambda: agent.report()["time"] == end, "the end of the input")
        samples = [each for each in agent.samples() if not each.name.startswith(_UNSTABLE_METRICS)]
    return {
        f"{each.name}{json.dumps(each.labels, sort_keys=True)}".replace(f'"{__version__}"', '"VERSION"'): str(
            each.value
        )
        for each in samples
    }


def changes(released, present, path=""):
    """Yield (path, released value, present value) wherever `present` lacks or changes something of `released`."""
    if isinstance(released, dict) and isinstance(present, dict):
        for key, value in released.items():
            if key not in present:
                yield f"{path}.{key}", value, MISSING
            elif key not in (*_PROSE, *_UNSTABLE):
                yield from changes(value, present[key], f"{path}.{key}")
    elif isinstance(released, list) and isinstance(present, list):
        yield from _list_changes(_by_name(released), _by_name(present, like=released), path)
    elif released != present:
        yield path, released, present


def _list_changes(released, present, path):
    for name, entry in released.items():
        yield from changes(entry, present.get(name, MISSING), f"{path}[{name}]")
    if path.rpartition(".")[2] in _GROWING_LISTS:
        return
    for name in (each for each in present if each not in released):
        yield f"{path}[{name}]", MISSING, _gist(present[name]) if path == ".json.containers" else ADDED
    order = [list(released).index(name) for name in present if name in released]
    if order != sorted(order):
        yield f"{path}(order)", sorted(order), order


def _gist(container):
    """Return what a correction must hold of an added container: in `explain`, that entry is the whole answer."""
    lasting = (container.get("change") or {}).get("lasting") or {}
    return [ADDED, container.get("reason"), container.get("cause"), lasting.get("command")]


def _by_name(entries, like=None):
    """Name each entry of a list for what it is about, so that one more entry does not shift the others' paths."""
    model = next(iter(like or entries), None)
    keys = [key for key in _IDENTITY if isinstance(model, dict) and key in model]
    if isinstance(model, dict) and "since" in model:  # a finding
        keys.insert(0, "reason")
    named, seen = {}, Counter()
    for entry in entries:
        if isinstance(entry, dict):
            name = "/".join(str(entry[key]) for key in keys if entry.get(key))
        else:
            name = entry if isinstance(entry, str) else ""
        seen[name] += 1
        named[name if name and seen[name] == 1 else f"{name}#{seen[name]}"] = entry
    return named


def corrections():
    """Return the recorded values, as JSON, by "INPUT: COMMAND: PATH"."""
    values = defaultdict(list)
    for path in sorted(_CORRECTIONS.glob("*.txt")):
        for line in path.read_text().splitlines():
            if line and not line.startswith("#"):
                where, _, value = line.partition(" = ")
                values[where].append(value)
    return values


def differences(name, released, present, corrected):
    """Compare one input's outputs with the release's as corrected. A correction that no longer holds differs too."""
    found, unseen = [], {where for where in corrected if where.startswith(f"{name}: ")}
    for command in released:
        for path, before, after in changes(released[command], present[command]):
            where = f"{name}: {command}: {path}"
            unseen.discard(where)
            if json.dumps(after) not in corrected.get(where, ()):
                found.append(Difference(where, corrected.get(where, [json.dumps(before)])[-1], json.dumps(after)))
    return found + [Difference(where, corrected[where][-1], _AS_RELEASED) for where in sorted(unseen)]


def _present_differences(inputs, only):
    for name in (each for each in INPUTS if any(fnmatchcase(each, pattern) for pattern in inputs)):
        released = saved(name)
        with tempfile.TemporaryDirectory() as scratch:
            present = outputs_of(released, source_flags(name, scratch))
        for difference in differences(name, released, present, corrections()):
            if only is None or fnmatchcase(difference.where, only):
                print(difference)
                yield difference


def _accept(file_name, reason, found):
    """Record the differences under their reason, in place of any earlier corrections of the same fields."""
    replaced = {each.where for each in found}
    _CORRECTIONS.mkdir(exist_ok=True)
    for path in _CORRECTIONS.glob("*.txt"):
        lines = path.read_text().splitlines(keepends=True)
        path.write_text("".join(line for line in lines if line.partition(" = ")[0] not in replaced))
    if lines := [f"{each.where} = {each.present}\n" for each in found if each.present != _AS_RELEASED]:
        with (_CORRECTIONS / f"{file_name}.txt").open("a") as file:
            file.writelines([f"# {' '.join(reason.split())}\n", *lines])


def _commands(name, flags):
    """List what to save for one input. A recording is replayed for each command, so it gets fewer than a capture."""
    rows = output_of("top -o json", flags).get("json", {}).get("containers", [])  # worst first
    rows += output_of("check -o json", flags)["json"]["containers"]
    pods = list(dict.fromkeys(f"{row['namespace']}/{row['pod']}" if row["pod"] else row["cgroup"] for row in rows))
    is_capture, folder = "--root" in flags, FILES[name].parent
    commands = [f"{command} -o json" for command in ("check", "top", "advise")]
    commands += [f"explain {pod} -o json" for pod in (pods if is_capture else pods[:_MOST_EXPLAINED_PODS])]
    commands += [f"verify {pod} -o json" for pod in (pods if is_capture else pods[:1])]
    if not folder.is_relative_to(_TESTS / "unit"):  # those are many, and much alike in these
        commands += ["check --scope node -o json", "report -", SCRAPE]
        commands += [f"verify --plan cpu=700m {pod} -o json" for pod in (pods if is_capture else pods[:1])]
        commands += [f"verify {pod} -o json-summary" for pod in pods[:1]]
    elif folder.parent.name == "causes":
        commands.append(SCRAPE)
    if name in ("demo", "tmpfs-oom-loop", "version-2"):
        commands += [f"{command} --since 5m -o json" for command in ("check", "top", "advise", f"explain {pods[0]}")]
    return commands


def _save():
    for path in _CORRECTIONS.glob("*.txt"):
        path.unlink()
    for name in FILES:
        with tempfile.TemporaryDirectory() as scratch:
            flags = source_flags(name, scratch)
            outputs = outputs_of(_commands(name, flags), flags)
        (SAVED / f"{name}.json.xz").write_bytes(lzma.compress(json.dumps(outputs, indent=1).encode()))


def _run():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("save")
    diff, accept = actions.add_parser("diff"), actions.add_parser("accept")
    accept.add_argument("name", help="of the file of corrections")
    accept.add_argument("reason")
    for each in (diff, accept):
        each.add_argument("--input", nargs="+", default=["*"], metavar="GLOB", help="run only these inputs")
        each.add_argument("--only", metavar="GLOB", help='only differences whose "INPUT: COMMAND: PATH" matches')
    args = parser.parse_args()
    if args.action == "save":
        return _save()
    found = list(_present_differences(args.input, args.only))
    return _accept(args.name, args.reason, found) if args.action == "accept" else int(bool(found))


if __name__ == "__main__":
    raise SystemExit(_run())
