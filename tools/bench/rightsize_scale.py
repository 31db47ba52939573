"""Time and memory of `cgwatch rightsize` over a week in a real Prometheus, at one size and at ten times that."""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from cgwatch.model.text import format_time
from tools.bench.timed import timed
from tools.lab.host import wait_for
from tools.lab.network import http_get
from tools.lab.sizing.apps import DAY_S, MIB, Apps
from tools.lab.sizing.store import Store

SPAN_S = 7 * DAY_S
REPLICAS = 2


def fleet(until_s, container_count, interval_s):
    """Noisy daily cycles. Every Deployment rolls out once; one in ten is throttled, and one in fifty is killed."""
    apps, random = Apps(until_s, SPAN_S, interval_s), np.random.default_rng(1)
    for index in range(container_count // REPLICAS):
        namespace = "tenth" if index < container_count // REPLICAS // 10 else f"team-{index % 9}"
        rollout_s = int(random.uniform(1, 6) * DAY_S)
        for revision, times_s in (("7c9b6d5d8f", apps.ago(end_s=rollout_s)), ("5d8f7c9b6d", apps.ago(rollout_s))):
            for _ in range(REPLICAS):
                load = (1.5 + np.sin(times_s * 2 * np.pi / DAY_S + index)) * random.lognormal(0, 0.2, len(times_s))
                throttled = load * (0.1 if index % 10 == 0 else 0.001)
                apps.pod(
                    namespace,
                    f"app{index}",
                    ("ReplicaSet", f"app{index}-{revision}"),
                    times_s,
                    cores=load * random.uniform(0.01, 0.3),
                    memory_bytes=(load * 10 + random.uniform(50, 300)) * MIB // 4096 * 4096,
                    throttled=throttled,
                    stall=throttled / 2,
                    restarts=(times_s > until_s - DAY_S / 2).astype(int) if index % 50 == 0 else 0,
                )
    return apps.series


def measure(store, until_s, *flags):
    server = psutil.Process(store.process.pid)
    command = [
        "rightsize",
        f"--prometheus={store.url}",
        "--since=7d",
        f"--until={format_time(until_s)}",
        "-ojson",
        *flags,
    ]
    server_s = sum(server.cpu_times()[:2])
    done = timed(*command)
    return {
        "containers": sum(row["replicas"] for row in json.loads(done.out)["rows"] if row["judged"]),
        "wall s": done.wall_s,
        "our CPU s": done.cpu_s,
        "server's CPU s": sum(server.cpu_times()[:2]) - server_s,
        "peak MiB": done.peak_mib,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--containers", type=int, default=1000, help="the larger size")
    parser.add_argument("--interval", type=int, default=60, help="seconds between samples")
    args, until_s = parser.parse_args(), int(time.time())
    with tempfile.TemporaryDirectory() as directory, Store(Path(directory)) as store:
        series = fleet(until_s, args.containers, args.interval)
        print(f"writing {sum(len(each.times_s) for each in series):,} samples", flush=True)
        store.write(series)
        del series
        head = "prometheus_tsdb_head_min_time_seconds "
        wait_for(
            lambda: float(http_get(f"{store.url}/metrics").partition(f"\n{head}")[2].split()[0]) > until_s - 4 * 3600,
            "the samples to be in blocks on disk",
            timeout_s=900,
        )
        small, large = measure(store, until_s, "--namespace=tenth"), measure(store, until_s)
    for name in small:
        print(f"{name:15} {small[name]:9.1f} {large[name]:9.1f}   x {large[name] / small[name]:.1f}")


if __name__ == "__main__":
    main()
