"""Judges cgwatch on the zoo, and prints the table of docs/throttling.md. Needs root, java, gunicorn and numpy."""

import argparse
import json
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from cgwatch.checks.cpu import format_share
from cgwatch.model.text import format_cores
from tests.support.real_node import RealNode

from .cases import CASES, GROUPS, MINOR, QUIET
from .keeper import AS_USER, ahead_of_the_pods, frames_of, judge, record, running

LOOK_S = 8  # the least in which it warns; `cgwatch check` takes 10 s
_PRESSURE = ("cpu_pressure_some_us", "cpu_pressure_full_us")
# Each is a recording, and the values to forget from it.
VIEWS = {
    "default privilege": ("nobody", ()),
    "root": ("root", ()),
    "no cpu.stat.local": ("nobody", ("throttled_local_us",)),
    "neither that nor pressure": ("nobody", ("throttled_local_us", *_PRESSURE)),
}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench.zoo", description=__doc__)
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
        stems = {f"{directory}/{name}-{run}": name for run in range(args.runs) for name in args.groups or GROUPS}
        for stem, group in stems.items():
            if not Path(f"{stem}.json").exists():
                print(f"recording {Path(stem).name}", file=sys.stderr)
                _measure(GROUPS[group], stem, scratch)
        for stem, group in stems.items():
            _collect(GROUPS[group], stem, results)
    return _print(results)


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
    truths = json.loads(Path(f"{stem}.json").read_text())
    for view, (name, without) in VIEWS.items():
        outcomes = judge(frames_of(f"{stem}-{name}.cgw", without), cases)
        for case in cases:
            pairs = [(outcomes[case.name, each], truths[name][f"{case.name}/{each}"]) for each in case.containers]
            # A pod counts once, by the container that cgwatch did worst on.
            outcome, truth = max(pairs, key=lambda pair: (not pair[0].is_right, abs(_error(*pair))))
            results[view, case.name].append((outcome, truth))
            if not outcome.is_right:
                print(f"wrong: {stem} {case.name}, {view}: {outcome.verdict}, {outcome.severity}")


def _error(outcome, truth):
    return outcome.diagnosis.stall_share - truth


def _print(results):
    names = list(dict.fromkeys(name for _, name in results))
    print("\n| Workload | Limit | Answer | Right | Stall | By its own clock | Worst error | Throttled periods |")
    print("|---|--:|---|--:|--:|--:|--:|--:|")
    for name in names:
        case, pairs = CASES[name], results["default privilege", name] + results["root", name]
        cells = (
            case.what,
            format_cores(case.limit / 1000) if case.limit else "none",
            {QUIET: "no finding", MINOR: "at most `info`"}.get(case.answer, f"`{case.answer}`"),
            f"{sum(outcome.is_right for outcome, _ in pairs)}/{len(pairs)}",
            format_share(statistics.mean(outcome.diagnosis.stall_share for outcome, _ in pairs)),
            format_share(statistics.mean(truth for _, truth in pairs)),
            f"{100 * max((_error(*pair) for pair in pairs), key=abs):+.1f}",
            format_share(statistics.mean(outcome.diagnosis.window.throttled_ratio or 0 for outcome, _ in pairs)),
        )
        print(f"| {' | '.join(cells)} |")

    print("\n| Seen with | Verdicts right | False warnings | Slowest verdict | Stall within 5 points | Worst error |")
    print("|---|--:|--:|--:|--:|--:|")
    passed = True
    for view, (_, without) in VIEWS.items():
        pairs = [pair for name in names for pair in results[view, name]]
        healthy = [pair[0] for name in names if CASES[name].answer in (QUIET, MINOR) for pair in results[view, name]]
        right = [outcome for outcome, _ in pairs if outcome.is_right]
        alarms = sum(outcome.was_alarmed for outcome in healthy)
        errors = [_error(*pair) for pair in pairs]
        slowest_s = max((outcome.right_after_s for outcome in right), default=0)
        close = sum(abs(error) <= 0.05 for error in errors)
        print(
            f"| {view} | {len(right)}/{len(pairs)} | {alarms}/{len(healthy)} | {slowest_s:.0f} s "
            f"| {close}/{len(pairs)} | {100 * max(errors, key=abs):+.1f} |"
        )
        passed &= bool(without) or (len(right) >= 0.95 * len(pairs) and not alarms)
    return 0 if passed else 1


if __name__ == "__main__":
    raise SystemExit(main())
