"""A seeded world for the state machine: pods that stall by a formula, and a fault that may strike at any step.

It keeps its own record of what happened to each pod, which owes nothing to what the machine believes.
"""

import itertools
import random
from dataclasses import dataclass, field

from msgspec.structs import replace

from cgwatch.kube.pod_json import convert_pod
from cgwatch.model.diagnosis import Diagnosis
from cgwatch.model.finding import Subject
from cgwatch.model.need import Need
from cgwatch.model.pod import ResizeCondition, Termination
from cgwatch.model.verification import Landing
from cgwatch.model.view import ContainerView, PodView
from cgwatch.recommend import change
from cgwatch.recommend.constraints import Constraints
from cgwatch.recommend.decide import recommend
from cgwatch.resize.order import Order
from cgwatch.resize.reading import Counters, Sighting
from cgwatch.resize.record import ANNOTATION
from cgwatch.resize.result import Ending, Proposal
from cgwatch.resize.run import Run
from cgwatch.resize.steps import Annotate, Failure, ListPods, Observation, Outlook, Patch, Predict, Wait
from cgwatch.rules.resize import pod_after
from tools.support.pods import container, pod

MI = 1 << 20
TICK_S = 2.0
DURATION_S = 8.0
TIMEOUT_S = 20.0
_TEMPLATE = convert_pod(pod("web", container(cpu=(50, 100), memory=(32 * MI, 64 * MI))))
_LANDED, _PENDING = Landing("landed", ""), Landing("pending", "")


@dataclass
class Faults:
    """The chance of each, at every step of a run or in every tick of the world."""

    api_error: float = 0.0
    lost_answer: float = 0.0  # the write is made, at once or after the run has gone on
    conflict: float = 0.0
    outage: float = 0.0
    kill: float = 0.0
    replaced_pod: float = 0.0
    new_pod: float = 0.0
    colleague: float = 0.0
    late_harm: float = 0.0
    load_change: float = 0.0
    silent_agent: float = 0.0
    no_room: float = 0.0


@dataclass(eq=False)
class Replica:
    api: object  # the Pod that the API server has
    kernel: object  # the Resources in force
    old: object
    shown: object = None  # the Pod that its agent has, a tick late
    born_s: float = 0.0
    lands_s: float = 0.0
    is_deferred: bool = False
    is_colleagues: bool = False
    patched_by: list = field(default_factory=list)  # the runs that changed its CPU limit
    interrupted: list = field(default_factory=list)  # those of them that did so before a colleague
    cpu_us: int = 0
    throttled_s: float = 0.0
    kills: int = 0
    harmed_s: float | None = None  # when a change first hurt it, unless that change has been taken back
    was_on_trial: bool = False  # at that moment, no run had called that change finished
    load_at_change: float = 1.0  # the lightest in the time before
    held_s: dict = field(default_factory=dict)  # how long the kernel has had each Resources, with its agent watching

    @property
    def spec(self):
        return self.api.containers[0].spec

    def update(self, **fields):
        self.api = replace(self.api, resource_version=str(int(self.api.resource_version) + 1), **fields)

    def update_container(self, **fields):
        self.update(containers=(replace(self.api.containers[0], **fields),))


@dataclass(eq=False)
class Actor:
    """One process that drives a run."""

    run: Run
    started_s: float
    answer: object = None
    sightings: list = field(default_factory=list)
    ending: Ending | None = None
    is_killed: bool = False


