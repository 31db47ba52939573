"""A fleet on a made-up clock, whose plans are carried out at once and without conflict."""

import itertools

import msgspec
from msgspec.structs import replace

from cgwatch.controller.fleet import News, Roster
from cgwatch.controller.ledger import TaintLedger
from cgwatch.controller.plan import make_plan, next_ledger
from cgwatch.controller.rules import Now
from cgwatch.kube.daemon_set_json import decode_daemon_pod, decode_daemon_set
from cgwatch.kube.node_json import decode_node
from cgwatch.model.settings.base import Duration
from cgwatch.model.settings.controller import ControllerSettings
from cgwatch.model.text import format_time
from tools.support import fleet as json

EPOCH_S = 1_800_000_000


def settings_of(**keys):
    keys = {"dry-run": False} | {key.replace("_", "-"): value for key, value in keys.items()}
    return msgspec.convert(keys, ControllerSettings, dec_hook=lambda _, value: Duration.parse(value))


class World:
    def __init__(self, healthy=0, **settings):
        self.now = Now(0.0, EPOCH_S)
        self.fleet = Roster(settings_of(**settings), "system")
        self.ledger = TaintLedger()
        self._versions = itertools.count(1)
        for index in range(healthy):
            self.put(f"healthy-{index}")

    def configure(self, **settings):
        self.fleet.configure(settings_of(**settings), self.now)

    def put(self, name, *, age_s=86400, **options):
        """Create a node, or change it and keep its taints."""
        metadata = {"uid": name, "creationTimestamp": format_time(self.now.wall_s - age_s)}
        node = decode_node(json.node(name, self.now.wall_s, **metadata | options))
        if (known := self.fleet.members.get(name)) and known.node.uid == node.uid:
            taints = node.taints if "taints" in options else known.node.taints
            node = replace(node, taints=taints, created_wall_s=known.node.created_wall_s)
        self._write(node)

    def delete(self, name):
        self.fleet.observe(News(nodes={name: None}), self.now)

    def put_daemon_set(self, name, **options):
        daemon_set = decode_daemon_set(json.daemon_set(name, **options))
        self.fleet.observe(News(daemon_sets={f"system/{name}": daemon_set}), self.now)

    def put_pod(self, owner, node, **options):
        pod = decode_daemon_pod(json.daemon_pod(owner, node, **options))
        self.fleet.observe(News(pods={f"system/{owner}": {(node, pod.name): pod}}), self.now)

    def plan(self, hold=None):
        return make_plan(self.fleet, self.ledger, self.now, hold)

    def run(self, after_s=0, hold=None):
        """Let time pass, then make one round."""
        self.now = Now(self.now.monotonic_s + after_s, self.now.wall_s + after_s)
        plan = self.plan(hold)
        freed = [*plan.vanished, *(change.node.name for change in plan.changes if change.free)]
        self.ledger = next_ledger(self.ledger, plan, [each for each in plan.changes if each.reserve], freed, self.now)
        for change in plan.changes:
            taints = change.taints_after(self.now.wall_s)
            self._write(replace(change.node, taints=taints, waiting_for=change.waiting_for))
        return plan

    def taints(self, name):
        return [str(taint) for taint in self.fleet.members[name].node.taints]

    def tainted(self):
        nodes = (member.node for member in self.fleet.members.values())
        return sorted(node.name for node in nodes if {json.UNHEALTHY, json.MISSING} & set(map(str, node.taints)))

    def _write(self, node):
        self.fleet.observe(News(nodes={node.name: replace(node, version=str(next(self._versions)))}), self.now)
