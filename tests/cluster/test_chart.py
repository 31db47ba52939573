"""What the chart renders. These need Helm, and no cluster."""

import json
import re
import shutil

import pytest
import yaml

from cgwatch import __version__
from cgwatch.cli.main import CGWATCH
from cgwatch.config.load import Config
from cgwatch.controller.placement import VIRTUAL_NODE_LABELS, selects
from cgwatch.kube.daemon_set_json import decode_daemon_set
from cgwatch.kube.node_json import decode_node
from cgwatch.model.conditions import CONDITION_TYPES
from tools.generate import chart_settings
from tools.lab.agent import CONFIGURATION_PATHS
from tools.lab.chart import CHART, render
from tools.lab.host import REPO, CommandError, run
from tools.lab.tools import client
from tools.support import fleet

ON = {"enabled": True}
EVERYTHING = {
    **dict.fromkeys(("isolation", "links", "podMonitor", "prometheusRule", "dashboard", "networkPolicy"), ON),
    "inspection": ON | {"hostPaths": CONFIGURATION_PATHS},
    "burst": ON | {"namespaces": ["*"]},
    "tls": {"secretName": "certificate"},
}


def find(resources, kind, name="cgwatch"):
    (found,) = (r for r in resources if (r["kind"], r["metadata"]["name"]) == (kind, name))
    return found


def privileges(values):
    """Everything that the agent's pod may do, in words."""
    resources = render(values)
    pod = find(resources, "DaemonSet")["spec"]["template"]["spec"]
    host_paths = {volume["name"]: volume["hostPath"]["path"] for volume in pod["volumes"] if "hostPath" in volume}
    granted = {key for key in ("hostPID", "hostNetwork", "hostIPC") if pod.get(key)}
    for rule in find(resources, "ClusterRole")["rules"]:
        granted |= {f"{verb} {resource}" for verb in rule["verbs"] for resource in rule["resources"]}
    for container in (*pod.get("initContainers", ()), *pod["containers"]):
        context = container["securityContext"]
        assert context["readOnlyRootFilesystem"]
        assert not context["allowPrivilegeEscalation"]
        assert context["capabilities"]["drop"] == ["ALL"]
        own = context["capabilities"].get("add", []) + ["root"] * (context["runAsUser"] == 0)
        own += ["listens"] * ("ports" in container)
        for mount in container["volumeMounts"]:
            if path := host_paths.get(mount["name"]):
                own.append(f"{'reads' if mount.get('readOnly') else 'writes'} {path}")
        granted |= {f"{container['name']} {privilege}" for privilege in own}
    return granted


def settings(resources, tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text(find(resources, "ConfigMap")["data"]["config.yaml"])
    return Config(str(path), {}, {}).settings


DEFAULT = {
    *("hostPID", "agent listens", "agent reads /sys/fs/cgroup"),
    *("get pods", "list pods", "watch pods", "get nodes"),
}


def keeps_history_in(directory):
    writers = (f"{name} writes {directory}/cgwatch.cgwatch" for name in ("agent", "own-history"))
    return {"own-history root", "own-history CHOWN", *writers}


@pytest.mark.parametrize(
    ("values", "added"),
    [
        ({}, set()),
        ({"events": ON}, {"create events", "patch events"}),
        ({"conditions": ON}, {"patch nodes/status"}),
        ({"isolation": ON}, {"create events", "patch events", "patch nodes/status"}),
        ({"links": ON}, {"hostNetwork"}),
        ({"openshift": ON}, {"use securitycontextconstraints"}),
        ({"inspection": {"hostPaths": CONFIGURATION_PATHS}}, set()),
        (
            {"inspection": ON | {"hostPaths": CONFIGURATION_PATHS[1:]}},
            {"agent root", "agent SYS_PTRACE", "agent DAC_READ_SEARCH", "agent reads /etc/containerd"},
        ),
        ({"burst": EVERYTHING["burst"]}, {"burst root", "burst writes /sys/fs/cgroup", "burst writes /run/cgwatch"}),
    ],
)
def test_each_value_adds_just_what_it_needs(values, added):
    assert privileges(values) == DEFAULT | keeps_history_in("/var/lib/cgwatch") | added


@pytest.mark.parametrize(
    ("history", "added"),
    [
        ({"hostPath": "/data/"}, keeps_history_in("/data")),
        # What `--reuse-values` brings along from 0.1.0.
        ({"hostPath": "", "persistent": None, "erase": None}, keeps_history_in("/var/lib/cgwatch")),
        (None, keeps_history_in("/var/lib/cgwatch")),
        ({"persistent": False}, set()),
        ({"enabled": False}, set()),
    ],
)
def test_history_is_on_the_node_unless_that_is_turned_off(history, added):
    assert privileges({"history": history}) == DEFAULT | added


def test_no_container_runs_as_the_user_that_workloads_share():
    (image_user,) = re.findall(r"^USER (\d+)", (REPO / "Dockerfile").read_text(), re.MULTILINE)
    pods = [
        r["spec"]["template"]["spec"] for r in render({"isolation": ON}, hooks=True) if "template" in r.get("spec", {})
    ]
    users = {container["securityContext"]["runAsUser"] for pod in pods for container in pod["containers"]}
    assert users == {int(image_user)} == {19780}


@pytest.mark.parametrize(
    ("values", "limit"),
    [({}, "544Mi"), ({"config": {"history": {"max-size": "1Gi"}}}, "2080Mi")],
)
def test_the_volume_has_room_for_the_history(values, limit):
    volumes = template(values | {"history": {"persistent": False}})["spec"]["volumes"]
    assert {"name": "history", "emptyDir": {"sizeLimit": limit}} in volumes


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({}, ("On:          metrics on port 19780\n", "up to 7d and 256Mi", "Controller:  off", "check -A")),
        ({"isolation": ON}, ("19780, Events, node conditions\n", "a DRY RUN", "logs deployment/cgwatch-controller")),
        ({"isolation": ON, "config": {"controller": {"dry-run": False}}}, ("Controller:  LIVE",)),
        ({"isolation": ON, "config": {"controller": {"dry-run": "false", "paused": True}}}, ("Controller:  PAUSED",)),
        ({"history": {"enabled": False}}, ("one hour, in memory",)),
        ({}, ("set history.erase before you uninstall", "history.persistent=false")),
        ({"history": {"erase": True}}, ("ERASED from /var/lib/cgwatch/cgwatch.cgwatch",)),
    ],
)
def test_the_notes_say_what_is_on(values, said):
    install = (client("helm"), "install", "cgwatch", CHART, "--namespace=cgwatch", "--dry-run=client", "--values=-")
    notes = run(*install, stdin=json.dumps(values)).stdout.partition("NOTES:")[2]
    assert [each for each in said if each not in notes] == [], notes


