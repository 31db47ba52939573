"""A seeded week of 110 busy pods, run through the real engine and history as fast as they go.

Each container has a level, a daily swing and noise of its own, in every counter. Each pod is replaced once a day.
Twelve times a day one is throttled or OOM-killed. Frames come every 10 s as on a full node, and each second for a pod
in trouble. To save time they come only every 5 minutes in calm times before the last 3 hours.
"""

import math
import random
from collections import deque

from msgspec.structs import replace

from cgwatch.model.sample import DeviceIo
from cgwatch.model.text import format_time
from tools.support.kept import MI, KeptNode
from tools.support.pods import container, container_id, pod

DAY_S = 86400
POD_COUNT = 110
_INCIDENT_EVERY_S = 7200
_FINE_FOR_S = 3 * 3600
_CONTAINERS = {"app": (1000, 512 * MI), "proxy": (500, 128 * MI)}


class NoisyNode(KeptNode):
    def __init__(self, directory, start_wall_s, seed=1, **limits):
        super().__init__(directory, start_wall_s, **limits)
        self.random, self.now_s, self.incidents = random.Random(seed), 0.0, []
        self._pods, self._loads, self._read_s, self._throttled = {}, {}, {}, set()
        self._replacements = deque((number * DAY_S / POD_COUNT + 600, number) for number in range(POD_COUNT))
        for number in range(POD_COUNT):
            self._create(number)
        self.tick()

    def run(self, span_s, fine_for_s=_FINE_FOR_S):
        while self.now_s < span_s:
            calm_until_s = min(span_s, self.now_s + self.random.uniform(0.5, 1.5) * _INCIDENT_EVERY_S)
            if calm_until_s < span_s - fine_for_s:
                for step_s in (30, 80, 200):  # a sudden long step would count as a gap
                    self.advance(step_s)
                self.advance(300, until_s=calm_until_s)
                calm_until_s = self.now_s + 120
            self.advance(10, until_s=calm_until_s)
            if self.now_s < span_s - 600:
                self._incident(self.random.randrange(POD_COUNT))

    def advance(self, step_s, only=None, until_s=0):
        """One frame, or as many as it takes."""
        while True:
            self.frame.monotonic_s += step_s - 1
            self.frame.wall_s += step_s - 1
            self.now_s += step_s
            while only is None and self._replacements[0][0] <= self.now_s:
                due_s, number = self._replacements.popleft()
                self._replacements.append((due_s + DAY_S, number))
                self.delete(self._pods[number])
                self._create(number)
            for number in self._pods if only is None else [only]:
                self._work(number)
            self.frame.only_pods = None if only is None else [self._pods[only]["metadata"]["uid"]]
            self.tick()
            self.changes.clear()
            if self.now_s >= until_s:
                return

    def throttle(self, numbers, containers=("app",)):
        self._throttled = {(number, each) for number in numbers for each in containers}

    def name_of(self, number):
        return self._pods[number]["metadata"]["name"]

    def _incident(self, number):
        is_kill = self.random.random() < 0.3
        self.incidents.append((self.name_of(number), "OOMKilled" if is_kill else "CPUThrottled"))
        self.throttle([] if is_kill else [number])
        for second in range(120):
            self.advance(1, only=None if second % 10 == 9 else number)
            if is_kill and second == 60:
                self._kill(number)
        self.advance(10, until_s=self.now_s + self.random.uniform(30, 200))
        self.throttle([])
        self.advance(10, until_s=self.now_s + 70)

    def _kill(self, number):
        name, uid = self.name_of(number), self._pods[number]["metadata"]["uid"]
        self.set(name, memory_current_bytes=512 * MI, memory_anon_bytes=510 * MI)
        self.count(name, oom_kills=1, oom_events=1, oom_local_events=1)
        self.frame.only_pods = [uid]
        self.now_s += 1
        self.tick()
        ended = {"reason": "OOMKilled", "exitCode": 137, "finishedAt": format_time(self.report.wall_s)}
        ended["containerID"] = f"containerd://{container_id(uid, 'app')}"
        self._create(number, name, restartCount=1, lastState={"terminated": ended})

    def _create(self, number, name=None, **status):
        workload, rng = f"service-{number // 2}", self.random
        name = name or f"{workload}-7d9f-{rng.getrandbits(24):06x}"
        labels = {"app": workload} | {f"app.kubernetes.io/label-{each}": "some-value" for each in range(6)}
        containers = (
            container(key, (cpu // 10, cpu), (size // 2, size), **(status if key == "app" else {}))
            for key, (cpu, size) in _CONTAINERS.items()
        )
        owners = [{"kind": "ReplicaSet", "name": f"{workload}-7d9f", "controller": True}]
        options = {"started_wall_s": self.frame.wall_s, "ownerReferences": owners, "labels": labels}
        self._pods[number] = self.add(pod(name, *containers, namespace=f"team-{number // 12}", **options))
        self._loads[number] = rng.lognormvariate(-3.5, 0.8), rng.random(), rng.uniform(0.1, 0.6)
        self._read_s[number] = self.now_s

    def _work(self, number):
        name, span_s, self._read_s[number] = self.name_of(number), self.now_s - self._read_s[number], self.now_s
        level, phase, fullness = self._loads[number]
        cores = min(0.3, level) * (1 + 0.6 * math.sin(2 * math.pi * (self.now_s / DAY_S + phase)))
        for key, share in (("app", 1.0), ("proxy", 0.2), (None, 1.2)):
            is_held = (number, key) in self._throttled
            brush = 0.002 if key == "app" and number % 10 == 0 else 0.0
            size = fullness * (_CONTAINERS[key][1] if key else 640 * MI)
            sample = _moved(self._samples[name, key], self.random.random, span_s, cores * share, size, is_held, brush)
            self._samples[name, key] = self.frame.samples[self.cgroup_id(name, key)] = sample


def _moved(sample, noise, span_s, cores, size, is_held, brush):
    """`brush` is the most that it loses to its limit in calm times."""
    span_us = span_s * 1e6
    used = int(span_us * (sample.cpu_limit_cores if is_held else cores * (0.5 + noise())))
    periods = int(span_s * 10 * (1 if is_held else 0.6 + 0.4 * noise()))
    held = int(span_us * (0.6 if is_held else brush * noise()))
    waited = held + int(span_us * 0.002 * noise())
    anon, file = (int(size * part * (0.97 + 0.06 * noise())) & ~4095 for part in (0.7, 0.28))
    slab, stalled = int(size * 0.01 * (1 + noise())) & ~7, int(span_us * 0.001 * noise())
    (disk,) = sample.io or [DeviceIo("259:0", 0, 0, 0, 0)]
    reads, writes = int(span_s * 3 * noise()), int(span_s * 9 * noise())
    return replace(
        sample,
        cpu_usage_us=sample.cpu_usage_us + used,
        cpu_user_us=(sample.cpu_user_us or 0) + (user := int(used * (0.7 + 0.2 * noise()))),
        cpu_system_us=(sample.cpu_system_us or 0) + used - user,
        nr_periods=sample.nr_periods + periods,
        nr_throttled=sample.nr_throttled + (periods if is_held else int(periods * 10 * brush * noise())),
        throttled_us=sample.throttled_us + held * (4 if is_held else 1),
        throttled_local_us=sample.throttled_local_us + held * (4 if is_held else 1),
        nr_bursts=0,
        burst_used_us=0,
        cpu_pressure_some_us=(sample.cpu_pressure_some_us or 0) + int(waited * (1 + 0.3 * noise())),
        cpu_pressure_full_us=sample.cpu_pressure_full_us + waited,
        memory_current_bytes=anon + file + slab,
        memory_peak_bytes=max(sample.memory_peak_bytes or 0, anon + file + slab),
        memory_anon_bytes=anon,
        memory_file_bytes=file,
        memory_shmem_bytes=0,
        memory_inactive_file_bytes=int(file * 0.8 * noise()) & ~4095,
        memory_dirty_bytes=int(200 * noise()) << 12,
        memory_writeback_bytes=0,
        memory_kernel_bytes=slab + 262144,
        memory_slab_reclaimable_bytes=slab * 3 // 4,
        memory_slab_unreclaimable_bytes=slab // 4,
        memory_socket_bytes=int(20 * noise()) << 12,
        memory_pressure_some_us=(sample.memory_pressure_some_us or 0) + stalled // 8,
        memory_pressure_full_us=sample.memory_pressure_full_us + stalled // 10,
        file_refaults=(sample.file_refaults or 0) + int(span_s * noise()),
        io_pressure_some_us=(sample.io_pressure_some_us or 0) + int(stalled * 1.2),
        io_pressure_full_us=(sample.io_pressure_full_us or 0) + stalled,
        pids_current=20 + int(5 * noise()),
        populated=1,
        io=(
            DeviceIo(
                disk.device,
                disk.read_bytes + (reads << 14),
                disk.written_bytes + (writes << 13),
                disk.reads + reads,
                disk.writes + writes,
            ),
        ),
    )
