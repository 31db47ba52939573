"""`cgwatch rightsize` on a real trace in a real Prometheus, beside the formulas of the VPA and of KRR.

The trace is a CSV file, packed with xz, of job, minute, cpu_percent and memory_percent: ten days of each job, a row
every 5 minutes. Each of days 4 to 10 is sized from the days before it. The values scored are the `needed` ones, at
which bounded cuts arrive in a few steps.
"""

import argparse
import csv
import json
import lzma
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from cgwatch.model.text import format_time
from tools.lab.sizing.apps import DAY_S, Apps, sized
from tools.lab.sizing.store import Store

DAYS, FIRST_SIZED_DAY, INTERVAL_S = 10, 3, 300
FAR_TOO_LARGE = sized(("500", None), ("1000Gi", "2000Gi"))  # a day without advice is counted at these values


def read_jobs(path):
    """For each job, the share of a machine by resource, day and sample."""
    rows = defaultdict(list)
    with lzma.open(path, "rt") as file:
        for row in csv.DictReader(file):
            rows[row["job"]].append((float(row["cpu_percent"]) / 100, float(row["memory_percent"]) / 100))
    return {job: np.array(rows[job]).T.reshape(2, DAYS, -1) for job in sorted(rows)}


def decayed_p90(values, per_day):
    weights, order = 2.0 ** (np.arange(len(values)) / per_day), np.argsort(values)
    cumulative = np.cumsum(weights[order])
    return values[order][cumulative.searchsorted(0.9 * cumulative[-1])]


def vpa(cpu, memory):
    return 1.15 * decayed_p90(cpu.ravel(), cpu.shape[1]), 1.15 * decayed_p90(memory.max(axis=1)[-8:], 1)


def krr(cpu, memory):
    return np.quantile(cpu, 0.95), 1.15 * memory.max()


def ours(jobs, machine):
    """By job and day, the CPU request and the memory limit as shares of the machine."""
    until_s = int(time.time()) // DAY_S * DAY_S
    apps = Apps(until_s, DAYS * DAY_S - INTERVAL_S, INTERVAL_S)
    for job, (cpu, memory) in jobs.items():
        use = {"cores": cpu.ravel() * machine[0], "memory_bytes": memory.ravel() * machine[1]}
        apps.pod("trace", job, resources=FAR_TOO_LARGE, **use)
    advice = {}
    with tempfile.TemporaryDirectory() as directory, Store(Path(directory)) as store:
        store.write(apps.series)
        for day in range(FIRST_SIZED_DAY, DAYS):
            flags = (f"--prometheus={store.url}", f"--until={format_time(until_s - (DAYS - day) * DAY_S)}", "-ojson")
            done = subprocess.run([sys.executable, "-m", "cgwatch", "rightsize", *flags], stdout=subprocess.PIPE)
            for row in json.loads(done.stdout)["rows"]:
                if None in (row["needed"]["cpu_request_cores"], row["needed"]["memory_limit_bytes"]):
                    print(f"no advice for job {row['workload']['name']} on day {day + 1}: {row['reason']}")
                values = [
                    row["needed"][key] or row["current"][key] for key in ("cpu_request_cores", "memory_limit_bytes")
                ]
                advice[row["workload"]["name"], day] = np.array(values) / machine
    return advice


def print_scores(title, jobs, advice):
    print(f"\n{title}: {len(jobs)} jobs, {len(jobs) * (DAYS - FIRST_SIZED_DAY)} job-days")
    print(f"{'':8}  CPU slack  samples above  memory slack  job-days above")
    rules = {
        "cgwatch": lambda job, day: advice[job, day],
        "VPA": lambda job, day: vpa(*jobs[job][:, :day]),
        "KRR": lambda job, day: krr(*jobs[job][:, :day]),
    }
    for name, rule in rules.items():
        keys = [(job, day) for job in jobs for day in range(FIRST_SIZED_DAY, DAYS)]
        shares = np.array([jobs[job][:, day] / np.array(rule(job, day))[:, None] for job, day in keys])
        cpu, memory = shares[:, 0], shares[:, 1]
        days_above = (memory > 1).any(axis=1).sum()
        print(f"{name:8}  {1 - cpu.mean():9.1%}  {(cpu > 1).mean():13.2%}  {1 - memory.mean():12.1%}  {days_above:14}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, nargs="?")
    parser.add_argument("--cores", type=float, default=4, help="what 100%% of CPU stands for, which bears on rounding")
    parser.add_argument("--gibibytes", type=float, default=16, help="the same for memory")
    parser.add_argument("--held-out", action="store_true", help="add every third job, on which no rule was tuned")
    args = parser.parse_args()
    if args.trace is None:
        return print("rightsize_trace: not run, since it needs the path of a trace")
    jobs = read_jobs(args.trace)
    held_out = dict(list(jobs.items())[2::3])
    tuning = {job: use for job, use in jobs.items() if job not in held_out}
    advice = ours(jobs if args.held_out else tuning, np.array([args.cores, args.gibibytes * 2**30]))
    print_scores("Used to choose the rules", tuning, advice)
    if args.held_out:
        print_scores("Held out", held_out, advice)
        print_scores("All", jobs, advice)
    return None


if __name__ == "__main__":
    main()
