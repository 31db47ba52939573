import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cgwatch.kernel.native import parse
from cgwatch.model.sample import UNLIMITED, DeviceIo, DeviceLimits, Sample
from tests.support.oracle import FILES, parse_values

EDGES = [base + step for base in (2**31, 2**32, 2**62, 2**63, 2**64, 2**63 // 10_000) for step in (-1, 0, 1)]
NUMBERS = st.integers(0, 10**7) | st.sampled_from(EDGES) | st.integers(0, 2**70)
WORDS = (
    NUMBERS.map(b"%d".__mod__)
    | NUMBERS.map(b"-%d".__mod__)
    | st.sampled_from([b"max", b"-1", b"", b"-", b"0-3,8", b"1.5", b"maxx", b"007", b"1," * 511 + b"1", b"1," * 512])
    | st.binary(max_size=4)
)


@st.composite
def files(draw):
    version = draw(st.sampled_from([1, 2]))
    name = draw(st.sampled_from(sorted(FILES[version])))
    fields = FILES[version][name]
    if isinstance(fields, dict):
        keys = st.sampled_from([spelling for key in fields for spelling in (key, key, key, f"{key}_x", key[:-1])])
        between = b" avg10=0.00 total=" if name.endswith(".pressure") else b" "
        lines = draw(st.lists(st.tuples(keys.map(str.encode), WORDS).map(between.join), max_size=10))
    elif isinstance(fields, tuple):
        numbers = st.integers(0, 999).map(b"%d".__mod__)
        pairs = (st.one_of(*[numbers] * 3, WORDS).map(f"{key}=".encode().__add__) for key in fields)
        names = st.sampled_from([b"8:0", b"254:16", b"259:1", b"8:", b"8", b"2147483648:0"])
        lines = draw(st.lists(st.tuples(names, *pairs).map(b" ".join), max_size=14))
    else:
        lines = [b" ".join(draw(st.lists(WORDS, max_size=3)))]
    text = b"".join(line + draw(st.sampled_from([b"\n", b"\n", b" \r\n"])) for line in lines)
    padding = draw(st.sampled_from([0, 0, 0, 0, 16383, 16384]))
    return version, name, text[: draw(st.none() | st.integers(0, len(text)))].ljust(padding, b"\n")


@settings(max_examples=1000)
@given(files())
def test_the_reader_agrees_with_the_oracle(file):
    assert parse(*file) == Sample(**parse_values(*file))


@pytest.mark.parametrize(
    ("version", "name", "text", "values"),
    [
        (2, "cpu.max", "20000 100000\n", {"cpu_quota_us": 20000, "cpu_period_us": 100000}),
        (2, "cpu.max", "max 100000 0\n", {"cpu_quota_us": UNLIMITED, "cpu_period_us": 100000}),
        (2, "cpu.max", "", {}),
        (2, "cpu.stat", "usage_usec 7\nnew_key 1\nuser_usec x\n", {"cpu_usage_us": 7}),
        (2, "cpu.stat", "nr_periods -2147483648\n", {"nr_periods": 2**31}),
        (2, "cpu.stat", f"usage_usec {2**63}\n", {}),
        (2, "cpu.pressure", "full avg10=1.00 total=5\n", {"cpu_pressure_full_us": 5}),
        (2, "cpu.idle", "1\n", {"cpu_idle": 1}),
        (2, "io.stat", "", {"io": ()}),
        (2, "io.stat", "7:0 \n8:0 rbytes=1 wbytes=2 rios=3 wios=4 dbytes=0\n", {"io": (DeviceIo("8:0", 1, 2, 3, 4),)}),
        (2, "io.max", "8:0 rbps=max wbps=2 riops=3 wiops=4\n", {"io_max": (DeviceLimits("8:0", UNLIMITED, 2, 3, 4),)}),
        (1, "cpu.cfs_quota_us", "-1\n", {"cpu_quota_us": UNLIMITED}),
        (1, "cpu.stat", "throttled_time 12070000\n", {"throttled_us": 12070}),
        (1, "cpuacct.usage", f"{2**63 + 192}\n", {"cpu_usage_us": 9223372036854776}),
        (1, "memory.limit_in_bytes", "9223372036854771712\n", {"memory_max_bytes": UNLIMITED}),
        (1, "memory.limit_in_bytes", "9223372036854710272\n", {"memory_max_bytes": UNLIMITED}),
        (1, "memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 3\n", {"oom_kills": 3}),
    ],
)
def test_files_as_kernels_write_them(version, name, text, values):
    assert parse(version, name, text.encode()) == Sample(**values)


def test_of_too_many_devices_the_busiest_are_kept():
    text = "".join(f"8:{minor} rbytes={minor} wbytes=0 rios=1 wios=0\n" for minor in range(20))
    assert {row.read_bytes for row in parse(2, "io.stat", text.encode()).io} == set(range(12, 20))