class World:
    """Its pods want `need` millicores at full load and hold `held_bytes`. A throttled one is advised one core."""

    def __init__(self, seed=0, replicas=3, cpu_limit=100, need=330, held_bytes=40 * MI, faults=None):
        self.chance, self.faults = random.Random(seed), faults or Faults()
        self.need, self.held_bytes, self.keeps_memory_limits = need, held_bytes, False
        self.now_s, self.loads = 1000.0, [1.0]
        self.old = replace(_TEMPLATE.containers[0].spec, cpu_limit_millicores=cpu_limit)
        self.replicas, self.actors, self.patches, self.wrongs = {}, [], [], []
        self._numbers, self._late_writes, self._diagnoses = itertools.count(), [], {}
        self._outage_until_s, self._silent_until_s, self._load_changes = 0.0, {}, 0
        for _ in range(replicas):
            self.add_replica()

    def add_replica(self):
        number = next(self._numbers)
        app = replace(_TEMPLATE.containers[0], spec=self.old, status=self.old)
        names = {"name": f"web-{number}", "uid": f"uid-{number}", "node_name": "ab"[number % 2]}
        made = replace(_TEMPLATE, containers=(app,), resource_version="1", **names)
        self.replicas[made.uid] = Replica(made, self.old, self.old, made, self.now_s)

    def stall(self, resources, load):
        return max(0.0, 1 - resources.cpu_limit_millicores / (self.need * load))

    def start(self, **order):
        order = {"duration_s": DURATION_S, "timeout_s": TIMEOUT_S} | order
        self.actors.append(Actor(Run(Order(run_id=f"run-{len(self.actors)}", **order)), self.now_s))
        return self.actors[-1]

    def fix(self, **order):
        """Drive one run until it ends or is killed, and return its ending or None."""
        actor = self.start(**order)
        self.drive()
        return actor.ending

    def drive(self, until_s=None):
        """Let every live run take steps, in a random order, until all have ended."""
        started_s = self.now_s
        while live := [each for each in self.actors if not (each.ending or each.is_killed)]:
            for _ in range(200):
                if not self._step(actor := self.chance.choice(live)):
                    live.remove(actor)
                if not live:
                    break
            else:
                raise AssertionError("a run spins")
            if all(each.ending or each.is_killed for each in self.actors) or self.now_s >= (until_s or 1e9):
                return
            self.tick()
            assert self.now_s < started_s + 1500, "a run does not end"

    def _strikes(self, chance):
        return chance and self.chance.random() < chance

    def _step(self, actor):
        """Return whether the run has more to do in this tick."""
        self.now_s += 0.001
        sightings, actor.sightings = actor.sightings, []
        step = actor.run.step(Observation(self.now_s, actor.answer, sightings))
        actor.run.news.clear()
        if isinstance(step, Ending):
            actor.ending = step
            return False
        actor.answer = (
            None if isinstance(step, Wait) else True if isinstance(step, Proposal) else self._call(actor, step)
        )
        actor.is_killed = bool(self._strikes(self.faults.kill))
        return not (actor.is_killed or isinstance(step, Wait) or self._strikes(self.faults.api_error))

    def _call(self, actor, step):
        if self.now_s < self._outage_until_s or self._strikes(self.faults.api_error):
            return Failure("unavailable", "500")
        if isinstance(step, ListPods):
            return [each.api for each in self.replicas.values()]
        if (replica := self.replicas.get(step.pod.uid)) is None:
            return Failure("conflict", "not found")
        if isinstance(step, Predict):
            return self._predict(replica, pod_after(replica.api, step.edits).containers[0].spec)
        if self._strikes(self.faults.conflict):
            replica.update()
        if not self._strikes(self.faults.lost_answer):
            return self._write(actor, step)
        if self.chance.random() < 0.5:
            self._write(actor, step)
        else:
            self._late_writes.append((actor, step))
        return Failure("unavailable", "timed out")

    def _is_invalid(self, replica, spec):
        lowers_memory = spec.memory_limit_bytes < replica.spec.memory_limit_bytes
        return spec.cpu_request_millicores > spec.cpu_limit_millicores or (lowers_memory and self.keeps_memory_limits)

    def _predict(self, replica, spec):
        if self._is_invalid(replica, spec):
            return Outlook("rejected")
        if self._is_silent(replica):
            return Outlook("unknown")
        return Outlook("blocked" if spec.memory_limit_bytes < self.held_bytes else "landed")

    def _write(self, actor, step):
        replica = self.replicas.get(step.pod.uid)
        if replica is None or replica.api.resource_version != step.pod.resource_version:
            return Failure("conflict")
        if isinstance(step, Annotate):
            replica.update(annotations={ANNOTATION: step.text} if step.text else {})
            return replica.api
        assert isinstance(step, Patch)
        spec = pod_after(replica.api, step.edits).containers[0].spec
        if self._is_invalid(replica, spec):
            return Failure("refused", "invalid")
        # A later run may begin from a colleague's value. None may go on, or go back, past it.
        is_past = actor in replica.interrupted or spec.cpu_limit_millicores == replica.old.cpu_limit_millicores
        if replica.is_colleagues and is_past and spec.cpu_limit_millicores != replica.spec.cpu_limit_millicores:
            self.wrongs.append(f"overwrote a colleague on {replica.api.name}")
        replica.patched_by += [actor] * (spec.cpu_limit_millicores != replica.spec.cpu_limit_millicores)
        if ANNOTATION not in replica.api.annotations:
            self.wrongs.append(f"resized {replica.api.name} with no record to undo it by")
        if replica.spec == replica.old:
            replica.load_at_change = min(self.loads[-round(3 * DURATION_S / TICK_S) :])
        self.patches.append((replica.api.name, spec))
        self._resize(replica, spec)
        return replica.api

    def _resize(self, replica, spec):
        replica.update_container(spec=spec)
        replica.update(generation=replica.api.generation + 1, resize=())
        replica.lands_s = self.now_s + self.chance.choice((0, 0, TICK_S))
        replica.is_deferred = spec != replica.old and bool(self._strikes(self.faults.no_room))

    def _is_silent(self, replica):
        return self.now_s < self._silent_until_s.get(replica.api.node_name, 0.0)

    def tick(self):
        self.now_s += TICK_S
        self._disturb()
        for replica in self.replicas.values():
            shown, replica.shown = replica.shown, replica.api
            self._run_kubelet(replica)
            self._run_program(replica)
            if self._is_silent(replica):
                continue
            replica.held_s[replica.kernel] = replica.held_s.get(replica.kernel, 0.0) + TICK_S
            live = (each for each in self.actors if not (each.ending or each.is_killed))
            for actor in (each for each in live if replica.api.node_name in each.run.nodes):
                actor.sightings.append(self._sighting(replica, shown if self._strikes(0.2) else replica.api, actor))

    def _disturb(self):
        faults, chance = self.faults, self.chance
        if self._late_writes and chance.random() < 0.7:
            self._write(*self._late_writes.pop(0))
        if self._strikes(faults.outage):
            self._outage_until_s = self.now_s + chance.uniform(2, 1.5 * TIMEOUT_S)
        if self._strikes(faults.silent_agent):
            self._silent_until_s[chance.choice("ab")] = self.now_s + chance.uniform(2, 2 * TIMEOUT_S)
        changes_load = self._load_changes < 2 and self._strikes(faults.load_change)
        self._load_changes += bool(changes_load)
        self.loads.append(chance.choice((0.02, 0.02, 1.0, 1.4)) if changes_load else self.loads[-1])
        if self._strikes(faults.replaced_pod):
            del self.replicas[chance.choice(list(self.replicas))]
            self.add_replica()
        if self._strikes(faults.new_pod):
            self.add_replica()
        if self._strikes(faults.colleague):
            replica = chance.choice(list(self.replicas.values()))
            self._resize(
                replica,
                replace(replica.spec, cpu_limit_millicores=chance.choice((700, 1700)) + len(self.loads) % 49 * 2 + 1),
            )
            replica.is_colleagues, replica.is_deferred = True, False
            replica.interrupted = list(replica.patched_by)

    def _run_kubelet(self, replica):
        if replica.kernel == replica.spec or self.now_s < replica.lands_s:
            return
        if replica.is_deferred:
            if not replica.api.resize:
                replica.update(resize=(ResizeCondition("deferred", observed_generation=replica.api.generation),))
            return
        replica.kernel = replica.spec
        is_back = replica.kernel.cpu_limit_millicores == replica.old.cpu_limit_millicores
        is_back &= replica.kernel.memory_limit_bytes >= replica.old.memory_limit_bytes
        replica.harmed_s = None if is_back else replica.harmed_s
        replica.update_container(status=replica.spec, ready=is_back or replica.api.containers[0].ready)

    def _run_program(self, replica):
        load = self.loads[-1]
        replica.cpu_us += round(TICK_S * 1000 * min(self.need * load, replica.kernel.cpu_limit_millicores))
        replica.throttled_s += TICK_S * self.stall(replica.kernel, load)
        is_changed = replica.kernel != replica.old and replica.kernel == replica.spec
        if is_changed and replica.harmed_s is None and self._strikes(self.faults.late_harm):
            self.hurt(replica, self.chance.choice(("kill", "death", "restart", "unready")))

    def hurt(self, replica, how):
        app, replica.harmed_s = replica.api.containers[0], self.now_s
        replica.was_on_trial = '"claim"' in replica.api.annotations.get(ANNOTATION, "")
        replica.kills += how == "kill"
        if how == "unready":
            replica.update_container(ready=False)
        elif how != "kill":
            end = Termination("OOMKilled" if how == "death" else "Error", finished_wall_s=self.now_s)
            replica.update_container(restart_count=app.restart_count + 1, termination=end)

    def _sighting(self, replica, shown, actor):
        stalled_s = {"cpu": replica.throttled_s, "memory": 0.0}
        series = actor.started_s, str(replica.api.containers[0].restart_count)
        counters = Counters(series, stalled_s, replica.throttled_s, replica.cpu_us, self.held_bytes, replica.kills)
        return Sighting(
            shown,
            self.now_s,
            _LANDED if shown.containers[0].spec == replica.kernel else _PENDING,
            {"app": counters},
            {"app": self._diagnosis(shown)} if self.stall(replica.kernel, self.loads[-1]) > 0.1 else {},
            cpu_count=4,
            keeps_memory_limits=self.keeps_memory_limits,
        )

    def _diagnosis(self, found):
        (app,) = found.containers
        if (found.uid, app.spec) not in self._diagnoses:
            subject = Subject(found.namespace, found.name, "app")
            at_least = max(1000, 1.5 * app.spec.cpu_limit_millicores)
            need = Need(field="cpu-limit", at_least=at_least, cause="limit-too-low", span_s=60, is_harmed=True)
            result = recommend(need, Constraints(pod=found, container="app"))
            advice = change.resized(
                PodView(subject, found), ContainerView(subject, app, None), "cpu-limit", result.value
            )
            facts = {"reason": "CPUThrottled", "severity": "warning", "advice": replace(advice, result=result)}
            self._diagnoses[found.uid, app.spec] = (Diagnosis(resource="cpu", subject=subject, message="", **facts),)
        return self._diagnoses[found.uid, app.spec]
