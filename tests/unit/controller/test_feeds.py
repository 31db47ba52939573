"""What the loop learns from a watch."""

from types import SimpleNamespace

from cgwatch.controller import feeds
from cgwatch.kube.client import ApiError


def new_feed():
    return feeds.Feed(None, "/", {}, str, lambda item: item[0], print)


def test_a_second_list_brings_the_deletions_that_were_missed():
    feed = new_feed()
    assert feed.take() == ({}, False)
    feed.listed(["a1", "b1"])
    feed.changed("c1")
    feed.take()
    feed.listed(["a2"])
    assert feed.take() == ({"a": "a2", "b": None, "c": None}, True)


def test_a_short_break_is_no_outage(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0.0)
    monkeypatch.setattr(feeds, "time", clock)
    feed, error = new_feed(), ApiError("timed out")
    feed.listed([])
    feed.failed(error)
    assert (feed.take()[1], feed.error) == (True, None)
    clock.monotonic = lambda: 10.0
    feed.failed(error)
    assert (feed.take()[1], feed.error) == (False, error)
    feed.heard()
    assert (feed.take()[1], feed.error) == (True, None)
