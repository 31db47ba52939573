"""containerd's configuration. What a file means depends on the release that reads it."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from cgwatch.kernel.survey.config_files import ConfigFiles, UnreadableError, dig, parse_toml, table
from cgwatch.model.survey import DriverSetting
from cgwatch.rules.platforms import CONTAINERD_LOADERS, NEWEST_CONTAINERD, ContainerdLoader, Version

_SHORT_TABLE = "cri"  # in a file of version 1
_OLD_TABLE = "io.containerd.grpc.v1.cri"
_NEW_TABLE = "io.containerd.cri.v1.runtime"
_MAX_FILES = 256

_File = tuple[str, dict[str, Any]]  # its path and its content


class Handlers(NamedTuple):
    default: DriverSetting | None
    others: dict[str, DriverSetting]


class _Section(NamedTuple):
    """The CRI plugin's table in one file."""

    file: str
    name: str
    values: dict[str, Any]


def read_containerd_config(files: ConfigFiles, path: str, release: Version | None, absent_is_empty: bool) -> Handlers:
    """Of an unknown release, or one newer than we know, only what all that accept the files would agree on."""
    main = {} if absent_is_empty and not files.exists(path) else files.load(path, parse_toml)
    documents = list(_with_imports(files, path, main))
    if release is None:
        loaders = list(CONTAINERD_LOADERS)
    elif release[:2] > NEWEST_CONTAINERD:
        loaders = list(CONTAINERD_LOADERS[-2:])
    else:
        loaders = [each for each in CONTAINERD_LOADERS if each.first <= (*release, 0)][-1:]
    syntax = _merged_version(documents, default=1)
    readings = [_read_as(documents, each) for each in reversed(loaders) if syntax <= each.newest_syntax]
    if not readings:
        raise UnreadableError(path)
    first, *rest = readings

    def driver(setting: DriverSetting | None) -> object:
        return setting and setting.driver

    if any(driver(other.default) != driver(first.default) for other in rest):
        raise UnreadableError(path)
    agreed = {
        name: setting
        for name, setting in first.others.items()
        if all(driver(other.others.get(name)) == setting.driver for other in rest)
    }
    return Handlers(first.default, agreed)


def _with_imports(files: ConfigFiles, path: str, main: dict[str, Any]) -> Iterator[_File]:
    """The main file, then its imports breadth first, each once. No release reads `conf.d` unless it is imported."""
    queue = [path]
    for file in queue:
        document = main if file == path else files.load(file, parse_toml)
        yield file, document
        for entry in _strings(document.get("imports")):
            pattern = os.path.normpath(os.path.join(os.path.dirname(file), entry))
            queue += [each for each in (files.matching(pattern) if "*" in pattern else [pattern]) if each not in queue]
        if len(queue) > _MAX_FILES:
            raise UnreadableError(path)


def _read_as(documents: list[_File], loader: ContainerdLoader) -> Handlers:
    """A key under a table that this release does not read is ignored without a word."""
    if any({_SHORT_TABLE, _OLD_TABLE} & set(_strings(each.get("disabled_plugins"))) for _, each in documents):
        return Handlers(None, {})
    path, main = documents[0]
    if loader.migrates == "never":
        name = _SHORT_TABLE if main and _merged_version(documents, default=1) == 1 else _OLD_TABLE
        sections = _sections(documents, name)[-1:]
    else:
        name = _OLD_TABLE if not main or main.get("version") == 2 else _NEW_TABLE
        groups = [[each] for each in documents] if loader.migrates == "each-file" else [documents]
        sections = [section for group in groups for section in _migrated(group, loader)]
    default_name = _last(sections, "containerd", "default_runtime_name")[0] or "runc"
    names = {"runc", *(name for section in sections for name in table(section.values, "containerd", "runtimes"))}
    fallback = _Section(path, name, {})
    settings = {each: setting for each in sorted(names) if (setting := _handler(each, sections, fallback))}
    default = settings.pop(str(default_name), None)
    return Handlers(default, settings)


def _migrated(documents: list[_File], loader: ContainerdLoader) -> list[_Section]:
    """The new table, after the old one has filled in each key of `containerd` that it lacks, such as all `runtimes`."""
    new = _sections(documents, _NEW_TABLE)
    # Up to 2.2, files without a version count as the newest, so their old table is never migrated.
    version = _merged_version(documents, default=1 if loader.migrates == "each-file" else loader.newest_syntax)
    if version >= loader.newest_syntax:
        return new
    old = [
        section
        for each in documents
        for name in ((_SHORT_TABLE, _OLD_TABLE) if _merged_version([each], default=1) == 1 else (_OLD_TABLE,))
        for section in _sections([each], name)
    ]
    if old and loader.old_table_wins:
        return old
    taken = {key for section in new for key in table(section.values, "containerd")}
    return [*(_without(section, taken) for section in old), *new]


def _without(section: _Section, keys: set[str]) -> _Section:
    kept = {key: value for key, value in table(section.values, "containerd").items() if key not in keys}
    return section._replace(values=section.values | {"containerd": kept})


def _sections(documents: list[_File], name: str) -> list[_Section]:
    having = ((file, document) for file, document in documents if name in table(document, "plugins"))
    return [_Section(file, name, table(document, "plugins", name)) for file, document in having]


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


def _merged_version(documents: list[_File], default: int) -> int:
    """That of the last file which states one above 1."""
    stated = (document.get("version") for _, document in reversed(documents))
    return next((version for version in stated if isinstance(version, int) and version > 1), default)


def _strings(value: object) -> list[str]:
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []
