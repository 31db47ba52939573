"""The values that a correct writer can produce."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cgwatch.model.pod import Container, Pod, Resources
from cgwatch.model.sample import UNLIMITED
from cgwatch.rules import expected

MILLICORES = st.integers(1, 300_000)


@pytest.mark.parametrize(
    ("millicores", "period_us", "quotas_us"),
    [
        (1, 100_000, {1000}),
        (10, 100_000, {1000}),
        (11, 100_000, {1100, 2000}),
        (250, 100_000, {25_000}),
        (417, 100_000, {41_700, 42_000}),
        (4096, 100_000, {409_600, 410_000}),
        (50, 10_000, {1000}),
        (417, 50_000, {20_850, 21_000}),
    ],
)
def test_known_quotas(millicores, period_us, quotas_us):
    assert {ratio * period_us for ratio in expected.quota_ratios(millicores, [period_us])} == quotas_us


@given(MILLICORES)
def test_a_quota_is_the_limit_or_the_next_multiple_of_10m(millicores):
    exact = max(10, millicores)
    rounded = next(each for each in range(exact, exact + 10) if each % 10 == 0)
    assert expected.quota_ratios(millicores, [100_000]) == {Fraction(exact, 1000), Fraction(rounded, 1000)}


@given(MILLICORES, st.integers(1, 1000))
def test_at_any_period_rounding_adds_less_than_10m_and_takes_nothing(millicores, period_ms):
    period_us = period_ms * 1000
    exact_us = expected.quota_us(millicores, period_us)
    assert exact_us == max(1000, millicores * period_ms)
    assert 0 <= expected.systemd_quota_us(exact_us, period_us) - exact_us < period_us / 100


@pytest.mark.parametrize(
    ("millicores", "shares", "linear", "quadratic"),
    [
        (1, 2, 1, 1),
        (10, 10, 1, 4),
        (100, 102, 4, 17),
        (250, 256, 10, 35),
        (500, 512, 20, 59),
        (1000, 1024, 39, 100),
        (2000, 2048, 79, 174),
        (64_000, 65_536, 2500, 3023),
        (300_000, 262_144, 10_000, 10_000),
    ],
)
def test_known_weights(millicores, shares, linear, quadratic):
    assert expected.shares(millicores) == shares
    assert expected.container_weights(millicores) == {linear, quadratic}


@given(MILLICORES, MILLICORES)
def test_both_weights_are_legal_and_grow_with_the_request(one, other):
    low, high = (expected.shares(each) for each in sorted((one, other)))
    for weight in (expected.linear_weight, expected.quadratic_weight):
        assert 1 <= weight(low) <= weight(high) <= 10_000


@given(st.integers(1, 256_000), st.integers(-40, 40))
def test_the_pod_weight_that_a_kubelet_leaves_behind_is_accepted(before, step):
    after = max(1, before + step)
    weight = expected.linear_weight(expected.shares(before))
    if expected.shares_of_linear_weight(weight) != expected.shares(after):
        weight = expected.linear_weight(expected.shares(after))
    assert weight in expected.pod_weights(after)


@given(st.integers(1, 2**50), st.sampled_from(expected.PAGE_SIZES_BYTES))
def test_memory_is_rounded_down_by_less_than_a_page(limit_bytes, page_bytes):
    (maximum,) = expected.memory_maxima_bytes(limit_bytes, page_bytes)
    assert maximum % page_bytes == 0
    assert 0 <= limit_bytes - maximum < page_bytes
    assert maximum in expected.memory_maxima_bytes(limit_bytes, None)


def pod_of(members, **fields):
    containers = [Container(f"c{n}", role, spec=Resources(m, m)) for n, (role, m) in enumerate(members)]
    return Pod("uid", "default", "web", tuple(containers), **fields)


@given(
    st.lists(st.tuples(st.sampled_from(["init", "sidecar"]), MILLICORES), max_size=5),
    st.lists(MILLICORES, min_size=1, max_size=4),
    st.integers(0, 500),
)
def test_a_pod_gets_the_most_that_ever_runs_at_once_and_its_overhead(first, apps, overhead):
    alive, moments = [], []
    for role, millicores in first:
        moments.append([*alive, millicores])
        alive += [millicores] * (role == "sidecar")
    moments.append(alive + apps)
    pod = pod_of(
        [*first, *(("app", each) for each in apps), ("ephemeral", None)], overhead=Resources(overhead, overhead)
    )
    for field in ("cpu-limit", "cpu-request"):
        assert expected.spec_total(pod, field) == max(map(sum, moments)) + overhead


def test_one_container_without_a_limit_leaves_the_pod_without_unless_it_has_its_own():
    members, overhead = [("init", None), ("app", 200)], Resources(10, 10)
    assert expected.spec_total(pod_of(members, overhead=overhead), "cpu-limit") == UNLIMITED
    assert expected.spec_total(pod_of(members, overhead=overhead), "cpu-request") == 210
    assert expected.spec_total(pod_of(members, overhead=overhead, spec=Resources(None, 900)), "cpu-limit") == 910
