"""What a process's own files add to /proc: exact versions, and a JVM's heap. Needs the rights of a debugger."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar, cast

from cgwatch.kernel.processes import elf, heap_map, perfdata, sizing
from cgwatch.kernel.processes.evidence import Evidence
from cgwatch.kernel.processes.inside import Inside
from cgwatch.kernel.processes.recognize import Identity, java_version
from cgwatch.model.process import LanguageRuntime

_NODE_RELEASE = re.compile(rb"/node-v([0-9]{1,3}\.[0-9]{1,3}\.[0-9]{1,3})[-.]")
_NGINX_RELEASE = re.compile(rb"nginx/([0-9]{1,2}\.[0-9]{1,3}\.[0-9]{1,3})[^0-9]")
_JVM_RELEASE = re.compile(rb" JRE (?:\([A-Za-z][^)\0]{0,60}\) )?\(([0-9][0-9._]{0,16})[-+)]")
_DOTNET_RELEASE = re.compile(rb"@\(#\)Version ((?:[5-9]|[1-9][0-9])\.[0-9])\.")
_PYTHON_TAG = re.compile(rb"\.cpython-3([0-9]{1,2}[dmt]{0,2})-")
_MAX_SEARCHES = 4

_Found = TypeVar("_Found")


@dataclass(slots=True)
class Installed:
    runtime: LanguageRuntime | None
    version: str | None = None
    heap_cap_bytes: int | None = None
    sizing: dict[str, str] = field(default_factory=dict)
    all_flags: bool = False
    free_threaded: bool | None = None


class Installations:
    """Serves one container's processes, which mostly share their executable: each file is searched once."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, int, object], object] = {}
        self._searches_left = _MAX_SEARCHES

    def look(self, identity: Identity, evidence: Evidence, inside: Inside) -> Installed:
        runtime = identity.runtime
        if evidence.executable is None:
            return Installed(runtime)
        if runtime == "jvm":
            return self._jvm(evidence, inside)
        if runtime == "python" and identity.free_threaded is None:
            return self._python(inside, evidence.executable)
        if runtime == "node":
            return Installed(runtime, self._node_version(evidence, inside, evidence.executable))
        if runtime == "dotnet" and identity.version is None:  # an application that brings its own runtime
            library = next((path for path in evidence.mapped_files or () if path.endswith("/libcoreclr.so")), None)
            return Installed(runtime, self._search(inside, library or evidence.executable, _DOTNET_RELEASE, b".data"))
        if runtime == "nginx":
            return Installed(runtime, self._search(inside, evidence.executable, _NGINX_RELEASE))
        if runtime in ("go", None) and (build := self._read(inside, evidence.executable, "go", elf.read_go_build)):
            extra = {"automaxprocs": "1"} if build.has_automaxprocs else {}
            return Installed("go", build.version, sizing=sizing.godebug(build.default_godebug) | extra)
        return Installed(runtime)

    def _node_version(self, evidence: Evidence, inside: Inside, executable: str) -> str | None:
        """From the header beside it where there is one, since the executable is large."""
        header = inside.read(f"{executable.rpartition('/bin/')[0]}/include/node/node_version.h", 8192) or b""
        parts = re.findall(rb"#define NODE_(?:MAJOR|MINOR|PATCH)_VERSION ([0-9]{1,3})\n", header)
        if len(parts) == 3:
            return b".".join(parts).decode()
        library = next((path for path in evidence.mapped_files or () if "/libnode.so" in path), None)
        return self._search(inside, library or executable, _NODE_RELEASE)

    def _search(self, inside: Inside, path: str, pattern: re.Pattern[bytes], section: bytes = b".rodata") -> str | None:
        def search(descriptor: int) -> str | None:
            self._searches_left -= 1
            return elf.search_constants(descriptor, pattern, section) if self._searches_left >= 0 else None

        return self._read(inside, path, pattern, search)

    def _read(self, inside: Inside, path: str, topic: object, read: Callable[[int], _Found | None]) -> _Found | None:
        with inside.open(path) as descriptor:
            if descriptor is None:
                return None
            try:
                status = os.fstat(descriptor)
                key = (status.st_dev, status.st_ino, topic)
                if key not in self._known:
                    self._known[key] = read(descriptor)
            except OSError:
                return None
            return cast("_Found | None", self._known[key])

    def _jvm(self, evidence: Evidence, inside: Inside) -> Installed:
        mapped = evidence.mapped_files or []
        found = Installed("jvm")
        # Its own counters are the one such file that it maps; a tool such as jstat maps those of others too.
        files = [path for path in mapped if re.fullmatch(r"/tmp/hsperfdata_[^/]+/[0-9]+", path)]
        if len(files) == 1 and (data := perfdata.parse_perfdata(inside.read(files[0], perfdata.MAX_BYTES) or b"")):
            found.version = java_version(data.version or "")
            found.heap_cap_bytes = data.heap_cap_bytes
            found.sizing = sizing.jvm_flags(data.arguments or ())
            found.all_flags = data.arguments is not None
        if any("/libj9vm" in path for path in mapped):
            found.sizing["OpenJ9"] = "1"
        elif found.heap_cap_bytes is None:
            shares_classes = any(path.endswith(".jsa") for path in mapped)
            found.heap_cap_bytes = heap_map.reserved_heap_bytes(inside.read_maps(heap_map.MAPS_BYTES), shares_classes)
        library = next((path for path in mapped if path.endswith("/libjvm.so")), None)
        if found.version is None and library:
            found.version = java_version(self._search(inside, library, _JVM_RELEASE) or "")
        return found

    def _python(self, inside: Inside, executable: str) -> Installed:
        """The suffix that it expects of extension modules tells its version and build."""
        tag = self._search(inside, executable, _PYTHON_TAG)
        if tag is None:
            return Installed("python")
        return Installed("python", f"3.{tag.rstrip('dmt')}", free_threaded="t" in tag)
