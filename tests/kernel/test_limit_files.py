"""The few files that a rescue reads, on this machine's kernel."""

import math

import pytest

from cgwatch.kernel.layout import find_layout
from cgwatch.kernel.limit_files import read_free_bytes, read_limit, read_use
from tools.support.pods import container, pod
from tools.support.real_node import SPIN
from tools.support.waiting import wait_for


def test_limits_and_use_are_read_and_a_cgroup_that_is_gone_is_unknown(node):
    node.add(pod("web", container(cpu=(10, 20), memory=(None, 64 << 20))))
    node.start("web", SPIN)
    layout, path = find_layout(node.settings()), node.path("web")
    assert (read_limit(layout, path, "cpu"), read_limit(layout, path, "memory")) == (pytest.approx(20), 64 << 20)
    assert read_limit(layout, "kubepods", "cpu") == read_limit(layout, "kubepods", "memory") == math.inf
    wait_for(lambda: read_use(layout, path, "cpu").nr_throttled, "throttling")
    assert read_use(layout, path, "cpu").cpu_period_us == 100_000
    assert read_use(layout, path, "memory").held_bytes is not None
    assert (read_limit(layout, "gone", "memory"), read_use(layout, "gone", "memory").held_bytes) == (None, None)
    assert read_free_bytes(layout) > 0
