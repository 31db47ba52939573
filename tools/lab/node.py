"""A shell on the cluster's node."""

import shlex
from contextlib import contextmanager

from . import tree
from .host import wait_for
from .kube import unique
from .matrix import MACHINE


class Node:
    """`shell` is a command that runs its last argument as a script on the node, as root."""

    def __init__(self, kube, name, shell):
        self.kube = kube
        self.name = name
        self.shell = shell

    @property
    def address(self):
        addresses = self.kube.get("node", self.name)["status"]["addresses"]
        return next(each["address"] for each in addresses if each["type"] == "InternalIP")

    def run(self, script, **options):
        return self.kube.run(*self.shell, script, **options)

    def sh(self, script, **options):
        return self.run(script, **options).stdout

    def read(self, path):
        return self.sh(f"cat {shlex.quote(str(path))}").strip()

    def write(self, path, text):
        self.sh(f"cat >{shlex.quote(str(path))}", stdin=text)

    def cgroup(self, pod, container=None):
        """The directory of a pod's cgroup, or of one of its containers'. `pod` is the object. On v1, for CPU."""
        if container is None:
            pattern = f"*pod{pod['metadata']['uid'].replace('-', '?')}"
            test = f"\\( -name '{pattern}' -o -name '{pattern}.slice' \\)"
        else:
            status = pod["status"]
            statuses = status["containerStatuses"] + status.get("initContainerStatuses", [])
            (runtime_id,) = (s["containerID"] for s in statuses if s["name"] == container)
            test = f"-name '*{runtime_id.partition('://')[2]}*'"
        top = "/sys/fs/cgroup" if MACHINE.cgroup_version == 2 else "/sys/fs/cgroup/cpu,cpuacct"
        found = self.sh(f"find {top} -type d {test} -print -quit", check=False).strip()
        assert found, f"no cgroup for {pod['metadata']['name']} {container or ''}"
        return found

    def cgwatch_command(self, *arguments, user="root", api=False):
        """A shell command for the working tree's cgwatch. `api` gives it this node's pods."""
        command = [tree.install(self), *map(str, arguments)]
        if api:
            command += ["--kubeconfig", "/etc/kubernetes/admin.conf", "--node-name", self.name]
        if user != "root":
            command = ["setpriv", f"--reuid={user}", "--regid=nogroup", "--clear-groups", *command]
        return shlex.join(command)

    def cgwatch(self, *arguments, **how):
        """Run cgwatch on the node itself. Its exit status is for the caller to judge."""
        return self.run(self.cgwatch_command(*arguments, **how), check=False)

    @contextmanager
    def spawn(self, script):
        """Run a script in the background until the context ends."""
        log_path = f"/tmp/{unique('job')}.log"
        pid = self.sh(f"setsid sh -c {shlex.quote(script)} >{log_path} 2>&1 </dev/null & echo $!")
        job = Job(self, int(pid), log_path)
        try:
            yield job
        finally:
            job.stop()


class Job:
    def __init__(self, node, pid, log_path):
        self.node = node
        self.pid = pid
        self.log_path = log_path

    def log(self):
        return self.node.read(self.log_path)

    def signal(self, name):
        """Signal the job's process group, and say whether anything was left of it."""
        return self.node.run(f"kill -s {name} -- -{self.pid}", check=False).returncode == 0

    def stop(self):
        self.signal("TERM")
        self.signal("CONT")
        try:
            wait_for(lambda: not self.signal("0"), "a job to end", timeout_s=60)
        except TimeoutError:
            self.signal("KILL")
