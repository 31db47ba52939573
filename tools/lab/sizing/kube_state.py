"""A stand-in for kube-state-metrics, which neither Debian nor conda-forge has, on a real API server."""

import json
import threading
from contextlib import contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cgwatch.model.quantity import parse_quantity
from tools.lab.network import http_get


def _owner(item):
    owner = next(iter(item["metadata"].get("ownerReferences", ())), None)
    if owner is None:
        return {"owner_kind": "", "owner_name": "", "owner_is_controller": ""}
    return {"owner_kind": owner["kind"], "owner_name": owner["name"], "owner_is_controller": "true"}


def _of_pod(pod):
    yield "kube_pod_owner", _owner(pod), 1
    yield "kube_pod_status_phase", {"phase": pod["status"]["phase"]}, 1
    for name, key in (("created", "creationTimestamp"), ("deletion_timestamp", "deletionTimestamp")):
        if key in pod["metadata"]:
            yield f"kube_pod_{name}", {}, datetime.fromisoformat(pod["metadata"][key]).timestamp()
    for container in pod["spec"]["containers"]:
        for section, amounts in container["resources"].items():
            for resource, amount in amounts.items():
                labels = {"container": container["name"], "resource": resource}
                yield f"kube_pod_container_resource_{section}", labels, float(parse_quantity(amount))
    for status in pod["status"].get("containerStatuses", ()):
        labels = {"container": status["name"]}
        yield "kube_pod_container_info", labels, 1
        yield "kube_pod_container_status_restarts_total", labels, status["restartCount"]
        for name, key in (("terminated", "state"), ("last_terminated", "lastState")):
            if ended := status[key].get("terminated"):
                yield f"kube_pod_container_status_{name}_reason", labels | {"reason": ended["reason"]}, 1


def _series(api_url, namespace):
    for pod in json.loads(http_get(f"{api_url}/api/v1/namespaces/{namespace}/pods"))["items"]:
        for name, labels, value in _of_pod(pod):
            yield name, {"pod": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]} | labels, value
    for each in json.loads(http_get(f"{api_url}/apis/apps/v1/namespaces/{namespace}/replicasets"))["items"]:
        yield "kube_replicaset_owner", {"replicaset": each["metadata"]["name"]} | _owner(each), 1


@contextmanager
def kube_state_metrics(cluster, api_url, namespace):
    """Yields the address to scrape. `api_url` is that of a `kubectl proxy`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            lines = []
            for name, labels, value in _series(api_url, namespace):
                terms = (f'{label}="{text}"' for label, text in ({"namespace": namespace} | labels).items())
                lines.append(f"{name}{{{','.join(terms)}}} {value}\n")
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write("".join(lines).encode())

        def log_message(self, *_):
            pass

    with cluster.network():
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()
