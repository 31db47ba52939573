"""Pods that need a rescue: one whose memory grows at a set pace, and one whose start is too slow for its probe."""

from . import pods

MIB = 1 << 20
_GROW = """
import mmap, os, time
while not os.path.exists("/gate/{gate}"): time.sleep(0.3)
held, start, chunk = [], time.monotonic(), {chunk}
while len(held) * chunk < {until}:
    held.append(mmap.mmap(-1, chunk, mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
    time.sleep(max(0, start + len(held) * chunk / {per_s} - time.monotonic()))
print("bytes_per_s", len(held) * chunk / (time.monotonic() - start))
{then}
"""
_START = """
import socket, time
while time.process_time() < {cpu_s}: pass
server = socket.create_server(("", 8080))
while True: server.accept()[0].close()
"""


def gates(namespace):
    """The node's directory in which a file of its name lets a grower begin."""
    return f"/run/gates/{namespace}"


def open_gate(node, namespace, *names):
    node.sh(f"mkdir -p {gates(namespace)} && cd {gates(namespace)} && touch {' '.join(names)}")


def grower(name, namespace, limit_mib, per_s_mib, until_mib, ceiling=None, then="", gate=None, guaranteed=False):
    """It waits for its gate, takes `until_mib` at the given pace, and runs the code `then`."""
    script = _GROW.format(
        gate=gate or name, chunk=limit_mib * MIB // 128, until=until_mib * MIB, per_s=per_s_mib * MIB, then=then
    )
    limits = {"memory": f"{limit_mib}Mi"} | ({"cpu": "300m"} if guaranteed else {})
    container = pods.container(
        command=("python3", "-ISuc", script),
        requests=None if guaranteed else {"memory": "16Mi", "cpu": "10m"},
        limits=limits,
        volumeMounts=[{"name": "gate", "mountPath": "/gate"}],
    )
    return pods.pod(
        name,
        container,
        annotations={"cgwatch/rescue-memory": ceiling} if ceiling else None,
        restartPolicy="Never",
        volumes=[{"name": "gate", "hostPath": {"path": gates(namespace), "type": "DirectoryOrCreate"}}],
    )


def slow_starter(name, ceiling=None, cpu_s=6):
    """It listens after `cpu_s` of work. At its limit that takes ten times as long, and its probe allows 40 s."""
    container = pods.container(
        command=("python3", "-ISuc", _START.format(cpu_s=cpu_s)),
        requests={"cpu": "50m"},
        limits={"cpu": "100m"},
        startupProbe={"tcpSocket": {"port": 8080}, "periodSeconds": 2, "failureThreshold": 21},
    )
    return pods.pod(name, container, annotations={"cgwatch/rescue-cpu": ceiling} if ceiling else None)
