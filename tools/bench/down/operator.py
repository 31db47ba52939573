"""`kubectl cgwatch` in one namespace, as the cluster's administrator runs it."""

import json
import sys
from pathlib import Path

from tools.lab.host import wait_for

from .score import cause_of, name_of


class Operator:
    def __init__(self, cluster, release, namespace):
        self.cluster, self.namespace, self.seen = cluster, namespace, []
        self._environment = {"CGWATCH_AGENT_NAMESPACE": release.namespace.name, "COLUMNS": "400"}

    def __call__(self, *words):
        command = (Path(sys.executable).with_name("kubectl-cgwatch"), *words, "-n", self.namespace.name)
        return self.cluster.run(*command, env=self._environment, check=False)

    def findings(self):
        result = self("check", "-o", "json")
        document = json.loads(result.stdout)
        assert "nodes" in document, result.stderr
        found = [*(each for node in document["nodes"] for each in node["findings"]), *document["unplaced"]]
        return [each for each in found if name_of(each)]

    def finding(self, name, reason, cause, words="", severity=None):
        """Wait for it. One `check` serves as long as it has what is asked for."""

        def found():
            def is_it(each):
                kind = cause_of(each)
                is_named = (name_of(each), each["reason"]) == (name, reason) and kind.startswith(cause)
                return is_named and words in each["message"] and severity in (None, each["severity"])

            if not any(map(is_it, self.seen)):
                self.seen = self.findings()
            own = [each for each in self.seen if name_of(each) == name]
            assert any(map(is_it, own)), own
            return next(filter(is_it, own))

        return wait_for(found, f"{reason} of {name}", 300, pause_s=5)
