"""How to change a cgroup driver, in the words of each component's configuration."""

from collections.abc import Sequence

from cgwatch.model.cgroup import Driver
from cgwatch.model.finding import Fix
from cgwatch.model.pod import Pod
from cgwatch.model.survey import ContainerRuntime, DriverSetting
from cgwatch.model.text import shell
from cgwatch.rules.platforms import RUNTIMES, SANDBOXES, Sandbox, distribution_of

_NAMED_PODS = 3


def pod_names(pods: Sequence[Pod]) -> str:
    more = len(pods) - _NAMED_PODS
    return ", ".join(f"{pod.namespace}/{pod.name}" for pod in pods[:_NAMED_PODS]) + f" and {more} more" * (more > 0)


def recreate_fix(pods: Sequence[Pod], text: str) -> Fix:
    """Return a fix with a command that deletes these pods, but only if a controller brings each of them back."""
    if not pods or any(pod.config_hash or pod.workload is None or pod.workload.kind == "Pod" for pod in pods):
        return Fix(text)
    commands = (
        shell("kubectl", "delete", "pod", "-n", namespace, *(pod.name for pod in pods if pod.namespace == namespace))
        for namespace in sorted({pod.namespace for pod in pods})
    )
    return Fix(text, " && ".join(commands))


def sandbox_fix(sandbox: Sandbox | None) -> str:
    """Return the setting that places this sandbox's cgroups properly, or for None those of every sandbox."""
    fixes = (each.placement_fix for each in SANDBOXES if sandbox in (None, each))
    return ", or ".join(filter(None, fixes))


def runtime_fix(
    runtime: ContainerRuntime,
    setting: DriverSetting | None,
    driver: Driver,
    recreate: bool = False,
    handler: str = "the default handler",
) -> Fix:
    traits = RUNTIMES[runtime.name]
    title, value = traits.title, str(driver == "systemd").lower() if traits.driver_is_switch else driver
    then = f"restart {title}" + (" and recreate the pods" if recreate else "")
    if setting is None:
        file, key = traits.config_file, traits.driver_key
        return Fix(f"Set {key.format(handler)} to {value} (usually in {file}), then {then}.")
    if distribution := distribution_of(path=setting.file or ""):
        return Fix(
            f"Set {setting.key} to {value} in the template of {setting.file}, then restart {distribution.title}."
        )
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
