"""Short ways to write the workloads of a case. Each returns a plain manifest, which a case may change further.

Containers run busybox with the node's /usr, so they have python3, perl, java and prlimit. Pods have a grace period of
1 s, and request 10m and 16Mi unless `requests` says otherwise. `tools.lab.pods` makes further containers, bare pods and
DaemonSets, and `tools.bench.causes.programs` has real servers. The node has two emulated CPUs for all twenty cases:
Python takes seconds to start and a JVM more, so prefer sh and perl, and give any busy loop a small CPU limit.
"""

import base64
import tempfile
from functools import cache
from pathlib import Path

from tools.lab import pods
from tools.lab.host import run
from tools.lab.tools import require

_SOURCES = {
    "Hoard": """public class Hoard { public static void main(String[] words) throws Exception {
        var kept = new java.util.ArrayList<byte[]>();
        while (true) { kept.add(new byte[1 << 20]); Thread.sleep(100); } } }""",
    "Buffers": """public class Buffers { public static void main(String[] words) throws Exception {
        var kept = new java.util.ArrayList<java.nio.ByteBuffer>();
        while (true) { kept.add(java.nio.ByteBuffer.allocateDirect(1 << 20)); Thread.sleep(500); } } }""",
}


def _container(command, limits, volume, fields):
    mounts = [{"name": volume["name"], "mountPath": fields.pop("at", f"/{volume['name']}")}] if volume else []
    command = ("sh", "-c", command) if isinstance(command, str) else command
    requests = fields.pop("requests", {"cpu": "10m", "memory": "16Mi"})
    return pods.container(command=command, requests=requests, limits=limits, volumeMounts=mounts, **fields)


def app(name, command, limits=None, volume=None, spec=None, **fields):
    """Return a Deployment of one container. `command` is a shell script or a tuple of words.

    `volume` is mounted at /NAME, or where `at` says. `spec` adds to the pod's spec, and `fields` to the container's.
    """
    volumes = [volume] if volume else []
    return pods.deployment(name, _container(command, limits, volume, fields), volumes=volumes, **spec or {})


def job(name, command, limits=None, volume=None, retries=0, **fields):
    """Return a Job whose pods never restart. It takes what `app` takes, and `retries` is its backoffLimit."""
    spec = app(name, command, limits, volume, {"restartPolicy": "Never"}, **fields)["spec"]
    body = {"template": spec["template"], "backoffLimit": retries}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": body}


def java(name, main, *flags, **fields):
    """Return a Deployment that runs a class of _SOURCES. One case of the run must list `java_classes()` too."""
    command = ("java", "-XX:+UseSerialGC", "-Xint", *flags, "-cp", "/classes", main)
    return app(name, command, volume={"name": "classes", "configMap": {"name": "classes"}}, **fields)


@cache
def java_classes():
    """Return the ConfigMap of the class files. Compiling on the emulated node would take a minute."""
    require("java")
    with tempfile.TemporaryDirectory() as directory:
        for name, source in _SOURCES.items():
            Path(directory, f"{name}.java").write_text(source)
        run("java", "-m", "jdk.compiler/com.sun.tools.javac.Main", *Path(directory).glob("*.java"))
        files = {each.name: base64.b64encode(each.read_bytes()).decode() for each in Path(directory).glob("*.class")}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "classes"}, "binaryData": files}


def httpd(address):
    """Return a script that serves /bin over HTTP, so that /sh exists, and exits with status 0 on SIGTERM."""
    return f"trap 'exit 0' TERM; httpd -f -p {address} -h /bin & wait"


def perl(script, *rlimits):
    """Return the command that runs a script with unbuffered output, under limits such as --nofile=40."""
    return (*(("prlimit", *rlimits) if rlimits else ()), "perl", "-e", f"$| = 1; {script}")


def grow(step_kib, pause_s):
    """Return a Perl script that takes memory step by step, for ever."""
    return f"while (1) {{ push @kept, 'x' x ({step_kib} << 10); select undef, undef, undef, {pause_s} }}"


def tcp_probe(port, **settings):
    """Return a probe whose timeout suits the emulated node."""
    return {"tcpSocket": {"port": port}, "timeoutSeconds": 5, **settings}
