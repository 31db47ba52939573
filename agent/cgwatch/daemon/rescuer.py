"""Drives `rescue/`: one thread reads the containers that are at risk, and a few more write to the API server."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec

from cgwatch.daemon.journal import where
from cgwatch.daemon.notes import pod_target
from cgwatch.daemon.publisher import Publisher
from cgwatch.kernel.limit_files import read_free_bytes, read_limit, read_use
from cgwatch.kube.client import Api, ApiError
from cgwatch.kube.events import EventNote
from cgwatch.kube.pod_json import decode_pod
from cgwatch.model.errors import OnError
from cgwatch.model.field import resource_of
from cgwatch.model.frame import Frame
from cgwatch.model.pod import Pod
from cgwatch.model.sample import Sample
from cgwatch.model.settings.rescue import RescueSettings
from cgwatch.output.log import Logger
from cgwatch.output.metrics import Metrics
from cgwatch.recommend.render import pod_patch
from cgwatch.rescue.change import Written
from cgwatch.rescue.news import RescueNews, RescueOutcome
from cgwatch.rescue.rescues import Rescue, Rescues
from cgwatch.rescue.watch import SLOW_S, LimitReading, WatchedLimit
from cgwatch.resize.steps import Annotate, Failure, ListPods, Patch
from cgwatch.sources.sampler import Sampler
from cgwatch.sources.session import Session
from cgwatch.sources.worker import Worker

_WRITERS = 4
_TIMEOUT_S = 3.0
_LONGEST_SLEEP_S = 3600.0
_PATCH = "application/strategic-merge-patch+json"
_REASONS: dict[RescueOutcome, str] = {
    "raised": "Rescued",
    "put-back": "RescueEnded",
    "dry-run": "RescueDryRun",
    "refused": "RescueRefused",
    "not-landed": "RescueNotLanded",
    "bad-ceiling": "RescueCeilingInvalid",
}


def teller(log: Logger, metrics: Metrics, publisher: Publisher) -> Callable[[RescueNews], None]:
    """Return the function that tells a piece of news in the log, in a counter and as an Event."""

    def tell(news: RescueNews) -> None:
        resource, is_good = resource_of(news.field), news.outcome == "put-back"
        times_s = {name: round(span_s, 3) for name, span_s in news.times_s.items()}
        facts = {"outcome": news.outcome, "resource": resource, **where(news.subject), **times_s}
        (log.info if is_good else log.warning)("rescue", **facts, message=news.message)
        metrics.count_rescue(resource, news.outcome)
        target, reason, identity = pod_target(news.subject), _REASONS[news.outcome], f"{resource} {news.identity}"
        publisher.add(
            EventNote(target, "Normal" if is_good else "Warning", reason, news.message, identity, news.maybe_told)
        )

    return tell


class Rescuer:
    """The session's lock guards the node's view and the rescues. No request is made under it."""

    def __init__(
        self,
        session: Session,
        sampler: Sampler,
        api: Api,
        settings: RescueSettings,
        tell: Callable[[RescueNews], None],
        on_error: OnError,
    ) -> None:
        self._session, self._sampler, self._api, self._tell, self._on_error = session, sampler, api, tell, on_error
        self._rescues = Rescues(session.node, settings, partial(read_free_bytes, sampler.layout))
        self._writers = [Worker[Rescue]("rescue", self._write, on_error) for _ in range(_WRITERS)]
        self._connector = Worker[int]("rescue", self._connect, on_error)
        self._wake = threading.Event()
        self._due_s = 0.0
        self._closed = False
        threading.Thread(target=self._run, name="rescuer", daemon=True).start()

    def observe(self, frame: Frame) -> None:
        """Take the loop's latest frame. A defect in here does not stop the agent."""
        try:
            with self._session.lock:
                self._session.want(*self._rescues.observe(frame))
                self._hand_on()
                if self._rescues.due_s < self._due_s:
                    self._wake.set()
        except Exception as error:
            self._on_error("rescue failed", error)

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        self._connector.close()
        for writer in self._writers:
            writer.close()

    def _hand_on(self) -> None:
        rescues = self._rescues
        while rescues.to_write:
            min(self._writers, key=lambda each: each.job_count).submit(rescues.to_write.pop(0))
        while rescues.news:
            self._tell(rescues.news.pop(0))

    def _run(self) -> None:
        while not self._closed:
            self._wake.clear()
            with self._session.lock:
                due = self._rescues.due(time.monotonic())
            for watch in due:
                try:
                    reading = self._read(watch)
                    with self._session.lock:
                        self._rescues.take(watch, reading)
                        self._hand_on()
                except Exception as error:  # the thread must outlive any one container
                    self._on_error("rescue failed", error)
                    watch.due_s = time.monotonic() + SLOW_S
            with self._session.lock:
                self._due_s = self._rescues.due_s
                if count := self._rescues.connections_to_open(time.monotonic()):
                    self._connector.submit(min(count, _WRITERS))
            self._wake.wait(min(self._due_s - time.monotonic(), _LONGEST_SLEEP_S))

    def _read(self, watch: WatchedLimit) -> LimitReading:
        layout, paths, resource = self._sampler.layout, self._sampler.followed, resource_of(watch.field)

        def limit_of(cgroup_id: int) -> float | None:
            return read_limit(layout, paths[cgroup_id], resource) if cgroup_id in paths else None

        def limits() -> tuple[float | None, float | None]:
            limit = limit_of(watch.cgroup_id)
            if limit and watch.inner_cgroup_id:
                limit = min(limit, limit_of(watch.inner_cgroup_id) or limit)
            return limit, limit_of(watch.pod_cgroup_id)

        path = paths.get(watch.inner_cgroup_id or watch.cgroup_id)
        sample = read_use(layout, path, resource) if path else Sample()
        return LimitReading(time.monotonic(), sample, limits)

    def _connect(self, counts: list[int]) -> None:
        with suppress(ApiError):  # a write makes its own connection then, and tells of its own failure
            self._api.connect(max(counts), _TIMEOUT_S)

    def _write(self, attempts: list[Rescue]) -> None:
        for attempt in attempts:
            steps = attempt.change.steps()
            try:
                step = next(steps)
                while True:
                    step = steps.send(self._carry_out(step, attempt.change.pod))
            except StopIteration as end:
                result = end.value
            except Exception as error:
                self._on_error("rescue failed", error)
                result = Written(attempt.change.pod, Failure("refused", "of a defect in cgwatch: see the agent's log"))
            answered_s = time.monotonic()  # the kubelet does not wait for our lock
            with self._session.lock:
                self._rescues.written(attempt, result, answered_s)
                self._hand_on()

    def _carry_out(self, step: Annotate | Patch | ListPods, pod: Pod) -> Pod | Failure:
        path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"
        request = partial(self._api.request, shape=msgspec.Raw, timeout_s=_TIMEOUT_S)
        try:
            if isinstance(step, ListPods):
                return decode_pod(request("GET", path))
            metadata = {"resourceVersion": step.pod.resource_version}
            if isinstance(step, Annotate):
                body: dict[str, object] = {"metadata": metadata | {"annotations": step.annotations}}
            else:
                path, body = f"{path}/resize", pod_patch(step.edits) | {"metadata": metadata}
            manager = {"fieldManager": "cgwatch-rescue"}
            return decode_pod(request("PATCH", path, body=body, params=manager, content_type=_PATCH))
        except ApiError as error:
            detail = str(error).replace(f" PATCH {path}", " it")
            if error.status == 409:
                return Failure("conflict", detail)
            is_refused = error.status is not None and error.status < 500 and error.status != 429
            return Failure("refused" if is_refused else "unavailable", detail)
