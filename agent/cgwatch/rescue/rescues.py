"""All the rescues of one node: which limits to read, which to change, and what to tell."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from cgwatch.model.finding import Subject
from cgwatch.model.frame import Frame, Inspect
from cgwatch.model.need import Cap, Need, Refusal
from cgwatch.model.pod import Container, Pod
from cgwatch.model.process import Inspection
from cgwatch.model.sample import Sample
from cgwatch.model.settings.rescue import RescueSettings
from cgwatch.model.text import format_bytes, format_duration, format_share
from cgwatch.model.verification import name_of, show_amount
from cgwatch.model.view import NodeView, PodView
from cgwatch.recommend.constraints import Constraints, Most
from cgwatch.recommend.decide import recommend
from cgwatch.recommend.risk import before_kill
from cgwatch.recommend.words import why_not
from cgwatch.rescue import start
from cgwatch.rescue.change import LimitChange, Written, why_left_alone
from cgwatch.rescue.news import RescueNews, RescueOutcome
from cgwatch.rescue.room import Asker, most_for
from cgwatch.rescue.watch import BRISK_S, FAST_S, SLOW_S, LimitReading, WatchedLimit
from cgwatch.rules.expected import amount, spec_total
from cgwatch.rules.rescue import CEILINGS, RECORD, Raise, RescuedField, ceiling_of, raise_of
from cgwatch.rules.resize import container_named

_FRESH_S = 15.0  # with an older view of the node, nothing is changed
_LANDING_S = 60.0
_PROMPT_S = 5.0  # for this long, a landing is looked for at the fast pace
_UNSURE_S = 30.0  # a resize that got no answer counts as made for this long
_RETRY_S = 1.0
_CONNECT_EVERY_S = 3.0  # the client closes a connection that has been idle for 5 s
_REFUSED_S = (60.0, 900.0)  # the first and the longest pause after the API server has refused
_ROUNDING = {"memory-limit": 1 << 16, "cpu-limit": 10}  # by the kernel's pages, and by systemd

_Slot = tuple[str, str | None, RescuedField]


@dataclass(slots=True, eq=False)
class Rescue:
    """A change from its decision until the kernel holds it."""

    change: LimitChange
    watch: WatchedLimit
    why: str
    calm_s: float  # the last reading before the one that called for it
    decided_s: float
    written_s: float | None = None
    is_inherited: bool = False


@dataclass(slots=True)
class _Pause:
    until_s: float = 0.0
    refused_s: float = 0.0  # the length of the last pause for a refusal


class Rescues:
    """The caller holds the node's view still during each call, and takes `news` and `to_write` after it."""

    def __init__(self, node: NodeView, settings: RescueSettings, free_bytes: Callable[[], int | None]) -> None:
        self.news: list[RescueNews] = []
        self.to_write: list[Rescue] = []
        self._node, self._settings, self._free_bytes = node, settings, free_bytes
        self._watches: dict[RescuedField, dict[int, WatchedLimit]] = {field: {} for field in CEILINGS}  # by cgroup
        self._active: set[WatchedLimit] = set()  # those with a reading to come
        self._attempts: dict[_Slot, Rescue] = {}
        self._unsure: dict[str, Rescue] = {}  # this and the next two are by the pod's key
        self._answers: dict[str, Pod] = {}  # newer than the view's
        self._bad_ceilings: dict[str, set[str]] = {}
        self._pauses: dict[_Slot, _Pause] = {}
        self._near: set[WatchedLimit] = set()  # those whose last reading says that a raise may be seconds away
        self._connected = (-math.inf, 0)  # when connections were last asked for, and how many

    @property
    def due_s(self) -> float:
        return min((each.due_s for each in self._active), default=math.inf)

    def due(self, now_s: float) -> list[WatchedLimit]:
        return [each for each in self._active if each.due_s <= now_s + FAST_S / 5]

    def connections_to_open(self, now_s: float) -> int:
        """Return how many connections to the API server to get ready now: one for each container near danger."""
        (last_s, last_count), count = self._connected, len(self._near)
        if not count or self._settings.dry_run or (count <= last_count and now_s < last_s + _CONNECT_EVERY_S):
            return 0
        self._connected = now_s, count
        return count

    def observe(self, frame: Frame) -> list[Inspect]:
        """Take in a frame that the engine has taken, and return the containers whose processes should be seen."""
        node, memory, wants = self._node, self._watches["memory-limit"], []
        if frame.gone_pod_uids or frame.gone_cgroup_ids:
            self._forget()
        for key in {*(each.cgroup_uid for each in frame.pods), *(each.pod_uid or "" for each in frame.cgroups)}:
            if view := node.pods.get(key):
                self._follow(key, view)
        for cgroup_id in memory.keys() & frame.samples.keys():
            watch = memory[cgroup_id]
            if self._add_sweep(watch, frame.samples[cgroup_id]) and watch.asks_inspection(node.now_s):
                wants.append(Inspect(cgroup_id))
        for each in frame.answers:
            if isinstance(each, Inspection) and (seen := memory.get(each.cgroup_id)) and (pod := self._pod(seen.key)):
                earlier = raise_of(pod, str(seen.subject.container), "memory-limit")
                seen.take_inspection(each, earlier.first if earlier else seen.limit)
        return wants

    def _add_sweep(self, watch: WatchedLimit, sample: Sample) -> bool:
        """Take one of the agent's usual samples, and return whether it said anything new about memory."""
        now_s = self._node.now_s
        if watch.field != "memory-limit" or not watch.add_sweep(now_s, sample):
            return False
        if (pause_s := watch.memory_pause_s(now_s, self._settings.lead_s)) < math.inf:
            self._read_at(watch, min(watch.due_s, now_s + (pause_s if watch.hides_growth else 0.0)))
        return True

    def _forget(self) -> None:
        node = self._node
        for watches in self._watches.values():
            for cgroup_id in watches.keys() - node.tracks.keys():
                self._drop(watches[cgroup_id])
        for known in (self._unsure, self._answers, self._bad_ceilings):
            for key in known.keys() - node.pods.keys():
                del known[key]
        self._pauses = {slot: each for slot, each in self._pauses.items() if slot[0] in node.pods}

    def _drop(self, watch: WatchedLimit) -> None:
        self._watches[watch.field].pop(watch.cgroup_id, None)
        self._active.discard(watch)
        self._near.discard(watch)
        if (attempt := self._attempts.get(_slot(watch))) and attempt.watch is watch and attempt.written_s:
            self._give_up(attempt, "the container stopped first")

    def _pod(self, key: str) -> Pod | None:
        """Return the pod as it was last seen, by the watch or in an answer to our own request."""
        view, answer = self._node.pods.get(key), self._answers.get(key)
        pod = view.pod if view else None
        if pod and answer and answer.uid == pod.uid and int(answer.resource_version) > int(pod.resource_version):
            return answer
        self._answers.pop(key, None)
        return pod

    def _follow(self, key: str, view: PodView) -> None:
        """Watch the limits of this pod that have a ceiling, or that must be put back."""
        if (pod := self._pod(key)) is None or view.track is None:
            return
        for field, watches in self._watches.items():
            is_opted = self._ceiling(key, pod, field) is not None
            for each in view.containers if is_opted or watches or RECORD in pod.annotations else ():
                spec, track = container_named(pod, each.subject.container), each.track
                if not (spec and track):
                    continue
                limit, earlier = amount(spec.spec, field), raise_of(pod, spec.name, field)
                is_owed = field == "cpu-limit" and earlier and not earlier.is_back
                watch = watches.get(track.cgroup.id)
                if not (limit and (is_opted or is_owed) and spec.role in ("app", "sidecar")) or pod.deleting:
                    if watch:
                        self._drop(watch)
                    continue
                if watch is None:
                    watch = WatchedLimit(key, each.subject, field, track.cgroup.id, view.track.cgroup.id, limit=limit)
                    watches[track.cgroup.id], watch.trend.started_s = watch, view.time_s(spec.started_wall_s)
                    self._add_sweep(watch, track.sample)
                    self._inherit(watch, pod, earlier)
                watch.limit, watch.inner_cgroup_id = limit, track.inner.cgroup.id if track.inner else None
                if (lost := self._unsure.get(key)) and lost.watch is watch and lost.change.entry == earlier:
                    self._attempts.setdefault(_slot(watch), self._unsure.pop(key))  # it was made after all
                    self._read_at(watch, self._node.now_s)
                if field == "cpu-limit" and (is_owed or start.is_starting(pod, spec, self._age_s(watch))):
                    self._read_at(watch, self._node.now_s)

    def _ceiling(self, key: str, pod: Pod, field: RescuedField) -> int | None:
        try:
            return ceiling_of(pod, field)
        except ValueError as error:
            if str(error) not in (told := self._bad_ceilings.get(key, set())):
                self._bad_ceilings[key] = {*sorted(told)[:3], str(error)}
                subject, message = Subject(pod.namespace, pod.name, pod_uid=pod.uid), f"No rescue: {error}."
                self.news.append(RescueNews("bad-ceiling", subject, field, message, str(error), maybe_told=True))
            return None

    def _inherit(self, watch: WatchedLimit, pod: Pod, entry: Raise | None) -> None:
        """Go on to prove and tell a raise that an earlier agent made just before it stopped."""
        node = self._node
        started_wall_s = node.wall_s - (node.now_s - node.started_s)
        if entry and not entry.is_back and node.wall_s - _LANDING_S < entry.wall_s < started_wall_s:
            now_s, why = node.now_s, "It was in danger just before the agent restarted"
            self._attempts[_slot(watch)] = Rescue(LimitChange(pod, entry), watch, why, now_s, now_s, now_s, True)
            self._read_at(watch, now_s)

    def _read_at(self, watch: WatchedLimit, due_s: float) -> None:
        watch.due_s = due_s
        is_wanted = due_s < math.inf and self._watches[watch.field].get(watch.cgroup_id) is watch
        (self._active.add if is_wanted else self._active.discard)(watch)

    def _age_s(self, watch: WatchedLimit) -> float:
        started_s, track = watch.trend.started_s, self._node.tracks[watch.cgroup_id]
        return self._node.now_s - (track.first_seen_s if started_s is None else started_s)

    def take(self, watch: WatchedLimit, reading: LimitReading) -> None:
        """Take in a reading of a watch that was due."""
        now_s, pod = reading.at_s, self._pod(watch.key)
        spec = container_named(pod, watch.subject.container) if pod else None
        self._read_at(watch, now_s + SLOW_S)  # first, so that a defect below cannot make the caller spin
        self._near.discard(watch)
        if pod is None or spec is None or watch not in self._active:
            self._drop(watch)
            return
        watch.limit = amount(spec.spec, watch.field) or watch.limit
        if watch.field == "memory-limit":
            watch.add_memory(now_s, reading.sample)
        if attempt := self._attempts.get(_slot(watch)):
            self._prove(attempt, pod, reading)
        if attempt := self._attempts.get(_slot(watch)):
            pause_s = FAST_S if now_s - attempt.decided_s < _PROMPT_S else SLOW_S
        elif watch.field == "memory-limit":
            pause_s = self._judge_memory(watch, pod, spec, reading)
        else:
            pause_s = self._judge_start(watch, pod, spec, reading)
        watch.read_s = now_s
        due_s = now_s + pause_s
        self._read_at(watch, round(due_s) if SLOW_S <= pause_s < math.inf else due_s)  # so that many share a wake-up

    def _judge_memory(self, watch: WatchedLimit, pod: Pod, spec: Container, reading: LimitReading) -> float:
        now_s, lead_s, held_bytes = reading.at_s, self._settings.lead_s, watch.trend.held_bytes
        if self._is_paused(watch, now_s):
            return max(BRISK_S, watch.memory_pause_s(now_s, lead_s))
        growth = None if reading.sample.held_bytes is None else watch.trend.danger(now_s, watch.limit, lead_s)
        if growth and (ceiling := self._ceiling(watch.key, pod, watch.field)):
            left = format_duration(max(1, round((watch.limit - held_bytes) / growth.per_s)))
            why = f"It held {format_bytes(round(held_bytes))}, and would have reached its limit in about {left}"
            self._raise(watch, pod, spec, reading, before_kill(watch.limit, held_bytes, growth, ceiling), why)
            return FAST_S
        if (pause_s := watch.memory_pause_s(now_s, lead_s)) <= BRISK_S:
            self._near.add(watch)
        return pause_s

    def _judge_start(self, watch: WatchedLimit, pod: Pod, spec: Container, reading: LimitReading) -> float:
        age_s, earlier = self._age_s(watch), raise_of(pod, spec.name, "cpu-limit")
        if earlier and not earlier.is_back:
            is_late = self._node.wall_s - earlier.wall_s > start.LONGEST_RAISE_S
            if (is_late or start.is_over(pod, spec, age_s)) and not self._is_paused(watch, reading.at_s):
                why = "It is ready" if spec.ready else "It has not become ready"
                self._begin(LimitChange(pod, replace(earlier, is_back=True)), watch, spec, reading, why)
            return SLOW_S
        ceiling = self._ceiling(watch.key, pod, watch.field)
        if not (ceiling and start.is_starting(pod, spec, age_s)) or (earlier and earlier.container_id == spec.id):
            return math.inf
        share = watch.throttled_share(reading.at_s, reading.sample) or 0.0
        is_held = share >= start.THROTTLED_SHARE and not self._is_paused(watch, reading.at_s)
        if is_held and start.is_in_danger(pod, spec, age_s):
            why = f"Its start was throttled in {format_share(share)} of the periods, and a probe could have killed it"
            need = Need(
                field="cpu-limit", at_least=max(ceiling, 2 * watch.limit), cause="start", span_s=age_s, is_harmed=True
            )
            self._raise(watch, pod, spec, reading, need, why)
        return SLOW_S

    def _is_paused(self, watch: WatchedLimit, now_s: float) -> bool:
        """Return whether it must wait: for its own pause, for another write to its pod, or for a fresh view."""
        pause, node = self._pauses.setdefault(_slot(watch), _Pause()), self._node
        is_writing = any(slot[0] == watch.key and not each.written_s for slot, each in self._attempts.items())
        return now_s < pause.until_s or is_writing or node.pod_feed.state != "live" or now_s - node.now_s > _FRESH_S

    def _raise(
        self, watch: WatchedLimit, pod: Pod, spec: Container, reading: LimitReading, need: Need, why: str
    ) -> None:
        field, ceiling = watch.field, ceiling_of(pod, watch.field) or 0
        is_waiting = any(each.state in ("deferred", "infeasible", "error") for each in pod.resize)
        if is_waiting or not _is_same(field, reading.limits()[0], watch.limit):
            self._refuse(watch, reading.at_s, why, "the kernel does not hold what its pod declares, or a resize waits")
            return
        free_bytes = self._free_bytes() if field == "memory-limit" else None
        most = (
            Most(ceiling, Cap("ceiling", f"its ceiling is {show_amount(field, ceiling)}")),
            *most_for(Asker(pod, spec.name, field), self._pods(reading.at_s), self._node, free_bytes, self._settings),
        )
        result = recommend(need, Constraints(pod=pod, container=spec.name, most=most))
        if isinstance(result, Refusal):
            self._refuse(watch, reading.at_s, why, why_not(result), result.code)
            return
        earlier = raise_of(pod, spec.name, field)
        entry = Raise(
            container=spec.name,
            field=field,
            first=earlier.first if earlier else watch.limit,
            previous=watch.limit,
            value=result.value,
            wall_s=round(self._node.wall_s + reading.at_s - self._node.now_s, 3),
            count=earlier.count + 1 if earlier else 1,
            container_id=spec.id,
            growth_bytes_per_s=round(need.growth_bytes_per_s or 0),
            is_leak=need.cause == "leak",
        )
        self._begin(LimitChange(pod, entry), watch, spec, reading, why)

    def _pods(self, now_s: float) -> dict[str, Pod]:
        """Return the node's pods as they will be once every raise that may be under way is made."""
        pods = {key: pod for key in self._node.pods if (pod := self._pod(key)) and not pod.finished}
        self._unsure = {key: each for key, each in self._unsure.items() if now_s < each.decided_s + _UNSURE_S}
        writing = (each for each in self._attempts.values() if not (each.written_s or each.change.entry.is_back))
        promised = {each.watch.key: each.change.after for each in (*self._unsure.values(), *writing)}
        return {key: promised.get(key, pod) for key, pod in pods.items()}

    def _begin(
        self, change: LimitChange, watch: WatchedLimit, spec: Container, reading: LimitReading, why: str
    ) -> None:
        node, now_s = self._node, reading.at_s
        obstacle = why_left_alone(change.pod, spec, watch.field, node.wall_s)
        if obstacle := obstacle or change.obstacle(node.pods[watch.key], node):
            self._refuse(watch, now_s, why, obstacle, obstacle[:26])
        elif self._settings.dry_run:
            self._pauses[_slot(watch)].until_s = now_s + _REFUSED_S[0]
            self._tell_once(
                "dry-run", watch, f"{why}. A rescue would {_what(change, 'raise', 'put')}.", str(watch.limit)
            )
        else:
            self._attempts[_slot(watch)] = Rescue(change, watch, why, watch.read_s or now_s, now_s)
            self.to_write.append(self._attempts[_slot(watch)])

    def _refuse(self, watch: WatchedLimit, now_s: float, why: str, but: str, code: str = "") -> None:
        self._pauses.setdefault(_slot(watch), _Pause()).until_s = now_s + _RETRY_S
        message = f"{why}. Its {name_of(watch.field)} stays at {show_amount(watch.field, watch.limit)}, because {but}."
        self._tell_once("refused", watch, message, f"{watch.limit} {code}")

    def _tell_once(self, outcome: RescueOutcome, watch: WatchedLimit, message: str, identity: str) -> None:
        if (outcome, identity) not in watch.told:
            watch.told.add((outcome, identity))
            self.news.append(RescueNews(outcome, watch.subject, watch.field, message, identity))

    def written(self, attempt: Rescue, result: Written, now_s: float) -> None:
        """Take in how the requests of an attempt from `to_write` ended."""
        watch, failure = attempt.watch, result.failure
        self._answers[watch.key], attempt.written_s = result.pod, now_s
        pause = self._pauses.setdefault(_slot(watch), _Pause())
        if failure is None:
            pause.refused_s = 0.0
            self._unsure.pop(watch.key, None)  # it named an older version of the pod, so it can no longer be made
            if watch not in self._active:
                self._give_up(attempt, "the container stopped first")
            return
        del self._attempts[_slot(watch)]
        if result.may_be_made and not attempt.change.entry.is_back:
            self._unsure[watch.key] = attempt
        if failure.kind == "conflict" or result.may_be_made:
            pause.until_s = now_s + _RETRY_S / 4
            return
        self._refuse(watch, now_s, attempt.why, failure.detail, failure.kind)
        if failure.kind == "refused":
            pause.refused_s = min(2 * pause.refused_s or _REFUSED_S[0], _REFUSED_S[1])
            pause.until_s = now_s + pause.refused_s

    def _prove(self, attempt: Rescue, pod: Pod, reading: LimitReading) -> None:
        """Tell the change once the container's cgroup holds it, and the pod's cgroup has room for it."""
        change, watch, now_s = attempt.change, attempt.watch, reading.at_s
        if attempt.written_s is None:
            return
        (limit, pod_limit), total = reading.limits(), spec_total(pod, watch.field)
        has_room = (pod_limit or 0) + _ROUNDING[watch.field] >= (total if isinstance(total, int) else change.value)
        if _is_same(watch.field, limit, change.value) and has_room:
            del self._attempts[_slot(watch)]
            times_s = {
                "noticed_within_s": attempt.decided_s - attempt.calm_s,
                "written_after_s": attempt.written_s - attempt.decided_s,
                "landed_after_s": now_s - attempt.decided_s,
            }
            outcome: RescueOutcome = "put-back" if change.entry.is_back else "raised"
            message = f"{attempt.why}. cgwatch {_what(change, 'raised', 'put')}, and the kernel enforces that."
            identity, is_old = str(change.entry.wall_s), attempt.is_inherited
            self.news.append(
                RescueNews(outcome, watch.subject, watch.field, message, identity, {} if is_old else times_s, is_old)
            )
        elif watch.limit != change.value:
            self._give_up(attempt, "somebody else resized it first")
        elif now_s - attempt.written_s > _LANDING_S:
            self._give_up(attempt, f"the kernel does not hold that after {format_duration(_LANDING_S)}")

    def _give_up(self, attempt: Rescue, but: str) -> None:
        """The spec stays as it is: a memory limit is never lowered, and the kubelet may yet apply it."""
        watch, change = attempt.watch, attempt.change
        del self._attempts[_slot(watch)]
        message = f"{attempt.why}. cgwatch asked to {_what(change, 'raise', 'put')}, but {but}."
        self.news.append(RescueNews("not-landed", watch.subject, watch.field, message, str(change.entry.wall_s)))


def _is_same(field: RescuedField, enforced: float | None, declared: int) -> bool:
    return enforced is not None and abs(enforced - declared) <= _ROUNDING[field]


def _slot(watch: WatchedLimit) -> _Slot:
    return watch.key, watch.subject.container, watch.field


def _what(change: LimitChange, to_raise: str, to_put: str) -> str:
    entry = change.entry
    name, value = name_of(entry.field), show_amount(entry.field, change.value)
    if entry.is_back:
        return f"{to_put} its {name} back to {value}"
    return f"{to_raise} its {name} from {show_amount(entry.field, entry.previous)} to {value}"
