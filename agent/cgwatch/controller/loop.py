"""The controller's loop: take the news, plan, apply, and say what happened.

A standby runs it too, short of the plan, so that its clocks are as old as the leader's when it takes over.
"""

import math
import threading
import time
from collections import Counter
from collections.abc import Iterator

from cgwatch.config.load import Config
from cgwatch.controller import notices
from cgwatch.controller.announcer import Announcer
from cgwatch.controller.apply import TaintApplier
from cgwatch.controller.feeds import Feeds
from cgwatch.controller.fleet import Roster
from cgwatch.controller.guards import Guard
from cgwatch.controller.ledger import TaintLedger
from cgwatch.controller.metrics import ControllerMetrics
from cgwatch.controller.notices import OpenNotices, Problem
from cgwatch.controller.plan import NodeChange, TaintPlan, make_plan
from cgwatch.controller.rules import Now
from cgwatch.controller.store import ClusterStore, StoredLedger, namespace_of
from cgwatch.kube.client import Api, ApiError
from cgwatch.kube.lease import Election
from cgwatch.model.errors import UserError
from cgwatch.output.log import ErrorLog, Logger

_TICK_S = 0.5
_PLANNING_CPU_SHARE = 0.0125  # a plan that changed no node is kept until it has cost no more than this share of a CPU
_MAX_PLAN_AGE_S = 10.0
_LEDGER_REREAD_S = 2.0  # for the pause annotation's sake; a swap would notice any change by itself
_LEDGER_RETRY_S = 10.0
_BLIND_S = 60.0  # a longer gap between two looks means that we were frozen
_STUCK_S = 900.0  # more than a round takes when every request in it times out


