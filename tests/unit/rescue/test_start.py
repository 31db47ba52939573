"""When a CPU limit is raised for a start, and that it is always put back."""

import pytest

from cgwatch.model.text import format_time
from cgwatch.resize import record
from cgwatch.resize.steps import Patch

from .world import CutShortError, World, ramp

PROBE = {"tcpSocket": {"port": 80}, "periodSeconds": 5, "failureThreshold": 9}  # it kills after 40 to 46 s


def starting(probes=("startupProbe",), cpu=(50, 100), settings=None, **options):
    world = World(**settings or {})
    status = {"started": "startupProbe" not in probes, "ready": probes == ("livenessProbe",)} | options.pop(
        "status", {}
    )
    spec, annotations = dict.fromkeys(probes, PROBE), {"cgwatch/rescue-cpu": "1"}
    world.start(
        "web", cpu=cpu, annotations=annotations, spec=spec, status=status, age_s=0, **{"ceiling": None} | options
    )
    world.throttled.add("web")
    return world


def killed_after(run_s):
    ended = {"exitCode": 137, "reason": "Error", "startedAt": format_time(1e9), "finishedAt": format_time(1e9 + run_s)}
    return {"restartCount": 1, "lastState": {"terminated": ended}}


def cpu(world):
    spec = world.pod("web").containers[0].spec
    return spec.cpu_request_millicores, spec.cpu_limit_millicores


@pytest.mark.parametrize("probes", [("startupProbe",), ("livenessProbe", "readinessProbe")])
def test_it_is_raised_once_half_the_budget_is_spent_and_put_back_when_ready(probes):
    world = starting(probes)
    world.run(17)
    assert world.requests == []
    world.run(10)
    assert cpu(world) == (50, 1000)
    world.edit("web", started=True, ready=True)
    world.run(30)
    assert (cpu(world), [each.outcome for each in world.news]) == ((50, 100), ["raised", "put-back"])
    assert record.ANNOTATION not in world.pod("web").annotations
    reads = world.reads["web"]
    world.run(10)
    assert world.reads["web"] == reads


def test_a_guaranteed_pods_request_goes_up_and_back_with_it():
    world = starting(cpu=(100, 100), memory=(128, 128))
    world.run(27)
    assert cpu(world) == (1000, 1000)
    world.edit("web", started=True, ready=True)
    world.run(5)
    assert cpu(world) == (100, 100)


@pytest.mark.parametrize("probes", [("startupProbe",), ("livenessProbe",)])
def test_after_a_kill_by_the_probe_it_is_raised_at_once(probes):
    world = starting(probes, status=killed_after(44))
    world.run(7)
    assert cpu(world) == (50, 1000)
    world.edit("web", started=True, ready=True)
    world.run(45)
    assert cpu(world) == (50, 100)


@pytest.mark.parametrize(
    "options",
    [
        {"probes": ()},
        {"probes": ("readinessProbe",)},
        {"probes": ("livenessProbe",)},
        {"probes": ("livenessProbe",), "status": killed_after(4000)},
        {"status": {"started": True, "ready": True}},
    ],
    ids=str,
)
def test_a_throttled_container_that_no_probe_threatens_is_left_alone(options):
    world = starting(**options)
    world.run(60)
    assert (world.requests, world.news) == ([], [])


def test_a_start_that_waits_for_something_else_is_left_alone():
    world = starting()
    world.throttled.clear()
    world.run(45)
    assert (world.requests, world.news) == ([], [])


def test_it_gets_no_more_than_is_idle_or_in_the_budget():
    busy, capped = starting(), starting(settings={"cpu_budget_percent": 10})
    busy.busy_share = 0.95
    for world in (busy, capped):
        world.run(27)
    assert (cpu(busy), cpu(capped)) == ((50, 300), (50, 500))


def test_a_container_that_never_gets_ready_does_not_keep_it():
    world = starting()
    world.run(700)
    assert (cpu(world), [each.outcome for each in world.news]) == ((50, 100), ["raised", "put-back"])


@pytest.mark.parametrize("request_number", range(1, 6))
def test_wherever_the_agent_restarts_the_limit_ends_as_it_was(request_number):
    world = starting()

    def die(_):
        if len(world.requests) == request_number:
            raise CutShortError

    world.fault = die
    world.run(32)
    assert cpu(world) == (50, 1000)
    world.restart_agent()
    world.edit("web", started=True, ready=True)
    world.run(10)
    assert (cpu(world), len(world.requests) >= request_number) == ((50, 100), True)


def test_a_limit_that_a_person_set_meanwhile_is_kept():
    world = starting()
    world.run(27)
    world.stored["web"]["spec"]["containers"][0]["resources"]["limits"]["cpu"] = "700m"
    world.edit("web", started=True, ready=True)
    world.run(10)
    assert (cpu(world), sum(isinstance(each, Patch) for each in world.requests)) == ((50, 700), 1)


def test_putting_cpu_back_keeps_a_memory_rescue_and_its_undo():
    world = starting(program=ramp(4, 140), ceiling="1Gi")
    world.run(40)
    world.edit("web", started=True, ready=True)
    world.run(10)
    assert (cpu(world), world.killed) == ((50, 100), set())
    assert record.live(world.pod("web")).before == {"app/limits.memory": 128 << 20}
