"""`kubectl cgwatch` on a cluster of one node, whose agent is a recording and whose objects a test gives."""

import json
from unittest import mock

from cgwatch.app.fleet import Fleet
from cgwatch.app.reader import NodeReader
from cgwatch.cli.main import PLUGIN
from cgwatch.kube.kubectl import ForbiddenError, Kubectl
from cgwatch.sources.fanout import Answers


def run_plugin(words, recording, **objects):
    """Return the status. `objects` holds the items by kind, as in `pods=[...]`; None forbids listing that kind."""

    def kubectl(_self, verb, kind, *flags, **_options):
        assert verb == "get", "only a dry run is possible here"
        if "--ignore-not-found" in flags:  # no single object is there
            return ""
        if (items := objects.get(kind, [])) is None:
            raise ForbiddenError(f"{kind} is forbidden")
        names = [flag.rpartition("=")[2] for flag in flags if flag.startswith("--field-selector=metadata.name=")]
        return json.dumps({"items": [each for each in items if names in ([], [each["metadata"]["name"]])]})

    def ask_one(fleet, _node, question):
        return question(NodeReader(fleet.reader.config, recording=str(recording)))

    def ask(fleet, question, _nodes=None):
        return Answers({"node-a": ask_one(fleet, "node-a", question)}, [])

    with (
        mock.patch.object(Kubectl, "run", kubectl),
        mock.patch.multiple(Fleet, ask=ask, ask_one=ask_one, agents=lambda *_: []),
    ):
        return PLUGIN.run([*words, "-n", "default"])
