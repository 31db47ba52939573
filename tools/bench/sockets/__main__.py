"""As root, python -m tools.bench.sockets SET: runs a set of cases beside an agent with its defaults, and scores it."""

import importlib
import sys
import tempfile
import time

from tools.support.agent import AgentProcess
from tools.support.real_node import RealNode

from .stage import alarms_of, staged

SPAN_S = 120


def main(name):
    cases = importlib.import_module(f"{__package__}.{name}").CASES
    with (
        tempfile.TemporaryDirectory() as directory,
        RealNode(directory) as node,
        AgentProcess(*node.args) as agent,
        staged(node, cases) as home,
    ):
        time.sleep(SPAN_S)
        entries, report = agent.log(), agent.report()
        logs = {each.name: each.read_text()[-200:] for each in home.glob("*.log")}
    right = false = 0
    for case in cases:
        alarms = alarms_of(entries, case.name)
        wrong = {label for label in alarms if label not in (case.expected or "").split()}
        said = " ".join(
            each["message"] for each in (*alarms.values(), *report["findings"]) if each.get("pod") == case.name
        )
        is_right = not wrong and len(alarms) == len((case.expected or "").split()) and case.says in said
        right, false = right + (is_right and bool(case.expected)), false + bool(wrong)
        print(f"{case.name}: {'right' if is_right else 'FALSE' if wrong else 'MISSED'}, {sorted(alarms)}")
        for each in report["findings"]:
            if each["pod"] == case.name:
                print(f"    {each['severity']} {each['reason']}: {each['message']}")
        for log in (f"{case.name}.app.log", f"{case.name}.load.log"):
            if logs.get(log):
                print(f"    {log}: {logs[log].splitlines()[-1]}")
    faults = sum(bool(case.expected) for case in cases)
    print(f"{right} of {faults} faults right; {false} of all {len(cases)} cases with a false warning")
    print(*{each["why"] for each in report["skipped"]}, sep="\n")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
