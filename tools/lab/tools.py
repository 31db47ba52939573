"""The programs that the lab needs: Kubernetes, Helm and Prometheus from conda-forge, the rest from Debian."""

import shutil
from functools import cache

import pytest

from . import debian
from .host import CACHE, digest, run, stale
from .matrix import MACHINE, MACHINES

KUBERNETES_VERSION = MACHINE.kubernetes


def _conda_packages(machine):
    return (
        "etcd",
        "runc",
        "prometheus",  # Debian's build cannot discover pods
        f"kubernetes-helm={machine.helm}" if machine.helm else "kubernetes-helm",
        *(f"kubernetes-{part}={machine.kubernetes}" for part in ("server", "node", "client")),
    )


CONDA_PACKAGES = _conda_packages(MACHINES["default"])


def require(*programs):
    """Skip the test unless these are installed."""
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed: see docs/testing.md")


@cache
def bin_directory(machine=MACHINE):
    packages = _conda_packages(machine)
    name = "tools" if packages == CONDA_PACKAGES else f"tools{machine.suffix}"
    with stale(name, digest(*packages)) as needed:
        if needed:
            require("micromamba")
            run("micromamba", "create", "-yq", "-p", CACHE / name, "-c", "conda-forge", *packages)
    return CACHE / name / "bin"


def tool(name, machine=None):
    """The chosen machine's, but for the programs of the default disk, which all machines share."""
    machine = machine or (MACHINES["default"] if name in ("kubelet", "runc") else MACHINE)
    if name == "prometheus" and machine.prometheus_suite:
        return debian.unpacked(machine.prometheus_suite, name) / "usr/bin" / name
    return bin_directory(machine) / name


def client(name):
    """kubectl or helm: ours where it can be had, else the user's."""
    if not shutil.which("micromamba") and (own := shutil.which(name)):
        return own
    return tool(name)
