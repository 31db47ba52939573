"""`cgwatch rightsize` on an agent's history. night.py says what happened."""

import json


def rows(cgwatch, agent, since, until):
    result = cgwatch("rightsize", "--agent", agent.url, "--since", since, "--until", f"2026-12-27T{until}Z", "-ojson")
    return result.status, {row["workload"]["name"]: row for row in json.loads(result.out)["rows"]}


def test_the_stall_and_the_kill_raise_their_limits(cgwatch, after_the_night):
    status, found = rows(cgwatch, after_the_night, "26m", "03:24")
    assert status == 1
    assert found["web"]["reason"].startswith("throttled 80%")
    assert found["web"]["advised"]["cpu_limit_cores"] >= 1
    assert found["cart"]["reason"].startswith("OOM-killed once")
    assert found["cart"]["advised"]["memory_limit_bytes"] == 108 << 20  # twice the rise from 20Mi to 64Mi


def test_after_the_resize_the_limit_is_left_alone(cgwatch, after_the_night):
    status, found = rows(cgwatch, after_the_night, "55m", "03:56")
    assert (status, found.keys()) == (0, {"calm", "web"})
    assert found["web"]["advised"]["cpu_limit_cores"] is None
