"""Judges cgwatch on the zoo, and prints the table of docs/performance.md. Needs root, java, gunicorn and numpy."""

import argparse
import json
import statistics
import sys
import tempfile
from collections import Counter, defaultdict
from itertools import product
from pathlib import Path
from typing import NamedTuple

from cgwatch.model.text import format_cores, format_share
from tools.support.real_node import RealNode

from .cases import ANY, CASES, GROUPS, MINOR, QUIET
from .keeper import AS_USER, Outcome, ahead_of_the_pods, frames_of, judge, record, running
from .steal import CALM_SHARE, MOST_ATTEMPTS, stolen_share

LOOK_S = 8  # the least in which it warns; `cgwatch check` takes 10 s
_CLOSE_SHARE = 0.05
_PRESSURE = ("cpu_pressure_some_us", "cpu_pressure_full_us")
# Each is a recording, and the values to forget from it.
VIEWS = {
    "default privilege": ("nobody", ()),
    "root": ("root", ()),
    "no cpu.stat.local": ("nobody", ("throttled_local_us",)),
    "neither that nor pressure": ("nobody", ("throttled_local_us", *_PRESSURE)),
}


class Run(NamedTuple):
    outcome: Outcome
    truth: float  # the stall by the workload's own clock
    is_calm: bool  # the hypervisor took little

    @property
    def error(self):
        return self.outcome.diagnosis.stall_share - self.truth

    @property
    def is_close(self):
        return abs(self.error) <= _CLOSE_SHARE


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.bench.zoo", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"only these, of: {', '.join(GROUPS)}")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the recordings here; those there are reused")
    args = parser.parse_args()
    if unknown := set(args.groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(unknown)}")
    results = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o755)
        directory = args.keep or Path(scratch)
        directory.mkdir(parents=True, exist_ok=True)
        calm_runs = Counter()
        # A disturbed run is judged like any other, but another is made in its place.
        for run, group in product(range(MOST_ATTEMPTS * args.runs), args.groups or GROUPS):
            if calm_runs[group] < args.runs:
                stem = f"{directory}/{group}-{run}"
                if not Path(f"{stem}.json").exists():
                    print(f"recording {Path(stem).name}", file=sys.stderr)
                    _measure(GROUPS[group], stem, scratch)
                calm_runs[group] += _collect(GROUPS[group], stem, results)
    names = list(dict.fromkeys(name for _, name in results))
    _print_workloads(results, names)
    return _print_views(results, names)


def _measure(cases, stem, scratch):
    """Both privileges watch the same run."""
    with tempfile.TemporaryDirectory(dir=scratch) as directory:
        Path(directory).chmod(0o755)
        with RealNode(directory) as node, ahead_of_the_pods(node), running(node, cases) as ledgers:
            for recorder in [record(node, f"{stem}-{name}.cgw", LOOK_S, name) for name in AS_USER]:
                errors = recorder.communicate()[1]
                assert recorder.returncode == 0, errors
            truths = defaultdict(dict)
            for name in AS_USER:
                times_s = [frame.monotonic_s for frame in frames_of(f"{stem}-{name}.cgw")]
                for (pod, container), ledger in ledgers.items():
                    share = ledger.stall_share(times_s[0], times_s[-1], CASES[pod].always_busy)
                    truths[name][f"{pod}/{container}"] = round(share, 4)
    Path(f"{stem}.json").write_text(json.dumps(truths))


def _collect(cases, stem, results):
    """Adds one run to the results, and returns whether it was calm."""
    truths = json.loads(Path(f"{stem}.json").read_text())
    is_calm = all(_is_calm(frames_of(f"{stem}-{name}.cgw")) for name in AS_USER)
    for view, (name, without) in VIEWS.items():
        outcomes = judge(frames_of(f"{stem}-{name}.cgw", without), cases)
        for case in (each for each in cases if each.answer != ANY):
            runs = [
                Run(outcomes[case.name, each], truths[name][f"{case.name}/{each}"], is_calm) for each in case.containers
            ]
            # A pod counts once, by the container that cgwatch did worst on.
            run = max(runs, key=lambda run: (not run.outcome.is_right, abs(run.error)))
            results[view, case.name].append(run)
            if not run.outcome.is_right:
                print(f"wrong: {stem} {case.name}, {view}: {run.outcome.verdict}, {run.outcome.severity}")
            elif is_calm and case.has_clock and not (without or run.is_close):
                print(f"out by {100 * run.error:+.1f} points: {stem} {case.name}, {view}")
    return is_calm


def _is_calm(frames):
    first, *_, last = (frame.load for frame in frames if frame.load)
    return stolen_share(first, last) < CALM_SHARE


def _worst_error(runs):
    return f"{100 * max((run.error for run in runs), key=abs, default=0):+.1f}"


def _close(runs):
    return f"{sum(run.is_close for run in runs)}/{len(runs)}, worst {_worst_error(runs)}"


def _print_workloads(results, names):
    print("\n| Workload | Limit | Answer | Right | Stall | By its own clock | Worst error | Throttled periods |")
    print("|---|--:|---|--:|--:|--:|--:|--:|")
    for name in names:
        case, runs = CASES[name], results["default privilege", name] + results["root", name]
        cells = (
            case.what,
            format_cores(case.limit / 1000) if case.limit else "none",
            {QUIET: "no finding", MINOR: "at most `info`"}.get(case.answer, f"`{case.answer}`"),
            f"{sum(run.outcome.is_right for run in runs)}/{len(runs)}",
            format_share(statistics.mean(run.outcome.diagnosis.stall_share for run in runs)),
            format_share(statistics.mean(run.truth for run in runs)) if case.has_clock else "",
            _worst_error(runs) if case.has_clock else "",
            format_share(statistics.mean(run.outcome.diagnosis.window.throttled_ratio or 0 for run in runs)),
        )
        print(f"| {' | '.join(cells)} |")


def _print_views(results, names):
    print("\n| Seen with | Verdicts right | False warnings | Slowest verdict | Stall within 5 points | In calm runs |")
    print("|---|--:|--:|--:|--:|--:|")
    passed = True
    for view, (_, without) in VIEWS.items():
        runs = [run for name in names for run in results[view, name]]
        healthy = [run for name in names if CASES[name].answer in (QUIET, MINOR) for run in results[view, name]]
        timed = [run for name in names if CASES[name].has_clock for run in results[view, name]]
        calm = [run for run in timed if run.is_calm]
        right = [run.outcome for run in runs if run.outcome.is_right]
        alarms = sum(run.outcome.was_alarmed for run in healthy)
        slowest_s = max((outcome.right_after_s for outcome in right), default=0)
        print(
            f"| {view} | {len(right)}/{len(runs)} | {alarms}/{len(healthy)} | {slowest_s:.0f} s "
            f"| {_close(timed)} | {_close(calm)} |"
        )
        passed &= bool(without) or (len(right) >= 0.95 * len(runs) and not alarms and all(run.is_close for run in calm))
    return 0 if passed else 1


if __name__ == "__main__":
    raise SystemExit(main())
