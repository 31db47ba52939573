"""python -m tools.bench.down [NAME...]: runs the cases on the lab's node under the default chart, and scores them.

It starts all cases of a round side by side, waits until each one's `staged` pattern shows and some time more, and
grades one `kubectl cgwatch check`. A case whose pattern never shows is NOT STAGED, and is no score for the rules.

To add a round, write a module with a tuple CASES, and add it to ROUNDS. score.py has the form of a case and the grades,
parts.py the helpers, and docs/down.md the codes. A death is a warning from the second, and the kubelet is slow here, so
let a program die within about a minute of its start. It may also lose a last exit, so let `staged` match the log or the
Events where it can. Run nothing else on the machine meanwhile: a starved kubelet reports deaths minutes late.
"""

import argparse
import json
import re
import signal
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from tools.bench.causes import programs
from tools.lab.agent import Agent
from tools.lab.kube import unique
from tools.lab.lab import Lab

from . import cases, development, second_round, third_round
from .operator import Operator
from .replay import replayed
from .score import cause_of, name_of, verdict

ROUNDS = {"1": cases.CASES, "2": second_round.CASES, "3": third_round.CASES, "development": development.CASES}
_START_GAP_S = 2.0  # pods that start at once starve each other on an emulated node
_POLL_S = 15.0


def pods_of(case, pods):
    about = ((pod, pod["metadata"]) for pod in pods)
    return [pod for pod, each in about if case.name in (each["name"], each.get("labels", {}).get("app"))]


def shows_in_the_api(case, seen):
    """Whether its status or Events show the fault, whatever cgwatch says."""
    pods = pods_of(case, seen["pods"])
    names = [case.name, *(pod["metadata"]["name"] for pod in pods)]
    told = [(e["reason"], e.get("message")) for e in seen["events"] if e["involvedObject"]["name"] in names]
    return bool(re.search(case.staged, json.dumps([[pod["status"] for pod in pods], told])))


def is_staged(case, seen):
    """Whether Kubernetes or the program's own log shows the fault."""
    names = [pod["metadata"]["name"] for pod in pods_of(case, seen["pods"])]
    logs = (log for key, log in seen["logs"].items() if key.partition("/")[0] in names)
    return shows_in_the_api(case, seen) or any(re.search(case.staged, log) for log in logs)


def look(namespace, chosen, every_log=False):
    """Return the pods, Events, and logs by POD/CONTAINER/PREVIOUS: by default only where the API shows no fault."""
    seen = {kind: namespace.get(kind) for kind in ("pods", "events")}
    pods = (
        pod for case in chosen if every_log or not shows_in_the_api(case, seen) for pod in pods_of(case, seen["pods"])
    )
    keys = [
        (pod["metadata"]["name"], each["name"], previous)
        for pod in pods
        for each in (*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ()))
        for previous in ("true", "false")
        if every_log or each["restartCount"] or (previous == "false" and not each["ready"])
    ]

    def log(key):
        flags = (f"-c={key[1]}", f"--previous={key[2]}", "--tail=400", "--timestamps")
        return namespace.kubectl("logs", key[0], *flags, check=False)

    with ThreadPoolExecutor(4) as pool:
        return seen | {"logs": dict(zip(map("/".join, keys), pool.map(log, keys), strict=True))}


def stage(namespace, chosen, args):
    """Start the cases, wait until each fault is confirmed and some time more, and return the confirmed ones."""
    started_s, waiting = time.monotonic(), chosen
    if others := [each for case in chosen for each in case.objects[1:]]:
        namespace.apply(*others)
    for case in chosen:
        namespace.apply(case.objects[0])
        time.sleep(_START_GAP_S)
    while waiting and time.monotonic() - started_s < args.deadline - args.settle:
        time.sleep(_POLL_S)
        seen = look(namespace, waiting)
        waiting = [case for case in waiting if not is_staged(case, seen)]
    time.sleep(max(args.settle, started_s + args.seconds - time.monotonic()))
    print(f"Checking after {time.monotonic() - started_s:.0f} s", flush=True)
    return [case.name for case in chosen if case not in waiting]


def run(chosen, args):
    """Return the findings of one `check`, with all that it takes to judge them again."""
    with Lab().running() as lab, ExitStack() as stack:
        if "/programs" in json.dumps([case.objects for case in chosen]):
            programs.install(lab.node)
        release = Agent(lab)
        stack.callback(release.remove)
        release.upgrade()
        namespace = lab.create_namespace(unique("down"))
        stack.callback(namespace.delete)
        operator, started_wall_s = Operator(lab, release, namespace), time.time()
        kept = {"namespace": namespace.name, "staged": stage(namespace, chosen, args), "wall_s": time.time()}
        kept["findings"] = operator.findings()
        print(f"The check took {time.time() - kept['wall_s']:.0f} s", flush=True)
        kept |= look(namespace, chosen, every_log=True)
        print(namespace.kubectl("get", "pods"), flush=True)
        if args.keep:
            kept |= {kind: namespace.get(kind) for kind in ("deployments", "jobs", "statefulsets", "daemonsets")}
            args.keep.write_text(json.dumps(kept))
            span, path = f"{time.time() - started_wall_s + 10:.0f}s", args.keep.with_suffix(".cgw")
            print(operator("record", path, f"node/{lab.node.name}", "--since", span, "--force").stderr, flush=True)
        return kept


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="the cases to run, of any round; the default is all of the round")
    parser.add_argument("--round", choices=ROUNDS, default="3", help="which cases")
    parser.add_argument("--seconds", type=float, default=270, help="the least time before the one `check`")
    parser.add_argument("--settle", type=float, default=120, help="the time from the last confirmed fault to it")
    parser.add_argument("--deadline", type=float, default=480, help="the most time before it")
    parser.add_argument("--keep", type=Path, help="a JSON file for what was seen; the recording goes beside it")
    parser.add_argument("--replay", type=Path, help="judge such a file by today's rules, without the lab")
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that a run which is cut off leaves nothing in the lab
    named = [case for each in ROUNDS.values() for case in each if case.name in args.names]
    chosen = named if args.names else list(ROUNDS[args.round])
    kept = replayed(args.replay) if args.replay else run(chosen, args)
    verdicts = []
    for case in chosen:
        own = [each for each in kept["findings"] if name_of(each) == case.name]
        said = verdict(case, own)
        verdicts.append(said if case.name in kept["staged"] or is_staged(case, kept) else f"NOT STAGED ({said})")
        print(f"{case.name}: {verdicts[-1]}")
        for each in own:
            print(f"  {each['severity']} {each['reason']} {cause_of(each)}: {each['message']}")
            print(f"    {(each['fix'] or {}).get('text')}")
    print(f"Of {len(chosen)}:", ", ".join(f"{n} {said}" for said, n in Counter(verdicts).most_common()), flush=True)


if __name__ == "__main__":
    main()
