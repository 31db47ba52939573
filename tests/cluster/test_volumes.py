"""`cgwatch verify pvc/NAME` on a real kubelet, with ext4 on a loop device."""

import json
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tools.lab import pods
from tools.lab.host import wait_for
from tools.lab.kube import unique

CGWATCH = Path(sys.executable).with_name("cgwatch")
MIB = 1 << 20


def verify(kube, namespace, claim, *flags):
    done = kube.run(CGWATCH, "verify", f"pvc/{claim}", "-n", namespace.name, "-o", "json", *flags, check=False)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def storage_class(name, **fields):
    head = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name}}
    return head | {"provisioner": "kubernetes.io/no-provisioner", **fields}


def claim(name, size, class_name, **spec):
    spec |= {"accessModes": ["ReadWriteOnce"], "storageClassName": class_name}
    spec |= {"resources": {"requests": {"storage": size}}}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}


def request(size):
    return json.dumps({"spec": {"resources": {"requests": {"storage": size}}}})


@contextmanager
def local_volume(cluster, namespace, name):
    """64Mi of ext4 at /tmp/NAME on the node, as a volume and a class of that name. Yields its loop device."""
    path = f"/tmp/{name}"
    on_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [cluster.node.name]}
    spec = {
        "capacity": {"storage": "64Mi"},
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": name,
        "local": {"path": path},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
    }
    device = cluster.node.sh(f"truncate -s 64M {path}.img && losetup --find --show {path}.img").strip()
    try:
        cluster.node.sh(f"mke2fs -q -t ext4 {device} && mkdir {path} && mount {device} {path}")
        volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}
        cluster.apply(storage_class(name, allowVolumeExpansion=True), volume)
        yield device
    finally:
        namespace.kubectl("delete", "statefulsets,pods", "--all")
        namespace.kubectl("delete", "pvc", "--all", "--wait=false")
        cluster.kubectl("delete", f"pv/{name}", f"storageclass/{name}", "--wait=false", "--ignore-not-found")
        cluster.node.sh(f"umount --lazy {path}; losetup --detach {device}; rmdir {path}; rm {path}.img", check=False)


def stateful_set(class_name):
    container = pods.container(volumeMounts=[{"name": "data", "mountPath": "/data"}])
    workload = pods.deployment("db", container) | {"kind": "StatefulSet"}
    workload["spec"]["volumeClaimTemplates"] = [claim("data", "64Mi", class_name)]
    return workload


@pytest.mark.slow  # the kubelet measures a volume every minute or two, and this takes three measurements
def test_a_filesystem_is_reported_until_it_is_grown(cluster, namespace):
    name = unique("loop")
    with local_volume(cluster, namespace, name) as device:
        namespace.apply(stateful_set(name))
        namespace.wait_ready("db-0")
        status, before = verify(cluster, namespace, "data-db-0", "--wait")
        assert (status, before["outcome"], before["findings"], before["notes"]) == (0, "landed", [], [])

        cluster.node.sh(f"truncate -s 128M /tmp/{name}.img && losetup --set-capacity {device}")
        namespace.kubectl("patch", "pvc", "data-db-0", "-p", request("128Mi"))
        status, asked = verify(cluster, namespace, "data-db-0")
        assert (status, [each["cause"] for each in asked["findings"]]) == (3, ["controller"])

        # The kubelet now calls the resize done, though it grows nothing under a directory.
        cluster.kubectl("patch", "pv", name, "-p", '{"spec":{"capacity":{"storage":"128Mi"}}}')
        status, short = verify(cluster, namespace, "data-db-0", "--wait", "--timeout", "8m")
        (finding,) = short["findings"]
        assert (status, finding["reason"], finding["cause"]) == (1, "VolumeResizeNotLanded", "filesystem")
        assert short["capacity_bytes"] == 128 * MIB
        assert short["filesystem"]["size_bytes"] == before["filesystem"]["size_bytes"] < 64 * MIB

        cluster.node.sh(f"resize2fs {device}")
        status, grown = verify(cluster, namespace, "data-db-0")  # at once, while the kubelet's figure is the old one
        assert (status, grown["outcome"], grown["findings"]) == (0, "landed", []), grown["message"]
        assert grown["filesystem"]["size_bytes"] > 100 * MIB

        (note,) = grown["notes"]
        pod_uid = namespace.get("pod", "db-0")["metadata"]["uid"]
        cluster.run("sh", "-c", f"cd {cluster.directory} && {note['fix']['command']}")
        (template,) = namespace.get("statefulset", "db")["spec"]["volumeClaimTemplates"]
        assert template["spec"]["resources"]["requests"] == {"storage": "128Mi"}
        assert namespace.get("pod", "db-0")["metadata"]["uid"] == pod_uid
        assert verify(cluster, namespace, "data-db-0")[1]["notes"] == []


@pytest.fixture
def bound(control_plane):
    """A namespace with claim `data` of 2Gi, in a class of the namespace's name that does not allow expansion."""
    namespace = control_plane.create_namespace(unique("test"))
    control_plane.apply(storage_class(namespace.name))
    namespace.apply(claim("data", "2Gi", namespace.name, volumeName="gone"))
    status = {"status": {"phase": "Bound", "capacity": {"storage": "2Gi"}}}
    namespace.kubectl("patch", "pvc", "data", "--subresource=status", "-p", json.dumps(status))
    return namespace


def test_a_plan_agrees_with_the_api_server(control_plane, bound):
    def planned(size):
        status, plan = verify(control_plane, bound, "data", "--plan", f"storage={size}")
        patch = ("patch", "pvc", "data", "-n", bound.name, "--dry-run=server", "-p", request(size))
        assert status == control_plane.run("kubectl", *patch, check=False).returncode, plan
        return plan

    assert [note["topic"] for note in planned("1Gi")["notes"]] == ["shrink"]
    (note,) = planned("3Gi")["notes"]
    assert note["topic"] == "not-expandable"
    control_plane.run("sh", "-c", note["fix"]["command"])
    assert wait_for(lambda: planned("3Gi"), "the class to be seen")["outcome"] == "allowed"
    assert planned("1Gi")["outcome"] == "refused"


def test_what_the_user_may_not_read_is_unknown(control_plane, bound):
    bound.kubectl("create", "role", "claims", "--verb=get", "--resource=persistentvolumeclaims")
    bound.kubectl("create", "rolebinding", "claims", "--role=claims", f"--serviceaccount={bound.name}:default")
    kubeconfig = control_plane.token_kubeconfig(bound.name, "default")

    status, result = wait_for(
        lambda: verify(control_plane, bound, "data", "--kubeconfig", kubeconfig), "the role to apply"
    )

    assert (status, result["outcome"], result["expandable"], result["findings"]) == (2, "unknown", None, [])
    assert [note["topic"] for note in result["notes"]] == ["unread"] * 3


def test_a_missing_claim_or_context_is_one_line(control_plane):
    missing = control_plane.run(CGWATCH, "verify", "pvc/none", check=False)
    elsewhere = control_plane.run(CGWATCH, "verify", "pvc/none", "--context", "nowhere", check=False)

    assert (missing.returncode, missing.stderr) == (2, "cgwatch: there is no claim none in namespace default\n")
    assert (elsewhere.returncode, elsewhere.stderr.count("\n")) == (2, 1)
    assert "nowhere" in elsewhere.stderr
