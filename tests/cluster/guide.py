"""Follows a page of docs/guides word for word on the real node. The `guide` fixture makes one."""

import re

from tests.support.guide_text import GUIDES, POD_SUFFIX, missing_line, steps_in
from tools.lab.host import wait_for


class Guide:
    """Runs the commands in the clone, with the installed package on the PATH.

    `shop` stands for the test's namespace, `cgwatch` as a namespace or release for the agent's, a pod's name for a
    pod of the same workload, and each key of `names` for its value.
    """

    def __init__(self, name, cluster, installed, release, namespace):
        self.cluster, self.namespace, self._release = cluster, namespace, release
        self.steps = steps_in(GUIDES / f"{name}.md")
        self.clone, programs = installed
        self.names = {"shop": namespace.name}
        self._environment = {
            "PATH": f"{programs}:{cluster.environment()['PATH']}",
            "PYTHONPATH": "",
            "COLUMNS": "120",
            "CGWATCH_AGENT_NAMESPACE": release.namespace.name,
        }

    def follow(self, count=None, patience_s=0, stdin=""):
        """The next `count` commands, or all that are left. Returns the last one's result.

        With `patience_s`, each is repeated until it prints what the guide shows, as a reader who waits would do.
        """
        result = None
        for _ in range(len(self.steps) if count is None else count):
            step = self.steps.pop(0)

            def attempt(step=step):
                result = self.cluster.run(
                    *("sh", "-c", self._real(step.command)),
                    env=self._environment,
                    cwd=self.clone,
                    stdin=stdin,
                    check=False,
                    timeout=900,
                )
                output = self._as_in_guide(result.stderr + result.stdout + result.stderr)
                print(f"$ {step.command}\n{result.stderr}{result.stdout}")
                allowed = (0, 1) if "cgwatch " in step.command.split("|")[-1][:17] else (0,)
                assert result.returncode in allowed or (result.returncode == 2 and step.shown), output
                assert (line := missing_line(step.shown, output)) is None, f"{step.command} did not print: {line}"
                return result

            result = wait_for(attempt, step.command, patience_s, 5) if patience_s else attempt()
        return result

    def _real(self, command):
        command = re.sub(r"(-n |--namespace[ =]|upgrade )cgwatch\b", rf"\g<1>{self._release.release}", command)
        for name, real in self.names.items():
            command = re.sub(rf"\b{re.escape(name)}\b", real, command)
        return re.sub(rf"\b([a-z][a-z-]*?){POD_SUFFIX}", self._pod_like, command)

    def _pod_like(self, match):
        pods = [each["metadata"] for each in self.namespace.get("pods")]
        names = [each["name"] for each in pods if re.fullmatch(match[1] + POD_SUFFIX, each["name"])]
        return names[0] if names and match[0] not in self.names.values() else match[0]

    def _as_in_guide(self, output):
        for name, real in (*self.names.items(), ("cgwatch", self._release.release)):
            output = output.replace(real, name)
        return output
