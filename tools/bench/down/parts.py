"""Short ways to write the workloads of a case."""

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
    """A Deployment of one container. `command` may be a shell script, and `fields` are the container's."""
    volumes = [volume] if volume else []
    return pods.deployment(name, _container(command, limits, volume, fields), volumes=volumes, **spec or {})


def job(name, command, limits=None, volume=None, retries=0, **fields):
    spec = app(name, command, limits, volume, {"restartPolicy": "Never"}, **fields)["spec"]
    body = {"template": spec["template"], "backoffLimit": retries}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": body}


def java(name, main, *flags, **fields):
    """It needs `java_classes` in its namespace."""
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
    """A script that serves /bin over HTTP, and exits with status 0 on SIGTERM."""
    return f"trap 'exit 0' TERM; httpd -f -p {address} -h /bin & wait"


def tcp_probe(port, **settings):
    return {"tcpSocket": {"port": port}, "timeoutSeconds": 5, **settings}
