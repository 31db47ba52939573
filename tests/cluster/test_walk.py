"""A new user's first hour, by the manual: from `helm install` to `helm uninstall`."""

import json
import re

import pytest

from tests.support.laptop import install_programs
from tools.lab import pods
from tools.lab.chart import impatient_alerts
from tools.lab.host import wait_for

# It does more once it stalls less, so a limit that fits only what it got would not end the alert.
SERVER = pods.python("""
import time
while True:
    until = time.process_time() + 0.2
    while time.process_time() < until: pass
    time.sleep(0.3)
""")
# So that the walk takes minutes, and not half an hour.
IMPATIENT = {"config": {"cpu": {"startup": "0s", "window": "10s"}}}


@pytest.mark.slow
def test_a_stalled_deployment_is_found_explained_mended_and_handed_over(
    cluster, agent, namespace, prometheus, tmp_path
):
    release = agent(IMPATIENT)
    path = f"{install_programs(tmp_path)}:{cluster.environment()['PATH']}"
    environment = {"PATH": path, "CGWATCH_AGENT_NAMESPACE": release.namespace.name, "COLUMNS": "200"}

    def shell(command, status=0):
        result = cluster.run("sh", "-ec", command, env=environment, cwd=tmp_path, check=False)
        print(f"$ {command}\n{result.stdout}{result.stderr}")
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout

    monitor = prometheus(netns=cluster.netns, jobs=[release.scrape_job()], rule_files=[impatient_alerts(tmp_path)])
    firing = (
        f'ALERTS{{alertname="CgwatchCPUStalled", alertstate="firing", namespace="{namespace}", reason="CPUThrottled"}}'
    )

    namespace.apply(
        pods.deployment("web", pods.container(command=SERVER, requests={"cpu": "100m"}, limits={"cpu": "150m"}))
    )
    pod = monitor.wait_for(firing, timeout_s=600)[0]["metric"]["pod"]

    found = shell("kubectl cgwatch check -A", status=1)
    assert pod in found
    assert "CPUThrottled" in found

    shell(f"kubectl cgwatch record -n {namespace} --duration 10s web.cgw deployment/web")

    explained = shell(f"kubectl cgwatch explain -n {namespace} deployment/web", status=1)
    assert "What if" in explained
    commands = re.findall(r"^\W*(kubectl .*)$", explained, re.MULTILINE)
    shell(next(command for command in commands if "--subresource=resize" in command))
    shell(f"kubectl cgwatch verify -n {namespace} {pod} --wait")
    monitor.wait_for(f'cgwatch_container_cpu_limit_cores{{pod="{pod}"}} > 0.15')
    wait_for(lambda: not monitor.query(firing), "the alert to resolve")

    # Whoever comes late can still see what it was.
    assert "Its limit has since changed" in shell(f"kubectl cgwatch explain -n {namespace} {pod} --since 30m", status=1)
    # The agent is younger than half an hour, so there is no all-clear.
    assert "deployment/web" in shell(f"kubectl cgwatch advise -n {namespace} --since 30m", status=2)

    # The lasting change must give the template what the running pod now has.
    limits = namespace.get("pod", pod)["spec"]["containers"][0]["resources"]["limits"]
    shell(next(command for command in commands if "set resources" in command))
    assert (
        namespace.get("deployment", "web")["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] == limits
    )

    release.uninstall()
    impatient = "--cpu-startup 0s --cpu-window 10s"  # as the agent was
    replayed = json.loads(shell(f"cgwatch check --from web.cgw {impatient} -o json", status=1))
    assert "What if" in shell(f"cgwatch explain {pod} --from web.cgw {impatient}", status=1)
    assert (pod, "CPUThrottled") in {(finding["pod"], finding["reason"]) for finding in replayed["findings"]}
    wait_for(lambda: not release.leftovers(), "the release to be gone")
