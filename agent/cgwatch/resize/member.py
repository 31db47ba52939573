"""One pod's way through a run: measured, resized, proved in the kernel, tried and watched, or taken back."""

from collections.abc import Mapping
from typing import Literal

from cgwatch.model.action import Edit
from cgwatch.model.field import resource_of
from cgwatch.model.pod import Pod
from cgwatch.resize import changes, harm, record
from cgwatch.resize.order import Order
from cgwatch.resize.reading import PodMeter, Reading, Sighting
from cgwatch.resize.record import Hold
from cgwatch.resize.result import Code, Goal, Note
from cgwatch.resize.steps import Annotate, Failure, Outlook, Patch, Predict, StepAnswer
from cgwatch.rules.resize import Slot, pod_after, values_of

Phase = Literal["queued", "measuring", "measured", "writing", "landing", "trial", "tried", "out"]
"""A pod is `out` once the run has nothing more to do to its values. One that goes back is `writing` and `landing`."""

RETRY_AFTER_S = 1.0
_FRESH_S = 10.0  # a pod that its node has not shown for longer is not changed


class Member:
    """One pod in a run. The run calls `see`, `listed`, `answered` and `keep_time`, and then asks for `next_step`."""

    def __init__(self, pod: Pod, order: Order, news: list[Note], inherited: Hold | None = None) -> None:
        self.pod, self._order, self._news = pod, order, news
        self.inherited = inherited  # another run's claim, as it was when this run began
        self.phase: Phase = "queued"
        self.start: dict[Slot, int] = {}  # the old amounts of the values that the run changes
        self.wanted: dict[Slot, int] = {}
        self.seen: Sighting | None = None
        self.seen_s = 0.0
        self.before: Reading = {}
        self.baseline: harm.Baseline | None = None
        self.reading: Reading = {}  # of its latest trial
        self.landed_s = 0.0
        self.is_touched = False  # a resize may have reached it
        self.is_held = False  # its annotation is known to have this run's claim
        self.is_going_back = False
        self.is_lost = False  # it is gone, or somebody else's now
        self.is_blocked = False  # its latest values could not be tried, so it still has those before
        self.restarts = False
        self.harm: Note | None = None  # takes the whole run back
        self.doubt: Note | None = None  # why its latest trial proves nothing
        self.trouble: Note | None = None  # why it lacks the change
        self.leftover: Note | None = None  # why it lacks its old values
        self._window, self._since_s = PodMeter(order.duration_s), 0.0
        self._like: Reading | None = None
        self._known: Reading | None = None
        self._ours = [values_of(pod)]  # the specs that it can have unless somebody else resizes it
        self._cleared: tuple[Edit, ...] = ()  # the edits that were predicted to land
        self._is_recorded = self._is_killed = self._is_repeated = self._is_released = False
        self._failing_since_s: float | None = None
        self._retry_s = 0.0

    @property
    def has_change(self) -> bool:
        return self.is_touched and not (self.is_going_back or self.is_lost)

    def is_troubled_by(self, code: Code) -> bool:
        return self.trouble is not None and self.trouble.code == code

    @property
    def edits(self) -> tuple[Edit, ...]:
        return record.edits_to(self.pod, self.wanted)

    @property
    def is_cleared(self) -> bool:
        return self.edits in ((), self._cleared)

    @property
    def moves(self) -> harm.Moves:
        return {slot: (old, self.wanted[slot]) for slot, old in self.start.items() if self.wanted.get(slot, old) != old}

    def note(self, code: Code, detail: str = "") -> Note:
        return Note(code, self.pod.name, detail=detail)

    def enter(self, phase: Phase, now_s: float) -> None:
        self.seen_s = now_s if self.phase == "queued" else self.seen_s
        self.phase, self._since_s, self._window = phase, now_s, PodMeter(self._order.duration_s)

    def aim(
        self, edits: tuple[Edit, ...], now_s: float, like: Reading | None = None, known: Reading | None = None
    ) -> None:
        """Begin a resize and its trial, under a load `like` that reading's. A `known` reading replaces the trial."""
        present, after = values_of(self.pod), values_of(pod_after(self.pod, edits))
        self.start = {slot: present.get(slot, 0) for slot in after if after[slot] != present.get(slot)} | self.start
        self.wanted = {slot: after.get(slot, 0) for slot in self.start}
        self._like, self._known, self._is_recorded, self._is_repeated = like, known, False, False
        self._ours, self.is_blocked = [present], False
        self.enter("writing", now_s)

    def adopt(self, start: Mapping[Slot, int], baseline: harm.Baseline | None = None) -> None:
        """Take over a change that another run made."""
        self.start, self.baseline, self.is_touched = dict(start), baseline, True
        self.before, self.restarts = (baseline.reading, baseline.restarts) if baseline else ({}, False)
        self._ours = [values_of(self.pod)]

    def repeat(self, now_s: float) -> bool:
        """Measure the same values again, and return True, unless that was done already."""
        if self._is_repeated:
            return False
        self._is_repeated = True
        self.enter("trial", now_s)
        return True

    def go_back(self, now_s: float, trouble: Note | None = None) -> None:
        """Restore its old values. A pod that the run has not resized only leaves it."""
        self.trouble = self.trouble or trouble
        if self.has_change:
            self.wanted, self.is_going_back, self._is_recorded = dict(self.start), True, False
            self._cleared, self._failing_since_s, self._is_released = (), None, False
            self.enter("writing", now_s)
        elif not self.is_going_back:
            self.phase = "out"

    def lose(self, code: Code) -> None:
        self.trouble, self.is_lost, self.is_held, self.phase = self.note(code), True, False, "out"
        self.leftover = None if code == "deleted" else self.leftover

    def see(self, seen: Sighting, now_s: float) -> None:
        self.seen, self.seen_s = seen, now_s
        self._watch(seen.pod, seen)
        if self.phase == "landing":
            self._prove(seen, now_s)
        elif self.phase in ("measuring", "measured", "trial", "tried") and (reading := self._window.add(seen)):
            self._take(reading, now_s)

    def _watch(self, pod: Pod, seen: Sighting | None) -> None:
        if self.baseline and self.is_touched and not self.is_lost:
            found = harm.accident(self.baseline, pod, seen, self.restarts and self.phase in ("writing", "landing"))
            self._is_killed |= found is not None and found.code == "oom-killed"
            self.harm = self.harm or (None if self.is_going_back else found)

    def _prove(self, seen: Sighting, now_s: float) -> None:
        pod = seen.pod
        if (pod.generation or 0) < (self.pod.generation or 0) or record.edits_to(pod, self.wanted):
            return  # its agent has not seen the change
        is_landed = seen.landing.outcome == "landed"
        if self.is_going_back:  # findings on the resize that is being taken back take a moment to close
            if is_landed:
                self._news.append(self.note("put-back"))
                self.phase = "out"
        elif why := changes.failed_landing(pod, seen.landing):
            self.go_back(now_s, why)
        elif is_landed and (not self.restarts or changes.is_ready(pod)):
            self._news.append(Note("landed", pod.name, edits=changes.made(pod, self.start)))
            self.landed_s = now_s
            self.enter("tried" if self._known else "trial", now_s)
            self.reading, self.doubt = (self._known, None) if self._known else (self.reading, self.doubt)

    def _take(self, reading: Reading, now_s: float) -> None:
        if self.phase in ("measuring", "measured"):
            self.before, self.phase = reading, "measured"
            return
        name, moves = self.pod.name, self.moves
        self.harm = self.harm or harm.worsening(name, self.before, reading, moves)
        if self.phase == "tried" or self.harm:
            return
        self.doubt = harm.fallen_load(name, self._like or self.before, reading, moves)
        if self.doubt and self.repeat(now_s):
            return
        self.reading, self.phase = reading, "tried"
        if self.doubt and any(new < old for old, new in moves.values()):  # for a cut, the safe value is the old one
            self.go_back(now_s, self.doubt)
        else:
            self._news.append(self.doubt or Note("tried", name, stalls=harm.stalls(self.before, reading, moves)))

    def listed(self, pod: Pod | None) -> None:
        """Take in the pod as the API server has it now, or None if it is gone."""
        if self.is_lost:
            return
        if pod:
            self._watch(pod, None)
        if pod is None or pod.deleting or pod.finished:
            self.lose("deleted")
            return
        self.pod, present, claim, was_held = pod, values_of(pod), record.claim_on(pod), self.is_held
        self.is_held = claim is not None and claim.run == self._order.run_id
        is_foreign = not self.is_held and claim not in (None, self.inherited) and record.live(pod) is not None
        if (was_held and not self.is_held) or (is_foreign and not self._order.undo):
            self.lose("other-run")
        elif (self._order.undo or self.phase == "queued") and not self.is_held and record.live(pod):
            self._ours = [present]  # a resize by the run that it is being taken from
        elif self._order.undo and not self.is_held and not self.edits:
            self._ours = [present]
        elif self.phase != "out" and not any(
            all(each.get(s) == present.get(s) for s in self.start) for each in self._ours
        ):
            self.lose("resized-by-other")

    def keep_time(self, now_s: float) -> None:
        """Give up whatever has taken too long."""
        timeout_s, waited_s = self._order.timeout_s, now_s - self._since_s
        is_silent = self.phase not in ("queued", "out") and now_s - self.seen_s > timeout_s
        is_unmeasured = self.phase in ("measuring", "trial") and waited_s > self._order.duration_s + timeout_s
        is_silent |= self.is_going_back and self.pod.node_name in self._order.silent_nodes
        if self.is_going_back and self.phase == "landing" and (is_silent or waited_s > timeout_s):
            self._strand(self.note("not-verified") if is_silent else self._not_landed())
        elif not self.is_going_back and (is_silent or is_unmeasured):
            why = self.note("agent-lost" if is_silent else "unmeasured")
            self.harm = self.harm or (why if self.is_touched else None)
            self.go_back(now_s, None if self.is_touched else why)
        elif self.phase == "landing" and waited_s > timeout_s:
            self.go_back(now_s, self._not_landed())

    def _not_landed(self) -> Note:
        return self.note("not-landed", self.seen.landing.message if self.seen else "")

    def _strand(self, why: Note) -> None:
        self.leftover, self.phase = why, "out"

    def next_step(
        self, now_s: float, deadline_s: float | None, goals: tuple[Goal, ...]
    ) -> Predict | Annotate | Patch | None:
        """Return what its resize needs next. Without the deadline for a claim, nothing may be written yet."""
        is_unwatched = not self.is_going_back and now_s - self.seen_s > _FRESH_S
        if self.phase != "writing" or now_s < self._retry_s or is_unwatched:
            return None
        if not self.is_cleared:
            return Predict(self.pod, self.edits)
        if deadline_s is None:
            return None
        if not self._is_recorded:
            return self.claim(deadline_s, goals)
        self.is_touched = True  # first, since the answer may be lost
        self._ours.append(values_of(pod_after(self.pod, self.edits)))
        return Patch(self.pod, self.edits)

    def claim(self, deadline_s: float, goals: tuple[Goal, ...]) -> Annotate:
        if self.seen and not self.is_touched:
            self.baseline = harm.baseline_of(self.before, self.seen, self.restarts)
        is_search = any(each.is_searched for each in goals)
        phase: record.HoldPhase = "back" if self.is_going_back else "search" if is_search else "trial"
        claim = Hold(self._order.run_id, phase, deadline_s, record.to_keys(self.start), self.baseline, goals)
        return Annotate(self.pod, record.claimed(self.pod, self.edits if self.phase == "writing" else (), claim))

    @property
    def needs_release(self) -> bool:
        claim = None if self.is_lost or self._is_released else record.claim_on(self.pod)
        return claim is not None and (claim.run == self._order.run_id or claim == self.inherited)

    def release(self, now_s: float, proved: bool) -> Annotate | None:
        """Return the write that ends its claim. A pod that could not be written keeps it, for the next run."""
        if self.leftover and self.leftover.code == "api-lost":
            self._is_released = True
        if not self.needs_release or now_s < self._retry_s:
            return None
        self.is_held = False
        return Annotate(self.pod, record.released(self.pod, proved and self.has_change))

    def answered(self, step: Predict | Annotate | Patch, answer: StepAnswer, now_s: float) -> None:
        if isinstance(answer, Failure):
            self._fail(answer, now_s)
        elif isinstance(answer, Outlook):
            (self._clear_way_back if self.is_going_back else self._clear)(answer, now_s)
        elif isinstance(answer, Pod):
            self.pod, self._ours, self.is_held = answer, [values_of(answer)], record.claim_on(answer) is not None
            self._is_recorded = self.phase == "writing" and self.is_cleared
            if self.phase == "writing" and (isinstance(step, Patch) or not self.edits):
                self.enter("landing", now_s)
            self._failing_since_s = self._failing_since_s if self.phase == "writing" else None

    def _fail(self, failure: Failure, now_s: float) -> None:
        """Try again, after the run has listed the pods, unless the API server has refused or keeps failing."""
        self._is_recorded, self._failing_since_s = False, self._failing_since_s or now_s
        if failure.kind != "refused" and now_s - self._failing_since_s < self._order.patience_s(self.is_going_back):
            self._retry_s = now_s + RETRY_AFTER_S * (failure.kind != "conflict")
            return
        why = self.note("api-refused" if failure.kind == "refused" else "api-lost", failure.detail)
        if self.phase != "writing":  # only its claim could not be renewed or ended
            self._is_released = not self.is_held
        elif self.is_going_back:
            self._strand(why)
        else:
            self.go_back(now_s, why)

    def _clear(self, outlook: Outlook, now_s: float) -> None:
        why = changes.obstacle(self.pod, self.before, self.moves, outlook, self._order)
        if why is None:
            self._cleared, self.restarts = self.edits, self.restarts or outlook.outcome == "restart"
        elif self.is_touched:
            present = values_of(self.pod)
            self.wanted, self.is_blocked = {slot: present.get(slot, 0) for slot in self.start}, True
            self.enter("tried", now_s)
        else:
            self.go_back(now_s, why)

    def _clear_way_back(self, outlook: Outlook, now_s: float) -> None:
        """Allow the edits of a rollback. A memory limit stays up after a kill, or if the lower one may not land."""
        if outlook.outcome == "not-landed" and now_s - self._since_s < self._order.patience_s():
            self._retry_s = now_s + RETRY_AFTER_S  # a kubelet that finds the container down skips the pod's cgroup
            return
        lowered = changes.lowered_memory(self.pod, self.edits)
        never_landed = not self.landed_s and self.trouble and self.trouble.code in ("deferred", "infeasible")
        is_risky = not never_landed and (self._is_killed or outlook.outcome in ("blocked", "unknown"))
        if lowered and (is_risky or outlook.outcome == "rejected"):
            stays = [slot for slot in self.wanted if slot[0] in lowered and resource_of(slot[1]) == "memory"]
            self.wanted = {slot: value for slot, value in self.wanted.items() if slot not in stays}
            self.leftover = self.note("memory-kept-after-kill" if self._is_killed else "memory-kept", outlook.detail)
        self._cleared = self.edits
