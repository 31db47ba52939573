"""A Kubernetes API server, driven by kubectl and Helm as a user would."""

import json
import os
import secrets
from pathlib import Path

from .daemon import Daemon
from .host import run, wait_for
from .network import http_get, inside
from .tools import client


def unique(prefix):
    return f"{prefix}-{secrets.token_hex(3)}"


def _scope(namespace):
    return ("--namespace", namespace) if namespace else ()


class Kube:
    def __init__(self, kubeconfig, directory, netns=None):
        self.kubeconfig = Path(kubeconfig)
        self.directory = Path(directory)
        self.netns = netns

    def network(self):
        """A context in which this thread's new sockets and processes can reach the cluster."""
        return inside(self.netns)

    def environment(self, **extra):
        path = f"{Path(client('kubectl')).parent}:{os.environ['PATH']}"
        return os.environ | {"KUBECONFIG": str(self.kubeconfig), "PATH": path} | extra

    def run(self, *command, env=None, **options):
        """Run a command of this machine where it reaches the cluster, as its administrator."""
        with self.network():
            return run(*command, env=self.environment(**env or {}), **options)

    def spawn(self, *command, env=None):
        """Like `run`, in the background. Use the result as a context manager."""
        log_path = self.directory / f"{unique(Path(command[0]).name)}.log"
        return Daemon(command, log_path, self.netns, self.environment(**env or {}))

    def http_get(self, url):
        return http_get(url, self.netns)

    def kubectl(self, *arguments, **options):
        return self.run(client("kubectl"), *arguments, **options).stdout

    def helm(self, *arguments, **options):
        return self.run(client("helm"), *arguments, **options).stdout

    def apply(self, *objects, namespace=None):
        body = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.kubectl("apply", *_scope(namespace), "-f", "-", stdin=body)

    def get(self, *what, namespace=None):
        """The object, or the list's items."""
        found = json.loads(self.kubectl("get", *_scope(namespace), *what, "-o", "json"))
        return found.get("items", found)

    def create_namespace(self, name):
        # Without a controller manager nothing else makes the account that pods need.
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}
        self.kubectl("create", "namespace", name)
        self.kubectl("apply", "--server-side", *_scope(name), "-f", "-", stdin=json.dumps(account))
        return Namespace(self, name)

    def token(self, namespace, account, pod=None):
        """A service account's token. Bound to a pod, it names that pod's node."""
        binding = ("--bound-object-kind=Pod", f"--bound-object-name={pod}") if pod else ()
        return self.kubectl("create", "token", account, *_scope(namespace), "--duration=6h", *binding).strip()

    def token_kubeconfig(self, namespace, account, pod=None):
        config = json.loads(self.kubectl("config", "view", "--minify", "--flatten", "-o", "json"))
        config["users"][0]["user"] = {"token": self.token(namespace, account, pod)}
        path = self.directory / f"{unique(account)}.kubeconfig"
        path.write_text(json.dumps(config))
        return path


class Namespace:
    """The same verbs, held to one namespace."""

    def __init__(self, kube, name):
        self.kube = kube
        self.name = name

    def __str__(self):
        return self.name

    def kubectl(self, *arguments, **options):
        return self.kube.kubectl(*_scope(self.name), *arguments, **options)

    def apply(self, *objects):
        self.kube.apply(*objects, namespace=self.name)

    def get(self, *what):
        return self.kube.get(*what, namespace=self.name)

    def start(self, *pods):
        """Create pods and wait until all are ready."""
        self.apply(*pods)
        self.wait_ready(*(pod["metadata"]["name"] for pod in pods))

    def wait_ready(self, *names, timeout_s=600):
        def ready():
            assert not (waiting := set(names) - {p["metadata"]["name"] for p in self.ready_pods()}), waiting
            return True

        try:
            wait_for(ready, f"pods in {self.name}", timeout_s, pause_s=2)
        except TimeoutError as error:
            error.add_note(self.kubectl("get", "events"))
            raise

    def ready_pods(self, *selection):
        return [
            pod
            for pod in self.get("pods", *selection)
            if "deletionTimestamp" not in pod["metadata"] and condition(pod, "Ready") == "True"
        ]

    def resize(self, pod, container="app", *, requests=None, limits=None):
        """Ask for an in-place resize, without waiting for it."""
        resources = {"requests": requests or {}, "limits": limits or {}}
        patch = {"spec": {"containers": [{"name": container, "resources": resources}]}}
        self.kubectl("patch", "pod", pod, "--subresource=resize", "-p", json.dumps(patch))

    def wait_resized(self, name, timeout_s=300):
        """Wait until the kubelet says that every container has what its spec asks for."""

        def resized():
            pod = self.get("pod", name)
            reported = {s["name"]: s.get("resources") for s in pod["status"]["containerStatuses"]}
            for container in pod["spec"]["containers"]:
                assert reported[container["name"]] == container["resources"], reported
            return not (condition(pod, "PodResizePending") or condition(pod, "PodResizeInProgress"))

        wait_for(resized, f"the resize of {name}", timeout_s)

    def delete(self):
        # The namespace controller would leave the pods running for several seconds more.
        self.kubectl("delete", "deployments,pods", "--all", "--wait=false")
        self.kube.kubectl("delete", "namespace", self.name, "--wait=false")


def condition(resource, kind):
    """The status of a pod's or node's condition, or None."""
    conditions = resource.get("status", {}).get("conditions", [])
    return next((entry["status"] for entry in conditions if entry["type"] == kind), None)
