"""Runs a scene on the lab's node and records it."""

import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from tests.cluster.lab import pods
from tests.cluster.lab.host import wait_for
from tests.cluster.lab.kube import condition, unique

NAMESPACE = "causes"
HOME = "/mnt/causes"
FAST_DISK = "fast"  # the one disk that adds no latency
ADVISED = "the command in its finding"
# A disk in the guest's memory that behaves like a small cloud volume: one request at a time, of up to 128Ki.
_MAKE_DISK = """
d=/sys/kernel/config/nullb/{name}; mkdir $d
for pair in size=2048 memory_backed=1 hw_queue_depth=1 max_sectors=256 \\
    irqmode={irq_mode} completion_nsec={latency_ms}000000
do echo ${{pair#*=}} >$d/${{pair%=*}}; done
echo 1 >$d/power; echo none >/sys/block/{name}/queue/scheduler; mkdir -p {home}/{name}
mke2fs -q -t ext4 -N 4096 -J size=8 -E nodiscard,lazy_itable_init=0,lazy_journal_init=1 /dev/{name}
mount /dev/{name} {home}/{name}; chmod 777 {home}/{name}
"""
_REMOVE_DISKS = f"""
swapoff -a
for d in /sys/kernel/config/nullb/*/; do
    [ -d $d ] && {{ umount {HOME}/$(basename $d); echo 0 >$d/power; rmdir $d; }}
done; rm -rf {HOME}
"""


@dataclass
class Case:
    """One pod. Its script starts once `setup` has run, with its disk at /data.

    `prepare` runs on the node first, in the disk's directory. `setup` runs there once the pod does, with $POD and
    $CONTAINER set to their cgroups and $DEVICE to the disk's numbers. `cure` is ADVISED; or a script like `setup`,
    in which {names} stand for its finding's evidence; or the fields of the case that replaces it.
    """

    name: str
    script: str
    expected: str | None = None  # REASON/CAUSE of its finding; None if it must have none above `info`
    limits: dict = field(default_factory=dict)
    disk: str | None = None
    prepare: str = ""
    setup: str = ""
    container: dict = field(default_factory=dict)
    spec: dict = field(default_factory=dict)
    is_job: bool = False
    cure: str | dict | None = None

    def manifest(self):
        paths = {"gate": f"{HOME}/gate"} | ({"data": f"{HOME}/{self.disk}"} if self.disk else {})
        fields, spec = dict(self.container), dict(self.spec)
        mounts = [{"name": name, "mountPath": f"/{name}"} for name in paths] + fields.pop("volumeMounts", [])
        volumes = [{"name": name, "hostPath": {"path": path}} for name, path in paths.items()] + spec.pop("volumes", [])
        command = ("sh", "-c", f"until [ -e /gate/open ]; do sleep 2; done\n{self.script}")
        requests = fields.pop("requests", {"cpu": "20m"})
        container = pods.container("app", command, requests=requests, limits=self.limits, volumeMounts=mounts, **fields)
        pod = pods.pod(self.name, container, volumes=volumes, **spec)
        if not self.is_job:
            return pod
        template = {"spec": pod["spec"] | {"restartPolicy": "Never"}}
        job = {"backoffLimit": 0, "template": template}
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": self.name}, "spec": job}


@dataclass
class Scene:
    name: str
    cases: list[Case]
    duration_s: int = 45
    warm_up_s: int = 10  # negative: the scripts start this long after the recorder
    latency_ms: int = 4
    setup: str = ""  # on the node, once the pods run
    teardown: str = ""
    expected: tuple[str, ...] = ()  # of the node itself
    cured_s: int = 20  # how long to record after the cures


def python(script):
    """A case's script that runs this Python."""
    return f"exec python3 -S - <<'END'\nimport mmap, os, random, sys, time\n{script}\nEND"


@contextmanager
def staged(lab, scene):
    """Start the scene's pods and yield their namespace. Their scripts wait for `record`."""
    node, namespace = lab.node, lab.create_namespace(unique(NAMESPACE))
    try:
        node.sh(f"modprobe null_blk nr_devices=0; mkdir -p {HOME}/gate")
        disks = {case.disk for case in scene.cases} | {c.cure.get("disk") for c in scene.cases if type(c.cure) is dict}
        node.sh("set -e" + "".join(_disk_script(disk, scene) for disk in sorted(filter(None, disks))))
        jobs = "".join(f"(cd {HOME}/{case.disk}; {case.prepare}) &\n" for case in scene.cases if case.prepare)
        node.sh(f"{jobs}wait; sync; echo 1 >/proc/sys/vm/drop_caches; python3 -Sc 'import mmap, random, threading'")
        namespace.apply(*(case.manifest() for case in scene.cases))
        wait_for(lambda: len(namespace.ready_pods()) == len(scene.cases), "the scene's pods")
        for case in scene.cases:
            if case.setup:
                run_beside(lab, namespace, case, case.setup)
        node.sh(scene.setup or ":")
        yield namespace
    finally:
        node.run(scene.teardown or ":", check=False)
        namespace.kubectl("delete", "jobs,pods", "--all", "--timeout=120s", check=False)
        namespace.delete()
        node.run(_REMOVE_DISKS, check=False)
        wait_for(lambda: condition(lab.get("node", node.name), "Ready") == "True", "the node")


def _disk_script(name, scene):
    return _MAKE_DISK.format(name=name, home=HOME, latency_ms=scene.latency_ms, irq_mode=0 if name == FAST_DISK else 2)


def apply_cure(lab, namespace, case, finding):
    if case.cure == ADVISED:
        lab.run("sh", "-c", finding.fix.command)
    elif isinstance(case.cure, str):
        run_beside(lab, namespace, case, case.cure.format(**finding.evidence))
    else:
        namespace.kubectl("delete", "pod", case.name)
        namespace.apply(replace(case, **case.cure).manifest())


def run_beside(lab, namespace, case, script):
    """Run a script on the node with the variables of `Case.setup`."""
    (pod,) = (each for each in namespace.get("pods") if case_name(each["metadata"]["name"], [case]))
    container = lab.node.cgroup(pod, "app")
    device = f"$(cat /sys/block/{case.disk}/dev)" if case.disk else ""
    lab.node.sh(f"set -e; CONTAINER={container}; POD=$(dirname $CONTAINER); DEVICE={device}\n{script}")


def case_name(pod_name, cases):
    """The case that a pod belongs to: a Job adds a suffix to its name."""
    names = (case.name for case in cases if case.name == (pod_name.rpartition("-")[0] if case.is_job else pod_name))
    return next(names, None)


def record(lab, path, duration_s, warm_up_s):
    """Let the scripts start, and record the node from outside system.slice."""
    command = lab.node.cgwatch_command("record", "-", "--duration", f"{duration_s}s", api=True)
    gate = f"touch {HOME}/gate/open"
    if warm_up_s < 0:
        start = f"(until [ -s /tmp/scene.cgw ]; do sleep 1; done; sleep {-warm_up_s}; {gate}) &"
    else:
        start = f"{gate}; sleep {warm_up_s};"
    scope = "systemd-run -q --scope --slice=recorder.slice -p CPUWeight=1000"
    lab.node.sh(f"rm -f /tmp/scene.cgw; {start} {scope} {command} >/tmp/scene.cgw")
    with lab.network(), open(path, "wb") as file:
        subprocess.run([*map(str, lab.node.shell), "cat /tmp/scene.cgw"], stdout=file, check=True)
