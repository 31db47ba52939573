"""From a need to a value or a refusal."""

import pytest
from msgspec.structs import replace

from cgwatch.model.need import Need
from cgwatch.model.pod import Container, Pod, Resources
from cgwatch.recommend.bounds import Allowance, Bounds, Range
from cgwatch.recommend.constraints import Constraints, NodeRoom
from cgwatch.recommend.decide import recommend
from cgwatch.recommend.needs import after_throttling
from cgwatch.recommend.words import remarks

MIB = 1 << 20
BURSTABLE = Resources(100, 200, 1024 * MIB, 4096 * MIB)


def within(resources=BURSTABLE, **more):
    pod = Pod("u", "shop", "web", (Container("app", spec=resources),))
    return Constraints(pod=pod, container="app", **more)


def need(field, at_least, **more):
    return Need(field=field, at_least=at_least, cause="use", span_s=60, **more)


def test_one_busy_thread_gets_one_core_and_no_more():
    assert recommend(after_throttling("limit-too-low", 0.2, 1.0, 1.0, 60), within()).value == 1000


def test_one_cut_takes_off_half_at_most():
    result = recommend(need("memory-limit", 240 * MIB), within())
    assert result.value == 2048 * MIB
    assert result.cap.code == "deepest-cut"


@pytest.mark.parametrize(
    ("more", "code"),
    [({"unknown": ("OOM kills",)}, "unknown"), ({"is_harmed": True}, "harmed"), ({"growth_bytes_per_s": 9}, "growing")],
)
def test_no_cut_on_doubtful_evidence(more, code):
    assert recommend(need("memory-limit", 240 * MIB, **more), within()).code == code


def test_a_cut_stops_above_the_heap():
    result = recommend(need("memory-limit", 240 * MIB), within(heap_cap_bytes=2048 * MIB))
    assert result.value == 2688 * MIB
    assert "its heap may grow to 2Gi" in remarks(result)


def test_only_harm_overrules_an_autoscaler():
    scaled, more = within(scalers={"cpu": "HPA"}), need("cpu-request", 150)
    assert recommend(more, scaled).code == "HPA"
    assert recommend(replace(more, is_harmed=True), scaled).value == 150


def test_a_guaranteed_request_is_not_cut_by_itself():
    guaranteed = within(Resources(1000, 1000, 256 * MIB, 256 * MIB))
    assert recommend(need("cpu-request", 100), guaranteed).code == "guaranteed"


@pytest.mark.parametrize(
    ("more", "code"),
    [
        ({"bounds": Bounds(ranges=(Range("small", False, "cpu", most=400),))}, "limit-range"),
        ({"bounds": Bounds(allowances=(Allowance("team", "cpu-request", 600),)), "replicas": 2}, "quota"),
        ({"room": {"cpu": NodeRoom(2000, 400)}}, "node-room"),
    ],
)
def test_a_cap_is_named(more, code):
    result = recommend(need("cpu-request", 900, is_harmed=True), within(**more))
    assert result.value == 400
    assert result.cap.code == code
