"""A cluster for `fix` whose pods stall by a formula, and which can fail at any call."""

import math

from msgspec.structs import replace

from cgwatch.kube.pod_json import convert_pod
from cgwatch.model.diagnosis import Diagnosis
from cgwatch.model.finding import Subject
from cgwatch.model.verification import Landing
from cgwatch.model.view import ContainerView, PodView
from cgwatch.recommend import change
from cgwatch.recommend.bounds import Bounds
from cgwatch.resize import harm, record
from cgwatch.resize.apply import Options, Run
from cgwatch.resize.cluster import InterferenceError, Outlook
from cgwatch.resize.reading import ContainerReading, Reading
from cgwatch.rules.resize import pod_after
from tools.support.pods import container, pod

MI = 1 << 20
_REASONS = {"cpu-limit": "CPUThrottled", "cpu-request": "CPUContended", "memory-limit": "MemoryStalled"}


class World:
    """Its pods need `need` millicores and `need_bytes`, and are advised `advised` of `field`."""

    def __init__(self, replicas=3, cpu=(50, 100), memory=(32 * MI, 64 * MI), need=330, advised=1000, **metadata):
        first = convert_pod(pod("web", container(cpu=cpu, memory=memory), **metadata))
        self.pods = {f"web-{n}": replace(first, name=f"web-{n}", uid=f"uid-{n}") for n in range(replicas)}
        self.need, self.need_bytes, self.field, self.advised = need, 0, "cpu-limit", advised
        self.resizes, self.said, self.answer = [], [], True
        self.kills, self.also_advised = {}, {}
        self.outlook = lambda pod, edits: Outlook("landed")
        self.landing = lambda pod: Landing("landed", "")
        self.at_each_step = lambda: None
        self.after_resize = lambda pod: None

    def fix(self, change=None, bounds=None, **options):
        return Run(self, list(self.pods.values()), bounds or Bounds(), Options(**options)).carry_out(change)

    def specs(self):
        return [each.containers[0].spec for each in self.pods.values()]

    def limits(self):
        return [each.cpu_limit_millicores for each in self.specs()]

    def set_container(self, name, **fields):
        found = self.pods[name]
        self.pods[name] = replace(found, containers=(replace(found.containers[0], **fields),))

    def stall(self, spec):
        throttled = max(0.0, 1 - spec.cpu_limit_millicores / self.need)
        is_short = (spec.memory_limit_bytes or math.inf) < self.need_bytes
        return {"cpu-limit": throttled, "cpu-request": 0.0, "memory-limit": 0.7 * is_short}

    def _reading(self, name):
        if (found := self.pods.get(name)) is None:
            return Reading(None)
        (app,), subject = found.containers, Subject(found.namespace, name, "app")
        stall, diagnoses = self.stall(app.spec), ()
        for field, value in ({self.field: self.advised} | self.also_advised).items():
            if stall[field] > 0.1:
                advice = change.resized(PodView(subject, found), ContainerView(subject, app, None), field, value)
                found_out = {"reason": _REASONS[field], "severity": "warning", "advice": advice}
                diagnoses += (Diagnosis(resource="", subject=subject, message="", **found_out),)
        use = {
            "cpu": min(self.need, app.spec.cpu_limit_millicores),
            "memory": min(self.need_bytes, app.spec.memory_limit_bytes or 0),
        }
        reading = ContainerReading(stall, use, self.kills.get(name, 0), diagnoses)
        return Reading(found, {"app": reading}, frozenset() if app.ready else frozenset(["app"]), cpu_count=4)

    def fetch(self, pod):
        self.at_each_step()
        return self.pods.get(pod.name)

    def dry_run(self, _pod, _edits):
        self.at_each_step()

    def plan(self, pod, edits):
        self.at_each_step()
        return self.outlook(pod, edits)

    def resize(self, pod, edits):
        if why := harm.interference(pod, found := self.fetch(pod)):
            raise InterferenceError(why)
        noted = found.annotations | {record.ANNOTATION: record.annotation_for(found, edits)}
        self.pods[pod.name] = replace(found, annotations=noted)
        self.at_each_step()
        resized = pod_after(self.pods[pod.name], edits)
        self.pods[pod.name] = resized
        self.set_container(pod.name, status=resized.containers[0].spec)
        self.resizes.append((pod.name, resized.containers[0].spec))
        self.after_resize(resized)
        self.at_each_step()
        return resized

    def forget(self, pod):
        self.at_each_step()
        self.pods[pod.name] = replace(self.pods[pod.name], annotations={})

    def prove(self, pod, taking_back=False, until_ready=False):
        self.at_each_step()
        return Landing("landed", "") if taking_back else self.landing(pod)

    def measure(self, pods, is_over=None):
        self.at_each_step()
        return [self._reading(each.name) for each in pods]

    def say(self, line):
        self.said.append(line)

    def confirm(self, _question):
        return self.answer
