"""Which runtime a process is, from what /proc says of it. Nothing here opens a file."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from cgwatch.kernel.processes.evidence import Evidence
from cgwatch.kernel.processes.sizing import SERVERS
from cgwatch.model.process import LanguageRuntime, Role

_DOTTED = r"([0-9]{1,3}(?:\.[0-9]{1,4}){0,2})"
_PYTHON = re.compile(r"python(?:[23](?:\.[0-9]{1,2})?)?[dmt]{0,2}")
_PYTHON_VERSION = re.compile(r"^python([23])\.([0-9]{1,2})([dmt]{0,2})$")
_PYTHON_LIBRARY = re.compile(r"/libpython([23])\.([0-9]{1,2})([dmt]{0,2})\.so[.0-9]*$")
_PYTHON_EXTENSION = re.compile(r"\.cpython-(3)([0-9]{1,2})([dmt]{0,2})-")
_SERVER_TITLE = re.compile(r"\[?(gunicorn|celery|uwsgi)d?[: ]", re.IGNORECASE)
_JAVA_VERSION = re.compile(r"(?:1\.(?=[5-8]))?([0-9]{1,2})(?:u([0-9]{1,3})|\.([0-9])(?:[._]([0-9]{1,3}))?)?(?![0-9])")
_POOLS = {
    "openblas": re.compile(r"/lib[^/]*openblas[^/]*$"),
    "openmp": re.compile(r"/lib(?:gomp|omp|iomp5)[-.][^/]*$"),
    "mkl": re.compile(r"/libmkl_(?:rt|core)[^/]*$"),
}
# Go's threads have no names, but no other runtime takes over nearly every signal.
_GO_LEAST_SIGNALS = 48


@dataclass(slots=True)
class Identity:
    runtime: LanguageRuntime | None = None
    version: str | None = None
    server: str | None = None
    role: Role | None = None
    free_threaded: bool | None = None
    hides_flags: bool = False  # some may be in a file, or were written over by a title


def recognize(evidence: Evidence) -> Identity:
    for recognizer in (_nginx, _jvm, _dotnet, _node, _python, _go):
        if identity := recognizer(evidence):
            return identity
    return Identity()


def native_pools(evidence: Evidence) -> tuple[str, ...] | None:
    if evidence.mapped_files is None:
        return None
    return tuple(pool for pool, pattern in _POOLS.items() if _search(pattern, evidence.mapped_files))


def java_version(text: str) -> str | None:
    """1.8.0_372 and 8u372 are 8.0.372; 17.0.15+6 is 17.0.15."""
    match = _JAVA_VERSION.match(text)
    if match is None:
        return None
    major, update, minor, patch = match.groups()
    return f"{major}.{minor or 0}.{int(update or patch)}" if update or patch else major


def _search(pattern: re.Pattern[str] | str, texts: Iterable[str] | None) -> re.Match[str] | None:
    compiled = re.compile(pattern)
    return next((match for text in texts or () if (match := compiled.search(text))), None)


def _nginx(evidence: Evidence) -> Identity | None:
    title = " ".join(evidence.arguments[:3])
    if not title.startswith("nginx: ") and "nginx" not in evidence.programs:
        return None
    role: Role | None = None
    if title.startswith("nginx: master") or title.strip() == "nginx: worker process":  # not one that is shutting down
        role = "master" if title.startswith("nginx: master") else "worker"
    return Identity("nginx", server="nginx", role=role)


def _jvm(evidence: Evidence) -> Identity | None:
    if not (
        "java" in evidence.programs
        or "VM Thread" in evidence.thread_names
        or _search(r"/libjvm\.so$", evidence.mapped_files)
    ):
        return None
    # A directory such as java-17-openjdk or jdk1.8.0_292 is all that the default privilege shows.
    paths = [evidence.executable or "", *evidence.arguments[:1]]
    named = _search(r".*(?:jdk|jre|java|temurin|corretto)-?([0-9][0-9._u]*)[^/]*/(?:jre/)?bin/java$", paths)
    words = [*evidence.arguments, *(value for key, value in evidence.environment.items() if key.endswith("_OPTIONS"))]
    in_file = _search(r"(^| )(@|-XX:(Flags|VMOptionsFile)=)", words)
    embedded = "java" not in evidence.programs
    return Identity("jvm", java_version(named[1]) if named else None, hides_flags=embedded or in_file is not None)


def _dotnet(evidence: Evidence) -> Identity | None:
    if not (
        "dotnet" in evidence.programs
        or _search(r"^\.NET ", evidence.thread_names)
        or _search(r"/libcoreclr\.so$", evidence.mapped_files)
    ):
        return None
    version = _search(rf"/Microsoft\.NETCore\.App/{_DOTTED}[^/]*/libcoreclr\.so$", evidence.mapped_files)
    return Identity("dotnet", version[1] if version else None)


def _node(evidence: Evidence) -> Identity | None:
    # Its first threads keep the name `node` when the program sets a title.
    names = {*evidence.programs, *evidence.thread_names}
    if names.isdisjoint(("node", "nodejs", "node-MainThread", "V8Worker", "node-V8Worker")):
        return None
    version = _search(rf"node[^/]*[/-]v{_DOTTED}[^/]*/bin/node$", [evidence.executable or "", *evidence.arguments[:1]])
    titled = evidence.programs[1] not in ("node", "nodejs")
    return Identity("node", version[1] if version else None, hides_flags=titled)


def _python(evidence: Evidence) -> Identity | None:
    title = _SERVER_TITLE.match(" ".join(evidence.arguments[:2]))
    proof = _search(_PYTHON_EXTENSION, evidence.mapped_files) or _search(_PYTHON_LIBRARY, evidence.mapped_files)
    named = any(_PYTHON.fullmatch(program) for program in evidence.programs)
    # uWSGI also serves other languages.
    if not (proof or named or (title and title[1].lower() != "uwsgi")):
        return None
    identity = Identity("python", server=title[1].lower() if title else _python_server(evidence.arguments))
    if match := proof or _search(_PYTHON_VERSION, evidence.programs):
        identity.version = f"{match[1]}.{match[2]}"
        # `python3.13` may be another name for `python3.13t`.
        if proof or "t" in match[3] or (int(match[1]), int(match[2])) < (3, 13):
            identity.free_threaded = "t" in match[3]
    if "--multiprocessing-fork" in evidence.arguments:
        identity.role = "worker"
    return identity


def _python_server(arguments: list[str]) -> str | None:
    """The script or module that the interpreter was given."""
    for word in arguments[:8]:
        name = word.removeprefix("-m").removesuffix("/__main__.py").rpartition("/")[2]
        if name in SERVERS:
            return name
    return None


def _go(evidence: Evidence) -> Identity | None:
    return Identity("go") if evidence.caught_signals.bit_count() >= _GO_LEAST_SIGNALS else None
