"""Another controller that adds and removes taints of its own, as Karpenter or a CSI driver would."""

import random

from cgwatch.kube.client import ApiError

from .stage import NODES

KEY = "example.com/rival"


class Rival:
    def __init__(self, api, names):
        self._api = api
        self._names = names
        self._random = random.Random(1)
        self.placed = set()
        self.writes = 0

    def toggle(self):
        name = self._random.choice(self._names)
        node = self._api.get(f"{NODES}/{name}", dict)
        taints = node["spec"].get("taints", [])
        others = [taint for taint in taints if taint["key"] != KEY]
        assert (others != taints) == (name in self.placed), f"the rival's taint on {name} was lost or put back"
        ours = [] if name in self.placed else [{"key": KEY, "value": "x", "effect": "PreferNoSchedule"}]
        patch = {
            "metadata": {"resourceVersion": node["metadata"]["resourceVersion"]},
            "spec": {"taints": others + ours},
        }
        try:
            self._api.patch(f"{NODES}/{name}", patch, dict, "merge")
        except ApiError as error:
            if error.status != 409:
                raise
        else:
            self.placed ^= {name}
            self.writes += 1
