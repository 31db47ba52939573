"""Does the change that `cgwatch explain` prints work, and do its forecasts come true? As root:

    python -m tools.bench.advice [CASE...]

Each workload runs in real cgroups. Stalls are measured by the workloads' own clocks, never by cgwatch.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path

from cgwatch.kernel.host import read_load
from cgwatch.model.quantity import to_millicores
from cgwatch.recommend.policy import target_share
from tools.bench.zoo import commands
from tools.bench.zoo.ledger import Ledger
from tools.bench.zoo.steal import CALM_SHARE, MOST_ATTEMPTS, stolen_share
from tools.support.pods import container, pod, resources
from tools.support.ports import free_port
from tools.support.real_node import CGWATCH, RealNode
from tools.support.waiting import wait_for

PORT = free_port()
SERVER = commands.python("server", PORT)
CURED = 0.2  # of the stall before
FASTER = 1.25
MOST_OVERSIZE = 1.5
CLOCK_FLOOR = 0.01
MISSED, TOO_LARGE = "**no**", "**too large**"


@dataclass(frozen=True)
class Case:
    title: str
    command: list
    millicores: int
    steady: bool  # it always has work
    load: dict | None = None  # for a Client
    env: dict = field(default_factory=dict)
    containers: tuple = ("app",)  # with several, the limit is the pod's


CASES = {
    "spinner": Case("One busy thread", commands.python("spin"), 200, True),
    "threads": Case("Four Python threads", commands.python("threads", 4), 500, True),
    "pod": Case("Two busy containers, pod limit", commands.python("spin"), 400, True, containers=("app", "other")),
    "workers": Case(
        "gunicorn, 4 workers",
        commands.gunicorn(PORT),
        1000,
        True,
        {"cpu_ms": 100, "connections": 4},
        {"WEB_CONCURRENCY": "4"},
    ),
    "numpy": Case("numpy", commands.python("matrices"), 500, True),
    "small-spikes": Case("35 ms each 400 ms", commands.python("pulses", 35, 400), 200, False),
    "large-spikes": Case("80 ms each 700 ms", commands.python("pulses", 80, 700), 200, False),
    "loop": Case("150 ms, then a sleep of 330 ms", commands.python("loop", 150, 330), 200, False),
    "short-loop": Case("45 ms, then a sleep of 75 ms", commands.python("loop", 45, 75), 250, False),
    "parallel": Case("2 processes, 120 ms each 500 ms", commands.python("pulses", 120, 500, 2), 600, False),
    "server": Case("HTTP, 30 ms each 300 ms", SERVER, 200, False, {"cpu_ms": 30, "every_ms": 300}),
    "busy-server": Case(
        "HTTP, 6 clients, 8 ms each 170 ms", SERVER, 370, False, {"cpu_ms": 8, "every_ms": 170, "connections": 6}
    ),
    "random": Case(
        "HTTP at random, 15 ms each 70 ms on average",
        SERVER,
        300,
        False,
        {"cpu_ms": 15, "every_ms": 70, "vary": lambda chance: chance.expovariate(1)},
    ),
    "mixed": Case(
        "HTTP at random, 4 ms each 40 ms, one in 20 takes 80 ms",
        SERVER,
        300,
        False,
        {"cpu_ms": 4, "every_ms": 40, "vary": lambda chance: 20 if chance.random() < 0.05 else 1},
    ),
    "saturated": Case("HTTP, 10 ms, asked again at once", SERVER, 400, True, {"cpu_ms": 10}),
    "overloaded": Case("HTTP, 10 ms each 20 ms, overloaded", SERVER, 400, False, {"cpu_ms": 10, "every_ms": 20}),
}


@dataclass(frozen=True)
class Setup:
    millicores: int
    burst_percent: int = 0
    env: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Reading:
    stall: float
    throughput: float
    p99_s: float | None


class Subject:
    """One case's pod. Its cgroups stay, as in an in-place resize; its processes restart only for new variables."""

    def __init__(self, case, node, directory, tally):
        self.case, self.node, self.tally = case, node, tally
        self.ledgers = {name: Ledger(directory / name) for name in case.containers}
        self.env = None
        self._readings = {}

    def apply(self, setup):
        node, names = self.node, self.case.containers
        if self.env not in (None, setup.env):
            node.delete("web")
        if "web" in node.pods:
            self._set_burst(0)
        if len(names) > 1:
            node.add(pod("web", *map(container, names), pod_resources=resources(cpu=(100, setup.millicores))))
        else:
            node.add(pod("web", container(cpu=(100, setup.millicores))))
        self._set_burst(setup.millicores * setup.burst_percent)
        if self.env != setup.env:
            self.env = setup.env
            for name, ledger in self.ledgers.items():
                env = os.environ | self.case.env | setup.env | {"ZOO_LEDGER": str(ledger.path)}
                node.start("web", self.case.command, name, env=env, stderr=subprocess.DEVNULL)

    def _set_burst(self, burst_us):
        file = "cpu.max.burst" if self.node.layout.version == 2 else "cpu.cfs_burst_us"
        for name in (None, *self.case.containers):
            self.node.cgroups.write(self.node.path("web", name), file, burst_us)

    @contextmanager
    def loaded(self, setup):
        """Yields a function that gives the Reading since the block began."""
        self.apply(setup)
        ledger = self.ledgers["app"]
        with ExitStack() as stack:
            client = self.case.load and stack.enter_context(commands.Client(PORT, **self.case.load))
            since_s = time.monotonic()
            wait_for(lambda: ledger.throughput(since_s, time.monotonic() + 0.001), "work")
            time.sleep(1)
            start_s = time.monotonic()

            def reading():
                end_s = time.monotonic()
                time.sleep(0.5)  # work under way marks its time only when it is done
                latencies_s = client.latencies_s(start_s, end_s) if client else None
                p99_s = latencies_s[int(0.99 * len(latencies_s))] if latencies_s else None
                stall = ledger.stall_share(start_s, end_s, self.case.steady)
                return Reading(stall, ledger.throughput(start_s, end_s), p99_s)

            yield reading

    def _watch(self, setup, meanwhile):
        """Keep the Reading of `meanwhile`, and return its result. One that the hypervisor disturbed is taken again."""
        attempts = []
        for _ in range(MOST_ATTEMPTS):
            with self.loaded(setup) as reading:
                load = read_load("/proc/stat")
                result = meanwhile()
                attempts.append((stolen_share(load, read_load("/proc/stat")), result, reading()))
            if attempts[-1][0] < CALM_SHARE:
                break
        share, result, self._readings[repr(setup)] = min(attempts, key=itemgetter(0))
        self.tally.update(readings=1, repeats=len(attempts) - 1, disturbed=share >= CALM_SHARE)
        return result

    def measure(self, setup):
        if repr(setup) not in self._readings:
            self._watch(setup, lambda: time.sleep(3 if self.case.steady else 15))
        return self._readings[repr(setup)]

    def explain(self, setup, *options):
        command = [*CGWATCH, "explain", "web", "-c", "app", "-o", "json", *options, *self.node.args]
        command += [] if self.case.steady else ["--duration", "15s"]
        printed = self._watch(setup, lambda: subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
        return json.loads(printed)["containers"][0], self.measure(setup)


def as_printed(change, case):
    """What the printed command would do to the template."""
    words = shlex.split(change["lasting"]["command"])
    if words[3:5] == ["set", "env"]:
        return Setup(case.millicores, env=dict(word.split("=", 1) for word in words[8:]))
    if words[3:5] == ["set", "resources"]:
        return Setup(to_millicores(words[-1].removeprefix("--limits=cpu=")))
    template = json.loads(words[-1])["spec"]["template"]
    if "metadata" in template:
        return Setup(case.millicores, int(template["metadata"]["annotations"]["cgwatch/cpu-burst"].rstrip("%")))
    return Setup(to_millicores(template["spec"]["resources"]["limits"]["cpu"]))


def effect(subject, setup, before):
    """The table's cells, whether the change cures, and whether a much smaller limit would too."""
    case, after = subject.case, subject.measure(setup)
    gain = after.throughput / before.throughput
    cures = after.stall <= CURED * before.stall or (bool(setup.env) and gain >= FASTER)
    lower, is_generous = "", False
    if setup.millicores != case.millicores:
        # If two thirds of the advice does not work, the advice is within 1.5 times the smallest limit that does.
        millicores = round(setup.millicores / MOST_OVERSIZE)
        stall = before.stall if millicores <= case.millicores else subject.measure(Setup(millicores)).stall
        lower, is_generous = f"{stall:.1%}", stall <= target_share("cpu-limit", before.stall)
    p99 = f"{before.p99_s * 1000:.0f} → {after.p99_s * 1000:.0f} ms" if before.p99_s and after.p99_s else ""
    return (f"{before.stall:.1%} → {after.stall:.1%}", f"{gain:.2f}x", p99, lower), cures, is_generous


def advice_rows(subject, explained, before):
    case = subject.case
    start = (case.title, f"{case.millicores}m", explained["cause"])
    for change in filter(None, (explained["change"], explained["alternative"])):
        setup = as_printed(change, case)
        cells, cures, is_generous = effect(subject, setup, before)
        only_part = change is explained["alternative"] and setup.burst_percent  # explain says so itself
        is_a_bound = is_generous and explained["what_if"]["demand_hidden"]
        verdict = TOO_LARGE if is_generous else "yes" if cures else "partial, as said" if only_part else MISSED
        yield (*start, f"`{change['summary']}`", *cells, f"{verdict}: a bound" if is_a_bound else verdict)
        if is_a_bound:  # it says to ask again
            again = subject.explain(setup, "--target", "1%")[0]["change"] or change
            cells, cures, is_generous = effect(subject, as_printed(again, case), before)
            yield (*start, f"then `{again['summary']}`", *cells, "yes" if cures and not is_generous else MISSED)


def forecast_rows(subject, explained, before):
    """The first and third limits above the present one; for spikes, burst too, foretold from each side."""
    case, table = subject.case, explained["what_if"]

    def row(limit, foretold, stall):
        # A third of nothing is no tolerance: the workload's own clock also counts waking up and waiting for a CPU.
        met = abs(foretold - stall) <= (0.1 if case.steady else max(stall / 3, CLOCK_FLOOR))
        bound = "up to " if table["demand_hidden"] else ""
        verdict = "yes" if met else "only as a bound" if bound and stall < foretold else MISSED
        return case.title, limit, f"{bound}{foretold:.1%}", f"{stall:.1%}", verdict

    higher = [f for f in table["forecasts"] if f["limit_millicores"] > case.millicores and not f["burst_percent"]]
    for forecast in higher[0:3:2]:
        millicores = forecast["limit_millicores"]
        yield row(f"{millicores}m", forecast["stall_share"], subject.measure(Setup(millicores)).stall)
    if not table["demand_hidden"]:
        with_burst, reading = subject.explain(Setup(case.millicores, burst_percent=100))
        yield row(f"{case.millicores}m, burst put on", explained["burst"]["stall_with_share"], reading.stall)
        yield row(f"{case.millicores}m, burst taken off", with_burst["burst"]["stall_without_share"], before.stall)


def print_table(headings, rows):
    print()
    for row in (headings, ["---"] * len(headings), *rows):
        print("|", " | ".join(map(str, row)), "|")


def main(names):
    if unknown := set(names) - set(CASES):
        sys.exit(f"no case {', '.join(unknown)}; there are {', '.join(CASES)}")
    os.nice(-10)  # the clients and the sampler must keep time on a busy machine
    advice, forecasts, tally = [], [], Counter()
    for name in names or CASES:
        with tempfile.TemporaryDirectory() as directory, RealNode(directory) as node:
            subject = Subject(CASES[name], node, Path(directory), tally)
            explained, before = subject.explain(Setup(subject.case.millicores))
            print(json.dumps(explained), file=sys.stderr)
            forecasts += forecast_rows(subject, explained, before)
            advice += advice_rows(subject, explained, before)
    print_table(
        ("Workload", "Limit", "Cause", "Change", "Stall", "Throughput", "p99", "Stall at ⅔ of it", "Met"), advice
    )
    print_table(("Workload", "Limit", "Forecast", "Measured", "Met"), forecasts)
    print(f"\n{tally['readings']} readings, with {tally['repeats']} repeats; {tally['disturbed']} stayed disturbed.")
    return any(row[-1] in (MISSED, TOO_LARGE) for row in (*advice, *forecasts))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
