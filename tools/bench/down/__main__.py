"""python -m tools.bench.down [NAME...]: runs the cases on the lab's node under the default chart, and scores them."""

import argparse
import json
import time
from contextlib import ExitStack

from tools.lab.agent import Agent
from tools.lab.kube import unique
from tools.lab.lab import Lab

from .cases import CASES
from .operator import Operator

_DEATHS = ("ContainerDown", "OOMKilled")


def verdict(case, findings):
    """Right takes the cause, the words, and a warning exactly if the cause is in our field."""
    deaths = [each for each in findings if each["reason"] in _DEATHS]
    if not deaths:
        return "missed" if any(each["severity"] != "info" for each in findings) else "ALL-CLEAR"
    if any((each["evidence"].get("kind") or each["cause"]) not in case.causes for each in deaths):
        return "WRONG CAUSE"
    is_whole = any(case.words in json.dumps(each) and (each["severity"] != "info") == case.is_ours for each in deaths)
    return "right" if is_whole else "incomplete"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the cases to run; the default is all")
    parser.add_argument("--seconds", type=float, default=270, help="how long they run before the one `check`")
    args = parser.parse_args()
    cases = [case for case in CASES if case.name in args.names or not args.names]
    with Lab().running() as lab, ExitStack() as stack:
        release = Agent(lab)
        stack.callback(release.remove)
        release.upgrade()
        namespace = lab.create_namespace(unique("down"))
        stack.callback(namespace.delete)
        namespace.apply(*(each for case in cases for each in case.objects))
        time.sleep(args.seconds)
        findings = Operator(lab, release, namespace).findings()
        print(namespace.kubectl("get", "pods"), flush=True)
        verdicts = []
        for case in cases:
            own = [each for each in findings if each["workload"]["name"] == case.name]
            verdicts.append(verdict(case, own))
            print(f"{case.name}: {verdicts[-1]}")
            for each in own:
                print(f"  {each['severity']} {each['reason']} {each['cause']}: {each['message']}")
                print(f"    {(each['fix'] or {}).get('text')}")
        print(f"{verdicts.count('right')} of {len(cases)} right", flush=True)


if __name__ == "__main__":
    main()
