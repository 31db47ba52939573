"""The programs that the lab needs: Kubernetes, Helm and Prometheus from conda-forge, the rest from Debian."""

import shutil
from functools import cache

import pytest

from .host import CACHE, digest, run, stale

KUBERNETES_VERSION = "1.34.3"
CONDA_PACKAGES = (
    "etcd",
    "runc",
    "prometheus",  # Debian's build cannot discover pods
    "kubernetes-helm",
    *(f"kubernetes-{part}={KUBERNETES_VERSION}" for part in ("server", "node", "client")),
)


def require(*programs):
    """Skip the test unless these are installed."""
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed: see docs/testing.md")


@cache
def bin_directory():
    prefix = CACHE / "tools"
    with stale("tools", digest(*CONDA_PACKAGES)) as needed:
        if needed:
            require("micromamba")
            run("micromamba", "create", "-yq", "-p", prefix, "-c", "conda-forge", *CONDA_PACKAGES)
    return prefix / "bin"


def tool(name):
    return bin_directory() / name


def client(name):
    """kubectl or helm: ours where it can be had, else the user's."""
    if not shutil.which("micromamba") and (own := shutil.which(name)):
        return own
    return tool(name)
