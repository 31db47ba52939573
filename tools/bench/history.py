"""What history costs, and how fast it answers. As root: python -m tools.bench.history [PART...]

week     a noisy week of 110 pods: its size, and the time to answer from it. It takes a quarter of an hour
cost     the agent on the awake node: with no history, with the hour in memory, and with that week on disk
crowded  explain and advise over an hour in which all 220 containers are throttled
replay   how much faster than real time the awake node's history replays
answers  the times of `week` again, from the store that it left
atop     bytes and CPU beside atop, in the lab's guest
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack

from cgwatch.engine.step import Engine
from cgwatch.history.recording import RecordingSource
from cgwatch.history.schema import FILE_NAME
from cgwatch.model.settings import Settings
from cgwatch.topics.catalog import CHECKS
from tools.bench import cadvisor
from tools.bench.cost import WORK, build_programs, measured, print_costs, standard_node
from tools.bench.noisy_week import DAY_S, POD_COUNT, NoisyNode
from tools.bench.timed import timed as timed_once
from tools.support.agent import AgentProcess, get, patched
from tools.support.kept import KeptNode
from tools.support.real_node import CGWATCH

WEEK = cadvisor.CACHE / "week"
AWAKE = cadvisor.CACHE / "awake.cgw"
NO_HISTORY = "from cgwatch.daemon import history as h\nh.Keeper.add = h.Archive._work = lambda *_: None"


def timed(*arguments, rounds=3):
    """Prints the median times of a command and of the agent in this process, and returns the command's JSON."""
    times_s = []
    for _ in range(rounds):
        start_s, cost = time.process_time(), timed_once(*arguments, "-o", "json")
        times_s.append((cost.wall_s, cost.cpu_s, time.process_time() - start_s))
    wall_s, client_s, agent_s = map(statistics.median, zip(*times_s, strict=True))
    words = " ".join(map(str, arguments[:-2]))
    print(f"{words:48} {wall_s:6.2f} s; CPU: client {client_s:5.2f} s, agent {agent_s:5.2f} s", flush=True)
    return json.loads(cost.out)


def week():
    shutil.rmtree(WEEK, ignore_errors=True)
    most_bytes = 0
    with NoisyNode(WEEK, time.time() - 7 * DAY_S) as node:
        tick = node.tick

        def watched_tick():
            nonlocal most_bytes
            most_bytes = max(most_bytes, sum(path.stat().st_size for path in WEEK.glob("*")))
            return tick()

        node.tick = watched_tick
        node.run(7 * DAY_S - 1800)
    assert not node.errors, node.errors
    (WEEK.parent / "incidents.json").write_text(json.dumps(node.incidents))
    print(f"the directory never held more than {most_bytes / 2**20:.1f} MiB")
    answers()


def answers():
    incidents = json.loads((WEEK.parent / "incidents.json").read_text())
    with tempfile.TemporaryDirectory() as directory:
        shutil.copy(WEEK / FILE_NAME, directory)
        with KeptNode(directory, time.time(), max_age_s=8 * DAY_S) as node:
            node.tick()
            _print_contents(node, incidents)
            since = ("--since", "8d", "--agent", node.url)
            found = {(each["pod"], each["reason"]) for each in timed("check", *since)["findings"]}
            print(
                f"{len(found & set(map(tuple, incidents)))} of {len(set(map(tuple, incidents)))} incidents are listed"
            )
            for reason in ("CPUThrottled", "OOMKilled"):
                its = [name for name, why in incidents if why == reason]
                for name in (its[0], its[-1]):
                    assert timed("explain", name, *since)["containers"][0]["reason"] == reason
            timed("top", *since, rounds=1)
            timed("advise", *since, rounds=1)


