"""Workloads for tests. They use one small image, and the node's /usr for Python and Java."""

import io
import os
import tarfile

from .disk import ROOT
from .host import run
from .oci import Image, tar_member

BUSYBOX = os.environ.get("LAB_BUSYBOX_IMAGE", "lab.local/busybox:1")
SLEEP = ("sleep", "2147483647")
SPIN = ("sh", "-c", "while :; do :; done")
JAVA = ("java", "-XX:+UseSerialGC", "-cp", "/usr/local/share/lab", "Idle")


def python(script):
    return ("python3", "-uc", script)


def container(name="app", command=SLEEP, *, requests=None, limits=None, **fields):
    """Requests default to the limits, as they do in Kubernetes. `fields` go in as they are."""
    return {
        "name": name,
        "image": BUSYBOX,
        "imagePullPolicy": "IfNotPresent",
        "command": list(command),
        "resources": {"requests": requests or {}, "limits": limits or {}},
        "volumeMounts": [{"name": "usr", "mountPath": "/usr", "readOnly": True}, *fields.pop("volumeMounts", [])],
        **fields,
    }


def pod(name, *containers, labels=None, annotations=None, **spec):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": labels or {}, "annotations": annotations or {}},
        "spec": {
            "containers": list(containers) or [container()],
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "volumes": [{"name": "usr", "hostPath": {"path": "/usr"}}, *spec.pop("volumes", [])],
            **spec,
        },
    }


def deployment(name, *containers, replicas=1, **options):
    """Its pods have the label app=NAME."""
    return _workload("Deployment", pod(name, *containers, **options), replicas=replicas)


def daemon_set(name, *containers, **options):
    return _workload("DaemonSet", pod(name, *containers, **options))


def _workload(kind, template, **spec):
    name = template["metadata"].pop("name")
    template["metadata"]["labels"] |= {"app": name}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": template["metadata"], "spec": template["spec"]},
            **spec,
        },
    }


def busybox_image():
    """It also serves as the sandbox."""
    binary = ROOT / "usr/bin/busybox"
    links = {f"bin/{applet}": "busybox" for applet in run(binary, "--list").stdout.split()}
    links |= {"lib": "usr/lib", "lib64": "usr/lib64"}
    links.pop("bin/busybox", None)
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        tar_member(archive, "tmp", type=tarfile.DIRTYPE, mode=0o1777)
        tar_member(archive, "bin", type=tarfile.DIRTYPE, mode=0o755)
        tar_member(archive, "bin/busybox", binary.read_bytes(), mode=0o755)
        for name, target in links.items():
            tar_member(archive, name, type=tarfile.SYMTYPE, linkname=target)
    return Image({"Cmd": SLEEP, "Env": ["PATH=/bin:/usr/bin"]}, (layer.getvalue(),))
