"""Three controllers that all believe they lead, against a store that reorders, delays and loses what they send."""

import copy
import itertools
import random

import msgspec
import pytest

from cgwatch.controller.apply import TaintApplier
from cgwatch.controller.fleet import News, Roster
from cgwatch.controller.plan import make_plan
from cgwatch.controller.rules import Now
from cgwatch.controller.store import ClusterStore
from cgwatch.kube.client import ApiError
from cgwatch.kube.node_json import decode_node
from tests.unit.controller.world import EPOCH_S, settings_of
from tools.support.fleet import MISMATCH, node

NAMES = ["a", "b", "c"]
CAP = 1


class Server:
    """Keeps versions as the API server does: a write that changes nothing gets no new one."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.versions = map(str, itertools.count(1))
        self.nodes = {}
        self.ledger = {"metadata": {"resourceVersion": "0"}, "data": {}}
        self.in_flight = []
        self.idle = [Leader(self) for _ in range(3)]
        self.taints_landed = 0

    def step(self):
        """One thing that can happen, also in the middle of a controller's round."""
        name, choice = self.random.choice(NAMES), self.random.random()
        if choice < 0.2:
            self._report(name, self.random.random() < 0.6)
        elif choice < 0.22:
            self.nodes.pop(name, None)
        elif choice < 0.35 and self.in_flight:
            self._land(self.in_flight.pop(self.random.randrange(len(self.in_flight))))
        elif self.idle:
            leader = self.idle.pop(self.random.randrange(len(self.idle)))
            leader.round()
            self.idle.append(leader)

    def get(self, path, shape):
        found = self.ledger if "configmaps" in path else self.nodes.get(path.rpartition("/")[2])
        return self._answer(copy.deepcopy(found) or ApiError("gone", 404), shape)

    def request(self, method, path, shape, body):
        return self._write(lambda: self._swap(body), shape)

    def patch(self, path, body, shape, kind):
        return self._write(lambda: self._patch(path.rpartition("/")[2], msgspec.to_builtins(body)), shape)

    def _write(self, action, shape):
        self._meanwhile()
        if self.random.random() < 0.3:
            self.in_flight.append(action)
            raise ApiError("timed out")
        return self._answer(self._land(action), shape)

    def _answer(self, result, shape):
        self._meanwhile()
        if isinstance(result, ApiError):
            raise result
        return msgspec.json.decode(msgspec.json.encode(result), type=shape)

    def _meanwhile(self):
        while self.random.random() < 0.3:
            self.step()

    def _land(self, action):
        result = copy.deepcopy(action())
        tainted = {name for name, each in self.nodes.items() if each["spec"]["taints"]}
        reserved = msgspec.json.decode(self.ledger["data"].get("reservations.json", "{}")).get("nodes", {})
        assert tainted <= reserved.keys()
        assert len(tainted) <= CAP
        return result

    def _swap(self, body):
        if body["metadata"]["resourceVersion"] != self.ledger["metadata"]["resourceVersion"]:
            return ApiError("conflict", 409)
        if body["data"] != self.ledger["data"]:
            self.ledger = {"metadata": {"resourceVersion": next(self.versions)}, "data": body["data"]}
        return self.ledger

    def _patch(self, name, patch):
        if name not in self.nodes:
            return ApiError("gone", 404)
        old, new = self.nodes[name], copy.deepcopy(self.nodes[name])
        if patch["metadata"]["resourceVersion"] != old["metadata"]["resourceVersion"]:
            return ApiError("conflict", 409)
        new["metadata"]["annotations"] = {
            key: value for key, value in patch["metadata"]["annotations"].items() if value
        }
        if "spec" in patch:
            new["spec"]["taints"] = list(patch["spec"]["taints"] or ())
            self.taints_landed += len(new["spec"]["taints"])
        if new != old:
            new["metadata"]["resourceVersion"] = next(self.versions)
            self.nodes[name] = new
        return new

    def _report(self, name, is_broken):
        version = next(self.versions)
        new = node(name, EPOCH_S, broken=[MISMATCH] * is_broken, uid=version, resourceVersion=version, annotations={})
        if old := self.nodes.get(name):
            new["spec"], new["metadata"] = old["spec"], old["metadata"] | {"resourceVersion": version}
        self.nodes[name] = new


class Leader:
    """Its view of the nodes and of the ledger may be of any age, and its settings differ from round to round."""

    def __init__(self, server):
        self.server = server
        self.store = ClusterStore(server, "system")
        self.fleet = Roster(SETTINGS[0], "system")
        self.stored = None

    def round(self):
        chance, now = self.server.random.random, Now(0.0, EPOCH_S)
        self.fleet.configure(self.server.random.choice(SETTINGS), now)
        seen = {name: self.server.nodes.get(name) for name in NAMES if chance() < 0.7}
        self.fleet.observe(News({name: each and decode_node(each) for name, each in seen.items()}), now)
        if self.stored is None or chance() < 0.7:
            self.stored = self.store.read_ledger()
        plan = make_plan(self.fleet, self.stored.ledger, now)
        self.stored = TaintApplier(self.store, lambda: True).apply(plan, self.fleet, self.stored, now).stored


SETTINGS = [
    settings_of(taint_after=0, release_after=0, max_tainted=CAP, max_per_hour=9999, taint_last_node=True, paused=paused)
    for paused in (False, False, True)
]


@pytest.mark.parametrize("seed", range(8))
def test_no_node_is_ever_tainted_without_its_reservation(seed):
    server = Server(seed)
    for _ in range(700):
        server.step()
    assert server.taints_landed > 5