def test_the_plain_manifest_is_the_default_chart():
    manifest = yaml.safe_load_all((REPO / "daemonset/cgwatch.yaml").read_text())
    assert [resource for resource in manifest if resource] == render(hooks=True), "run `make manifest`"


def test_the_chart_asks_for_this_version():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__


def test_every_container_has_a_command_line_that_cgwatch_takes():
    templates = [r["spec"]["template"] for r in render(EVERYTHING, hooks=True) if "template" in r.get("spec", {})]
    lines = [container["args"] for template in templates for container in template["spec"]["containers"]]
    assert sorted(line[0] for line in lines) == ["burst", "controller", "run", "undo"]
    for line in lines:
        CGWATCH.load(line[0]).make_context(line[0], line[1:])


def test_the_policy_knows_every_condition():
    policy = find(render({"conditions": ON}), "ValidatingAdmissionPolicy")
    assert set(re.findall(r"\w+", policy["spec"]["variables"][0]["expression"])) == set(CONDITION_TYPES)


def test_isolation_turns_the_writers_on_and_reports_a_missing_agent(tmp_path):
    config = {"interval": "2s", "controller": {"daemon-sets": [{"name": "cni", "key": "example.com/no-cni"}]}}
    resources = render({"isolation": ON, "config": config})
    loaded = settings(resources, tmp_path)
    assert (loaded.events.enabled, loaded.conditions.enabled, loaded.interval_s) == (True, True, 2)
    assert [(d.name, d.report_only) for d in loaded.controller.daemon_sets] == [("cni", False), ("cgwatch", True)]
    assert loaded.controller.dry_run
    pod = find(resources, "Deployment", "cgwatch-controller")["spec"]["template"]["spec"]
    assert {"example.com/no-cni", "cgwatch/unhealthy"} < {toleration["key"] for toleration in pod["tolerations"]}


@pytest.mark.parametrize(
    ("controller", "broken"),
    [({}, set()), ({"taint-last-node": True}, {"cgwatch/unhealthy", "cgwatch/daemonset-missing"})],
)
def test_the_uninstall_job_goes_to_a_broken_node_only_if_there_may_be_no_other(controller, broken):
    job = find(render({"isolation": ON, "config": {"controller": controller}}, hooks=True), "Job", "cgwatch-undo")
    assert {each["key"] for each in job["spec"]["template"]["spec"]["tolerations"]} == {"cgwatch/starting"} | broken


def test_a_user_may_require_the_agent(tmp_path):
    resources = render({"isolation": ON, "config": {"controller": {"daemon-sets": [{"name": "cgwatch"}]}}})
    assert [d.report_only for d in settings(resources, tmp_path).controller.daemon_sets] == [False]


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"event": ON}, "event"),
        ({"burst": ON}, "burst.namespaces"),
        ({"config": {"cpu": {"warning-precent": 5}}}, "warning-precent"),
        ({"config": {"interval": "soon"}}, "interval"),
        ({"config": {"metrics": "all"}}, "metrics"),
        ({"config": {"controller": {"rules": [{"condition": "A", "effect": "Evict"}]}}}, "effect"),
        ({"config": {"events": ON}}, "set events.enabled"),
        *(
            ({"inspection": {"hostPaths": [{"path": path, "type": "Directory"}]}}, "hostPaths")
            for path in ("/", "/var/lib/kubelet", "/var/lib/kubelet/", "/run/containerd", "/etc/../var")
        ),
    ],
)
def test_bad_values_are_refused(values, complaint):
    with pytest.raises(CommandError) as refusal:
        render(values)
    assert complaint in refusal.value.result.stderr


