"""A control plane with made-up nodes, and real controllers that hold the chart's roles."""

import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from prometheus_client.parser import text_string_to_metric_families

from cgwatch.kube.client import Api
from cgwatch.kube.watch import Watch
from tools.lab.chart import render
from tools.lab.host import wait_for
from tools.lab.kube import unique
from tools.support import fleet
from tools.support.ports import free_port

NODES = "/api/v1/nodes"
QUICK = {"dry-run": False, "taint-after": "0s", "release-after": "0s", "max-per-hour": 9999, "lease-duration": "5s"}
_RIGHTS = ("ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")
_POLICY = ("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding")


def eventually(probe, what="a condition", timeout_s=300):
    return wait_for(probe, what, timeout_s, pause_s=0.25)


def grant(kube, namespace, policy=False):
    """Apply the chart's accounts and roles, as a release named like its namespace. Returns the objects."""
    objects = render({"isolation": {"enabled": True}}, release=namespace, namespace=namespace, hooks=True)
    wanted = [each for each in objects if each["kind"] in _RIGHTS or (policy and each["kind"] in _POLICY)]
    kube.apply(*wanted)
    return wanted


class PatientApi(Api):
    """On a loaded machine the test's own requests may take longer than the product would wait."""

    def request(self, *arguments, **options):
        return super().request(*arguments, **options | {"timeout_s": 300})


class Controller:
    """A running `cgwatch controller`."""

    def __init__(self, kube, kubeconfig, namespace, settings):
        self._kube = kube
        self.url = f"http://127.0.0.1:{free_port()}"
        self.config = kube.directory / f"{unique('controller')}.json"
        self.configure(settings)
        self.daemon = kube.spawn(
            *(sys.executable, "-m", "cgwatch", "controller", f"--config={self.config}", f"--namespace={namespace}"),
            *(f"--kubeconfig={kubeconfig}", f"--listen={self.url.removeprefix('http://')}"),
        )

    def configure(self, settings):
        draft = self.config.with_suffix(".new")
        draft.write_text(json.dumps({"controller": QUICK | settings}))
        draft.replace(self.config)

    def metric(self, name, **labels):
        """The sum of the matching series; None if there is none."""
        families = text_string_to_metric_families(self._kube.http_get(f"{self.url}/metrics"))
        values = [
            sample.value
            for family in families
            for sample in family.samples
            if sample.name.removeprefix("cgwatch_controller_") == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def wait(self, name, value, **labels):
        def reached():
            assert (seen := self.metric(name, **labels)) == value, f"{seen}\n{self.daemon.log()[-2000:]}"
            return True

        eventually(reached, f"{name}{labels} to be {value}")


class Witness:
    """Sees every version of every node, and so the most that were ever tainted at once."""

    def __init__(self, api):
        self.taints = {}
        self.tainted = {}  # name: when we saw it
        self.most = 0
        self.version = 0
        self._lists = 0
        self._api = api
        self.watch = Watch(api, NODES, {}, lambda raw: json.loads(bytes(raw)), self)
        self.watch.list()
        self.watch.start()

    def catch_up(self):
        mark = {"metadata": {"annotations": {"test/mark": unique("mark")}}}
        node = self._api.patch(f"{NODES}/{max(self.taints)}", mark, dict, "merge")
        eventually(lambda: self.version >= int(node["metadata"]["resourceVersion"]), "the witness")
        assert self._lists == 1, "the watch broke, so versions may have gone unseen"
        return self

    def listed(self, items):
        self._lists += 1
        for node in items:
            self.changed(node)

    def changed(self, node):
        name = node["metadata"]["name"]
        taints = {f"{taint['key']}:{taint['effect']}" for taint in node["spec"].get("taints", [])}
        self.taints[name] = taints
        if taints & {fleet.UNHEALTHY, fleet.MISSING}:
            self.tainted.setdefault(name, time.monotonic())
        else:
            self.tainted.pop(name, None)
        self.most = max(self.most, len(self.tainted))
        self.version = int(node["metadata"]["resourceVersion"])

    def deleted(self, node):
        self.taints.pop(node["metadata"]["name"])
        self.tainted.pop(node["metadata"]["name"], None)

    def heard(self):
        pass

    def failed(self, error):
        pass


class Stage(ExitStack):
    """Leaving it stops what was started on it."""

    def __init__(self, kube, namespace, kubeconfig):
        super().__init__()
        self.kube = kube
        self.namespace = namespace
        self.kubeconfig = kubeconfig
        self.api = PatientApi(str(kube.kubeconfig))
        self.ledger_path = f"/api/v1/namespaces/{namespace}/configmaps/cgwatch-reservations"

    def controller(self, settings=None, kubeconfig=None):
        controller = Controller(self.kube, kubeconfig or self.kubeconfig, self.namespace, settings or {})
        self.enter_context(controller.daemon)
        return controller

    def witness(self):
        witness = Witness(self.api)
        self.callback(witness.watch.stop)
        return witness

    def cgwatch(self, *arguments, **options):
        return self.kube.run(sys.executable, "-m", "cgwatch", *arguments, **options)

    def create(self, path, objects):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda each: self.api.request("POST", path, dict, each) and None, objects))

    def add_nodes(self, names, **options):
        self.create(NODES, [fleet.node(name, time.time(), **options) for name in names])

    def report(self, name, **options):
        """As its agent would."""
        status = fleet.node(name, time.time(), **options)["status"]
        self.api.patch(f"{NODES}/{name}/status", {"status": status}, dict, "strategic")

    def taints(self, name):
        taints = self.api.get(f"{NODES}/{name}", dict)["spec"].get("taints", [])
        return [f"{taint['key']}:{taint['effect']}" for taint in taints]

    def reserved(self):
        return json.loads(self.api.get(self.ledger_path, dict)["data"]["reservations.json"])["nodes"]

    def events(self, reason):
        found = self.api.get("/api/v1/events", dict, {"fieldSelector": f"reason={reason}"})["items"]
        return {event["involvedObject"]["name"]: event["message"] for event in found}

    def pause(self, paused):
        self.api.patch(self.ledger_path, {"metadata": {"annotations": {"cgwatch/paused": paused}}}, dict, "merge")

    def in_background(self, work):
        """Calls `work` again and again. Returns a function that stops that, and raises what it raised."""
        stopped, pool = threading.Event(), ThreadPoolExecutor(1)

        def repeat():
            while not stopped.wait(0.02):
                work()

        future = pool.submit(repeat)
        self.callback(pool.shutdown)
        self.callback(stopped.set)
        return lambda: stopped.set() or future.result()
