import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cgwatch.burst.pause import Pause, busy_percent
from cgwatch.burst.plan import Grant, plan
from cgwatch.model.burst import ANNOTATION
from cgwatch.model.cgroup import Cgroup
from cgwatch.model.finding import Subject
from cgwatch.model.frame import PodFeed
from cgwatch.model.host import HostLoad
from cgwatch.model.pod import Container, Pod, ResizeCondition, Resources
from cgwatch.model.sample import UNLIMITED, Sample
from cgwatch.model.settings import Settings
from cgwatch.model.settings.burst import BurstSettings
from cgwatch.model.survey import Survey
from cgwatch.model.view import ContainerView, NodeView, PodView, Track

_ids = itertools.count(1)


def quota_us(millicores, period_us=100_000):
    return max(1000, millicores * period_us // 1000) if millicores else UNLIMITED


def node_with(limits, quotas=None, ask="100%", period_us=100_000, top="kubepods", annotations=None, **pod_fields):
    """One pod. Its cgroups are named `pod`, or after their container; `quotas` overrides them or adds `NAME/inner`."""
    pod_limit = pod_fields["spec"].cpu_limit_millicores if "spec" in pod_fields else None
    own = {name: quota_us(limit or pod_limit, period_us) for name, limit in limits.items()}
    total = pod_limit or (sum(limits.values()) if all(limits.values()) else None)
    quotas = own | {"pod": quota_us(total, period_us)} | (quotas or {})

    def track(name, kind, parent):
        sample = Sample(cpu_quota_us=quotas.get(name, UNLIMITED), cpu_period_us=period_us)
        return Track(Cgroup(next(_ids), name, kind), 0.0, sample, parent=parent)

    specs = tuple(Container(name, spec=Resources(cpu_limit_millicores=limit)) for name, limit in limits.items())
    pod = Pod("uid", "shop", "web", specs, annotations={ANNOTATION: ask} | (annotations or {}), **pod_fields)
    view = PodView(Subject("shop", "web"), pod, track("pod", "pod", track("top", top, None)))
    for spec in specs:
        outer = track(spec.name, "container", view.track)
        if f"{spec.name}/inner" in quotas:
            outer.inner = track(f"{spec.name}/inner", "inner", outer)
        view.containers.append(ContainerView(Subject("shop", "web", spec.name), spec, outer))
    return NodeView(Settings(), pods={"uid": view})


def planned(node, access=None, **settings):
    """Burst by cgroup, and the refusals' text."""
    settings = BurstSettings(**{"allow_namespace": ("shop",)} | settings)
    outcomes = list(plan(node, settings, lambda cgroup: (access or {}).get(cgroup.path, "free")))
    grants = {each.cgroup.path: each.burst_us for each in outcomes if isinstance(each, Grant)}
    return grants, "; ".join(each.why for each in outcomes if not isinstance(each, Grant))


def test_the_pod_gets_the_sum_of_its_containers():
    node = node_with({"app": 500, "proxy": 200, "log": 100}, ask="app=100%,proxy=5ms")
    assert planned(node) == ({"pod": 55_000, "app": 50_000, "proxy": 5000}, "")


def test_cruns_child_gets_it_too_and_systemds_rounding_is_not_counted_on():
    node = node_with({"app": 417}, {"pod": 42_000, "app": 42_000, "app/inner": 41_700})
    assert planned(node) == ({"pod": 41_700, "app": 41_700, "app/inner": 41_700}, "")


def test_the_ceiling_binds_percentages_and_durations():
    node = node_with({"a": 500, "b": 500, "c": 500}, ask="a=100%,b=40ms,c=10%")
    assert planned(node, max_percent=50)[0] == {"pod": 55_000, "a": 25_000, "b": 25_000, "c": 5000}


def test_a_pod_without_a_quota_is_left_alone_while_its_limited_container_bursts():
    assert planned(node_with({"app": 500, "log": None})) == ({"app": 50_000}, "it has no CPU limit")


def test_containers_share_a_pod_level_limit():
    node = node_with({"a": None, "b": 200}, spec=Resources(cpu_limit_millicores=300))
    assert planned(node) == ({"pod": 30_000, "a": 30_000, "b": 20_000}, "")


@pytest.mark.parametrize(
    ("node", "options", "why"),
    [
        (node_with({"app": None}), {}, "no CPU limit"),
        (node_with({"app": 1000}, {"app": UNLIMITED, "pod": UNLIMITED}), {}, "no CPU quota"),
        (node_with({"app": 500}, {"app": None}), {}, "no CPU quota"),
        (node_with({"app": 500}), {"allow_namespace": ("sho", "shop2")}, "namespace may not ask"),
        (node_with({"app": 500}), {"allow_namespace": ()}, "namespace may not ask"),
        (node_with({"app": 500}, top="unit"), {}, "outside kubepods"),
        (node_with({"app": 500}), {"access": {"app": "missing", "pod": "missing"}}, "needs Linux 5.14"),
        (node_with({"app": 500}), {"access": {"app": "taken"}}, "someone else"),
        (node_with({"app": 500}, {"app/inner": 50_000}), {"access": {"app/inner": "taken"}}, "someone else"),
        (node_with({"app": 500}, annotations={"vpaObservedContainers": "app"}), {}, "--allow-vpa"),
        (node_with({"app": 500}, ask="lots"), {}, "give a percentage"),
        (node_with({"app": 500}, resize=(ResizeCondition("error"),)), {}, "resize has failed"),
        (
            node_with({"app": 500}, resize=(ResizeCondition("in-progress"), ResizeCondition("deferred"))),
            {},
            "earlier resize",
        ),
    ],
)
def test_nothing_is_granted(node, options, why):
    grants, refusals = planned(node, **options)
    assert grants == {}
    assert why in refusals


def test_the_operator_can_allow_every_namespace_and_the_vpas_pods():
    node = node_with({"app": 500}, annotations={"vpaObservedContainers": "app"})
    assert planned(node, allow_namespace=("*",), allow_vpa=True) == ({"pod": 50_000, "app": 50_000}, "")


def test_someone_elses_value_on_the_pod_stays():
    assert planned(node_with({"app": 500}), {"pod": "taken"}) == ({"app": 50_000}, "someone else has set its burst")


def test_a_lower_limit_counts_at_once_and_a_higher_one_when_it_has_landed():
    old = {"app": 50_000, "pod": 50_000}
    assert planned(node_with({"app": 200}, old))[0] == {"pod": 20_000, "app": 20_000}
    assert planned(node_with({"app": 800}, old))[0] == old
    assert planned(node_with({"app": 800}))[0] == {"pod": 80_000, "app": 80_000}


_limits = st.integers(1, 30) | st.integers(1, 8000)


@given(
    st.lists(st.tuples(_limits, _limits), min_size=1, max_size=4),
    st.none() | st.tuples(_limits, _limits),
    st.sampled_from([10_000, 100_000]),
    st.sampled_from(["100%", "70%", "3ms", "1s"]),
)
def test_no_grant_exceeds_the_quota_before_or_after_any_resize(containers, pod_level, period_us, ask):
    def quotas(moment):
        own = {f"c{index}": limits[moment] for index, limits in enumerate(containers)}
        own["pod"] = pod_level[moment] if pod_level else sum(own.values())
        return {name: quota_us(limit, period_us) for name, limit in own.items()}

    fields = {"spec": Resources(cpu_limit_millicores=pod_level[1])} if pod_level else {}
    wanted = {f"c{index}": limits[1] for index, limits in enumerate(containers)}
    before, after = quotas(0), quotas(1)
    grants, _ = planned(node_with(wanted, before, ask, period_us, **fields))
    assert grants.keys() == before.keys()
    assert all(0 < burst_us <= min(before[name], after[name]) for name, burst_us in grants.items())


class Clock:
    """Feeds a Pause one tick a second."""

    def __init__(self, **settings):
        self.node, self.pause, self.settings = NodeView(Settings()), Pause(), BurstSettings(**settings)
        self.node.loads.append((0.0, HostLoad(0, 0)))

    def run(self, seconds, busy=0.1):
        """Whether burst was withdrawn, at each second."""
        whys = []
        for _ in range(seconds):
            self.node.now_s += 1
            last = self.node.loads[-1][1]
            self.node.loads.append((self.node.now_s, HostLoad(last.busy_s + busy, last.idle_s + 1 - busy)))
            whys.append(self.pause.why(self.node, self.settings))
        return [why is not None for why in whys]


def test_a_short_peak_withdraws_nothing():
    clock = Clock()
    assert not any(clock.run(30) + clock.run(6, busy=1.0) + clock.run(30))


def test_contention_withdraws_and_only_a_calm_minute_restores():
    clock = Clock()
    clock.run(30)
    assert clock.run(12, busy=0.97)[-1]
    assert all(clock.run(300, busy=0.85))
    assert all(clock.run(50, busy=0.3) + clock.run(15, busy=0.85) + clock.run(60, busy=0.3))
    assert not clock.run(10, busy=0.3)[-1]


def test_a_busy_percent_of_100_never_withdraws():
    assert not any(Clock(busy_percent=100).run(60, busy=1.0))


def test_stolen_time_is_not_idle_and_a_short_view_is_unknown():
    assert busy_percent([(0, HostLoad(0, 0, 0)), (10, HostLoad(5, 1, 4))]) == 90
    assert busy_percent([(0, HostLoad(0, 0)), (5, HostLoad(5, 0))]) is None


def test_it_stands_down_beside_koordlet():
    clock = Clock()
    clock.node.survey = Survey(koordlet_running=True)
    assert "koordlet" in clock.pause.why(clock.node, clock.settings)


def test_a_writer_that_cannot_see_resizes_withdraws_after_a_minute():
    clock = Clock()
    clock.node.pod_feed = PodFeed("stale")
    assert clock.run(62) == [False] * 60 + [True] * 2
    clock.node.pod_feed = PodFeed("live")
    assert clock.run(1) == [False]
