"""Which container runtime serves the kubelet, its version, and the cgroup driver that it is configured with."""

import glob
import json
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from cgwatch.kernel.files import read_text
from cgwatch.kernel.layout import Layout
from cgwatch.kernel.survey.config_files import ConfigFiles, UnreadableError, dig, parse_toml
from cgwatch.kernel.survey.containerd import Handlers, read_containerd_config
from cgwatch.kernel.survey.daemons import Daemon
from cgwatch.model.cgroup import Driver
from cgwatch.model.survey import DriverSetting, RuntimeName
from cgwatch.rules.platforms import RUNTIMES, Distribution, distribution_of, parse_version

_CONTAINERD_FILE = RUNTIMES["containerd"].config_file
_CONTAINERD_SOCKET = "/run/containerd/containerd.sock"
_CRIO_FILE = RUNTIMES["crio"].config_file
_DOCKER_FILE = RUNTIMES["docker"].config_file
_DRIVERS: dict[object, Driver] = {"systemd": "systemd", "cgroupfs": "cgroupfs"}


class ChosenRuntime(NamedTuple):
    name: RuntimeName
    daemon: Daemon | None  # None if it is not running, or is one of several that cannot be told apart
    distribution: Distribution | None = None  # that starts it, and generates its configuration
    may_be_default: bool = True  # so the usual file is its own, unless it names another


class RuntimeConfig(NamedTuple):
    handlers: Handlers
    modified_wall_s: float


def choose_runtime(daemons: Sequence[Daemon], kubelet: Daemon | None, endpoint: str | None) -> ChosenRuntime:
    """A node may run several: Docker brings a containerd of its own, and K3s another."""
    endpoint = endpoint or ""
    running = {daemon.name for daemon in daemons}
    name: RuntimeName = "containerd"
    if "crio" in endpoint or (not endpoint and "crio" in running):
        name = "crio"
    elif "dockerd" in endpoint or ("docker" in endpoint and "dockerd" in running):
        name = "docker"  # older EKS images have containerd answer at dockershim.sock
    candidates = [daemon for daemon in daemons if daemon.name == RUNTIMES[name].process]
    if name != "containerd":
        return ChosenRuntime(name, candidates[0] if len(candidates) == 1 else None)
    distribution = distribution_of(path=endpoint) if endpoint else distribution_of(kubelet.name if kubelet else None)
    socket = _socket(endpoint) or _CONTAINERD_SOCKET
    names = {daemon.pid: daemon.name for daemon in daemons}
    serving = [each for each in candidates if _serves(each, names.get(each.parent_pid), socket, distribution)]
    # One that names the socket is the one. The others may have it in their file, and mostly have the usual one.
    serving = [each for each in serving if each.flag("address", "a")] or serving
    plain = [each for each in serving if not each.flag("config", "c")]
    if socket == _CONTAINERD_SOCKET or "dockershim" in socket:
        serving = plain or serving
    daemon = serving[0] if len(serving) == 1 else None
    # Where the kubelet's socket is unknown, a containerd with a socket of its own may be the kubelet's.
    rivals = not endpoint and not distribution and any(_may_serve_pods(each) for each in candidates if each != daemon)
    if rivals and kubelet is None and daemon is not None:
        return ChosenRuntime(name, None, may_be_default=False)
    return ChosenRuntime(name, daemon, distribution, may_be_default=daemon is not None or socket == _CONTAINERD_SOCKET)


def _socket(address: str) -> str:
    return address.removeprefix("unix://").replace("/var/run/", "/run/")


def _may_serve_pods(containerd: Daemon) -> bool:
    return bool(containerd.flag("address", "a") and containerd.flag("config", "c"))


def _serves(containerd: Daemon, parent: str | None, socket: str, distribution: Distribution | None) -> bool:
    if distribution is None and (address := containerd.flag("address", "a")):
        return _socket(address) == socket
    return (
        parent != RUNTIMES["docker"].process and distribution_of(parent, " ".join(containerd.arguments)) == distribution
    )


def read_runtime_config(
    files: ConfigFiles, layout: Layout, choice: ChosenRuntime, version: str | None
) -> RuntimeConfig:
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


def _containerd(files: ConfigFiles, choice: ChosenRuntime, version: str | None, same_view: bool) -> Handlers:
    path = choice.daemon.flag("config", "c") if choice.daemon else None
    if path is None and choice.distribution:  # /etc/containerd may exist too, and is not read
        path = next(filter(files.exists, choice.distribution.containerd_files), None)
    if path is None and (choice.distribution or not choice.may_be_default):
        raise UnreadableError(_CONTAINERD_FILE)
    absent_is_empty = same_view and not path
    return read_containerd_config(files, path or _CONTAINERD_FILE, parse_version(version), absent_is_empty)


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
