"""On the real node, every command of the plugin tells of a kill that the agent saw before the command began."""

from tools.lab import pods
from tools.lab.host import wait_for

from .test_plugin import User

# The kubelet has the kernel kill a container's processes together. Without that, one dies and the status says nothing.
ONE_AT_A_TIME = "for each in $(find /sys/fs/cgroup -path '*{id}*' -name memory.oom.group); do echo 0 >$each; done"


def test_a_killed_child_of_a_running_container_reaches_every_command(cluster, default_agent, namespace, tmp_path):
    namespace.apply(pods.pod("web", pods.container(limits={"memory": "32Mi"})))
    (pod,) = wait_for(namespace.ready_pods, "the pod")
    user = User(cluster, default_agent, namespace, tmp_path)
    container_id = pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
    cluster.node.sh(ONE_AT_A_TIME.format(id=container_id))
    wait_for(lambda: "1 container" in user("check", "web").stdout, "the agent to see the container", pause_s=3)

    namespace.kubectl("exec", "web", "--", "sh", "-c", "dd if=/dev/zero of=/dev/null bs=64M count=1; true")
    wait_for(lambda: "OOMKilled" in user("check", "web").stdout, "the agent's finding", pause_s=3)

    assert namespace.ready_pods()[0]["status"]["containerStatuses"][0]["restartCount"] == 0
    for command in (("explain", "web", "--duration=1s"), ("report", "-", "web", "--duration=1s")):
        result = user(*command)
        assert (result.returncode, "OOMKilled" in result.stdout) == (1, True), result.stdout + result.stderr
    assert user("advise", "web", "--duration=1s").returncode == 1
