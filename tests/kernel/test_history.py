"""The real agent's history, across kills."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cgwatch.history.batch import STARTED
from cgwatch.model.past import PastQuery
from cgwatch.sources.past import get_past
from tools.support.agent import AgentProcess
from tools.support.pods import container, pod
from tools.support.real_node import SPIN
from tools.support.waiting import wait_for


def test_a_finding_outlives_its_pod_and_the_agent(node, tmp_path, cgwatch):
    node.add(pod("web", container(cpu=(20, 20))))
    node.start("web", SPIN)
    flags = (*node.args, "--history-dir", tmp_path / "history")
    with AgentProcess(*flags) as agent:
        wait_for(lambda: ("CPUThrottled", "web") in agent.alarms(), "a finding", 120, 0.5)
    node.delete("web")
    with AgentProcess(*flags) as agent:
        result = cgwatch("explain", "web", "--since", "1h", "--agent", agent.api_url, "-o", "json")
    (explained,) = json.loads(result.out)["containers"]
    assert (explained["reason"], explained["running"]) == ("CPUThrottled", False)
    assert {path.stat().st_mode & 0o077 for path in (tmp_path / "history").iterdir()} == {0}


@pytest.mark.slow
def test_a_hundred_kills_lose_at_most_30_seconds_each(node, tmp_path):
    node.add(pod("web", container(cpu=(20, 20))))
    node.start("web", SPIN)

    def losses_s(seed):
        """Of ten kills on one store. Each agent tells what the one before it left."""
        rng, losses, killed_wall_s = random.Random(seed), [], None
        while True:
            agent = AgentProcess(*node.args, "--history-dir", tmp_path / str(seed)).__enter__()
            try:
                if killed_wall_s:
                    gap = get_past(agent.api_url, PastQuery()).gaps[-1]
                    assert gap.why == STARTED
                    losses.append(killed_wall_s - gap.start_wall_s)
                else:
                    get_past(agent.api_url, PastQuery())
                assert agent.errors() == []
                if len(losses) == 10:
                    return losses
                time.sleep(rng.uniform(0, 50))
            finally:
                agent.process.kill()
                killed_wall_s = time.time()
                agent.process.wait()
            time.sleep(3)  # or the gap could be too short to be listed

    with ThreadPoolExecutor(10) as pool:
        losses = sorted(loss for each in pool.map(losses_s, range(10)) for loss in each)
    print(f"{len(losses)} kills lost {losses[len(losses) // 2]:.1f} s at the median, and {losses[-1]:.1f} s at most")
    assert losses[-1] <= 30
