"""`kubectl cgwatch fix` on a played cluster, whose clock moves only while the command waits.

All of the command is real, from its options to the engine that reads the frames. Played are kubectl with its API
server, the kubelet, and the kernel's counters.
"""

import copy
import itertools
import json
import queue
import threading
from contextlib import nullcontext
from types import SimpleNamespace

import msgspec
from msgspec.structs import replace

from cgwatch.api.check import to_document
from cgwatch.cli.main import plugin_main
from cgwatch.kube.kubectl import Kubectl, KubectlError
from cgwatch.kube.pod_json import convert_pod
from cgwatch.kube.tunnel import Tunnels
from cgwatch.model.frame import Inspect
from cgwatch.model.host import NodeInfo
from cgwatch.model.process import Inspection, Process
from cgwatch.model.text import format_time
from cgwatch.sources.feeds import NodeFeeds
from tests.support.resizes import done
from tools.support.documents import schema_faults
from tools.support.loads import count, saturate
from tools.support.pods import container, container_id, pod
from tools.support.scenario import Scenario

MI = 1 << 20
_PATIENCE_S = 60  # for a thread of the command
_ONE_THREAD = Process(1, 0.0, "app", 1, runtime="python", busy_threads=1)


class Cluster:
    """Deployment `web` in namespace `shop`, on one node. Each pod wants `need` millicores and holds `held_bytes`."""

    def __init__(self, monkeypatch, capsys):
        self._capsys, self._numbers = capsys, itertools.count()
        self.node, self.pods, self.need, self.held_bytes = Scenario(), {}, 500, 40 * MI
        self.needs = {}  # of the pods that differ, by name
        self.spike_need = 0  # under this limit, a pod is throttled in one period a second
        self.objects = {}  # lists of other kinds, by the name that kubectl gets
        self.deployment = {"metadata": {"name": "web"}}
        self.process, self.is_frozen, self._is_blind = _ONE_THREAD, False, False
        self.resizes, self.template_patches, self.streams = [], [], []
        self.on_call = self.on_resize = self.on_tick = lambda *_: None
        self.landing, self._fraction_s, self._connected = [], 0.0, threading.Event()
        monkeypatch.setattr("signal.signal", lambda *_: None)
        monkeypatch.setattr(Kubectl, "run", lambda _, *words, **__: self._kubectl(words))
        monkeypatch.setattr(Tunnels, "to", lambda *_: nullcontext("http://127.0.0.1:1"))
        monkeypatch.setattr("cgwatch.sources.agent.get_from_agent", self._get_from_agent)
        monkeypatch.setattr("cgwatch.sources.feeds.AgentSource", self._stream)
        monkeypatch.setattr("cgwatch.app.resizer.time", SimpleNamespace(time=self._now_s))
        reports = NodeFeeds.reports
        monkeypatch.setattr(NodeFeeds, "reports", lambda feeds, wait_s: reports(feeds, self._wait(feeds, wait_s)))

    def start(self, replicas=3, cpu=(50, 200), memory=(32 * MI, 64 * MI), version="v1.34.3", for_s=40, **metadata):
        self._spec, self._metadata, self.version = container(cpu=cpu, memory=memory), metadata, version
        self.node.frame.host = replace(self.node.frame.host, memory_bytes=16 << 30)
        self.node.frame.node_info = NodeInfo("node", version, None, 64_000, 16 << 30)
        for _ in range(replicas):
            self.add_pod()
        self.tick(for_s)
        return self

    def add_pod(self):
        made = pod(f"web-{next(self._numbers)}", self._spec, namespace="shop", **copy.deepcopy(self._metadata))
        made["metadata"] |= {"resourceVersion": "1", "ownerReferences": [_OWNER]}
        self.pods[made["metadata"]["name"]] = self.node.add(done(made))

    def delete_pod(self, name):
        self.node.delete(self.pods.pop(name))

    def values(self, field="cpu_limit_millicores"):
        return [getattr(convert_pod(each).containers[0].spec, field) for each in self.pods.values()]

    def annotations(self):
        return [each["metadata"].get("annotations", {}).get("cgwatch/undo") for each in self.pods.values()]

    def set_status(self, name, moves_kernel=True, **fields):
        self.pods[name]["status"]["containerStatuses"][0] |= fields
        self._publish(name)
        if moves_kernel:
            self.node.add(self.pods[name])

    def hide_stalls(self):
        """From now on the kernel shows neither throttling nor pressure."""
        self._is_blind = True
        for name, level in itertools.product(self.pods, ("app", None)):
            unknown = ("cpu_pressure_full_us", "throttled_us", "throttled_local_us", "nr_periods", "nr_throttled")
            self.node.set(name, level, **dict.fromkeys(unknown))

    def kill(self, name, **status):
        """An OOM kill at the container's limit. With a `status` it ends the container."""
        self.node.count(name, oom_kills=1, oom_events=1, oom_local_events=1)
        self.node.count(name, None, oom_kills=1, oom_events=1)
        if status:
            self.node.tick()
            run_id = container_id(self.pods[name]["metadata"]["uid"], "app")
            ended = {"reason": "OOMKilled", "exitCode": 137, "containerID": f"containerd://{run_id}"}
            ended["finishedAt"] = format_time(self.node.frame.wall_s)
            self.set_status(name, lastState={"terminated": ended}, **status)

    def resize(self, name, resources):
        """As the API server does it. The kubelet follows in the next second."""
        found = self.pods[name] = self._validated(name, resources)
        found["metadata"]["generation"] += 1
        self._publish(name)
        self.landing.append(name)

    def __call__(self, *words, target="deployment/web"):
        """Run `fix`. With `-o json` among the words, `result` is the entry for the one workload."""
        self._connected.clear()
        self._capsys.readouterr()
        status = plugin_main(["fix", *filter(None, [target]), "-n", "shop", "--duration=8s", "--yes", *words])
        for stream in self.streams:
            stream.put(None)
        self.stream_count, self.streams = len(self.streams), []
        out, err = self._capsys.readouterr()
        print(err, out)
        result = None
        if "json" in words:
            document = json.loads(out)
            assert not schema_faults("fix", document)
            result = document.get("workloads", [None])[0]
        return SimpleNamespace(status=status, said=" ".join((err + out).split()), out=out, result=result)

    def tick(self, times=1):
        for _ in range(times):
            for name in (each for each in self.landing if each in self.pods):
                self.pods[name] = done(self.pods[name])
                self._publish(name)
                self.node.add(self.pods[name])
            self.landing = []
            self.on_tick()
            for name, found in self.pods.items():
                self._run(name, convert_pod(found).containers[0])
            sent = len(self.node.frames)
            self.node.tick()
            inspections = (each for each in self.node.wants if isinstance(each, Inspect))
            self.node.frame.answers += [Inspection(each.cgroup_id, 1.0, (self.process,), True) for each in inspections]
            for stream, frame in itertools.product(() if self.is_frozen else self.streams, self.node.frames[sent:]):
                stream.put(frame)

    def _run(self, name, app):
        if app.state != "running":
            return
        held = {"memory_current_bytes": self.held_bytes, "memory_anon_bytes": self.held_bytes}
        for level in ("app", None):
            self.node.set(name, level, **held)
        need = self.needs.get(name, self.need)
        if (limit := app.status.cpu_limit_millicores) < need:
            saturate(self.node, name, limit / 1000)
        elif limit < self.spike_need:
            held = dict.fromkeys(("cpu_pressure_full_us", "throttled_us", "throttled_local_us"), 0.04)
            count(self.node, name, cpu_usage_us=need / 1000, nr_periods=10, nr_throttled=1, **held)
        else:
            count(self.node, name, cpu_usage_us=need / 1000, **{} if self._is_blind else {"nr_periods": 10})

    def _now_s(self):
        self._fraction_s += 1e-4
        return self.node.frame.wall_s + self._fraction_s

    def _wait(self, feeds, wait_s):
        """Let a second pass in the place of a wait, and see that the command has received it."""
        if wait_s:
            assert not feeds._nodes or self._connected.wait(_PATIENCE_S)
            self.tick()
            for stream in self.streams:
                stream.join()
        return 0.0

    def _stream(self, _url, focus):
        frames = queue.Queue()
        frames.put(self.node.engine.snapshot())
        self.node.engine.set_stream_clients([focus])
        self.streams.append(frames)
        self._connected.set()

        def take():
            while frame := frames.get():
                yield frame
                frames.task_done()

        taken = take()
        return SimpleNamespace(next_frame=lambda _: next(taken, None), close=lambda: None)

    def _get_from_agent(self, _url, route, shape, *_):
        return msgspec.convert({}, shape) if route == "settings" else to_document(self.node.report)

    def _publish(self, name):
        metadata = self.pods[name]["metadata"]
        metadata["resourceVersion"] = str(int(metadata["resourceVersion"]) + 1)
        self.node.declare(self.pods[name])

    def _kubectl(self, words):
        self.on_call(words)
        flags = dict(each.partition("=")[::2] for each in words if each.startswith("--"))
        verb, kind, *names = (each for each in words if not each.startswith("--"))
        if verb == "patch" and kind == "pod":
            return json.dumps(self._patch(names[0], json.loads(flags["--patch"]), flags))
        if verb == "patch":
            self.template_patches.append(json.loads(flags["--patch"]))
            return ""
        if kind == "deployment":
            return json.dumps(self.deployment)
        if kind != "pods":
            return json.dumps({"items": self.objects.get(kind.partition(".")[0], [])})
        if flags["--namespace"] == "cgwatch":
            return json.dumps({"items": [pod("agent", container("agent"), namespace="cgwatch")]})
        only = flags.get("--field-selector", "").removeprefix("metadata.name=")
        return json.dumps({"items": [each for name, each in self.pods.items() if only in ("", name)]})

    def _patch(self, name, patch, flags):
        if name not in self.pods:
            raise KubectlError(f'kubectl: pods "{name}" not found', "NotFound")
        metadata, asked = self.pods[name]["metadata"], patch.get("metadata", {})
        if asked.get("resourceVersion", metadata["resourceVersion"]) != metadata["resourceVersion"]:
            raise KubectlError("kubectl: the object has been modified", "Conflict")
        if "--subresource" not in flags:
            merged = metadata.get("annotations", {}) | asked["annotations"]
            metadata["annotations"] = {key: value for key, value in merged.items() if value is not None}
            self._publish(name)
            return self.pods[name]
        resources = patch["spec"]["containers"][0]["resources"]
        if "--dry-run" in flags:
            return self._validated(name, resources)
        self.resize(name, resources)
        answer = copy.deepcopy(self.pods[name])
        self.resizes.append((name, resources))
        self.on_resize(name)
        return answer

    def _validated(self, name, resources):
        after = copy.deepcopy(self.pods[name])
        for section, values in resources.items():
            after["spec"]["containers"][0]["resources"][section] |= values
        old, new = (convert_pod(each).containers[0].spec for each in (self.pods[name], after))
        if new.cpu_request_millicores > new.cpu_limit_millicores:
            raise KubectlError(f'kubectl: The Pod "{name}" is invalid: must be less than or equal to cpu limit')
        if self.version.startswith("v1.33") and (new.memory_limit_bytes or 0) < (old.memory_limit_bytes or 0):
            raise KubectlError(f'kubectl: The Pod "{name}" is invalid: memory limits cannot be decreased')
        return after


_OWNER = {"kind": "ReplicaSet", "name": "web-7d9f", "controller": True}
