"""Reaching into a network namespace from this process."""

import ctypes
import os
import urllib.request
from contextlib import contextmanager
from pathlib import Path

CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)
_without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _join(file):
    if _libc.setns(file.fileno(), CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def inside(netns):
    """Sockets, threads and processes that this thread makes meanwhile belong to `netns`, if any."""
    if netns is None:
        yield
        return
    with Path("/proc/thread-self/ns/net").open() as home, Path("/run/netns", netns).open() as there:
        _join(there)
        try:
            yield
        finally:
            _join(home)


def http_get(url, netns=None, timeout=60):
    with inside(netns), _without_proxy.open(url, timeout=timeout) as response:
        return response.read().decode()
