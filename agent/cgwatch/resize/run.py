"""One fix of one workload: the first pod is tried alone, then the others in batches, and harm takes all of it back.

The driver calls `step` with an observation, carries out the step that comes back, and repeats until that is an
`Ending`. Every changed pod is watched until then.
"""

from collections.abc import Callable

from msgspec.structs import replace

from cgwatch.model.action import Edit
from cgwatch.model.pod import Pod
from cgwatch.recommend.constraints import Constraints
from cgwatch.recommend.gate import is_running
from cgwatch.resize import changes, record, summary
from cgwatch.resize.goals import cure_of
from cgwatch.resize.member import RETRY_AFTER_S, Member
from cgwatch.resize.order import Order
from cgwatch.resize.reading import Reading, total_stall
from cgwatch.resize.result import Ending, Goal, Note, Proposal
from cgwatch.resize.search import Search
from cgwatch.resize.steps import Annotate, Failure, ListPods, Observation, Patch, Predict, Step, Wait
from cgwatch.rules.resize import Slot, pod_after, values_of

_LONGEST_CLAIM_S = 30.0
_LAST_SIGHTING_S = 5.0
_SPARE_NEWCOMERS = 3  # beyond as many as there were pods; a workload that keeps replacing its pods must not hold us
_Stage = Callable[[], Ending | Proposal | None]


