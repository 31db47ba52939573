"""Which container runtime serves the kubelet, its version, and the cgroup driver that it is configured with."""

import glob
import json
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from cgwatch.kernel.layout import Layout
from cgwatch.kernel.survey.config_files import ConfigFiles, UnreadableError, dig, parse_toml
from cgwatch.kernel.survey.containerd import Handlers, read_containerd_config
from cgwatch.kernel.survey.daemons import K3S_NAMES, Daemon
from cgwatch.kernel.survey.files import read_text
from cgwatch.model.cgroup import Driver
from cgwatch.model.survey import DriverSetting, RuntimeName

_PROCESS_NAMES: dict[RuntimeName, str] = {"containerd": "containerd", "crio": "crio", "docker": "dockerd"}
_CONTAINERD_FILE = "/etc/containerd/config.toml"
_CONTAINERD_SOCKET = "/run/containerd/containerd.sock"
_RANCHER_FILES = tuple(f"/var/lib/rancher/{name}/agent/etc/containerd/config.toml" for name in ("k3s", "rke2"))
_CRIO_FILE = "/etc/crio/crio.conf"
_DOCKER_FILE = "/etc/docker/daemon.json"
_DRIVERS: dict[object, Driver] = {"systemd": "systemd", "cgroupfs": "cgroupfs"}


class Choice(NamedTuple):
    name: RuntimeName
    daemon: Daemon | None  # None if it is not running, or is one of several that cannot be told apart
    rancher: bool = False  # started by K3s or RKE2, which generate its configuration


class RuntimeConfig(NamedTuple):
    handlers: Handlers
    modified_wall_s: float


def choose_runtime(daemons: Sequence[Daemon], kubelet: Daemon | None, endpoint: str | None) -> Choice:
    """A node may run several: Docker brings a containerd of its own, and K3s another."""
    endpoint = endpoint or ""
    running = {daemon.name for daemon in daemons}
    name: RuntimeName = "containerd"
    if "crio" in endpoint or (not endpoint and "crio" in running):
        name = "crio"
    elif "docker" in endpoint:
        name = "docker"
    candidates = [daemon for daemon in daemons if daemon.name == _PROCESS_NAMES[name]]
    rancher = name == "containerd" and (
        "/k3s/" in endpoint or (not endpoint and kubelet is not None and kubelet.name in K3S_NAMES)
    )
    if name == "containerd":
        socket = endpoint.removeprefix("unix://").replace("/var/run/", "/run/") or _CONTAINERD_SOCKET
        parents = {daemon.pid: daemon.name for daemon in daemons}
        candidates = [each for each in candidates if _serves(each, parents.get(each.parent_pid), socket, rancher)]
        candidates = [each for each in candidates if not each.flag("config", "c")] or candidates
    return Choice(name, candidates[0] if len(candidates) == 1 else None, rancher)


def _serves(containerd: Daemon, parent: str | None, socket: str, rancher: bool) -> bool:
    if address := containerd.flag("address", "a"):
        return "/k3s/" in address if rancher else address.replace("/var/run/", "/run/") == socket
    of_rancher = parent in K3S_NAMES or "/rancher/" in " ".join(containerd.arguments)
    return parent != "dockerd" and of_rancher == rancher


def read_runtime_config(files: ConfigFiles, layout: Layout, choice: Choice, version: str | None) -> RuntimeConfig:
    # A file that we do not find may just not be mounted for us, unless we have the daemon's own view.
    same_view = choice.daemon is not None and _same_file(str(layout.root), f"{layout.proc}/{choice.daemon.pid}/root")
    try:
        if choice.name == "containerd":
            handlers = _containerd(files, choice, version, same_view)
        elif choice.name == "crio":
            handlers = Handlers(_crio(files, choice.daemon, same_view), {})
        else:
            handlers = Handlers(_docker(files, layout, choice.daemon, same_view), {})
    except UnreadableError:
        handlers = Handlers(None, {})
    return RuntimeConfig(handlers, files.modified_wall_s)


def _containerd(files: ConfigFiles, choice: Choice, version: str | None, same_view: bool) -> Handlers:
    path = choice.daemon.flag("config", "c") if choice.daemon else None
    if path is None and choice.rancher:  # /etc/containerd may exist too, and is not read
        path = next(filter(files.exists, _RANCHER_FILES), None)
        if path is None:
            raise UnreadableError(_RANCHER_FILES[0])
    release = re.match(r"(\d+)\.(\d+)", version or "")
    known = (int(release[1]), int(release[2])) if release else None
    return read_containerd_config(files, path or _CONTAINERD_FILE, known, absent_is_empty=same_view and not path)


def _crio(files: ConfigFiles, daemon: Daemon | None, same_view: bool) -> DriverSetting | None:
    if daemon and (given := daemon.flag("cgroup-manager")):
        return _setting(given, None, "--cgroup-manager")
    main = (daemon and daemon.flag("config", "c")) or _CRIO_FILE
    directory = (daemon and daemon.flag("config-dir", "d")) or f"{_CRIO_FILE}.d"
    paths = [*filter(files.exists, [main]), *files.matching(f"{glob.escape(directory)}/**/*")]
    if not paths and not same_view:
        raise UnreadableError(main)
    value, file = "systemd", paths[-1] if paths else main
    for path in paths:
        if found := dig(files.load(path, parse_toml), "crio", "runtime", "cgroup_manager"):
            value, file = found, path
    return _setting(value, file, "crio.runtime.cgroup_manager")


def _docker(files: ConfigFiles, layout: Layout, daemon: Daemon | None, same_view: bool) -> DriverSetting | None:
    if daemon and (given := _docker_driver(daemon.flags("exec-opt"))):
        return _setting(given, None, "--exec-opt native.cgroupdriver")
    path = (daemon and daemon.flag("config-file")) or _DOCKER_FILE
    document = {} if same_view and not files.exists(path) else files.load(path, json.loads)
    under_systemd = layout.version == 2 and read_text(f"{layout.proc}/1/comm") == "systemd\n"
    value = _docker_driver(document.get("exec-opts")) or ("systemd" if under_systemd else "cgroupfs")
    return _setting(value, path, "exec-opts native.cgroupdriver")


def _docker_driver(options: object) -> str | None:
    pairs = (str(option).partition("=") for option in (options if isinstance(options, list) else ()))
    return {key.strip().lower(): value.strip() for key, _, value in pairs}.get("native.cgroupdriver")


def _setting(value: object, file: str | None, key: str) -> DriverSetting | None:
    driver = _DRIVERS.get(str(value))
    return driver and DriverSetting(driver, file, key)


def read_version(layout: Layout, daemon: Daemon) -> str | None:
    """Only on the host, where there may be no Node object to ask: the daemon's own binary tells."""
    if not layout.live or str(layout.root) != "/":
        return None
    try:
        binary = os.readlink(f"{layout.proc}/{daemon.pid}/exe")
    except OSError:
        binary = daemon.arguments[0]
    if not os.path.isabs(binary) or os.path.basename(binary) != daemon.name:
        return None  # also if an upgrade has replaced it
    import subprocess

    try:
        status = os.stat(binary)
        if status.st_uid != 0 or status.st_mode & 0o022:
            return None
        answer = subprocess.run([binary, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    version = re.search(rb"\sv?(\d+\.\d+\.\d+[\w.+-]*)", answer.stdout)  # as the kubelet, without a `~ds1`
    return version[1].decode() if version else None


def _same_file(first: str, second: str) -> bool:
    try:
        return os.path.samefile(first, second)
    except OSError:
        return False
