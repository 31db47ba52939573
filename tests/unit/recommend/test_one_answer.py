"""On the same evidence, all seven commands give one cause and one action; and less evidence never deepens a cut.

Each container runs for two hours behind the agent's own loop and history. Its sizes come from a seed.
"""

import html
import json
import random
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from cgwatch.model.process import Inspection, Process
from cgwatch.model.quantity import parse_quantity
from cgwatch.model.text import format_time
from tests.unit.fix.cluster import Cluster
from tools.support.kept import KeptNode
from tools.support.loads import count, saturate, step
from tools.support.pods import container_id

MI = 1 << 20
POD = "web-0"
SPAN_S, STEP_S = 7200, 20
FILES = {
    "cpu.stat": ("cpu_usage_us", "nr_periods", "nr_throttled", "throttled_us"),
    "cpu.stat.local": ("throttled_local_us",),
    "cpu.pressure": ("cpu_pressure_full_us",),
    "memory.current": ("memory_current_bytes",),
    "memory.peak": ("memory_peak_bytes",),
    "memory.stat": ("memory_anon_bytes", "memory_inactive_file_bytes", "memory_file_bytes"),
    "memory.events": ("oom_kills", "oom_events", "oom_local_events"),
    "memory.pressure": ("memory_pressure_full_us",),
}


class Node(KeptNode):
    """It keeps its frames for a recording, and its kernel lacks the `hidden` values."""

    def __init__(self, hidden):
        super().__init__(wall_s=time.time() - SPAN_S - 50)
        self._hidden = dict.fromkeys(hidden)

    def next_frame(self):
        self.frame.samples = {key: replace(each, **self._hidden) for key, each in self.frame.samples.items()}
        return self.frame

    def tick(self, times=1, step_s=1.0):
        for _ in range(times):
            frame = self.frame
            super().tick(1, step_s)
            self.frames.append(frame)
        return self.report


