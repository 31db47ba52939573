"""A network namespace of our own, with the two ends of a cable in it."""

import os
import secrets
import subprocess
from contextlib import contextmanager

import pytest


class Netns:
    def __init__(self):
        self.name = f"cgwatch-test-{secrets.token_hex(3)}"
        self.enter = ["nsenter", f"--net=/run/netns/{self.name}"]

    def ip(self, *commands):
        for command in commands:
            subprocess.run(["ip", "-netns", self.name, *command.split()], check=True)


@contextmanager
def cabled_netns():
    """`cable0` is up, with an address, and a route to 10.244.0.0/16 leads through it to `peer0`."""
    if os.geteuid() != 0:
        pytest.skip("making a network namespace needs root")
    netns = Netns()
    subprocess.run(["ip", "netns", "add", netns.name], check=True)
    try:
        netns.ip("link add cable0 type veth peer name peer0", *(f"link set {x} up" for x in ("lo", "cable0", "peer0")))
        netns.ip("address add 192.0.2.1/24 dev cable0", "route add 10.244.0.0/16 via 192.0.2.2")
        yield netns
    finally:
        subprocess.run(["ip", "netns", "delete", netns.name], check=True)
