"""How to change a cgroup driver, in the words of each component's configuration."""

from cgwatch.model.cgroup import Driver
from cgwatch.model.finding import Fix
from cgwatch.model.platforms import RuntimeName
from cgwatch.model.survey import ContainerRuntime, DriverSetting

RUNTIME_TITLES: dict[RuntimeName, str] = {"containerd": "containerd", "crio": "CRI-O", "docker": "Docker"}
_USUAL_PLACES: dict[RuntimeName, tuple[str, str]] = {
    "containerd": ("/etc/containerd/config.toml", "the option SystemdCgroup of {}"),
    "crio": ("/etc/crio/crio.conf", "crio.runtime.cgroup_manager"),
    "docker": ("/etc/docker/daemon.json", "exec-opts native.cgroupdriver"),
}


def runtime_fix(
    runtime: ContainerRuntime,
    setting: DriverSetting | None,
    driver: Driver,
    recreate: bool = False,
    handler: str = "the default handler",
) -> Fix:
    title = RUNTIME_TITLES[runtime.name]
    value = str(driver == "systemd").lower() if runtime.name == "containerd" else driver
    then = f"restart {title}" + (" and recreate the pods" if recreate else "")
    if setting is None:
        file, key = _USUAL_PLACES[runtime.name]
        return Fix(f"Set {key.format(handler)} to {value} (usually in {file}), then {then}.")
    if setting.file and setting.file.startswith("/var/lib/rancher/"):
        return Fix(f"Set {setting.key} to {value} in the template of {setting.file}, then restart K3s or RKE2.")
    place = f"in {setting.file}" if setting.file else f"on the command line of {title}"
    return Fix(f"Set {setting.key} to {value} {place}, then {then}.")


def kubelet_fix(setting: DriverSetting | None, driver: Driver) -> Fix:
    if setting is None:
        change = f"Set cgroupDriver to {driver} in the kubelet's configuration"
    elif setting.driver == driver:  # it has not been restarted since, or it took the driver from the runtime
        return Fix("The kubelet's configuration already says so: drain the node and reboot it.")
    else:
        place = f"in {setting.file}" if setting.file else "on the kubelet's command line"
        change = f"Set {setting.key} to {driver} {place}"
    return Fix(f"{change}, then restart the kubelet.")
