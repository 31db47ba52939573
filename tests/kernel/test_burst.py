"""`cgwatch burst` on this machine's real cgroups."""

import copy
import errno
import signal
import subprocess
from contextlib import ExitStack

import pytest

from tools.support.agent import patched
from tools.support.burst_writer import ASK, Writer, burst_file, bursts
from tools.support.pods import container, pod
from tools.support.real_node import CGWATCH
from tools.support.waiting import wait_for


@pytest.fixture
def start(node, tmp_path):
    with ExitStack() as stack:
        flags = ("--interval=100ms", "--allow-namespace=default")
        yield lambda *more: stack.enter_context(Writer(node, tmp_path, *flags, *more))


def asking(name, millicores=500, status=None, **metadata):
    return pod(name, container(cpu=(10, millicores), **status or {}), **{"annotations": dict(ASK)} | metadata)


def wait_for_bursts(node, name, expected, containers=("app",)):
    wait_for(lambda: bursts(node, name, containers) == expected, f"bursts of {expected} on {name}")


def everything(node):
    """Each cgroup that has a burst."""
    files = node.layout.main.rglob(burst_file(node, "").name)
    return {str(file.parent.relative_to(node.layout.main)): value for file in files if (value := int(file.read_text()))}


def test_it_follows_the_annotation_and_cleans_up(node, start):
    both = container(cpu=(10, 500)), container("proxy", cpu=(10, 200))
    web = node.add(pod("web", *both, annotations={"cgwatch/cpu-burst": "100%,proxy=5ms"}))
    inner = f"{node.path('web')}/container"
    node.make(inner)
    node.cgroups.set_quota(inner, 500)
    node.add(asking("other"))
    writer = start()
    wait_for_bursts(node, "web", [55_000, 50_000, 5000], ("app", "proxy"))
    wait_for(lambda: everything(node).get(inner) == 50_000, "a burst on crun's child")

    web["metadata"]["annotations"] = {}
    node.publish()
    wait_for(
        lambda: set(everything(node)) == {node.path("other"), node.path("other", None)}, "only the other pod's burst"
    )
    assert writer.stop() == 0
    assert everything(node) == {}
    assert not writer.journal.exists()


def test_a_resize_that_burst_would_block_lands(node, start):
    node.add(asking("web", 500))
    writer = start()
    wait_for_bursts(node, "web", [50_000, 50_000])
    with pytest.raises(OSError, match=f"Errno {errno.EINVAL}"):
        node.cgroups.set_quota(node.path("web"), 200)

    lower = asking("web", 200)
    node.pods["web"] = copy.deepcopy(node.pods["web"]) | {"spec": lower["spec"]}
    node.publish()
    wait_for_bursts(node, "web", [20_000, 20_000])
    node.add(lower)
    node.add(asking("web", 300))
    wait_for_bursts(node, "web", [30_000, 30_000])
    assert writer.events("burst could not be set") == []


def test_a_restarted_container_gets_it_again(node, start):
    node.add(asking("web"))
    start()
    wait_for_bursts(node, "web", [50_000, 50_000])
    node.remove(node.path("web"))
    node.add(asking("web", status={"restartCount": 1}))
    wait_for_bursts(node, "web", [50_000, 50_000])


def test_nothing_is_written_where_it_must_not_be(node, start):
    node.add(asking("unlimited", None))
    node.add(asking("barred", namespace="other"))
    node.add(asking("misspelt", annotations={"cgwatch/cpu-burst": "lots"}))
    node.add(asking("scaled", annotations=ASK | {"vpaObservedContainers": "app"}))
    node.add(asking("koordinated", annotations={"koordinator.sh/cpuBurst": '{"policy": "auto"}'}))
    node.add(asking("taken"))
    burst_file(node, node.path("taken")).write_text("7000")
    # Where a runtime with the wrong cgroup driver puts a container.
    stray = node.add(asking("stray"))
    uid, container_id = stray["metadata"]["uid"].replace("-", "_"), node.path("stray").rpartition("/")[2]
    outside = f"system.slice/kubepods-burstable-pod{uid}.slice:cri-containerd:{container_id}"
    node.remove(node.path("stray"))
    node.make(outside)
    node.cgroups.set_quota(outside, 500)
    node.add(asking("web"))

    writer = start()
    writer.wait_for("burst set", 2)
    assert everything(node) == {node.path("taken"): 7000, node.path("web"): 50_000, node.path("web", None): 50_000}
    node.add(asking("later"))
    writer.wait_for("burst set", 4)
    writer.stop()
    assert everything(node) == {node.path("taken"): 7000}
    assert sorted((line["subject"], line["why"][:24]) for line in writer.events("no burst")) == [
        ("default/misspelt", "cgwatch/cpu-burst: 'lots"),
        ("default/scaled", "the VPA manages it, and "),
        ("default/stray/app", "its cgroup is outside ku"),
        ("default/taken/app", "someone else has set its"),
        ("default/unlimited/app", "it has no CPU limit"),
        ("other/barred", "its namespace may not as"),
    ]