def test_the_api_server_takes_every_object(control_plane):
    control_plane.create_namespace("cgwatch")
    built_in = [
        r
        for r in render(EVERYTHING | {"priorityQuota": True}, hooks=True)
        if not r["apiVersion"].startswith("monitoring.")
    ]
    control_plane.apply(*built_in)
    assert len(control_plane.get("daemonsets,deployments,jobs,networkpolicies", namespace="cgwatch")) == 4


def test_the_schema_follows_the_settings():
    for path, text in chart_settings.generated().items():
        assert path.read_text() == text, "run `python -m tools.generate.chart_settings`"


def test_the_schema_takes_every_spelling_that_the_agent_does(tmp_path):
    controller = {"dry-run": "false", "rules": {"condition": "A"}, "daemon-sets": {"name": "cni"}, "max-tainted": 3}
    config = {"interval": "0.5", "cpu": {"warning-percent": "2.5"}, "node": {"required-links": "eth0"}, "mute": None}
    loaded = settings(render({"isolation": ON, "config": config | {"controller": controller}}), tmp_path)
    assert loaded.cpu.warning_percent == 2.5
    assert [each.name for each in loaded.controller.daemon_sets] == ["cni", "cgwatch"]


def template(values, kind="DaemonSet", name="cgwatch", **options):
    return find(render(values, hooks=True, **options), kind, name)["spec"]["template"]


@pytest.mark.parametrize(
    ("values", "restarts"),
    [
        ({"isolation": ON}, True),
        ({"events": ON}, True),
        ({"config": {"interval": "2s"}}, True),
        ({"config": {"metrics": "full"}}, True),
        ({"config": {"cpu": {"warning-percent": 5}, "mute": [{"namespace": "batch"}]}}, False),
        ({"config": {"controller": {"dry-run": False}}}, False),
    ],
)
def test_agents_restart_for_just_the_settings_that_need_it(values, restarts):
    assert (template(values) != template({})) == restarts


@pytest.mark.parametrize(("controller", "restarts"), [({"lease-duration": "30s"}, True), ({"paused": True}, False)])
def test_the_controller_restarts_for_just_the_settings_that_need_it(controller, restarts):
    before, after = (
        template({"isolation": ON, "config": {"controller": each}}, "Deployment", "cgwatch-controller")
        for each in ({}, controller)
    )
    assert (before != after) == restarts


@pytest.mark.parametrize("zones", [[], ["a", "b"]])
def test_agents_keep_off_virtual_nodes_whatever_their_affinity(zones):
    terms = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]} for zone in zones]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    agents = decode_daemon_set(find(render({"affinity": affinity} if zones else {}), "DaemonSet"))

    def runs_on(labels):
        return selects(agents, decode_node(fleet.node("n", 0, labels={"kubernetes.io/os": "linux"} | labels)))

    assert runs_on({"zone": "b"})
    assert runs_on({"zone": "c"}) == (not zones)
    assert not any(runs_on({"zone": "b", key: value}) for key, value in VIRTUAL_NODE_LABELS.items())


def test_the_uninstall_job_knows_the_keys_and_spares_a_release_that_is_still_there():
    controller = {"rules": [{"condition": "A", "key": "example.com/a"}], "startup": {"key": "example.com/new"}}
    (job,) = template({"isolation": ON, "config": {"controller": controller}}, "Job", "cgwatch-undo")["spec"][
        "containers"
    ]
    assert {"--taint=example.com/a", "--taint=example.com/new", "--unless-installed=cgwatch"} < set(job["args"])


def test_as_a_subchart(tmp_path):
    shutil.copytree(CHART, tmp_path / "charts/cgwatch")
    dependency = {"name": "cgwatch", "version": __version__, "condition": "cgwatch.enabled"}
    parent = {"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": [dependency]}
    (tmp_path / "Chart.yaml").write_text(yaml.safe_dump(parent))
    assert render({"cgwatch": ON | {"isolation": ON}}, chart=tmp_path) == render({"isolation": ON})
    assert render({"cgwatch": {"enabled": False}}, chart=tmp_path) == []


def test_on_gke_the_priority_class_gets_a_quota_that_the_uninstall_job_does_not_need():
    gke = {"version": "v1.33.4-gke.1134000"}
    (scope,) = find(render(**gke), "ResourceQuota")["spec"]["scopeSelector"]["matchExpressions"]
    assert scope["values"] == ["system-node-critical"]
    assert "priorityClassName" not in template({"isolation": ON}, "Job", "cgwatch-undo", **gke)["spec"]


def test_on_openshift_only_the_agent_names_a_user():
    values = {"openshift": ON, "isolation": ON}
    assert template(values)["spec"]["securityContext"] == {"seLinuxOptions": {"type": "spc_t"}}
    for kind, name in (("Deployment", "cgwatch-controller"), ("Job", "cgwatch-undo")):
        assert "runAsUser" not in template(values, kind, name)["spec"]["containers"][0]["securityContext"]
