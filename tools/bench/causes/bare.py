"""Runs a scene in cgroups that are laid out as a kubelet would, with a pods file that describes them.

The kernel, the disks and the programs are real. An emulated kubelet needs minutes to start what this starts in seconds.
Nothing restarts a container that dies.
"""

import json
import shlex
from contextlib import contextmanager
from dataclasses import replace

from cgwatch.model.quantity import to_bytes, to_millicores
from cgwatch.rules import expected
from tools.support import pods
from tools.support.kubelet import levels

from .programs import ENVIRONMENT, ON_THE_NODE
from .stage import ADVISED, HOME, disks_of

ROOT = "/sys/fs/cgroup/causes"
KUBEPODS = f"{ROOT}/kubepods"
_PAGING = ("cache-thrash", "swapping")
_PODS_FILE = f"{HOME}/pods.json"
_FUNCTIONS = """
ALL="+cpuset +cpu +io +memory +pids"
make() { [ -d $1 ] || { make ${1%/*}; echo $ALL >${1%/*}/cgroup.subtree_control; mkdir $1; }; }
end() { echo 1 >$1/cgroup.kill; while grep -q 'populated 1' $1/cgroup.events; do sleep 0.5; done; }
"""
_REMOVE = f"""{_FUNCTIONS}
end {ROOT}; find {ROOT} -depth -type d -delete; rmdir /data /programs /cache
for name in $(ls /run/netns | grep ^causes-); do ip netns delete $name; done
"""


class BareStage:
    arguments = ("--cgroup-root", ROOT, "--pods", _PODS_FILE)

    def __init__(self, node, scene):
        self._node, self._scene, self._cases, self._started_wall_s = node, scene, {}, None
        self._run(f"mkdir -p /data /programs /cache {ON_THE_NODE}; make {KUBEPODS}/burstable\n{scene.setup}")

    def start(self):
        self._cases = {case.name: case for case in self._scene.cases}
        self._started_wall_s = float(self._node.sh("date +%s"))
        script = "".join(self._limit(case) + self._beside(case, case.setup) for case in self._cases.values())
        self._run(script + "".join(map(self._start, self._cases.values())))

    def cure(self, findings):
        """By the case's name. One that was killed or paged out starts afresh, as after a rollout."""
        script = ""
        for name, finding in findings.items():
            case = self._cases[name]
            if case.cure == ADVISED:
                (edit,) = (each for each in finding.fix.action.edits if each.field == "limits.memory")
                field = "pod_limits" if edit.container is None else "limits"
                case = replace(case, **{field: getattr(case, field) | {edit.name: edit.value}})
                script += self._limit(case)
            elif isinstance(case.cure, dict):
                case = replace(case, **case.cure)
            else:
                script += self._beside(case, case.cure.format(**finding.evidence))
            if finding.reason == "OOMKilled" or finding.cause in _PAGING or isinstance(case.cure, dict):
                script += self._beside(case, "end $POD") + self._start(case)
            self._cases[name] = case
        self._run(script)

    def _run(self, script):
        listing = {"apiVersion": "v1", "kind": "List", "items": [self._pod(case) for case in self._cases.values()]}
        self._node.sh(f"cat >{_PODS_FILE}.new && mv {_PODS_FILE}.new {_PODS_FILE}", stdin=json.dumps(listing))
        self._node.sh(f"cat >{HOME}/script && sh -e {HOME}/script </dev/null", stdin=_FUNCTIONS + script)

    def _pod(self, case):
        def amounts(limits):
            cpu = to_millicores(limits["cpu"]) if "cpu" in limits else None
            return {"cpu": (20, cpu), "memory": (None, to_bytes(limits["memory"]) if "memory" in limits else None)}

        containers = [pods.container(**amounts(case.limits)), *[pods.container("load", (20, None))] * bool(case.load)]
        owner = {"ownerReferences": [{"kind": "Job", "name": case.name, "controller": True}]} if case.is_job else {}
        pod = pods.pod(
            case.name + "-x" * case.is_job,
            *containers,
            namespace="shop",
            pod_resources=pods.resources(**amounts(case.pod_limits)) if case.pod_limits else None,
            started_wall_s=self._started_wall_s,
            **owner,
        )
        if case.cache_volume:
            pod["spec"]["volumes"] = [
                {"name": "cache", "emptyDir": {"medium": "Memory", "sizeLimit": case.cache_volume}}
            ]
        return pod

    def _directories(self, case):
        return {level.name: f"{ROOT}/{level.path}" for level in levels(self._pod(case))}

    def _limit(self, case):
        script = ""
        for name, path, resources in levels(self._pod(case)):
            limit = resources.cpu_limit_millicores
            values = {
                "cpu.max": expected.quota_us(limit) if limit else "max",
                "cpu.weight": expected.linear_weight(expected.shares(resources.cpu_request_millicores or 0)),
                "memory.max": resources.memory_limit_bytes or "max",
                "memory.oom.group": int(name is not None),
                "memory.swap.max": "max" if case.may_swap else 0,
            }
            script += f"make {ROOT}/{path}\n" + "".join(f"echo {v} >{ROOT}/{path}/{k}\n" for k, v in values.items())
        return script

    def _start(self, case):
        """Each container has its own mounts."""
        network, directories = f"causes-{case.name}", self._directories(case)
        script, mounts, enter = "", ":", ""
        if self._scene.with_programs:
            script = f"[ -e /run/netns/{network} ] || {{ ip netns add {network}; ip -n {network} link set lo up; }}\n"
            mounts = f"mount --bind {ON_THE_NODE} /programs; mount -t tmpfs none /dev/shm"
            enter = f"nsenter --net=/run/netns/{network}"
        mounts += f"; mount --bind {HOME}/{case.disk} /data" if case.disk else ""
        mounts += f"; mount -t tmpfs -o size={to_bytes(case.cache_volume)} none /cache" if case.cache_volume else ""
        environment = " ".join(f"{name}={value}" for name, value in ENVIRONMENT.items())
        for name, text in (("app", case.script), *[("load", case.load)] * bool(case.load)):
            inner = f"{mounts}; echo 0 >{directories[name]}/cgroup.procs; "
            inner += f"exec env TMPDIR={HOME} {environment} sh -c {shlex.quote(text)}"
            script += f"setsid -f {enter} unshare --ipc --mount sh -c {shlex.quote(inner)}"
            script += f" >{HOME}/{case.name}.{name}.log 2>&1\n"
        return script

    def _beside(self, case, script):
        device = f"$(cat /sys/block/{case.disk}/dev)" if case.disk else ""
        return f"CONTAINER={self._directories(case)['app']}; POD=${{CONTAINER%/*}}; DEVICE={device}\n{script}\n"


@contextmanager
def staged_bare(lab, scene):
    with disks_of(lab, scene):
        try:
            yield BareStage(lab.node, scene)
        finally:
            lab.node.run(_REMOVE, check=False)
