"""Advice for a pod whose resources the VPA's webhook sets."""

import pytest

from cgwatch.recommend import change
from tests.support.resizes import running, web


def advice(field, observed):
    (view,) = running(web(annotations={"vpaObservedContainers": observed})).engine.node.pods.values()
    return change.resized(view, view.containers[0], field, 400).lasting


def test_a_request_goes_into_the_vpa_and_not_into_the_template():
    fix = advice("cpu-request", "proxy, app")
    assert "minAllowed.cpu to 400m" in fix.text
    assert fix.command is None


def test_a_limit_needs_the_vpa_to_leave_limits_alone():
    assert "controlledValues to RequestsOnly" in advice("cpu-limit", "app").text


@pytest.mark.parametrize("field", ["cpu-request", "cpu-limit"])
def test_a_container_that_it_does_not_know_is_advised_as_ever(field):
    assert "VPA" not in advice(field, "proxy").text
