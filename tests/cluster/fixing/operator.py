"""A person with the plugin, and no rights but those that the manual lists for `fix`."""

import json
import subprocess
import time

from cgwatch.kube.pod_json import convert_pod
from tests.support.laptop import install_programs
from tools.lab.host import wait_for

# A test cannot wait for the minute and a half in which a new container's stall is excused.
QUICK = ("--cpu-startup=0s", "--cpu-window=10s", "--request-timeout=2m")
_RIGHTS = {"get,list,patch": "pods,pods/resize,deployments", "list": "limitranges,resourcequotas"}


class Operator:
    def __init__(self, cluster, release, namespace, directory):
        self.cluster, self.namespace = cluster, namespace
        self.environment = cluster.environment(
            KUBECONFIG=str(cluster.token_kubeconfig(namespace.name, "default")),
            PATH=f"{install_programs(directory)}:{cluster.environment()['PATH']}",
            CGWATCH_AGENT_NAMESPACE=release.namespace.name,
        )
        account = f"--serviceaccount={namespace}:default"
        release.namespace.kubectl("create", "rolebinding", namespace.name, f"--role={release.release}-user", account)
        for number, (verbs, resources) in enumerate(_RIGHTS.items()):
            namespace.kubectl("create", "role", f"fix-{number}", f"--verb={verbs}", f"--resource={resources}")
            namespace.kubectl("create", "rolebinding", f"fix-{number}", f"--role=fix-{number}", account)
        self.program = directory / "kubectl-cgwatch"

    def start(self, *arguments, env=None):
        command = (self.program, *arguments, "-n", self.namespace.name, *QUICK)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with self.cluster.network():
            return subprocess.Popen(command, env=self.environment | (env or {}), text=True, process_group=0, **pipes)

    def __call__(self, *arguments, stdin=""):
        return finished(self.start(*arguments), stdin)

    def fix(self, *arguments):
        """The exit status, and the result for the one workload."""
        result = self("fix", *arguments, "--yes", "-o", "json")
        assert result.stdout, result.stderr
        print(json.loads(result.stdout)["workloads"][0]["message"])
        return result.returncode, json.loads(result.stdout)["workloads"][0]

    def manifests(self, app):
        found = self.namespace.get("pods", "-l", f"app={app}")
        return [each for each in found if "deletionTimestamp" not in each["metadata"]]

    def pods(self, app):
        return [convert_pod(each) for each in self.manifests(app)]

    def wait_ready(self, app, count):
        wait_for(lambda: len(self.namespace.ready_pods("-l", f"app={app}")) == count, f"the pods of {app}", pause_s=2)

    def read_each(self, app, file):
        """A file of each pod's container cgroup, straight from the node."""
        ids = (each.containers[0].id for each in self.pods(app))
        script = "; ".join(f"cat $(find /sys/fs/cgroup/kubepods* -name '*{each}*')/{file}" for each in ids)
        return self.cluster.node.sh(script).splitlines()


def finished(process, stdin=""):
    started_s = time.monotonic()
    with process:
        out, err = process.communicate(stdin, timeout=600)
    took = f"exit {process.returncode} after {time.monotonic() - started_s:.0f} s"
    print(f"\n$ {' '.join(map(str, process.args[1:-5]))}\n{err}{'' if out.startswith('{') else out}{took}", flush=True)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)
