"""`--since` and `--until`, for someone in Berlin at 09:00 on 27 December 2026."""

import time
from datetime import datetime

import pytest

from cgwatch.app.span import moment, resolve_span
from cgwatch.model.errors import UserError


def at(text):
    return datetime.fromisoformat(text).timestamp()


NOW = at("2026-12-27T09:00+01:00")


@pytest.fixture(autouse=True)
def berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def span(since, until=None):
    return resolve_span(moment(since), until and moment(until), NOW)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("90m", "2026-12-27T07:30+01:00"),
        ("30", "2026-12-27T08:59:30+01:00"),
        ("2w", "2026-12-13T09:00+01:00"),
        ("03:10", "2026-12-27T03:10+01:00"),
        (" 3:10 ", "2026-12-27T03:10+01:00"),
        ("23:10:05", "2026-12-26T23:10:05+01:00"),
        ("03:10 utc", "2026-12-27T03:10Z"),
        ("08:30Z", "2026-12-26T08:30Z"),
        ("2026-12-20", "2026-12-20T00:00+01:00"),
        ("2026-12-27  03:10", "2026-12-27T03:10+01:00"),
        ("2026-07-01 03:10", "2026-07-01T03:10+02:00"),
        ("2026-12-27t03:10:00.500000000z", "2026-12-27T03:10:00.5Z"),
        ("2026-12-26 03:10:00 -0800", "2026-12-26T11:10Z"),
        ("2026-10-25T02:30+02:00", "2026-10-25T00:30Z"),
    ],
)
def test_each_form_of_since(typed, meant):
    assert span(typed) == (at(meant), NOW)


@pytest.mark.parametrize(
    ("since", "until", "shown"),
    [
        ("2h", "1h", "2026-12-27 07:00 CET to 2026-12-27 08:00 CET (1h)"),
        ("2h", "03:10", "2026-12-27 01:10 CET to 2026-12-27 03:10 CET (2h)"),
        ("23:00", "01:00", "2026-12-26 23:00 CET to 2026-12-27 01:00 CET (2h)"),
        ("08:00", "10:00", "2026-12-26 08:00 CET to 2026-12-26 10:00 CET (2h)"),
        ("1h", "2027-01-01", "2026-12-27 08:00 CET to 2026-12-27 09:00 CET (1h)"),
        ("1h", "now", "2026-12-27 08:00 CET to 2026-12-27 09:00 CET (1h)"),
    ],
)
def test_the_span_is_shown_with_its_zone(since, until, shown):
    assert str(span(since, until)) == shown


@pytest.mark.parametrize("typed", ["", "soon", "-5m", "25:00", "2026-02-30", "01/02/2026", "UTC", "0001-01-01"])
def test_what_is_no_time_is_refused(typed):
    with pytest.raises(ValueError, match=repr(typed)):
        moment(typed)


@pytest.mark.parametrize(("since", "until"), [("1h", "2h"), ("2027-01-01", None), ("03:10", "99999999d")])
def test_an_empty_span_is_refused(since, until):
    with pytest.raises(UserError, match="must be before"):
        span(since, until)


@pytest.mark.parametrize("typed", ["2026-10-25 02:30", "2026-03-29 02:30"])
def test_a_time_that_came_twice_or_never_needs_its_offset(typed):
    with pytest.raises(UserError, match="add the offset"):
        span(typed)
