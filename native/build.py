"""Builds cgwatch._native. setup.py names this file."""

from pathlib import Path

from cffi import FFI

_HEADER = Path(__file__).with_name("cgwatch.h").read_text()

ffi = FFI()
ffi.cdef("\n".join(line for line in _HEADER.splitlines() if not line.startswith("#")))
ffi.cdef(
    """
    #define IN_CLOEXEC ...
    #define IN_NONBLOCK ...
    #define IN_CREATE ...
    #define IN_DELETE ...
    #define IN_MOVE ...
    #define IN_ONLYDIR ...
    int inotify_init1(int flags);
    int inotify_add_watch(int descriptor, const char *path, uint32_t mask);
    int inotify_rm_watch(int descriptor, int watch);
    """
)
ffi.set_source(
    "cgwatch._native",
    '#include <sys/inotify.h>\n#include "cgwatch.h"',
    sources=["native/files.c", "native/parse.c", "native/reader.c"],
    depends=["native/cgwatch.h", "native/files.h"],
    include_dirs=["native"],
    extra_compile_args=["-O2", "-std=gnu11", "-Wall", "-Wextra"],
    py_limited_api=True,
)
