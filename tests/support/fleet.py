"""`kubectl cgwatch` on agents whose reports are given, in place of a cluster."""

from unittest import mock

from cgwatch.app.fleet import Fleet
from cgwatch.cli.main import PLUGIN
from cgwatch.sources.fanout import Answers


def run_plugin(words, documents, silences=(), **more):
    """Run a command and return its status. `documents` is by node; `more` replaces attributes of the fleet."""

    def ask(_fleet, question, nodes=None):
        readers = {name: mock.Mock(**{"agent_report.return_value": each}) for name, each in documents.items()}
        return Answers({name: question(reader) for name, reader in readers.items()}, list(silences))

    with mock.patch.multiple(Fleet, ask=ask, agents=lambda *_: [], **more):
        return PLUGIN.run(words)