def _print_contents(node, incidents):
    past = node.past()
    sizes = node.on_store(lambda store: dict(store.db.execute("SELECT name, sum(pgsize) FROM dbstat GROUP BY 1")))
    query = (
        "SELECT count(), total(size_bytes) / 1048576, total(end_wall_s - start_wall_s) / 3600 FROM chapters WHERE pods"
    )
    whole, cut = (
        node.on_store(lambda store, end=end: store.db.execute(query + end).fetchone())
        for end in (" ISNULL", " NOTNULL")
    )
    span_s = max(each.last_wall_s for each in past.pods) - min(each.first_wall_s for each in past.pods)
    print(
        f"{span_s / DAY_S:.2f} days, {len(past.pods)} pods, {len(incidents)} incidents, {len(past.findings)} findings"
    )
    print(
        f"usage {sizes['usage'] / 2**20:.0f} MiB at steps from {node.past(kind='Pod', step_s=300).step_s} s;", end=" "
    )
    print(f"the whole node's frames {whole[1]:.0f} MiB, {whole[2]:.1f} h; {cut[0]} older chapters {cut[1]:.0f} MiB")


def cost():
    with ExitStack() as stack:
        _, start, args = standard_node(stack, POD_COUNT, "awake", with_api=False)
        start()
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        shutil.copy(WEEK / FILE_NAME, directory)
        agents = {
            "none": AgentProcess(*args, command=patched(NO_HISTORY)),
            "in memory": AgentProcess(*args),
            "on disk": AgentProcess(*args, "--history-dir", directory),
        }
        print_costs(measured(agents, [], [POD_COUNT] * 3, span_s=300))
        with AgentProcess(*args, "--history-dir", directory) as agent:
            record = ("record", AWAKE, "--force", "--since=6m", "--until=1m", "--agent", agent.api_url)
            subprocess.run([*CGWATCH, *record], check=True)
            assert get(f"{agent.url}/healthz")[0] == 200


def replay(rounds=21):
    def speed():
        start_s, engine = time.process_time(), Engine(Settings(), CHECKS)
        source = RecordingSource(str(AWAKE))
        times_s = [engine.step(frame)[0].monotonic_s for frame in iter(lambda: source.next_frame(()), None)]
        return (times_s[-1] - times_s[0]) / (time.process_time() - start_s)

    speeds = [speed() for _ in range(rounds)]
    print(f"a replay is {statistics.median(speeds):.0f}x real time, by CPU time;", end=" ")
    print(f"{min(speeds):.0f}x to {max(speeds):.0f}x in {rounds} rounds, the first {speeds[0]:.0f}x")


def crowded():
    with NoisyNode(None, time.time() - 3600) as node:
        node.advance(10, until_s=120)
        node.throttle(range(POD_COUNT), ("app", "proxy"))
        node.advance(10, until_s=3600)
        since = ("--since", "1h", "--agent", node.url)
        print(f"{len(node.report.findings)} findings are open")
        assert timed("explain", node.name_of(50), *since)["containers"][0]["reason"] == "CPUThrottled"
        assert sum(each["reason"] == "CPUThrottled" for each in timed("advise", *since)["workloads"]) == POD_COUNT


def atop():
    from tools.bench.history_atop import ATOP
    from tools.bench.in_guest import run_in_guest
    from tools.lab.debian import unpacked

    ATOP.mkdir(parents=True, exist_ok=True)
    shutil.copy(WORK, ATOP)
    shutil.copy(unpacked("trixie", "atop") / "usr/bin/atop", ATOP)
    for package, library in (("libglib2.0-0t64", "libglib-2.0.so.0"), ("libatomic1", "libatomic.so.1")):
        shutil.copy(next(unpacked("trixie", package).rglob(library)), ATOP)
    run_in_guest("from tools.bench.history_atop import beside_atop; beside_atop()", ATOP)


def main(names):
    parts = {part.__name__: part for part in (week, cost, replay, crowded, atop)}
    known = parts | {"answers": answers}
    if not known.keys() >= set(names):
        return __doc__
    build_programs()
    for name in names or parts:
        known[name]()
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
