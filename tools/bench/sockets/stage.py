"""Runs cases on this machine's kernel. Each is a pod in real cgroups, whose network namespace has only loopback."""

import os
import secrets
import shlex
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tools.support.pods import container, pod

ACTORS = Path(__file__).with_name("actors.py")
PEER = "192.0.2.1"  # on the loopback device, where the kernel treats it as another machine's address
REASONS = {
    *("AcceptQueueOverflow", "DatagramsDropped", "DescriptorsExhausted", "PortsExhausted", "PeerNotAnswering"),
    *("PacketLoss", "ConntrackFull", "ThreadsStuck", "FileLockWait"),
}
BLACK_HOLE = f"iptables -A INPUT -d {PEER} -j DROP"


@dataclass
class Case:
    """The scripts run in the containers `app` and `load`. `$ACT` runs actors.py, and `$DIR` is the pod's own."""

    name: str
    expected: str | None  # REASON/CAUSE of its finding; None if it must have none above `info`
    app: str
    load: str = ""
    says: str = ""  # a part of the finding's message
    millicores: int | None = None
    ports: tuple = ()  # those that `app` declares
    port_range: str | None = None
    setup: str = ""  # in its network namespace, before it starts

    def declared(self):
        containers = [container(cpu=(20, self.millicores)), *[container("load", (200, None))] * bool(self.load)]
        result = pod(self.name, *containers, namespace="shop")
        result["spec"]["containers"][0]["ports"] = [{"containerPort": each} for each in self.ports]
        result["spec"] |= self.sysctls()
        return result

    def sysctls(self):
        sysctls = [{"name": "net.ipv4.ip_local_port_range", "value": self.port_range}]
        return {"securityContext": {"sysctls": sysctls}} if self.port_range else {}


def nginx(server, top="", events=""):
    """A script that runs nginx with one worker. `server` is the body of its server block."""
    temp = "".join(f"{each}_temp_path $DIR; " for each in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    config = f"""user root; daemon off; pid /dev/null; error_log /dev/null; {top} events {{ {events} }}
    http {{ access_log off; {temp} server {{ root $DIR; {server} }} }}"""
    return f'echo "{config}" >$DIR/nginx.conf; exec nginx -e /dev/null -c $DIR/nginx.conf'


@contextmanager
def own_network(setup=""):
    """Yield the command that enters a new network namespace."""
    name = f"cgwatch-test-{secrets.token_hex(4)}"
    subprocess.run(["ip", "netns", "add", name], check=True)
    try:
        enter = ["nsenter", f"--net=/run/netns/{name}"]
        subprocess.run(
            [*enter, "sh", "-ec", f"ip link set lo up; ip address add {PEER}/32 dev lo\n{setup}"], check=True
        )
        yield enter
    finally:
        subprocess.run(["ip", "netns", "delete", name], check=True)


@contextmanager
def staged(node, cases):
    """Run the cases in a RealNode, and yield the directory of their logs."""
    home = node.pods_file.parent
    with ExitStack() as stack:
        for case in cases:
            node.add(case.declared(), publish=False)
            narrow = f"echo {case.port_range} >/proc/sys/net/ipv4/ip_local_port_range\n" if case.port_range else ""
            enter = stack.enter_context(own_network(narrow + case.setup))
            (home / case.name).mkdir()
            environment = {"DIR": str(home / case.name), "ACT": shlex.join([sys.executable, "-S", str(ACTORS)])}
            for name, script in (("app", case.app), *[("load", case.load)] * bool(case.load)):
                log = stack.enter_context((home / f"{case.name}.{name}.log").open("w"))
                command = [*enter, "sh", "-c", script]
                node.start(case.name, command, name, env=os.environ | environment, stdout=log, stderr=log)
        node.publish()
        yield home


def alarms_of(entries, name):
    """The latest entry above `info` of each reason in an agent's log, for one pod, by REASON/CAUSE."""
    latest = {
        each["reason"]: each
        for each in entries
        if each["event"] in ("finding opened", "finding changed") and each.get("pod") == name
        if each["reason"] in REASONS and each["severity"] != "info"
    }
    return {"/".join(filter(None, (reason, each.get("cause")))): each for reason, each in latest.items()}