class Run:
    """The state of the run. `news` gathers its progress, for the driver to take out."""

    def __init__(self, order: Order) -> None:
        self.news: list[Note] = []
        self._order, self._change = order, order.change
        self._members: dict[str, Member] = {}  # by UID, in the order of the first listing
        self._most_members = 0
        self._stage: _Stage = self._plan_undo if order.undo else self._begin
        self._after_consent: _Stage = self._begin
        self._last: Step = Wait()
        self._now_s = self._stage_s = self._list_at_s = self._listed_s = self._deadline_s = 0.0
        self._claim_s = min(_LONGEST_CLAIM_S, 2 * order.duration_s)
        self._is_stale, self._failing_since_s = True, 0.0  # stale: it must list the pods before it acts again
        self._is_agreed = self._is_rolling_back = False
        self._silent_nodes = dict(order.silent_nodes)
        self._first: Member  # the pod that is tried alone, from when `_choose` or `_resume` has picked one
        self._goals: tuple[Goal, ...] = ()
        self._search: Search | None = None
        self._cause: Note | None = None
        self._remarks: list[Note] = []

    @property
    def nodes(self) -> set[str]:
        """The nodes whose sightings it needs now."""
        active = (each for each in self._all() if each.phase not in ("queued", "out"))
        return {each.pod.node_name for each in active if each.pod.node_name}

    @property
    def progress(self) -> tuple[int, int] | None:
        """How many pods it is done with, and how many there are. None while it takes changes back."""
        if self._is_rolling_back or self._order.undo:
            return None
        is_adjusting = self._stage in (self._try_first, self._settle)
        return len(self._in("out") if is_adjusting else self._in("tried", "out")), len(self._members)

    def step(self, seen: Observation) -> Step:
        """Take in the observation, and return the next step."""
        self._now_s = seen.wall_s
        for sighting in seen.sightings:  # before the answer, which is newer
            if member := self._members.get(sighting.pod.uid):
                member.see(sighting, self._now_s)
        self._last = self._take_answer(seen) or self._next()
        return self._last

    def _take_answer(self, seen: Observation) -> Ending | None:
        last, answer, now_s = self._last, seen.answer, self._now_s
        if isinstance(last, Predict | Annotate | Patch):
            self._members[last.pod.uid].answered(last, answer, now_s)
            if isinstance(answer, Failure):
                self._is_stale, self._list_at_s = True, now_s
            elif isinstance(last, Annotate):
                self._deadline_s = now_s + self._claim_s
        elif isinstance(last, Proposal):
            if self._order.dry_run:
                return Ending("dry-run", edits=last.edits, template=last.template, goals=last.goals)
            if not answer:
                return Ending("declined")
            self._is_agreed, self._is_stale, self._list_at_s = True, True, now_s
            self._go(self._after_consent)
        elif isinstance(answer, list):
            self._take_listing(answer)
        elif isinstance(answer, Failure):
            self._is_stale, self._list_at_s = True, now_s + RETRY_AFTER_S
            self._failing_since_s = self._failing_since_s or now_s
            is_urgent = any(each.harm or each.is_going_back for each in self._all())
            patience_s = self._order.patience_s(is_urgent)
            if now_s - self._failing_since_s >= patience_s or (answer.kind == "refused" and not self._members):
                return summary.cut_short(Note("api-lost", detail=answer.detail), self._all(), self._cause)
        return None

    def _take_listing(self, pods: list[Pod]) -> None:
        found, is_first = {each.uid: each for each in pods}, not self._listed_s
        for uid, member in self._members.items():
            member.listed(found.get(uid))
        for pod in pods:
            if pod.uid not in self._members and not (pod.deleting or pod.finished):
                earlier = record.claim_on(pod) if is_first and record.live(pod) else None
                self._members[pod.uid] = member = Member(pod, self._order, self.news, earlier)
                member.listed(pod)
        self._most_members = self._most_members or 2 * len(self._members) + _SPARE_NEWCOMERS
        self._is_stale, self._failing_since_s = False, 0.0
        self._listed_s, self._list_at_s = self._now_s, self._now_s + self._claim_s / 3

    def _next(self) -> Step:
        if self._now_s >= self._list_at_s:
            return ListPods()
        if self._is_stale:
            return Wait()
        for member in self._all():
            member.keep_time(self._now_s)
        if not (self._is_rolling_back or self._order.undo) and (cause := self._reason_to_stop()):
            self._roll_back(cause)
        stage = None
        while stage != self._stage:
            if result := (stage := self._stage)():
                return result
        return self._write() or (ListPods() if self._now_s >= self._list_at_s else Wait())

    def _write(self) -> Step | None:
        deadline_s = self._now_s + self._claim_s if self._is_agreed else None
        for member in sorted(self._in("writing"), key=lambda each: each.harm is None):
            if step := member.next_step(self._now_s, deadline_s, self._goals):
                return step
        if self._stage == self._release:
            steps = (each.release(self._now_s, proved=self._cause is None) for each in self._all())
            return next(filter(None, steps), None)
        # One live claim stands for the run. It is renewed just after a listing, when a conflict is least likely.
        if deadline_s and self._listed_s == self._now_s and self._deadline_s - self._now_s < 0.7 * self._claim_s:
            held = next((each for each in self._all() if each.is_held), None)
            self._deadline_s = deadline_s
            return held.claim(deadline_s, self._goals) if held else None
        return None

    def _all(self) -> list[Member]:
        return list(self._members.values())

    def _in(self, *phases: str) -> list[Member]:
        return [each for each in self._members.values() if each.phase in phases]

    def _go(self, stage: _Stage) -> None:
        self._stage, self._stage_s = stage, self._now_s

    def _ask(self, proposal: Ending | Proposal, then: _Stage) -> Ending | Proposal:
        self._after_consent = then
        return proposal

    def _reason_to_stop(self) -> Note | None:
        """Return harm to any pod, or else the sign of another run. Two runs that meet both give way."""
        members = self._all()
        rivals = (each.trouble for each in members if each.is_troubled_by("other-run"))
        return next((each.harm for each in members if each.harm), None) or next(rivals, None)

    def _roll_back(self, cause: Note) -> None:
        self._cause, self._is_rolling_back = cause, True
        if any(each.has_change for each in self._all()):
            self.news += [Note("taking-back"), cause]
        for member in self._all():
            member.go_back(self._now_s)
        self._go(self._finish_writes)

    def _plan_undo(self) -> Ending | Proposal:
        return self._ask(summary.undo_proposal([each.pod for each in self._all()], self._order), self._undo)

    def _undo(self) -> None:
        """Restore each pod that has a record, also one that a live run has only just changed."""
        for member in self._in("queued"):
            values = changes.undo_values(member.pod, self._order.may_restart)
            if isinstance(values, Note):
                member.leftover, member.phase = values, "out"
            elif values:
                member.adopt(values)
                member.go_back(self._now_s)
        if not self._in("writing", "landing") and self._has_listed_again():
            self._go(self._release)

    def _has_listed_again(self) -> bool:
        """Return whether the pods were listed in this very step, and see to it that they are in the next."""
        if self._listed_s != self._now_s:
            self._list_at_s = self._now_s
        return self._listed_s == self._now_s

    def _begin(self) -> Ending | Proposal | None:
        """Wait until the claims of an earlier run have run out. If it renews one, it is alive, and this run ends."""
        claims = {each: each.inherited for each in self._in("queued") if each.inherited}
        self._stage_s = self._stage_s or self._now_s
        # Its clock may differ from ours, so no claim is waited for longer than a claim can last.
        last_s = max((each.deadline_wall_s for each in claims.values()), default=0.0)
        if (until_s := min(last_s, self._stage_s + _LONGEST_CLAIM_S)) > self._listed_s:
            self.news += [Note("waiting", figures=(until_s - self._now_s,))] * (self._stage_s == self._now_s)
            self._list_at_s = min(self._list_at_s, until_s)
            return None
        changed = {each: claim for each, claim in claims.items() if record.is_unfinished(each.pod, claim)}
        if not changed:
            self._go(self._choose)
            return None
        resumes = all(changes.can_resume(each.pod, claim, self._change) for each, claim in changed.items())
        for member, claim in changed.items():
            member.start = record.to_slots(claim.start)
        proposal = summary.takeover(list(changed), resumes, self._order)
        return self._ask(proposal, self._resume if resumes else self._abandon)

    def _adopted(self) -> list[Member]:
        found = [each for each in self._in("queued") if each.start]
        for member in found:
            member.adopt(member.start, member.inherited.baseline if member.inherited else None)
        return found

    def _abandon(self) -> None:
        self._adopted()
        self._roll_back(Note("abandoned"))

    def _resume(self) -> None:
        """Try each pod again, against the baseline that the earlier run stored. The most stalled one leads."""
        for member in (adopted := self._adopted()):
            member.aim((), self._now_s)
        if adopted:
            self._first = max(adopted, key=lambda each: total_stall(each.before))
            self._goals = self._first.inherited.goals if self._first.inherited else ()
        self._go(self._try_first if adopted else self._choose)

    def _edits_for(self, member: Member) -> tuple[Edit, ...] | None:
        """Return what the pod still needs; None while the cure is not known. One that needs nothing is out."""
        if self._change is None:
            return None
        try:
            edits = self._change(member.pod)
        except changes.UnfitError as error:
            edits, member.trouble = (), error.note
        if not edits:
            is_unproved = not member.trouble and changes.is_unproved(member.pod)
            member.go_back(self._now_s, member.note("unproved") if is_unproved else None)
        return edits

    def _due(self) -> list[Member]:
        """Return the pods that wait for their turn and can be watched, those that run first."""
        for member in self._all():
            if member.is_troubled_by("agent-lost"):
                self._silent_nodes.setdefault(str(member.pod.node_name), "")
        waiting = [each for each in self._all()[: self._most_members] if each.phase == "queued"]
        for member in (each for each in waiting if self._edits_for(each) != ()):
            if member.pod.node_name in self._silent_nodes:
                member.go_back(self._now_s, member.note("agent-lost", self._silent_nodes[member.pod.node_name]))
        placed = (each for each in waiting if each.phase == "queued" and each.pod.node_name)
        return sorted(placed, key=lambda each: not is_running(each.pod) or bool(each.pod.resize))

    def _measure(self, members: list[Member]) -> None:
        for member in members:
            member.enter("measuring", self._now_s)
            self.news.append(member.note("measuring"))

    def _choose(self) -> Ending | None:
        """Pick the pod to try first. This runs again if that pod is deleted, or its node falls silent."""
        if not (due := self._in("measured", "measuring") or self._due()):
            if self._is_agreed and any(each.has_change for each in self._all()):
                self._roll_back(Note("deleted", self._first.pod.name))
                return None
            return summary.no_pod(self._all())
        self._first, self._search = due[0], None
        self._measure([each for each in due[:1] if each.phase == "queued"])
        self._go(self._advise)
        return None

    def _advise(self) -> Ending | None:
        first = self._first
        if first.phase == "out":
            if first.trouble and first.trouble.code == "unmeasured":
                return summary.cut_short(first.trouble, self._all(), None)
            self._go(self._choose)
        elif first.seen and (first.phase == "measured" or not is_running(first.seen.pod)):
            return self._aim_first(first)
        return None

    def _aim_first(self, first: Member) -> Ending | None:
        assert first.seen is not None
        edits, replicas = self._edits_for(first), 1 + len(self._due()) + len(self._in("measuring", "measured")[1:])
        if edits is None:
            agreed = self._goals if self._is_agreed else None
            cure = cure_of(first.seen, first.before, self._constraints(first.pod, replicas), self._order, agreed)
            self._goals, self._remarks = cure.goals, list(cure.notes)
            down = [each for each in self._due() if not is_running(each.pod) and is_running(first.pod)]
            if not cure.goals and not cure.for_template and down:  # the pod that is down is the one in need
                first.phase = "out"
                self._first = down[0]
                self._measure(down[:1])
                return None
            if not cure.goals:
                return summary.no_cure(first, cure, self._all())
            edits = changes.to_values(first.pod, {each.slot: each.first for each in cure.goals}, first.pod)
        if edits and (why := changes.forbidden(first.seen, first.pod, edits, self._order, replicas)):
            return summary.refusal(first.pod, why, edits)
        if edits:
            first.aim(edits, self._now_s)
        self._go(self._propose if edits else self._choose)
        return None

    def _constraints(self, pod: Pod, replicas: int) -> Constraints:
        return Constraints(pod=pod, replicas=replicas, bounds=self._order.bounds)

    def _propose(self) -> Ending | Proposal | None:
        first = self._first
        if self._is_agreed or first.is_lost:
            self._go(self._try_first)
        elif first.trouble:
            return summary.refusal(first.pod, first.trouble, first.edits)
        elif first.is_cleared:
            others = [each for each in self._due() if is_running(each.pod)]
            proposal = summary.proposal(first, others, self._goals, self._remarks, self._order, self._batch_size())
            return self._ask(proposal, self._try_first)
        return None

    def _batch_size(self) -> int:
        pods = (each.pod for each in self._all())
        restarts = self._order.may_restart and any(own.restart_on_resize for pod in pods for own in pod.containers)
        return 1 if restarts else self._order.batch

    def _try_first(self) -> None:
        """Wait for the first pod's trial, and for a cure go on to its next."""
        first = self._first
        if first.is_troubled_by("deleted"):
            self._go(self._choose)
        elif first.trouble:
            self._roll_back(first.trouble)
        elif first.phase != "tried":
            self._measure_next()
        elif self._change is None:
            self._adjust(first)
        else:
            self._go(self._spread)

    def _adjust(self, first: Member) -> None:
        """Take in a trial of the cure, and begin the next one or settle on the best values."""
        original, present = pod_after(first.pod, record.edits_to(first.pod, first.start)), values_of(first.pod)

        def aim(values: dict[Slot, int], known: Reading | None = None) -> None:
            first.aim(changes.to_values(original, values, first.pod), self._now_s, search.busiest(), known)

        constraints = self._constraints(original, len(self._members) - len(self._in("out")))
        search = self._search = self._search or Search(self._goals, first.before, constraints, self._order.duration_s)
        if not (first.doubt or first.is_blocked):
            search.readings.append((present, first.reading))
            if len(search.readings) == 1 and not search.is_met() and first.repeat(self._now_s):
                return  # it may have been catching up
            if not first.restarts and (upcoming := search.upcoming()):
                aim(upcoming)
                return
        if first.doubt and not search.is_met():  # nothing is proved, so the recommended values stay
            aim({goal.slot: max(goal.first, present[goal.slot]) for goal in self._goals}, first.reading)
            self._cause = first.doubt
        elif values := search.kept():
            self._remarks += [first.doubt] if first.doubt else []
            aim(values, search.reading_at(values))
        else:
            self._roll_back(Note("no-gain", first.pod.name, self._goals[0].container, self._goals[0].cap))
            return
        self._go(self._settle)

    def _settle(self) -> None:
        """Once the first pod has its final values, they become the change for the others."""
        first = self._first
        if first.trouble:
            self._cause = None
            self._go(self._try_first)
        elif first.phase == "tried":
            self._cause = self._cause or first.doubt
            values = {goal.slot: first.wanted[goal.slot] for goal in self._goals if goal.slot in first.moves}
            final = {goal: values.get(goal.slot, goal.present) for goal in self._goals}
            self._goals = tuple(replace(goal, first=value, most=value, narrows=False) for goal, value in final.items())
            self._change = changes.at_least(values)
            self._go(self._spread)

    def _measure_next(self) -> None:
        """Measure the next batch while the present one is tried."""
        if (room := self._batch_size() - len(self._in("measuring", "measured"))) > 0 and self._in("queued"):
            self._measure([each for each in self._due() if is_running(each.pod)][:room])

    def _spread(self) -> None:
        is_halted = any(each.is_troubled_by("resized-by-other") for each in self._all())
        for member in self._in("measuring", "measured"):
            if is_halted or (member.seen and not is_running(member.seen.pod)):
                member.go_back(self._now_s, member.note("not-tried" if is_halted else "not-running"))
        for member in self._in("tried"):
            if member is not self._first and any(summary.missed_targets(self._first, [member], self._goals)):
                member.repeat(self._now_s)  # it may have been catching up
        if not self._in("measuring", "writing", "landing", "trial"):
            self._begin_batch()
        if not is_halted:
            self._measure_next()
        if not self._in("measuring", "measured", "writing", "landing", "trial") and self._has_listed_again():
            self._go(self._release)

    def _begin_batch(self) -> None:
        for member in self._in("measured"):
            assert member.seen is not None
            edits = self._edits_for(member)
            if edits and (why := changes.forbidden(member.seen, member.pod, edits, self._order, 0)):
                member.go_back(self._now_s, why)
            elif edits:
                member.aim(edits, self._now_s)

    def _finish_writes(self) -> None:
        if not self._in("writing", "landing"):
            self._go(self._release)

    def _release(self) -> None:
        """End the claims. `_write` has the steps."""
        if not self._is_agreed or not any(each.needs_release for each in self._all()):
            self._go(self._last_look)

    def _last_look(self) -> Ending | None:
        """End, once each changed pod has been seen again by its node and then by the API server."""
        changed = [each for each in self._all() if each.has_change]
        since_s = max(self._stage_s, self._now_s - _LAST_SIGHTING_S)
        if changed and (any(each.seen_s <= since_s for each in changed) or not self._has_listed_again()):
            return None
        if self._order.undo or self._is_rolling_back:
            return summary.taken_back(self._all(), self._cause)
        for member in self._in("queued"):
            if self._edits_for(member):
                member.trouble = member.note("not-tried" if is_running(member.pod) else "not-running")
        return summary.finished(self._first, self._all(), self._goals, self._cause, self._remarks, self._now_s)
