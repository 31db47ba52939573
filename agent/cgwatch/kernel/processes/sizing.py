"""The allow-list: the only way from an environment or a command line into cgwatch.

A setting gets through only under a name listed here, and only if its whole value has the form that the name takes.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from cgwatch.model.process import LanguageRuntime

_COUNT = r"[0-9]{1,4}"
_SWITCH = r"[01]"
_MEBIBYTES = r"[0-9]{1,7}"
_PERCENT = r"[0-9]{1,3}(\.[0-9]{1,6})?"
_SIZE = r"[0-9]{1,13}[kKmMgGtT]?"
_HEX = r"(0[xX])?[0-9a-fA-F]{1,11}"

_ANY_PROGRAM = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), _COUNT)
_VARIABLES: dict[LanguageRuntime | None, dict[str, str]] = {
    "python": {"WEB_CONCURRENCY": _COUNT, "PYTHON_CPU_COUNT": _COUNT, "PYTHON_GIL": _SWITCH},
    "go": {"GOMAXPROCS": _COUNT, "GOMEMLIMIT": r"[0-9]{1,13}(B|[KMGT]iB)?"},
    "node": {"UV_THREADPOOL_SIZE": _COUNT, "WEB_CONCURRENCY": _COUNT},
    "dotnet": {"DOTNET_PROCESSOR_COUNT": _COUNT, "DOTNET_GCHeapHardLimit": _HEX},
}

_JVM_FLAGS = {
    **dict.fromkeys(("-Xmx", "-Xms", "-Xmn", "-XX:MaxRAM", "-XX:ErgoHeapSizeLimit"), _SIZE),
    **dict.fromkeys(("-XX:MaxRAMPercentage", "-XX:MinRAMPercentage", "-XX:InitialRAMPercentage"), _PERCENT),
    **dict.fromkeys(("-XX:ActiveProcessorCount", "-XX:MaxRAMFraction"), _COUNT),
    **dict.fromkeys(("-XX:UseContainerSupport", "-XX:AggressiveHeap"), _SWITCH),
}
_JVM_ALIASES = {
    "-XX:MaxHeapSize": "-Xmx",
    "-XX:InitialHeapSize": "-Xms",
    "-XX:MinHeapSize": "-Xms",
    "-XX:NewSize": "-Xmn",
}
_JVM_TAKES_VALUE = re.compile(
    r"-cp|-classpath|-p|--(class-path|(upgrade-)?module-path|(add|limit|patch|enable)-[a-z-]+)"
)
_NODE_FLAGS = {
    "--max-old-space-size": _MEBIBYTES,
    "--max-old-space-size-percentage": _PERCENT,
    "--max-heap-size": _MEBIBYTES,
}
_NODE_TAKES_VALUE = re.compile(
    r"-r|-C|--(require|import|loader|conditions|env-file|v8-pool-size|max-old-space-size-percentage)"
)

# By server: each spelling of a flag, and the name that it is kept under.
_SERVER_FLAGS = {
    "gunicorn": {"-w": "--workers", "--workers": "--workers", "--threads": "--threads"},
    "uvicorn": {"--workers": "--workers"},
    "hypercorn": {"-w": "--workers", "--workers": "--workers"},
    "granian": {"--workers": "--workers"},
    "celery": {"-c": "--concurrency", "--concurrency": "--concurrency"},
    "uwsgi": {"-p": "--processes", "--processes": "--processes", "--workers": "--processes", "--threads": "--threads"},
}
SERVERS = tuple(_SERVER_FLAGS)


def read_sizing(
    runtime: LanguageRuntime | None, server: str | None, arguments: Sequence[str], environment: Mapping[str, str]
) -> dict[str, str]:
    """Where a flag is given twice, the one that the program obeys."""
    sizing = _allowed(environment.items(), _ANY_PROGRAM | _VARIABLES.get(runtime, {}))
    if runtime == "jvm":
        before = f"{environment.get('JAVA_TOOL_OPTIONS', '')} {environment.get('JDK_JAVA_OPTIONS', '')}".split()
        own = _leading_options(arguments[1:], _JVM_TAKES_VALUE, last=("-m", "--module"))
        sizing |= jvm_flags([*before, *own, *environment.get("_JAVA_OPTIONS", "").split()])
    elif runtime == "node":
        words = [*environment.get("NODE_OPTIONS", "").split(), *_leading_options(arguments[1:], _NODE_TAKES_VALUE)]
        sizing |= _allowed(((name.replace("_", "-"), value) for name, value in _flags(words)), _NODE_FLAGS)
    elif runtime == "go":
        sizing |= godebug(environment.get("GODEBUG", ""))
    elif runtime == "python":
        sizing |= _python_flags(server, arguments, environment)
    return sizing


def jvm_flags(words: Iterable[str]) -> dict[str, str]:
    def split(word: str) -> tuple[str, str]:
        if word.startswith(("-XX:+", "-XX:-")):
            return f"-XX:{word[5:]}", "1" if word[4] == "+" else "0"
        name, _, value = word.partition("=") if word.startswith("-XX:") else (word[:4], "", word[4:])
        return _JVM_ALIASES.get(name, name), value

    return _allowed((split(word.strip("'\"")) for word in words), _JVM_FLAGS)


def godebug(settings: str) -> dict[str, str]:
    pairs = (setting.partition("=")[::2] for setting in settings.split(","))
    return _allowed(pairs, {"containermaxprocs": _SWITCH, "updatemaxprocs": _SWITCH})


def _python_flags(server: str | None, arguments: Sequence[str], environment: Mapping[str, str]) -> dict[str, str]:
    options = (word.removeprefix("-X").partition("=") for word in _leading_options(arguments[1:], re.compile("-[XW]")))
    sizing = _allowed(
        ((f"-X {name}", value) for name, _, value in options), {"-X gil": _SWITCH, "-X cpu_count": _COUNT}
    )
    names = _SERVER_FLAGS.get(server or "", {})
    extra = environment.get("GUNICORN_CMD_ARGS", "").split() if server == "gunicorn" else []
    given = ((names[name], value) for name, value in _flags([*extra, *arguments]) if name in names)
    return sizing | _allowed(given, dict.fromkeys(names.values(), _COUNT))


def _leading_options(words: Sequence[str], takes_value: re.Pattern[str], last: Sequence[str] = ()) -> Iterator[str]:
    """The runtime's own options. What follows the script or main class is the application's."""
    is_value = False
    for word in words:
        if not is_value and (word in last or not word.startswith(("-", "@"))):
            return
        yield word
        is_value = not is_value and takes_value.fullmatch(word) is not None


def _flags(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """`--name=value`, `--name value`, `-n value` and `-nvalue`."""
    for word, following in pairwise([*words, ""]):
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            yield name, value if equals else following
        elif word.startswith("-"):
            yield word[:2], word[2:] or following


def _allowed(pairs: Iterable[tuple[str, str]], forms: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in pairs if name in forms and re.fullmatch(forms[name], value)}
