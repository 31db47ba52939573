"""Real Helm turns isolation off on a real API server. There is no kubelet, so the test runs the job's command."""

import json
import sys

import pytest
import yaml

from tools.lab.chart import CHART
from tools.lab.kube import condition, unique
from tools.support import fleet

from .test_uninstall import marks

OWN_KEY = "example.com/broken"
LIVE = {"isolation": {"enabled": True}, "config": {"controller": {"rules": [{"condition": "A", "key": OWN_KEY}]}}}


@pytest.fixture
def release(control_plane):
    name = unique("cgwatch")
    control_plane.create_namespace(name)
    return name


def upgrade(plane, release, values):
    """Returns the hooks that Helm would run after this upgrade."""
    where = f"--namespace={release}"
    flags = ("--install", "--reset-values", "--no-hooks", "--values=-")
    plane.helm("upgrade", release, CHART, where, *flags, stdin=json.dumps(values))
    hooks = filter(None, yaml.safe_load_all(plane.helm("get", "hooks", release, where)))
    return [each for each in hooks if each["metadata"]["annotations"]["helm.sh/hook"] == "post-upgrade"]


@pytest.mark.parametrize(("values", "status"), [({}, None), ({"conditions": {"enabled": True}}, "True")])
def test_the_taints_are_lifted_and_conditions_stay_if_they_are_on(control_plane, release, values, status, tmp_path):
    upgrade(control_plane, release, LIVE)
    taints = [fleet.UNHEALTHY, fleet.STARTING, f"{OWN_KEY}:NoSchedule", "theirs:NoSchedule"]
    control_plane.apply(fleet.node(release, 1, broken=[fleet.MISMATCH], taints=taints))

    hooks = upgrade(control_plane, release, values)
    control_plane.apply(*hooks)
    (pod,) = (each["spec"]["template"]["spec"] for each in hooks if each["kind"] == "Job")
    account = control_plane.token_kubeconfig(release, pod["serviceAccountName"])
    arguments = (*pod["containers"][0]["args"], f"--kubeconfig={account}", f"--root={tmp_path}")
    control_plane.run(sys.executable, "-m", "cgwatch", *arguments)

    node = control_plane.get("node", release)
    assert marks(node) - set(fleet.TAINTING_TYPES) == {"theirs"}
    assert condition(node, fleet.MISMATCH) == status


def test_no_other_upgrade_gets_the_right_to_patch_nodes(control_plane, release):
    have_jobs = [bool(upgrade(control_plane, release, values)) for values in ({}, {}, LIVE, LIVE, {}, {})]
    assert have_jobs == [False, False, False, False, True, False]
