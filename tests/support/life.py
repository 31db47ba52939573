"""A container that runs and ends on scripted frames."""

import msgspec

from cgwatch.model.frame import Collect, Collected
from cgwatch.model.text import format_time
from tools.support.loads import saturate
from tools.support.pods import container, container_id, pod
from tools.support.scenario import Scenario

MIB = 1 << 20
PROBE = {"tcpSocket": {"port": 8080}, "periodSeconds": 10, "failureThreshold": 4}


class Life:
    """One pod, whose container is run and ended as a kubelet would."""

    def __init__(self, scenario=None, memory=256 * MIB, metadata=None, spec=None, **fields):
        self.scenario, self.runs, self.last = scenario or Scenario(), 0, {}
        self._memory, self._metadata, self._spec, self._fields = memory, metadata or {}, spec or {}, fields
        self.scenario.add(pod("other"))
        self.scenario.tick(15)

    def now(self):
        return format_time(self.scenario.frame.wall_s)

    def declare(self, pod_status=None, **status):
        app = container(cpu=(100, 200), memory=(None, self._memory), restartCount=self.runs, **status)
        declared = pod("web", app, **self._metadata)
        declared["spec"]["containers"][0] |= self._fields
        declared["spec"] |= self._spec
        declared["status"] |= pod_status or {}
        self.declared = self.scenario.add(declared)

    def run(self, seconds, ports=None, throttled=False, holders=None, **status):
        self.started = self.now()
        self.declare(state={"running": {"startedAt": self.started}}, lastState=self.last, **status)
        self.go_on(seconds, ports, throttled, holders)

    def go_on(self, seconds, ports=None, throttled=False, holders=None):
        scenario = self.scenario
        for _ in range(seconds):
            for want in (each for each in scenario.wants if isinstance(each, Collect)):
                if (value := {"listeners": ports, "memory-holders": holders}.get(want.name)) is not None:
                    raw = msgspec.Raw(msgspec.json.encode(value))
                    scenario.frame.collected.append(
                        Collected(want.name, want.cgroup_id, scenario.frame.monotonic_s, raw)
                    )
            if throttled:
                saturate(scenario)
            scenario.tick()

    def read(self, collector, value):
        """Give the running container this result of a collector."""
        frame, raw = self.scenario.frame, msgspec.Raw(msgspec.json.encode(value))
        frame.collected.append(Collected(collector, self.scenario.cgroup_id("web"), frame.monotonic_s, raw))

    def end(self, code, reason="Error", pod_status=None):
        run_id = container_id(pod("web")["metadata"]["uid"], "app", self.runs)
        times = {"startedAt": self.started, "finishedAt": self.now()}
        self.last = {
            "terminated": {"reason": reason, "exitCode": code, "containerID": f"containerd://{run_id}", **times}
        }
        waiting = {"waiting": {"reason": "CrashLoopBackOff"}}
        self.declare(pod_status, state=self.last if pod_status else waiting, lastState=self.last, ready=False)
        self.scenario.tick(12)
        self.runs += 1

    def loop(self, seconds, code, **how):
        for _ in range(2):
            self.run(seconds, **how)
            self.end(code)
        return self.finding()

    def finding(self, reason="ContainerDown"):
        return next((each for each in self.scenario.report.findings if each.reason == reason), None)

    def was_warned(self):
        return any(each.finding.severity != "info" for each in self.scenario.changes)
