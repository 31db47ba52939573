"""python -m tools.bench.down [NAME...]: runs the cases on the lab's node under the default chart, and scores them."""

import argparse
import json
import re
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from tools.lab.agent import Agent
from tools.lab.kube import unique
from tools.lab.lab import Lab

from . import cases, second_round
from .operator import Operator
from .score import verdict

ROUNDS = {1: cases.CASES, 2: second_round.CASES}


def is_staged(case, namespace, pods, events):
    """Whether Kubernetes or the program's own log shows the fault, whatever cgwatch says."""
    own = [pod for pod in pods if pod["metadata"]["labels"]["app"] == case.name]
    names = [pod["metadata"]["name"] for pod in own]
    told = [(each["reason"], each.get("message")) for each in events if each["involvedObject"]["name"] in names]
    if re.search(case.staged, json.dumps([[pod["status"] for pod in own], told])):
        return True
    logs = (
        namespace.kubectl("logs", name, "--tail=40", f"--previous={previous}", check=False)
        for name in names
        for previous in ("true", "false")
    )
    return any(re.search(case.staged, log) for log in logs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the cases to run; the default is all of the round")
    parser.add_argument("--round", type=int, choices=ROUNDS, default=2, help="which twenty cases")
    parser.add_argument("--seconds", type=float, default=270, help="how long they run before the one `check`")
    parser.add_argument("--keep", type=Path, help="a JSON file for the findings, pods and Events")
    args = parser.parse_args()
    chosen = [case for case in ROUNDS[args.round] if case.name in args.names or not args.names]
    with Lab().running() as lab, ExitStack() as stack:
        release = Agent(lab)
        stack.callback(release.remove)
        release.upgrade()
        namespace = lab.create_namespace(unique("down"))
        stack.callback(namespace.delete)
        namespace.apply(*(each for case in chosen for each in case.objects))
        time.sleep(args.seconds)
        findings = Operator(lab, release, namespace).findings()
        pods, events = namespace.get("pods"), namespace.get("events")
        if args.keep:
            args.keep.write_text(json.dumps({"findings": findings, "pods": pods, "events": events}))
        print(namespace.kubectl("get", "pods"), flush=True)
        verdicts = []
        for case in chosen:
            own = [each for each in findings if each["workload"]["name"] == case.name]
            said = verdict(case, own)
            verdicts.append(said if is_staged(case, namespace, pods, events) else f"NOT STAGED ({said})")
            print(f"{case.name}: {verdicts[-1]}", flush=True)
            for each in own:
                print(f"  {each['severity']} {each['reason']} {each['cause']}: {each['message']}")
                print(f"    {(each['fix'] or {}).get('text')}")
        print(f"Of {len(chosen)}:", ", ".join(f"{n} {said}" for said, n in Counter(verdicts).most_common()), flush=True)


if __name__ == "__main__":
    main()
