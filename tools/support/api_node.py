"""A Node and its pods on a real API server that has no kubelet: we write the status that a kubelet would."""

import copy

import msgspec

from cgwatch.kube.client import Api

NAME = "node-a"
PODS = "/api/v1/namespaces/default/pods"


class ApiNode:
    def __init__(self, kubeconfig, name=NAME):
        self.api, self.name = Api(str(kubeconfig)), name
        self.api.request("POST", "/api/v1/nodes", msgspec.Raw, {"metadata": {"name": name}})
        accounts = "/api/v1/namespaces/default/serviceaccounts"
        if not self.api.get(accounts, dict, {"fieldSelector": "metadata.name=default"})["items"]:
            self.api.request("POST", accounts, msgspec.Raw, {"metadata": {"name": "default"}})

    def create(self, pod):
        """Takes a pod from pods.py, and returns it as the server stored it."""
        pod = copy.deepcopy(pod)
        pod["spec"]["nodeName"] = self.name
        pod["metadata"]["ownerReferences"][0] |= {"apiVersion": "apps/v1", "uid": pod["metadata"]["uid"]}
        self.api.request("POST", PODS, msgspec.Raw, pod)
        return self.set_status(pod)

    def resize(self, pod):
        containers = [{"name": each["name"], "resources": each["resources"]} for each in pod["spec"]["containers"]]
        path = f"{PODS}/{pod['metadata']['name']}/resize"
        stored = self.api.patch(path, {"spec": {"containers": containers}}, dict, "strategic")
        return self.set_status(pod, observedGeneration=stored["metadata"]["generation"])

    def delete(self, name):
        self.api.request("DELETE", f"{PODS}/{name}", msgspec.Raw, params={"gracePeriodSeconds": 0})

    def set_status(self, pod, **more):
        path = f"{PODS}/{pod['metadata']['name']}/status"
        return self.api.patch(path, {"status": pod["status"] | more}, dict, "merge")