class Controller:
    def __init__(self, api: Api, config: Config, log: Logger) -> None:
        settings = config.settings.controller
        self.stop = threading.Event()
        self.metrics = ControllerMetrics(settings.dry_run)
        self._config = config
        self._log = log
        self._store = ClusterStore(api, namespace_of(settings, api))
        self._election = Election(api, self._store.namespace, settings.lease_duration_s)
        self._feeds = Feeds(api, ErrorLog(log))
        self._fleet = Roster(settings, self._store.namespace)
        self._applier = TaintApplier(self._store, lambda: self._election.leads() and not self.stop.is_set())
        self._announcer = Announcer(api, self._store.namespace, log)
        self._open_notices, self._open_problems = OpenNotices(), OpenNotices()
        self._stored: StoredLedger | None = None
        self._ledger_error: UserError | None = None
        self._ledger_due_s = -math.inf
        self._plan_due_s = -math.inf
        self._ticked_s = time.monotonic()
        self._looked_s = -math.inf

    def is_alive(self) -> bool:
        return time.monotonic() - self._ticked_s < _STUCK_S and self._election.is_running()

    def is_ready(self) -> bool:
        return self._feeds.is_current and self._election.error is None

    def run(self) -> None:
        """Run rounds until `stop` is set."""
        settings = self._fleet.settings
        self._feeds.start()
        self._election.start()
        self._log.info(
            "started", identity=self._election.identity, namespace=self._store.namespace, dry_run=settings.dry_run
        )
        try:
            while not self.stop.is_set():
                if not self._tick():
                    time.sleep(_TICK_S)
        finally:
            self._election.resign()
            self._announcer.close()

    def _tick(self) -> bool:
        """Run one round, and say whether it changed a node, in which case more may be waiting."""
        now = Now(time.monotonic(), time.time())
        self._ticked_s = now.monotonic_s
        self._reload(now)
        self._look(now)
        leads = self._election.leads()
        if leads != self.metrics.leads:
            self._log.info("leading" if leads else "standing by")
            self._stored, self._ledger_error, self._open_notices = None, None, OpenNotices()
        plan: TaintPlan | None = None
        done: list[NodeChange] = []
        if leads and self._feeds.is_current and self._feeds.is_settled:
            plan = self.metrics.plan
            if plan is None or now.monotonic_s >= self._plan_due_s:
                plan, done = self._lead(now)
        problems = list(self._problems(plan))
        self._announcer.say(self._open_problems.new(notices.of_problems(problems)), as_events=leads)
        self.metrics.leads, self.metrics.dry_run, self.metrics.plan = leads, self._fleet.settings.dry_run, plan
        self.metrics.daemon_sets = [name for name, known in self._fleet.daemon_sets.items() if known]
        self.metrics.problems = Counter((problem,) for problem, _ in problems)
        return bool(done)

    def _reload(self, now: Now) -> None:
        self._config.reload()  # a refusal is told among the problems, and holds new taints back
        settings = self._config.settings.controller
        if settings != self._fleet.settings:
            self._fleet.configure(settings, now)
            self._plan_due_s = -math.inf
            self._log.info("configuration reloaded", dry_run=settings.dry_run, paused=settings.paused)

    def _look(self, now: Now) -> None:
        required = {rule.name for rule in self._fleet.rules if rule.kind == "daemon-set"}
        self._fleet.observe(self._feeds.take(required), now)
        if not self._feeds.is_current:
            self._looked_s = -math.inf
            return
        if now.monotonic_s - self._looked_s > _BLIND_S:
            self._fleet.restart_clocks(now)
        self._looked_s = now.monotonic_s

    def _lead(self, now: Now) -> tuple[TaintPlan, list[NodeChange]]:
        self._read_ledger(now)
        started_cpu_s = time.thread_time()
        plan = make_plan(self._fleet, self._stored.ledger if self._stored else TaintLedger(), now, self._hold())
        standing = notices.of_gaps(plan) | notices.of_held(plan)
        # With thousands of nodes held back, each plan is dear and says the same.
        rest_s = min((time.thread_time() - started_cpu_s) / _PLANNING_CPU_SHARE, _MAX_PLAN_AGE_S)
        self._plan_due_s = now.monotonic_s + rest_s if standing else -math.inf
        if self._fleet.settings.dry_run:
            self._announcer.say(self._open_notices.new(standing | notices.of_dry_run(plan)))
            return plan, []
        outcome = self._applier.apply(plan, self._fleet, self._stored, now)
        self._stored = outcome.stored
        if outcome.done or outcome.stored is None:
            self._plan_due_s = -math.inf
        if outcome.ledger_error:
            self._ledger_error, self._ledger_due_s = outcome.ledger_error, now.monotonic_s + _LEDGER_RETRY_S
        for change in outcome.done:
            self.metrics.count(change)
        self._announcer.say(notice for change in outcome.done for notice in notices.of_change(change))
        self._announcer.say(self._open_notices.new(standing))
        return plan, outcome.done

    def _read_ledger(self, now: Now) -> None:
        if now.monotonic_s < self._ledger_due_s and (self._stored or self._ledger_error):
            return
        self._ledger_due_s = now.monotonic_s + _LEDGER_REREAD_S
        try:
            self._stored, self._ledger_error = self._store.read_ledger() or self._store.create_ledger(), None
        except UserError as error:
            self._stored, self._ledger_error = None, error

    def _hold(self) -> Guard | None:
        if self._stored is None:
            return "no-reservations"
        if self._stored.paused:
            return "paused"
        # The edit that was refused may have been meant to stop us.
        return "bad-config" if self._config.error else None

    def _problems(self, plan: TaintPlan | None) -> Iterator[tuple[Problem, str]]:
        errors: list[ApiError | None] = [self._election.error, *self._feeds.errors]
        for message in dict.fromkeys(str(error) for error in errors if error):
            yield "api", message
        if self._config.error:
            yield "bad-config", f"No taint is added until the configuration is mended: {self._config.error}"
        if plan is None:
            return
        if self._ledger_error:
            yield "no-reservations", f"No taint is added: {self._ledger_error}"
        if self._applier.refusals:
            yield "write-refused", str(self._applier.refusals[min(self._applier.refusals)])
        yield from notices.setup_problems(self._fleet, self._feeds.absent, plan)
