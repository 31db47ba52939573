"""The chart's own requests, on a node whose CPUs are all taken by spinners with large requests."""

import pytest
import yaml

from tools.lab import pods
from tools.lab.chart import CHART
from tools.lab.host import wait_for

pytestmark = pytest.mark.slow


def test_the_agent_starts_stays_up_and_names_the_contention(cluster, namespace, agent):
    hogs = [pods.pod(f"hog-{n}", pods.container(command=pods.SPIN, requests={"cpu": "700m"})) for n in range(2)]
    namespace.start(pods.pod("victim", pods.container(command=pods.SPIN, requests={"cpu": "50m"})), *hogs)

    release = agent({"resources": yaml.safe_load((CHART / "values.yaml").read_text())["resources"]})

    def contended():
        findings = release.api("/api/v1/report")["findings"]
        return next((each for each in findings if (each["reason"], each["pod"]) == ("CPUContended", "victim")), None)

    finding = wait_for(contended, "the finding", 600, 15)
    assert "hog-" in finding["message"]
    assert [each["restartCount"] for each in release.pod()["status"]["containerStatuses"]] == [0]
