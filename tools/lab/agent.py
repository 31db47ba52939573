"""One release of the chart, in a namespace of its own."""

import json
import re

import yaml

from . import image
from .chart import CHART
from .host import REPO, wait_for
from .kube import unique

AGENT_PODS = "--selector=app.kubernetes.io/component=agent"
# Emulated, the agent needs ten times the CPU, and beside busy pods it gets only what it requests.
EMULATED_RESOURCES = {"requests": {"cpu": "150m"}}
# For `inspection.hostPaths`: where kubeadm, and so the lab and kind, keep the configuration.
CONFIGURATION_PATHS = [
    {"path": "/var/lib/kubelet/config.yaml", "type": "File"},
    {"path": "/etc/containerd", "type": "Directory"},
]


class Agent:
    def __init__(self, cluster):
        self.cluster = cluster
        self.release = unique("cgwatch")
        self.namespace = cluster.create_namespace(self.release)
        self.history_directory = f"/var/lib/cgwatch/{self.namespace}.{self.release}"
        self.installed = False

    def upgrade(self, values=None, chart=CHART):
        """Install, or change the values, and wait until the agent is ready."""
        values = {"resources": EMULATED_RESOURCES} | (values or {})
        values["image"] = values.get("image") or image.load(self.cluster.node)
        self.installed = True
        self.helm("upgrade", "--install", self.release, chart, "--values=-", stdin=json.dumps(values))
        self.wait_ready()

    def wait_ready(self):
        def rolled_out():
            pods = self.namespace.get("pods", AGENT_PODS)
            statuses = [status for pod in pods for status in pod["status"].get("containerStatuses", [])]
            for status in statuses:
                if status["state"].get("waiting", {}).get("reason") == "CrashLoopBackOff":
                    raise RuntimeError(f"{status['name']} keeps exiting: {status['lastState']}")
            return self.namespace.kubectl("rollout", "status", f"daemonset/{self.release}", "--timeout=10s")

        wait_for(rolled_out, "the agent", timeout_s=600)

    def uninstall(self):
        if self.installed:
            self.installed = False
            self.helm("uninstall", self.release)

    def leftovers(self):
        """Whatever bears our name, in the namespace or beside it."""
        inside = "all,configmaps,secrets,serviceaccounts,leases,roles,rolebindings"
        beside = "clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings"
        names = [name for name in self.namespace.kubectl("get", inside, "--output=name").split() if "cgwatch" in name]
        return names + [
            name for name in self.cluster.kubectl("get", beside, "--output=name").split() if self.release in name
        ]

    def remove(self):
        try:
            self.uninstall()
            self.cluster.node.sh(f"rm -rf {self.history_directory}")
        finally:
            self.namespace.delete()

    def helm(self, *arguments, **options):
        return self.cluster.helm(*arguments, f"--namespace={self.namespace}", **options)

    def pod(self):
        pods = self.namespace.get("pods", AGENT_PODS)
        (pod,) = (pod for pod in pods if "deletionTimestamp" not in pod["metadata"])
        return pod

    @property
    def address(self):
        """Where Prometheus scrapes."""
        pod = self.pod()
        return f"{pod['status']['podIP']}:{_port(pod, 'metrics')}"

    def scrape_job(self):
        """The manual's Prometheus job, for this release's namespace."""
        job = yaml.safe_load(re.search(r"job_name:[^`]*", (REPO / "docs/install.md").read_text())[0])
        (discovery,) = job["kubernetes_sd_configs"]
        discovery |= {"kubeconfig_file": str(self.cluster.kubeconfig), "namespaces": {"names": [self.namespace.name]}}
        return job

    def metrics(self):
        return self.cluster.http_get(f"http://{self.address}/metrics")

    def api(self, path):
        pod = self.pod()
        forward = ("port-forward", f"--namespace={self.namespace}", pod["metadata"]["name"], f":{_port(pod, 'api')}")
        with self.cluster.spawn("kubectl", *forward) as tunnel:
            local = wait_for(lambda: re.search(r"127\.0\.0\.1:\d+", tunnel.log()), "a port-forward", pause_s=0.2)
            return json.loads(self.cluster.http_get(f"http://{local[0]}{path}"))

    def logs(self, container="agent"):
        return self.namespace.kubectl("logs", self.pod()["metadata"]["name"], f"--container={container}")


def _port(pod, name):
    return next(port["containerPort"] for port in pod["spec"]["containers"][0]["ports"] if port["name"] == name)
