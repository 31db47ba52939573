"""The agents and the controller share one settings file, and a mistake in the controller's part stops only it."""

import subprocess
from importlib.resources import files

import pytest

from tools.support.agent import AgentProcess
from tools.support.real_node import CGWATCH

MISTAKES = ["controller: {startup: {enabled: true}}", "controller: {max-taints: 3}", "controller: off"]


@pytest.fixture(params=MISTAKES)
def config(request, tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text(request.param)
    return path


def test_the_agent_runs(config):
    with AgentProcess("--config", config, "--from", files("cgwatch.demo") / "node.cgw") as agent:
        assert agent.value("cgwatch_config_valid") == 1


def test_the_controller_refuses_it(config):
    refusal = subprocess.run([*CGWATCH, "controller", "--config", config], capture_output=True, text=True)
    assert refusal.returncode == 2
    assert f"{config}:1" in refusal.stderr
