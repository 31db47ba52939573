import pytest
from hypothesis import given
from hypothesis import strategies as st

from cgwatch.model.burst import ANNOTATION, KOORDINATOR_ANNOTATIONS, read_request
from cgwatch.model.pod import Container, Pod
from cgwatch.model.settings.burst import BurstSettings

QUOTA_US = 50_000


def asked(annotations, **settings):
    """The burst of each container, under the same quota."""
    pod = Pod("uid", "shop", "web", (Container("app"), Container("proxy")), annotations=annotations)
    request = read_request(pod, BurstSettings(**settings))
    amounts = {name: request and request.of(name) for name in ("app", "proxy")}
    return {name: amount.burst_us(QUOTA_US) for name, amount in amounts.items() if amount}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("100%", {"app": 50_000, "proxy": 50_000}),
        ("12.5 %", {"app": 6250, "proxy": 6250}),
        ("20ms", {"app": 20_000, "proxy": 20_000}),
        ("1500us", {"app": 1500, "proxy": 1500}),
        ("1000%", {"app": 50_000, "proxy": 50_000}),
        ("2s", {"app": 50_000, "proxy": 50_000}),
        ("app=50%", {"app": 25_000}),
        (" app = 50% , proxy=10ms\n", {"app": 25_000, "proxy": 10_000}),
        ("proxy=0,100%", {"app": 50_000, "proxy": 0}),
    ],
)
def test_amounts(text, expected):
    assert asked({ANNOTATION: text}) == expected


@pytest.mark.parametrize("text", ["", "true", "50", "500m", "-5%", "1e2%", "nan%", "50%,", "app=", "ms", "app:5%"])
def test_a_bad_value_is_told_what_is_allowed(text):
    with pytest.raises(ValueError, match=r"is not valid: give a percentage of the quota or a duration.*app=50%"):
        asked({ANNOTATION: text})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ap=50%", "the pod's containers are app, proxy"),
        ("=50%", "the pod's containers are app, proxy"),
        ("app=50%,app=10%", "give each container one amount"),
        ("50%,10%", "at most one amount without a name"),
    ],
)
def test_bad_names(text, message):
    with pytest.raises(ValueError, match=message):
        asked({ANNOTATION: text})


@given(st.sampled_from([ANNOTATION, *KOORDINATOR_ANNOTATIONS]), st.text('0123456789.%,= msuap{}[":\n\x1b') | st.text())
def test_any_text_is_a_burst_within_the_quota_or_one_short_line(key, text):
    try:
        bursts, message = asked({key: text * 3}, koordinator_annotations=True), ""
    except ValueError as error:
        bursts, message = {}, str(error)
    assert all(0 <= burst_us <= QUOTA_US for burst_us in bursts.values())
    assert message.isprintable()
    assert len(message) < 1100


@pytest.mark.parametrize("key", KOORDINATOR_ANNOTATIONS)
@pytest.mark.parametrize(
    ("text", "burst_us"),
    [
        ('{"policy": "auto"}', 50_000),
        ('{"policy": "cpuBurstOnly", "cpuBurstPercent": 40, "cfsQuotaBurstPercent": 300}', 20_000),
        ('{"policy": "cfsQuotaBurstOnly"}', None),
        ('{"cpuBurstPercent": 40}', None),
    ],
)
def test_koordinators_annotations_count_only_if_the_operator_says_so(key, text, burst_us):
    assert asked({key: text}, koordinator_annotations=True).get("app") == burst_us
    assert asked({key: text}) == {}


def test_our_annotation_wins():
    both = {KOORDINATOR_ANNOTATIONS[0]: '{"policy": "auto"}', ANNOTATION: "0"}
    assert asked(both, koordinator_annotations=True) == {"app": 0, "proxy": 0}
