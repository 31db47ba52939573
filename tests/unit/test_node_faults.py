"""Missing controllers, unenforced limits, leaks and links, and the look-alikes that must not mark a node."""

import pytest

from cgwatch.config.schema import AllSettings
from cgwatch.daemon.conditions import judge
from cgwatch.model.frame import PodFeed
from cgwatch.model.host import Host
from cgwatch.model.process import Inspection, Process
from cgwatch.model.survey import Features, KubeletPolicy, Network
from cgwatch.topics.node.capabilities import capabilities
from cgwatch.topics.node.settings import NodeSettings
from tests.support.scripted_node import ScriptedNode

MISSING, UNENFORCED, LEAK = "CgroupControllerMissing", "LimitsNotEnforced", "CgroupLeak"


@pytest.fixture
def node():
    node = ScriptedNode(settings=AllSettings(node=NodeSettings(leftover_cgroups=4)))
    node.apps = [node.start(f"web-{index}") for index in range(3)]
    return node


@pytest.mark.parametrize(("lacking", "severity"), [(("memory",), "critical"), (("cpuset",), "info")])
def test_a_controller_that_the_kernel_lacks(node, lacking, severity):
    node.set_survey(root_lacks=lacking)
    assert node.run(7) == [(MISSING, "root", severity)]


def test_a_laptop_without_a_memory_controller_gets_a_note():
    node = ScriptedNode(driver=None, api=False)
    node.set_survey(root_lacks=("memory",), kubelet=None)
    assert node.run() == [(MISSING, "root", "info")]


def test_the_highest_level_that_lacks_a_controller_is_named(node):
    below = [each for app in node.apps for each in (app.id, app.parent_id)]
    node.set_survey(lacks=dict.fromkeys([node.top.id, *below], ("cpu",)))
    assert node.run() == [(MISSING, "kubepods", "critical")]


@pytest.mark.parametrize(
    ("count", "controller", "severity"),
    [(1, "memory", "info"), (2, "memory", "warning"), (3, "memory", "critical"), (3, "cpuset", "warning")],
)
def test_pods_that_lack_a_controller(node, count, controller, severity):
    node.set_survey(lacks={app.parent_id: (controller,) for app in node.apps[:count]})
    assert node.run() == [(MISSING, "pod", severity)]


def test_a_blip_of_two_surveys_opens_nothing(node):
    node.run(60)
    node.set_survey(lacks={node.top.id: ("memory",)})
    node.run(20)
    assert node.report.pending == {MISSING}
    node.set_survey(lacks={})
    node.run(60)
    assert node.changes == []


@pytest.mark.parametrize(
    ("kubelet", "in_sight", "found", "undecided"),
    [
        ({"cgroups_per_qos": True}, True, [(UNENFORCED, "no-kubepods", "warning")], False),
        ({"cgroups_per_qos": True, "settled": False}, True, [], True),
        ({"cgroups_per_qos": True}, False, [], True),
        ({"cgroups_per_qos": None}, True, [], True),
        ({"cgroups_per_qos": False}, True, [], False),
        ({"cgroups_per_qos": True, "pid": None}, True, [], False),
    ],
)
def test_no_kubepods(kubelet, in_sight, found, undecided):
    node = ScriptedNode(driver=None)
    node.daemons(kubelet)
    node.set_survey(sees_kubelet_cgroup=in_sight)
    assert (node.run(), UNENFORCED in node.undecided()) == (found, undecided)


def test_running_pods_with_no_process_in_kubepods_once_their_status_had_time(node):
    node.run()
    for app in node.apps:
        node.stop(app)
    assert node.run(50) == []
    assert node.run(30) == [(UNENFORCED, "outside-kubepods", "critical")]


def test_memory_limits_are_the_nodes_fault_only_if_no_pod_has_one(node):
    for app in node.apps[1:]:
        node.unlimit(app, "memory_max_bytes")
    assert node.run(60) == []
    node.unlimit(node.apps[0], "memory_max_bytes")
    assert node.run(60) == [(UNENFORCED, "memory-unlimited", "critical")]


def test_an_api_outage_neither_ends_a_fault_nor_proves_it(node):
    for app in node.apps:
        node.unlimit(app, "memory_max_bytes")
    for index in range(2):
        node.start(f"gone-{index}", populated=False, known=False)

    def after(state):
        node.frame.pod_feed = PodFeed(state)
        return node.run(700, step_s=10), [judge(node.report, kind).status for kind in (UNENFORCED, LEAK)]

    faults = [(UNENFORCED, "memory-unlimited", "critical"), (LEAK, "directories", "warning")]
    assert after("live") == (faults, ["True", "True"])
    assert after("stale") == (faults, ["Unknown", "Unknown"])
    assert after("live") == (faults, ["True", "True"])
    assert len(node.changes) == len(faults)


@pytest.mark.parametrize(
    ("policy", "found"),
    [
        (KubeletPolicy(), []),
        (KubeletPolicy(cfs_quota=False, cpu_manager_policy="none"), []),
        (KubeletPolicy(cfs_quota=True, cpu_manager_policy="static"), []),
        (KubeletPolicy(cfs_quota=True, cpu_manager_policy="none"), [(UNENFORCED, "cpu-unlimited", "warning")]),
    ],
)
def test_no_quota_anywhere_is_a_policy_unless_the_kubelet_says_otherwise(node, policy, found):
    node.set_survey(kubelet_policy=policy)
    for app in node.apps:
        node.unlimit(app, "cpu_quota_us")
    assert node.run() == found