class Played(Cluster):
    """One pod that is `busy`, has a `pool`, a `leak` or a `spike`, dies at `start-up`, or is `idle`."""

    def play(self, kind, millicores, limit_mib, use_share):
        self.kind, self.limit_bytes, self.use_share = kind, limit_mib * MI, use_share
        self.cpus, self.peak_bytes, self.has_died = 4 if kind == "pool" else 1, 0, False
        self.process = Process(
            1, 0.0, "app", self.cpus, runtime="go", busy_threads=self.cpus, cpu_cores=millicores / 1000
        )
        self.start(
            1,
            (millicores // 2, millicores),
            (self.limit_bytes // 2, self.limit_bytes),
            for_s=1,
            started_wall_s=self.node.frame.wall_s - 3600,
        )
        self.node.frame.answers.append(Inspection(self.node.cgroup_id(POD), 1.0, (self.process,), True))
        for _ in range(SPAN_S // STEP_S):
            step(self.node, STEP_S)
            self._live(millicores, STEP_S)
            self.node.tick()
        if kind == "start-up":
            run_id = container_id(self.pods[POD]["metadata"]["uid"], "app", 1)
            state = {"running": {"startedAt": format_time(self.node.frame.wall_s)}}
            self.set_status(POD, containerID=f"containerd://{run_id}", restartCount=1, state=state)
            self.tick(5)
        if kind in ("leak", "spike", "start-up"):
            self.kill(POD)
            self.has_died, self.peak_bytes = True, self.limit_bytes
        self.tick(40)

    def _run(self, _name, app):
        self._live(app.spec.cpu_limit_millicores, 1)

    def _live(self, millicores, seconds):
        age_share = (self.node.frame.monotonic_s - 1000) / SPAN_S
        share = 0.2 + 0.78 * age_share if self.kind == "leak" and not self.has_died else self.use_share
        held_bytes = round(share * self.limit_bytes)
        self.peak_bytes = max(self.peak_bytes, held_bytes)
        held = {"memory_current_bytes": held_bytes, "memory_anon_bytes": held_bytes}
        self.node.set(POD, **held, memory_peak_bytes=self.peak_bytes, memory_inactive_file_bytes=0, memory_file_bytes=0)
        if self.kind in ("busy", "pool"):
            saturate(self.node, POD, millicores / 1000, self.cpus, seconds)
        else:
            count(self.node, POD, seconds=seconds, cpu_usage_us=self.use_share * millicores / 2000, nr_periods=10)


@pytest.fixture
def played(cgwatch, capsys, tmp_path):
    """Play a container, and yield `fix --dry-run`'s result and a function that runs any other command on it."""

    @contextmanager
    def play(*sizes, hidden=(), fixes=True):
        with Node(hidden) as node:
            with pytest.MonkeyPatch.context() as patch:
                cluster = Played(patch, capsys)
                cluster.node = node
                cluster.play(*sizes)
                fix = cluster("--dry-run", "-o", "json") if fixes else None
            capsys.readouterr()
            recording = node.save(tmp_path / "node.cgw")

            def run(command, *words):
                source = ("--agent", node.url, "--since", "2h") if command == "rightsize" else ("--from", recording)
                if command == "report":
                    return html.unescape(cgwatch(command, "-", *source).out)
                return json.loads(cgwatch(command, *words, *source, "-o", "json").out)

            yield SimpleNamespace(fix=fix, run=run)

    return play


def sizes_of(kind, seed):
    chance = random.Random(f"{kind} {seed}")
    return kind, chance.randrange(150, 600, 10), chance.randrange(128, 2048, 32), chance.uniform(0.15, 0.45)


def limits_in(action):
    """The limits that an action raises or removes."""
    edits = (each for each in (action or {}).get("edits", ()) if each["field"].startswith("limits."))
    return {
        each["field"]: each["value"]
        for each in edits
        if each["value"] is None or parse_quantity(each["value"]) > parse_quantity(each["before"])
    }


ANSWERS = {  # the finding, its label in tables, the words of rightsize, and the limit to raise
    "busy": ("CPUThrottled", "limit-too-low", "limit-too-low", "throttled", "limits.cpu"),
    "pool": ("CPUThrottled", "too-many-threads", "too-many-threads", "threads", None),
    "leak": ("OOMKilled", "container-limit", "oom-killed", "leak", "limits.memory"),
    "spike": ("OOMKilled", "container-limit", "oom-killed", "OOM-killed", "limits.memory"),
    "start-up": ("OOMKilled", "container-limit", "oom-killed", "OOM-killed", "limits.memory"),
}
EXAMPLES = [
    (("busy", 200, 256, 0.2), "1"),
    (("pool", 500, 256, 0.2), None),
    (("leak", 500, 256, 0.2), "512Mi"),
    (("spike", 500, 256, 0.5), "384Mi"),
    (("spike", 500, 256, 0.125), "480Mi"),
    (("start-up", 500, 256, 0.5), "512Mi"),
]


@pytest.mark.parametrize(
    ("sizes", "value"),
    [*EXAMPLES, *((sizes_of(kind, seed), ...) for kind in ANSWERS for seed in range(2))],
    ids=lambda each: "-".join(map(str, each[:3])) if isinstance(each, tuple) else "",
)
def test_all_commands_give_one_cause_and_one_action(played, sizes, value):
    reason, cause, label, in_rightsize, field = ANSWERS[sizes[0]]
    with played(*sizes) as case:
        (finding,) = (each for each in case.run("check")["findings"] if each["reason"] != "MemoryNearLimit")
        (explained,) = case.run("explain", POD)["containers"]
        (advised,), (top,) = case.run("advise")["workloads"], case.run("top")["containers"]
        (sized,), page = case.run("rightsize")["rows"], case.run("report")

    assert (finding["reason"], finding["cause"]) == (explained["reason"], explained["cause"]) == (reason, cause)
    assert advised["cause"] == top["cause"] == label
    assert [(each["reason"], each["cause"]) for each in case.fix.result["cures"]] == [(reason, label)] * bool(field)
    assert in_rightsize in sized["reason"]

    raised = limits_in(finding["fix"]["action"])
    assert list(raised) == [field] * bool(field)
    assert value is ... or raised.get(field) == value
    assert limits_in(explained["change"]["lasting"]["action"]) == raised
    assert limits_in(advised["fix"]["action"]) == raised
    assert limits_in((case.fix.result["template"] or {}).get("action")) == raised
    assert (finding["fix"]["command"] or finding["fix"]["text"]) in page
    assert limits_in(sized["action"]) == raised

    texts = finding["fix"]["text"], explained["change"]["summary"], advised["change"], sized["reason"]
    assert {"leak" in each for each in (*texts, case.fix.said)} == {sizes[0] == "leak"}


@pytest.mark.parametrize(("name", "pod"), [("servers-storage", "orders"), ("second-memory", "tiles")])
def test_a_look_that_ends_between_two_runs_of_a_check_gives_one_value(cgwatch, name, pod):
    """In these recordings, the last second's samples round to another request than those before."""

    def run(*words):
        return json.loads(cgwatch(*words, "--from", Path(__file__).parents[1] / f"causes/recordings/{name}.cgw").out)

    def requests(fixes):
        edits = (edit for fix in fixes if fix and fix["action"] for edit in fix["action"]["edits"])
        return {each["container"]: each["value"] for each in edits if each["field"] == "requests.cpu"}

    found = requests(each["fix"] for each in run("check", "-ojson")["findings"] if each["pod"] == pod)
    advised = requests(each["fix"] for each in run("advise", "-ojson")["workloads"] if each["pod"] == pod)
    containers = run("explain", pod, "-ojson")["containers"]
    changes = (each["change"] for one in containers for each in (one, *one["other_resources"]) if each["change"])
    assert found
    assert found == advised == requests(each["lasting"] for each in changes)


def values_after(case):
    """Each value that `rightsize` or `advise` would set, with what it is now."""
    actions = [row["action"] for row in case.run("rightsize")["rows"]]
    actions += [row["fix"] and row["fix"]["action"] for row in case.run("advise")["workloads"]]
    edits = (edit for action in actions if action for edit in action["edits"] if edit["before"] and edit["value"])
    return [(edit["field"], parse_quantity(edit["value"]), parse_quantity(edit["before"])) for edit in edits]


@pytest.mark.parametrize("kind", ["idle", "spike", "busy"])
def test_taking_a_file_away_never_lowers_a_value_further(played, kind):
    sizes = sizes_of(kind, 0)
    with played(*sizes, fixes=False) as case:
        cuts = {field: value for field, value, before in values_after(case) if value < before}
    assert cuts or kind == "busy", "with every file, something is cut"
    deeper = []
    for name, hidden in FILES.items():
        with played(*sizes, hidden=hidden, fixes=False) as case:
            deeper += [(name, field) for field, value, before in values_after(case) if value < cuts.get(field, before)]
    assert deeper == []
