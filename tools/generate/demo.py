"""Makes the recording that `cgwatch demo` falls back on: `python -m tools.generate.demo`."""

import base64
import json
from contextlib import ExitStack
from pathlib import Path

import cgwatch.demo
from tools.lab import pods
from tools.lab.lab import Lab


def deployment(name, limit, command=pods.SLEEP):
    resources = {"requests": {"cpu": "100m", "memory": "16Mi"}, "limits": {"cpu": limit, "memory": "64Mi"}}
    return pods.deployment(name, pods.container(command=command, **resources))


def record(lab, shop):
    shop.apply(deployment("checkout", "200m", pods.SPIN), deployment("search", "300m"), deployment("catalog", "500m"))
    shop.kubectl("wait", "--for=condition=Available", "--timeout=10m", "deployments", "--all")
    (search,) = shop.ready_pods("-l", "app=search")
    name = search["metadata"]["name"]
    shop.resize(name, limits={"cpu": "600m"})
    shop.wait_resized(name)
    lab.node.write(f"{lab.node.cgroup(search, 'app')}/cpu.max", "30000 100000")
    lab.node.write("/tmp/shop.json", json.dumps({"items": shop.get("pods")}))
    command = lab.node.cgwatch_command("record", "-", "--pods", "/tmp/shop.json", "--duration", "20s")
    # Throttling in a container's first minutes is only info.
    return base64.b64decode(lab.node.sh(f"sleep 120; {command} | base64", timeout=600))


def main():
    with Lab().running() as lab, ExitStack() as stack:
        shop = lab.create_namespace("shop")
        stack.callback(shop.delete)
        Path(cgwatch.demo.__file__).with_name("node.cgw").write_bytes(record(lab, shop))


if __name__ == "__main__":
    main()