def test_a_dry_run_writes_nothing_until_the_configuration_ends_it(node, start, tmp_path):
    node.add(asking("web"))
    config = tmp_path / "config.yaml"
    config.write_text("burst: {dry-run: true}")
    writer = start("--config", str(config))
    assert [line["to_us"] for line in writer.wait_for("burst would be set", 2)] == [50_000, 50_000]
    assert everything(node) == {}
    assert not writer.journal.parent.exists()
    config.write_text("burst: {max-percent: 40}")
    wait_for_bursts(node, "web", [20_000, 20_000])


def test_a_signal_in_the_middle_of_the_reset_does_not_abort_it(node, tmp_path):
    signal_before_each_reset = """
import signal
from cgwatch.burst.files import BurstFiles
write = BurstFiles.write
BurstFiles.write = lambda *args: (args[-1] or signal.raise_signal(signal.SIGTERM), write(*args))[1]
"""
    node.add(asking("web"))
    config = tmp_path / "config.yaml"
    config.write_text("burst: {allow-namespace: [default]}")
    with Writer(
        node, tmp_path, "--interval=100ms", f"--config={config}", command=patched(signal_before_each_reset)
    ) as writer:
        wait_for_bursts(node, "web", [50_000, 50_000])
        (tmp_path / "next").write_text("burst: {dry-run: true}")
        (tmp_path / "next").replace(config)
        assert writer.process.wait(60) == 0
    assert everything(node) == {}


def test_after_a_kill_the_next_writer_takes_over(node, start):
    node.add(asking("stays"))
    leaves = node.add(asking("leaves"))
    first = start()
    first.wait_for("burst set", 4)
    second = start()
    second.wait_for("waiting for another writer to stop")
    first.process.send_signal(signal.SIGSTOP)
    leaves["metadata"]["annotations"] = {}
    node.publish()
    first.process.kill()
    assert {line["subject"] for line in second.wait_for("burst set", 2)} == {"default/leaves", "default/leaves/app"}
    assert (bursts(node, "stays"), bursts(node, "leaves")) == ([50_000, 50_000], [0, 0])
    second.stop()
    assert everything(node) == {}


def test_after_a_kill_undo_resets_ours_alone(node, start, tmp_path):
    def undo(*flags):
        command = [*CGWATCH, "undo", "--root", str(tmp_path), "--cgroup-root", str(node.root), *flags]
        return subprocess.run(command, capture_output=True, text=True, env={"HOME": str(tmp_path)})

    node.add(asking("web"))
    writer = start()
    writer.wait_for("burst set", 2)
    assert "still runs on this node" in undo().stderr
    writer.process.kill()
    writer.process.wait()
    burst_file(node, node.path("web", None)).write_text("7000")

    assert undo("--dry-run").stdout == "would reset the CPU burst of default/web/app from 50000us to 0\n"
    assert bursts(node, "web") == [7000, 50_000]
    assert undo().returncode == 0
    assert bursts(node, "web") == [7000, 0]
    assert not writer.journal.exists()


def test_it_stands_down_beside_koordlet(node, start, tmp_path):
    koordlet = tmp_path / "proc/4242"
    koordlet.mkdir(parents=True)
    (koordlet / "comm").write_text("koordlet\n")
    (koordlet / "cmdline").write_text("/koordlet\0")
    (koordlet / "stat").write_text("4242 (koordlet) S 1" + " 0" * 48)
    node.add(asking("web"))
    writer = start()
    assert "koordlet" in writer.wait_for("burst withdrawn")[0]["why"]
    writer.stop()
    assert writer.events("burst set") == []


def test_it_withdraws_while_the_node_is_busy(node, start, tmp_path):
    """The load is scripted, since a test cannot make this machine calm."""

    def set_load(busy_ticks, idle_ticks):
        (tmp_path / "stat").write_text(f"cpu  {busy_ticks} 0 0 {idle_ticks} 0 0 0 0 0 0\n")
        (tmp_path / "stat").replace(tmp_path / "proc/stat")

    (tmp_path / "proc").mkdir()
    set_load(0, 0)
    node.add(asking("web"))
    writer = start("--restore-after=1s")
    wait_for_bursts(node, "web", [50_000, 50_000])
    ticks = iter(range(100, 10**6, 100))
    wait_for(lambda: set_load(next(ticks), 0) or bursts(node, "web") == [0, 0], "a withdrawal")
    wait_for(lambda: set_load(10**6, next(ticks) * 10**5) or bursts(node, "web") == [50_000] * 2, "burst to return")
    assert [line["why"] for line in writer.events("burst withdrawn")] == ["the node's CPUs are contended"]
