"""`kubectl cgwatch` on agents whose reports are given, in place of a cluster."""

from unittest import mock

from cgwatch.app.fleet import Fleet
from cgwatch.app.reader import NodeReader
from cgwatch.cli.main import PLUGIN
from cgwatch.sources.fanout import Answers


def run_plugin(words, documents, silences=(), **more):
    """Run a command and return its status. `documents` is by node; `more` replaces attributes of the fleet."""

    def ask(fleet, question, nodes=None):
        readers = {name: NodeReader(fleet.reader.config, agent=name, _report=each) for name, each in documents.items()}
        return Answers({name: question(reader) for name, reader in readers.items()}, list(silences))

    with mock.patch.multiple(Fleet, ask=ask, agents=lambda *_: [], **more):
        return PLUGIN.run(words)
