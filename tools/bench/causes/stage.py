"""Runs a scene on the lab's node and records it."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

from tools.lab import pods
from tools.lab.host import wait_for
from tools.lab.kube import unique

NAMESPACE = "causes"
HOME = "/mnt/causes"
FAST_DISK = "fast"  # the one disk that adds no latency
ADVISED = "the limit that its finding advises"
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
    is_job: bool = False
    # These are for a scene with the kubelet: fields of the manifest.
    container: dict = field(default_factory=dict)
    spec: dict = field(default_factory=dict)
    # These are for a scene without it.
    cure: str | dict | None = None
    load: str = ""  # the script of a second container, which is not judged
    pod_limits: dict = field(default_factory=dict)
    cache_volume: str | None = None  # the size of a memory-backed volume at /cache
    may_swap: bool = False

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
    warm_up_s: int | None = 8  # None: the recorder starts before the scripts
    latency_ms: int = 4
    setup: str = ""  # on the node, once the pods run
    with_kubelet: bool = False
    with_programs: bool = False  # those of programs.py; each pod then has a network of its own
    expected: tuple[str, ...] = ()  # of the node itself
    cured_s: int = 20  # how long to record after the cures


def python(script):
    """A case's script that runs this Python."""
    return f"exec python3 -S - <<'END'\nimport mmap, os, random, sys, time\n{script}\nEND"


@contextmanager
def disks_of(lab, scene):
    """Make the scene's disks, and run each case's `prepare`."""
    disks = {case.disk for case in scene.cases} | {c.cure.get("disk") for c in scene.cases if type(c.cure) is dict}
    script = f"set -e; modprobe null_blk nr_devices=0; mkdir -p {HOME}/gate"
    for name in sorted(filter(None, disks)):
        irq_mode = 0 if name == FAST_DISK else 2
        script += _MAKE_DISK.format(name=name, home=HOME, latency_ms=scene.latency_ms, irq_mode=irq_mode)
    script += "".join(f"\n(cd {HOME}/{case.disk}; {case.prepare}) &" for case in scene.cases if case.prepare)
    # Only the disks' own cache is dropped: the node's daemons would take minutes to get theirs back.
    script += f"""
        wait; for d in {" ".join(filter(None, disks))}; do umount {HOME}/$d; mount /dev/$d {HOME}/$d; done
        python3 -Sc 'import mmap, random, threading'
    """
    try:
        lab.node.sh(script)
        yield
    finally:
        lab.node.run(_REMOVE_DISKS, check=False)


@contextmanager
def staged(lab, scene, name=None):
    """Have the kubelet start the scene's pods, and yield their namespace. Their scripts wait for `record`."""
    with disks_of(lab, scene):
        namespace = wait_for(lambda: lab.create_namespace(name or unique(NAMESPACE)), "a namespace")
        try:
            if scene.cases:
                namespace.apply(*(case.manifest() for case in scene.cases))
            wait_for(lambda: len(namespace.ready_pods()) == len(scene.cases), "the scene's pods")
            for case in (case for case in scene.cases if case.setup):
                container = lab.node.cgroup(namespace.get("pod", case.name), "app")
                lab.node.sh(f"set -e; CONTAINER={container}\n{case.setup}")
            lab.node.sh(scene.setup or ":")
            yield namespace
        finally:
            namespace.kubectl("delete", "jobs,pods", "--all", "--timeout=120s", check=False)
            namespace.delete()


def case_name(pod_name, cases):
    """The case that a pod belongs to: a Job adds a suffix to its name."""
    names = (case.name for case in cases if case.name == (pod_name.rpartition("-")[0] if case.is_job else pod_name))
    return next(names, None)


def open_gate(node):
    node.sh(f"touch {HOME}/gate/open")


def record(lab, path, duration_s, warm_up_s, start, arguments=()):
    """Call `start`, and record the node from outside system.slice. Without a warm-up the recorder starts first."""
    node = lab.node
    command = node.cgwatch_command("record", "-", "--duration", f"{duration_s}s", *arguments, api=not arguments)
    if warm_up_s is not None:
        start()
    scope = "systemd-run -q --scope --slice=recorder.slice -p CPUWeight=1000"
    node.sh("rm -f /tmp/scene.cgw")
    with ThreadPoolExecutor() as pool:
        recorder = pool.submit(node.sh, f"sleep {warm_up_s or 0}; {scope} {command} >/tmp/scene.cgw")
        if warm_up_s is None:
            wait_for(lambda: recorder.done() or node.sh("test -s /tmp/scene.cgw && echo started"), "the recorder")
            start()
        recorder.result()
    with lab.network(), open(path, "wb") as file:
        subprocess.run([*map(str, node.shell), "cat /tmp/scene.cgw"], stdout=file, check=True)
