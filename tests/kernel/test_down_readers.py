"""The readers of listening ports and of memory holders, on this process's real /proc."""

import os
import socket
from pathlib import Path
from types import SimpleNamespace

from cgwatch.topics.exits.listeners import read_listeners
from cgwatch.topics.memory.holders import read_holders

GONE_PID = 1 << 23  # above any pid_max


def files_of(*pids):
    return SimpleNamespace(pids=lambda: iter(pids), read=lambda path, most: Path("/proc", path).read_bytes()[:most])


def test_a_listener_on_loopback_is_told_from_one_that_the_kubelet_reaches():
    with socket.create_server(("127.0.0.1", 0)) as local, socket.socket() as merely_bound:
        merely_bound.bind(("127.0.0.1", 0))
        listeners = read_listeners(files_of(GONE_PID, os.getpid()))
        assert local.getsockname()[1] in listeners.loopback_ports
        assert local.getsockname()[1] not in listeners.ports
        assert merely_bound.getsockname()[1] not in listeners.loopback_ports


def test_a_container_without_processes_has_unknown_listeners():
    assert read_listeners(files_of(GONE_PID)) is None


def test_the_holder_of_memory():
    held = b"x" * (64 << 20)
    holders = read_holders(files_of(GONE_PID, os.getpid()))
    assert (holders.process_count, holders.largest[0].pid) == (1, os.getpid())
    assert holders.largest[0].resident_bytes > len(held)
