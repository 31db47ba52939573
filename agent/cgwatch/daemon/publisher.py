"""Tells the cluster what the agent found, as node conditions and Events."""

import threading
import time
from collections import deque

from cgwatch.daemon.conditions import ConditionPlanner, checked_types
from cgwatch.daemon.notes import EventNarrator
from cgwatch.kube.backoff import Backoff
from cgwatch.kube.client import Api
from cgwatch.kube.events import MAX_WAITING, EventNote, EventWriter
from cgwatch.kube.node_json import ApiNode, node_path
from cgwatch.kube.wire import Condition
from cgwatch.model.errors import OnError, UserError
from cgwatch.model.report import Report
from cgwatch.model.settings import Settings
from cgwatch.topics.node.settings import NodeSettings

_LOOK_EVERY_S = 5.0
_BACKOFF_S = (2.0, 60.0)
_FIRST_LOOKS_S = 90.0  # findings that open this soon after the start may have been open before it


class Publisher:
    """Writes conditions and Events on a thread of its own. It is made only when one of them is enabled."""

    def __init__(self, api: Api, settings: Settings, on_error: OnError) -> None:
        if not settings.node_name:
            raise UserError("to write conditions or Events, say which node this is with --node-name")
        self.settings = settings  # the daemon replaces these when its configuration changes
        self._api = api
        self._on_error = on_error
        self._path = node_path(settings.node_name)
        self._planner = ConditionPlanner()
        self._conditions: dict[str, Condition] | None = None  # as the Node has them; None until read
        self._inherited: frozenset[str] | None = None  # the faults that an earlier agent left on the Node
        self._narrator = EventNarrator(settings.node_name)
        self._events = EventWriter(api, "cgwatch", settings.node_name)
        self._notes: deque[EventNote] = deque(maxlen=4 * MAX_WAITING)
        self._report: Report | None = None
        self._woken_s = float("-inf")
        self._wake = threading.Event()
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="publisher", daemon=True)
        self._thread.start()

    def offer(self, report: Report) -> None:
        """Take the loop's latest report, without blocking."""
        events, is_early = self.settings.events, report.age_s < _FIRST_LOOKS_S
        notes = self._narrator.notes(report, is_early, events.resize_success) if events.enabled else ()
        self._notes.extend(notes)
        self._report = report
        # The thread has no timer of its own: if sampling hangs, the heartbeat stops too.
        if notes or report.changes or report.monotonic_s - self._woken_s >= _LOOK_EVERY_S:
            self._woken_s = report.monotonic_s
            self._wake.set()

    def add(self, note: EventNote) -> None:
        """Take an Event from any thread, without blocking."""
        self._notes.append(note)
        self._wake.set()

    def close(self) -> None:
        """Stop within half a second. Conditions stay, since an agent that stops has not seen the node recover."""
        self._closed = True
        self._wake.set()
        self._thread.join(0.4)

    def _run(self) -> None:
        conditions, events = Backoff(*_BACKOFF_S), Backoff(*_BACKOFF_S)
        while self._wake.wait() and not self._closed:
            self._wake.clear()
            if self.settings.conditions.enabled and self._report:
                conditions.attempt(self._write_conditions, "cannot write node conditions", self._on_error)
            events.attempt(self._write_events, "cannot write Events", self._on_error)

    def _write_conditions(self) -> None:
        # After a failure we do not know whether the patch was applied, so the Node is read again.
        current, self._conditions = self._conditions, None
        if current is None:
            current = _by_type(self._api.get(self._path, ApiNode))
            if self._inherited is None:
                self._inherited = frozenset(kind for kind, each in current.items() if each.status == "True")
        report = self._report
        assert report is not None
        update = self._planner.plan(report, current, checked_types(NodeSettings.of(self.settings)))
        if update.write or update.remove:
            entries = [*update.write, *({"type": kind, "$patch": "delete"} for kind in update.remove)]
            body = {"status": {"conditions": entries}}
            current = _by_type(self._api.patch(f"{self._path}/status", body, ApiNode, "strategic"))
            self._planner.written(update, report.monotonic_s)
        self._conditions = current

    def _write_events(self) -> None:
        while self._notes:
            note = self._notes.popleft()
            # The condition knows whether a fault is news: it outlasts the Event, which expires after an hour.
            if note.maybe_told and note.target.kind == "Node" and self._inherited is not None:
                if note.reason in self._inherited:
                    continue
                note = note._replace(maybe_told=False)
            self._events.add(note)
        self._events.flush(time.monotonic(), time.time())


def _by_type(node: ApiNode) -> dict[str, Condition]:
    return {condition.type: condition for condition in node.status.conditions}
