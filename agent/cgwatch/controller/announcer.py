"""Sends notices to the log, and to the cluster as Events. No taint ever waits for an Event."""

import threading
import time
from collections import deque
from collections.abc import Iterable
from typing import Literal

from cgwatch.controller.notices import Notice
from cgwatch.controller.store import LEDGER_NAME
from cgwatch.kube.backoff import Backoff
from cgwatch.kube.client import Api
from cgwatch.kube.events import MAX_WAITING, EventNote, EventTarget, EventWriter, node_target
from cgwatch.output.log import ErrorLog, Logger

_COMPONENT = "cgwatch-controller"
_NODE_EVENTS_AT_ONCE = 100  # when a fault strikes a whole fleet, the log and the metrics have the rest
_EVENT_BURST = 1000  # one writer speaks for every node
_FLUSH_S = 1.0
_BACKOFF_S = (2.0, 20.0)


class Announcer:
    def __init__(self, api: Api, namespace: str, log: Logger) -> None:
        self._log = log
        self._ledger = EventTarget("ConfigMap", LEDGER_NAME, namespace)
        self._notes: deque[EventNote] = deque(maxlen=MAX_WAITING)
        self._writer = EventWriter(api, _COMPONENT, burst=_EVENT_BURST)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="events", daemon=True)
        self._thread.start()

    def say(self, notices: Iterable[Notice], as_events: bool = True) -> None:
        of_nodes = 0
        for notice in notices:
            write = self._log.warning if notice.is_warning else self._log.info
            write(notice.reason, node=notice.node and notice.node.name, message=notice.message)
            of_nodes += notice.node is not None
            if as_events and notice.is_event and (notice.node is None or of_nodes <= _NODE_EVENTS_AT_ONCE):
                target = node_target(notice.node.name) if notice.node else self._ledger
                kind: Literal["Warning", "Normal"] = "Warning" if notice.is_warning else "Normal"
                self._notes.append(EventNote(target, kind, notice.reason, notice.message, identity=notice.message))

    def close(self) -> None:
        self._closed.set()
        self._thread.join(timeout=2)

    def _run(self) -> None:
        backoff, errors, is_last = Backoff(*_BACKOFF_S), ErrorLog(self._log), False
        while not is_last:
            is_last = self._closed.wait(_FLUSH_S)
            while self._notes:
                self._writer.add(self._notes.popleft())
            backoff.attempt(lambda: self._writer.flush(time.monotonic(), time.time()), "cannot write Events", errors)
