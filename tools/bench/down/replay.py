"""Judges a kept run again: the engine replays the recording, and the plugin asks a kubectl that reads the file."""

import json
from itertools import takewhile
from unittest import mock

import msgspec

from cgwatch.api.common import finding_entry
from cgwatch.app.down import off_the_nodes, with_testimony
from cgwatch.app.fleet import AgentAccess, Fleet
from cgwatch.config.load import Config
from cgwatch.engine.step import Engine
from cgwatch.history.recording import read_frames
from cgwatch.kube.selection import PodQuery
from cgwatch.topics.catalog import CHECKS
from tools.support.kubectl import kubectl_of


def replayed(path):
    """Return the kept run with the findings that today's rules give at the time of its `check`."""
    kept = json.loads(path.read_text())
    config = Config(None, {}, {})
    engine = Engine(config.settings, CHECKS)
    with path.with_suffix(".cgw").open("rb") as file:
        for frame in takewhile(lambda each: each.wall_s <= kept["wall_s"], read_frames(file, file.name)):
            findings = engine.step(frame)[0].findings
    own = [finding_entry(each) for each in findings if each.subject.namespace == kept["namespace"]]
    fleet = Fleet(config, PodQuery(namespace=kept["namespace"]), AgentAccess())
    fleet.selects_down_pods = True
    with kubectl_of(kept), mock.patch("time.time", return_value=kept["wall_s"]):
        found = [*with_testimony(fleet, own), *map(finding_entry, off_the_nodes(fleet))]
    return kept | {"findings": msgspec.to_builtins(found)}