@pytest.mark.parametrize(
    ("cores", "sched_ext", "severities"), [(0.2, True, []), (0.6, False, ["info"]), (0.6, True, ["critical"])]
)
def test_use_above_the_quota_marks_the_node_only_under_a_scheduler_that_may_ignore_it(
    node, cores, sched_ext, severities
):
    node.set_survey(features=Features(sched_ext=sched_ext))
    for second in range(15):
        for app in node.apps:
            node.sample(app, cpu_usage_us=round(second * cores * 1e6), nr_periods=0, nr_throttled=0, throttled_us=0)
        found = node.run(1)
    assert found == [(UNENFORCED, "quota-ignored", severity) for severity in severities]


def test_left_over_cgroups_get_a_grace_period(node):
    for index in range(2):
        node.start(f"gone-{index}", populated=False, known=False)
    assert (node.run(590, step_s=10), node.undecided()) == ([], {LEAK})
    assert node.run(30, step_s=10) == [(LEAK, "directories", "warning")]


def test_pods_that_wait_and_containers_in_a_sandbox_are_not_left_over(node):
    for index in range(5):
        node.pod_cgroup(f"waiting-{index}")
        node.start(f"gvisor-{index}", populated=False, runtime_class="gvisor")
    assert (node.run(700, step_s=10), node.undecided()) == ([], set())


@pytest.mark.parametrize(
    ("counts", "severities", "growth"),
    [
        ([3000, 5000, 9000], [], None),
        ([12_000, 12_000, 12_100], ["info"], 67),
        ([12_000, 20_000, 13_000], ["info"], 667),
        ([12_000, 12_300, 12_600], ["warning"], 400),
        ([60_000], ["warning"], None),
    ],
)
def test_dying_cgroups_are_a_leak_when_many_and_growing(node, counts, severities, growth):
    for count in counts:
        node.set_survey(dying_cgroups=count)
        found = node.run(1800, step_s=60)
    assert found == [(LEAK, "dying", severity) for severity in severities]
    if found:
        assert node.report.findings[0].evidence["growth_per_hour"] == (growth and pytest.approx(growth, rel=0.05))


def test_links_are_not_judged_while_the_node_boots_or_out_of_sight():
    node = ScriptedNode(settings=AllSettings(node=NodeSettings(required_links=("cni0",))))
    node.start("web")
    node.set_survey(network=Network(error="not in the node's namespace"))
    assert (node.run(), node.undecided()) == ([], {"RequiredLinkDown"})
    node.set_survey(network=Network(links={"cni0": "missing"}))
    node.daemons({"settled": False})
    assert (node.run(), node.undecided()) == ([], {"RequiredLinkDown"})
    node.daemons({"settled": True})
    assert node.run() == [("RequiredLinkDown", "link", "critical")]
    node.daemons({"settled": False})
    assert node.run(60) == [("RequiredLinkDown", "link", "critical")]


def test_v1_lists_the_runtimes_that_would_not_see_v2_limits(node):
    node.frame.host = Host(cgroup_version=1)
    assert node.run(1) == [("CgroupV1", None, "info")]
    assert node.wants == []
    assert capabilities(node.engine.node)["too_old_for_v2"] is None
    versions = [("jvm", "8.0.292"), ("jvm", "17.0.9"), ("node", "18.19.0"), ("node", None), ("python", "3.11")]
    processes = tuple(Process(1, 0.0, "app", 1, runtime=runtime, version=version) for runtime, version in versions)
    node.frame.answers += [Inspection(app.id, 1.0, processes if app is node.apps[0] else ()) for app in node.apps]
    node.run(1)
    found = capabilities(node.engine.node)
    assert [entry.rpartition(" ")[2] for entry in found["too_old_for_v2"]] == ["8u292", "18.19.0"]
    assert len(found["unchecked_for_v2"]) == 1


@pytest.mark.parametrize(
    "values", [{"required_routes": ("10.0.0.1/8",)}, {"required_links": ("",)}, {"leftover_cgroups": 0}]
)
def test_bad_settings_are_refused_by_name(values):
    with pytest.raises(ValueError, match=next(iter(values)).replace("_", "-")):
        NodeSettings(**values)


def test_left_over_cgroups_are_not_checked_while_the_kubelet_is_out_of_sight(node):
    node.set_survey(kubelet=None)
    for index in range(5):
        node.pod_cgroup(f"gone-{index}", known=False)
    assert node.run(700, step_s=10) == []
    assert LEAK in node.undecided()


def test_limits_are_not_checked_while_no_process_is_in_sight():
    node = ScriptedNode()
    node.set_survey(kubelet=None)
    node.start("web", populated=False)
    assert node.run() == []
    assert UNENFORCED in node.undecided()


def test_sandboxes_fool_neither_the_controller_check_nor_the_leak_check():
    node = ScriptedNode(settings=AllSettings(node=NodeSettings(leftover_cgroups=4)))
    guests = [node.start(f"vm-{index}", runtime_class="kata") for index in range(3)]
    for index in range(5):
        node.start(f"idle-{index}", "stray", populated=False, runtime_class="kata")
    node.set_survey(lacks={guest.id: ("memory",) for guest in guests})
    assert node.run(700, step_s=10) == []


def test_controllers_that_one_runtime_class_lacks_are_no_proof():
    node = ScriptedNode()
    apps = [node.start(f"job-{index}", runtime_class="special") for index in range(3)]
    node.set_survey(lacks={app.id: ("memory",) for app in apps})
    assert node.run() == [(MISSING, "container", "warning")]
