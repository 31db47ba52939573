"""A cluster with a node that runs pods: the lab's, or one that the user names."""

import os
import shlex
from contextlib import contextmanager
from functools import cached_property

import pytest

from .kube import Kube
from .node import Node


class Cluster(Kube):
    @cached_property
    def node(self):
        if not (shell := os.environ.get("LAB_NODE_SHELL")):
            pytest.skip("LAB_NODE_SHELL does not say how to reach the node")
        (node,) = self.get("nodes")
        return Node(self, node["metadata"]["name"], shlex.split(shell))

    @contextmanager
    def reconfigured(self, **_):
        pytest.skip("only the lab's own node can be reconfigured")
        yield
