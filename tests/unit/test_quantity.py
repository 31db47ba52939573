"""Quantities, in every spelling that Kubernetes accepts."""

from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cgwatch.model.quantity import parse_quantity, to_bytes, to_millicores, to_quantity

POWERS_OF_TEN = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
POWERS_OF_TWO = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}


def plain(whole, power):
    return format(Decimal(whole).scaleb(power), "f")


@st.composite
def spellings(draw, whole, power):
    """Some way to write whole * 10**power."""
    if draw(st.booleans()):
        suffix = draw(st.sampled_from(list(POWERS_OF_TEN)))
        exponent = POWERS_OF_TEN[suffix]
    else:
        exponent = draw(st.integers(-9, 18))
        suffix = draw(st.sampled_from("eE")) + draw(st.sampled_from([f"{exponent}", f"{exponent:+}"]))
    number = plain(whole, power - exponent)
    forms = [number, f"00{number}", f"{number}0" if "." in number else f"{number}.", number.removeprefix("0")]
    return draw(st.sampled_from(["", "+"])) + draw(st.sampled_from(forms)) + suffix


@pytest.mark.parametrize(
    ("text", "millicores", "size_bytes"),
    [
        ("0.5", 500, 1),
        ("500m", 500, 1),
        ("1e3", 10**6, 1000),
        ("1E3", 10**6, 1000),
        ("1E", 10**21, 10**18),
        ("129M", 129 * 10**9, 129_000_000),
        ("1.5Gi", 1_610_612_736_000, 1_610_612_736),
        ("128974848000m", 128_974_848_000, 123 << 20),
        ("100u", 1, 1),
        ("0.1", 100, 1),
        ("0", 0, 0),
    ],
)
def test_known_spellings(text, millicores, size_bytes):
    assert (to_millicores(text), to_bytes(text)) == (millicores, size_bytes)


@given(st.data(), st.integers(1, 10**7))
def test_every_spelling_of_a_cpu_amount_is_that_amount(data, millicores):
    assert to_millicores(data.draw(spellings(millicores, -3))) == millicores


@given(st.data(), st.integers(1, 2**63 - 1))
def test_every_spelling_of_a_size_is_that_size(data, size_bytes):
    assert to_bytes(data.draw(spellings(size_bytes, 0))) == size_bytes


@given(st.integers(1, 10**6), st.sampled_from(list(POWERS_OF_TWO)))
def test_binary_fractions_round_up_to_a_byte(thousandths, suffix):
    size_bytes = to_bytes(plain(thousandths, -3) + suffix)
    assert 0 <= size_bytes * 1000 - (thousandths << POWERS_OF_TWO[suffix]) < 1000


@given(st.integers(1, 2**50), st.sampled_from([0, 10, 20, 30]))
def test_a_quantity_in_a_command_reads_back_exactly(value, shift):
    assert to_bytes(to_quantity("memory", value << shift)) == value << shift
    assert to_millicores(to_quantity("cpu", value % 10**7 + 1)) == value % 10**7 + 1


@pytest.mark.parametrize(
    "text", ["", "m", "1K", "1ki", "1MB", "1 Mi", "1e", "1e1.5", "1.2.3", "0x10", "inf", "1_0", "٣"]
)
def test_what_is_no_quantity_is_refused(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        parse_quantity(text)
