"""The kubelet's configuration: its file, then its drop-ins, then its flags."""

import glob
import json
import os
import shlex
from dataclasses import replace
from string import Template
from typing import NamedTuple

import yaml

from cgwatch.kernel.survey.config_files import ConfigFiles, UnreadableError
from cgwatch.kernel.survey.daemons import Daemon
from cgwatch.model.settings.base import Duration
from cgwatch.model.survey import DriverSetting, KubeletPolicy
from cgwatch.rules.platforms import K3S, distribution_of

_KUBEADM_FILE = "/var/lib/kubelet/config.yaml"
_FLAGS_AND_DEFAULTS: dict[str, tuple[str, object]] = {
    "cgroupDriver": ("cgroup-driver", "cgroupfs"),
    "cgroupsPerQOS": ("cgroups-per-qos", True),
    "containerRuntimeEndpoint": ("container-runtime-endpoint", None),
    "cpuCFSQuota": ("cpu-cfs-quota", True),
    "cpuCFSQuotaPeriod": ("cpu-cfs-quota-period", "100ms"),
    "cpuManagerPolicy": ("cpu-manager-policy", "none"),
    "memoryManagerPolicy": ("memory-manager-policy", "None"),
}
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


class KubeletConfig(NamedTuple):
    policy: KubeletPolicy
    setting: DriverSetting | None
    cgroups_per_qos: bool | None
    runtime_endpoint: str | None


class _Value(NamedTuple):
    value: object = None
    file: str | None = None  # None for the command line
    is_flag: bool = False


def read_kubelet_config(files: ConfigFiles, kubelet: Daemon | None) -> KubeletConfig | None:
    """With no kubelet running, from where distributions keep it; None if it is not there either."""
    flags_file = kubelet.flag("kubelet-args-file") if kubelet else None
    try:
        if kubelet and flags_file:
            kubelet = replace(kubelet, name="kubelet", arguments=_flags_in(files, flags_file))
        values = _from_files(files, kubelet, flags_file)
    except UnreadableError:
        values = {}
    if kubelet is None and not values:
        return None
    for key, (flag, _) in _FLAGS_AND_DEFAULTS.items():
        if kubelet and kubelet.name == "kubelet" and (given := kubelet.flag(flag)) is not None:
            values[key] = _Value(given, flags_file, is_flag=True)

    def text(key: str) -> str | None:
        value = values.get(key, _Value()).value
        return None if value is None else str(value)

    def switch(key: str) -> bool | None:
        return _BOOLEANS.get((text(key) or "").lower())

    policy = KubeletPolicy(
        cfs_quota=switch("cpuCFSQuota"),
        cfs_period_us=_microseconds(text("cpuCFSQuotaPeriod")),
        cpu_manager_policy=text("cpuManagerPolicy"),
        memory_manager_policy=text("memoryManagerPolicy"),
    )
    setting = _driver_setting(values.get("cgroupDriver", _Value()))
    return KubeletConfig(policy, setting, switch("cgroupsPerQOS"), text("containerRuntimeEndpoint"))


def _from_files(files: ConfigFiles, kubelet: Daemon | None, flags_file: str | None) -> dict[str, _Value]:
    distribution = distribution_of(kubelet.name) if kubelet else K3S
    if kubelet and distribution is None:
        main, directory = kubelet.flag("config"), kubelet.flag("config-dir")
        paths = [*([main] if main else []), *(_drop_ins(files, directory) if directory else [])]
        place = paths[0] if paths else flags_file
        defaults = {key: _Value(default, place, not paths) for key, (_, default) in _FLAGS_AND_DEFAULTS.items()}
        return defaults | _merged(files, paths)
    # Flags that we cannot see may override anything, so no default is known: K3s passes them within its process.
    for directory in distribution.kubelet_drop_ins if distribution else ():
        if files.exists(directory):
            return _merged(files, _drop_ins(files, directory))
    return {} if kubelet else _merged(files, [_KUBEADM_FILE])


def _flags_in(files: ConfigFiles, path: str) -> tuple[str, ...]:
    """MicroK8s keeps the kubelet's flags in SNAP_DATA/args/kubelet, with the snap's variables in them."""
    words = files.load(path, lambda text: {"words": shlex.split(text, comments=True)}).get("words", ())
    data = os.path.dirname(os.path.dirname(path))
    variables = {"SNAP_DATA": data, "SNAP_COMMON": f"{os.path.dirname(data)}/common"}
    return tuple(Template(word).safe_substitute(variables) for word in words)


def _drop_ins(files: ConfigFiles, directory: str) -> list[str]:
    if not files.exists(directory):  # the kubelet would not have started without it
        raise UnreadableError(directory)
    return files.matching(f"{glob.escape(directory.rstrip('/'))}/**/*.conf")


def _merged(files: ConfigFiles, paths: list[str]) -> dict[str, _Value]:
    values: dict[str, _Value] = {}
    for path in paths:
        document = files.load(path, _parse)
        # kubeadm writes empty strings and `0s` for what it leaves to the kubelet.
        given = (key for key in _FLAGS_AND_DEFAULTS if document.get(key) not in (None, "", "0s"))
        values |= {key: _Value(document[key], path) for key in given}
    return values


def _parse(text: str) -> object:
    try:
        return json.loads(text)  # JSON may be indented with tabs, which YAML may not
    except ValueError:
        try:
            return next(yaml.safe_load_all(text), None)
        except yaml.YAMLError as error:
            raise ValueError("neither JSON nor YAML") from error


def _driver_setting(found: _Value) -> DriverSetting | None:
    if found.value not in ("systemd", "cgroupfs"):
        return None
    key = "--cgroup-driver" if found.is_flag else "cgroupDriver"
    return DriverSetting("systemd" if found.value == "systemd" else "cgroupfs", found.file, key)


def _microseconds(duration: str | None) -> int | None:
    try:
        return round(Duration.parse((duration or "").replace("\N{MICRO SIGN}", "u")) * 1e6)
    except ValueError:
        return None
