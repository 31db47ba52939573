"""A node on which time is simulated: the real engine and rescues, with a made-up kernel, kubelet and API server."""

import copy
import math
from collections import defaultdict

from msgspec.structs import replace

from cgwatch.kube.pod_json import convert_pod
from cgwatch.model.host import HostLoad, NodeInfo
from cgwatch.model.sample import Sample
from cgwatch.model.settings.rescue import RescueSettings
from cgwatch.rescue.rescues import Rescues
from cgwatch.rescue.watch import LimitReading
from cgwatch.resize.steps import Annotate, Failure, Patch
from cgwatch.rules.expected import amount
from tools.support import pods
from tools.support.scenario import Scenario

MIB = 1 << 20
STEP_S = 0.05
SYSTEM_BYTES = 512 * MIB


class CutShortError(Exception):
    """The agent died."""


class World(Scenario):
    """`fault(step)` may return a Failure in place of the API server's answer, or raise CutShortError."""

    def __init__(self, node_mib=8192, landing_s=2.0, **settings):
        super().__init__()
        self.frame.host = replace(self.frame.host, memory_bytes=node_mib * MIB)
        self.frame.node_info = NodeInfo("uid", "v1.34.3", None, 4000, node_mib * MIB - SYSTEM_BYTES)
        self.node_bytes, self.landing_s, self.settings = node_mib * MIB, landing_s, RescueSettings(True, **settings)
        self.stored, self.enforced, self.programs, self.held, self.cached = {}, {}, {}, {}, set()
        self.killed, self.throttled, self.news, self.requests, self.reads = set(), set(), [], [], defaultdict(int)
        self.fault, self.busy_share = lambda step: None, 0.1
        self._steps, self._landings, self._load = 0, [], HostLoad(0.0, 0.0)
        self._periods, self.connects = defaultdict(float), []
        self.rescues = Rescues(self.engine.node, self.settings, self.free_bytes)

    @property
    def age_s(self):
        return self._steps * STEP_S

    def free_bytes(self):
        return self.node_bytes - SYSTEM_BYTES - sum(self.held.values())

    def start(self, name, program=lambda age_s: 10, memory=(32, 128), cpu=(None, None), ceiling="1Gi", **options):
        """`program` gives the MiB held at each age. `spec` and `status` are merged into the container's."""
        annotations = options.get("annotations", {}) | ({"cgwatch/rescue-memory": ceiling} if ceiling else {})
        container = pods.container(
            cpu=cpu, memory=[each and each * MIB for each in memory], **options.get("status", {})
        )
        started_wall_s = self.frame.wall_s - options.get("age_s", 3600)
        pod = pods.pod(name, container, annotations=annotations, resourceVersion="1", started_wall_s=started_wall_s)
        pod["spec"]["containers"][0] |= options.get("spec", {})
        self.stored[name], self.programs[name], self.held[name] = copy.deepcopy(pod), program, 0
        self._land(name)

    def pod(self, name):
        return convert_pod(self.stored[name])

    def limit(self, name, field="memory-limit"):
        return amount(self.pod(name).containers[0].spec, field)

    def edit(self, name, **status):
        """Give the pod a new version, after any change to `stored`."""
        metadata = self.stored[name]["metadata"]
        metadata["resourceVersion"] = str(int(metadata["resourceVersion"]) + 1)
        self.stored[name]["status"]["containerStatuses"][0] |= status
        self.declare(self.stored[name])

    def told(self, outcome=None):
        return [each.message for each in self.news if outcome in (None, each.outcome)]

    def restart_agent(self):
        self.rescues = Rescues(self.engine.node, self.settings, self.free_bytes)
        self.engine.node.started_s = self.frame.monotonic_s
        self.frame.pods += map(convert_pod, self.stored.values())

    def run(self, span_s):
        for _ in range(round(span_s / STEP_S)):
            now_s = 1000.0 + self.age_s
            for due in [each for each in self._landings if each[0] <= now_s]:
                self._landings.remove(due)
                self._land(due[1])
            for name in self.programs.keys() - self.killed:
                self.held[name] = round(self.programs[name](self.age_s) * MIB)
                self._periods[name] += 10 * STEP_S * (name in self.throttled)
                if self.held[name] > (self.enforced[name].memory_limit_bytes or math.inf):
                    self.killed.add(name)
                    self.held[name] = 0
            if self._steps % 20 == 0:
                self._sweep()
            for watch in self.rescues.due(now_s):
                name = watch.subject.pod
                limit = amount(self.enforced[name], watch.field)
                self.reads[name] += 1
                self.rescues.take(
                    watch,
                    LimitReading(
                        now_s,
                        Sample(**self._use(name) | {"memory_current_bytes": None}),
                        lambda limit=limit: (limit, limit),
                    ),
                )
            if count := self.rescues.connections_to_open(now_s):
                self.connects.append((self.age_s, count))
            self._write(now_s)
            self._steps += 1

    def _use(self, name):
        total = self.enforced[name].memory_limit_bytes if name in self.cached else self.held[name]
        memory = {"memory_anon_bytes": self.held[name], "memory_current_bytes": total}
        cpu = {"nr_throttled": round(self._periods[name]), "cpu_period_us": 100_000}
        return memory | cpu | {"memory_inactive_file_bytes": total - self.held[name]}

    def _sweep(self):
        """As the reader does, it looks into a container's memory when the total has moved, or every ten seconds."""
        for name in self.programs:
            use, last = self._use(name), self._samples[name, "app"].memory_current_bytes
            step_bytes = (self.enforced[name].memory_limit_bytes or 0) / 12
            if last is None or abs(use["memory_current_bytes"] - last) > step_bytes or self._steps % 200 == 0:
                self.set(name, **use)
                self.set(name, None, **use)
            self.count(name, cpu_usage_us=1000)  # which repeats the old memory values in a new sample
        busy_s, idle_s = self._load.busy_s + 4 * self.busy_share, self._load.idle_s + 4 * (1 - self.busy_share)
        self.frame.load = self._load = HostLoad(busy_s, idle_s)
        self.tick()
        self.rescues.observe(self.frames[-1])

    def _land(self, name):
        resources = copy.deepcopy(self.stored[name]["spec"]["containers"][0]["resources"])
        self.stored[name]["status"]["observedGeneration"] = self.stored[name]["metadata"]["generation"]
        self.edit(name, resources=resources, allocatedResources=resources.get("requests", {}))
        self.add(self.stored[name])
        self.enforced[name] = self.pod(name).containers[0].spec

    def _write(self, now_s):
        attempts, self.rescues.to_write = self.rescues.to_write, []
        for attempt in attempts:
            steps, answer = attempt.change.steps(), None
            try:
                while True:
                    answer = self._answer(steps.send(answer), attempt.change.pod.name, now_s)
            except StopIteration as end:
                self.rescues.written(attempt, end.value, now_s)
            except CutShortError:
                self.restart_agent()
                return
        self.news += self.rescues.news
        self.rescues.news.clear()

    def _answer(self, step, name, now_s):
        self.requests.append(step)
        return self.fault(step) or self.apply(step, name, now_s)

    def apply(self, step, name, now_s=None):
        metadata = self.stored[name]["metadata"]
        if isinstance(step, Annotate | Patch):
            if step.pod.resource_version != metadata["resourceVersion"]:
                return Failure("conflict")
            if isinstance(step, Annotate):
                merged = metadata["annotations"] | step.annotations
                metadata["annotations"] = {key: text for key, text in merged.items() if text is not None}
            else:
                for edit in step.edits:
                    self.stored[name]["spec"]["containers"][0]["resources"][edit.section][edit.name] = edit.value
                metadata["generation"] += 1
                self._landings.append(((now_s or 1000.0 + self.age_s) + self.landing_s, name))
            self.edit(name)
        return self.pod(name)


def ramp(per_s_mib, until_mib=math.inf, from_mib=10, after_s=5):
    return lambda age_s: min(until_mib, from_mib + per_s_mib * max(0, age_s - after_s))
