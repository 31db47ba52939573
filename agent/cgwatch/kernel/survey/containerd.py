"""containerd's configuration. What a file means depends on the release that reads it."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from cgwatch.kernel.survey.config_files import ConfigFiles, UnreadableError, dig, parse_toml, table
from cgwatch.model.survey import DriverSetting

Release = tuple[int, int]

_V1_TABLE = "cri"
_V2_TABLE = "io.containerd.grpc.v1.cri"
_V3_TABLE = "io.containerd.cri.v1.runtime"
_DEFAULT_IMPORTS = ["/etc/containerd/conf.d/*.toml"]
_RELEASES: tuple[Release, ...] = ((1, 7), (2, 0), (2, 2))  # one of each way to read a configuration
_MAX_FILES = 256


class Handlers(NamedTuple):
    default: DriverSetting | None
    others: dict[str, DriverSetting]


class _Section(NamedTuple):
    """The CRI plugin's table in one file."""

    file: str
    name: str
    values: dict[str, Any]


def read_containerd_config(files: ConfigFiles, path: str, release: Release | None, absent_is_empty: bool) -> Handlers:
    """If the release is unknown, only what every release that accepts the file would agree on."""
    main = {} if absent_is_empty and not files.exists(path) else files.load(path, parse_toml)
    releases = [release] if release else [each for each in _RELEASES if each >= (2, 0) or _version(main) < 3]
    first, *rest = (_read_as(files, path, main, each) for each in releases)

    def drivers(handlers: Handlers) -> object:
        return handlers.default and handlers.default.driver

    if any(drivers(other) != drivers(first) for other in rest):
        raise UnreadableError(path)
    agreed = {
        name: setting
        for name, setting in first.others.items()
        if all(name in other.others and other.others[name].driver == setting.driver for other in rest)
    }
    return Handlers(first.default, agreed)


def _read_as(files: ConfigFiles, path: str, main: dict[str, Any], release: Release) -> Handlers:
    sections: list[_Section] = []
    for file, document in _documents(files, path, main, release):
        if {_V1_TABLE, _V2_TABLE} & set(_strings(document.get("disabled_plugins"))):
            return Handlers(None, {})
        # From 2.0 each file is migrated from its own version.
        for name in _table_names(_version(document if release >= (2, 0) else main), release):
            if name in table(document, "plugins"):
                section = _Section(file, name, table(document, "plugins", name))
                # Before 2.0 an import replaces a plugin's whole table.
                sections = [*sections, section] if release >= (2, 0) else [section]
                break
    fallback = _Section(path, _table_names(_version(main), release)[0], {})
    default_name = _last(sections, "containerd", "default_runtime_name")[0] or "runc"
    names = {"runc", *(name for section in sections for name in table(section.values, "containerd", "runtimes"))}
    settings = {name: setting for name in sorted(names) if (setting := _handler(name, sections, fallback))}
    default = settings.pop(str(default_name), None)
    return Handlers(default, settings)


def _documents(
    files: ConfigFiles, path: str, main: dict[str, Any], release: Release
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The main file, then its imports breadth first, each once."""
    queue = [path]
    for file in queue:
        document = main if file == path else files.load(file, parse_toml)
        yield file, document
        implied = _DEFAULT_IMPORTS if file == path and release >= (2, 2) else []
        for entry in _strings(document.get("imports", implied)):
            pattern = os.path.normpath(os.path.join(os.path.dirname(file), entry))
            queue += [each for each in (files.matching(pattern) if "*" in pattern else [pattern]) if each not in queue]
        if len(queue) > _MAX_FILES:
            raise UnreadableError(path)


def _table_names(version: int, release: Release) -> tuple[str, ...]:
    """A key under any other name is ignored without a word, which is how most nodes get the wrong driver."""
    if version >= 3:
        return (_V3_TABLE,)
    if version == 2:
        return (_V2_TABLE,)
    return (_V1_TABLE, _V2_TABLE, _V3_TABLE) if release >= (2, 0) else (_V1_TABLE,)


def _handler(name: str, sections: list[_Section], fallback: _Section) -> DriverSetting | None:
    keys = ("containerd", "runtimes", name)
    kind, defined_in = _last(sections, *keys, "runtime_type")
    if kind == "io.containerd.runtime.v1.linux":
        systemd, set_in = _last(sections, "systemd_cgroup")
        key = "systemd_cgroup"
    elif kind in ("io.containerd.runc.v1", "io.containerd.runc.v2") or (name == "runc" and not kind):
        systemd, set_in = _last(sections, *keys, "options", "SystemdCgroup")
        key = f"{'.'.join(keys)}.options.SystemdCgroup"
    else:
        return None  # gVisor, Kata and other shims keep the driver in files of their own
    section = set_in or defined_in or (sections[-1] if sections else fallback)
    plugin = f'"{section.name}"' if "." in section.name else section.name
    return DriverSetting("systemd" if systemd is True else "cgroupfs", section.file, f"plugins.{plugin}.{key}")


def _last(sections: list[_Section], *keys: str) -> tuple[object, _Section | None]:
    for section in reversed(sections):
        if (value := dig(section.values, *keys)) is not None:
            return value, section
    return None, None


def _version(document: dict[str, Any]) -> int:
    """An empty file is best continued in a current syntax; any other without a version is read as the first."""
    version = document.get("version")
    return version if isinstance(version, int) else 1 if document else 2


def _strings(value: object) -> list[str]:
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []
