"""`kubectl cgwatch fix` beside a spinner on each CPU. It has the node to itself."""

import pytest

from tools.bench.causes.stage import python
from tools.lab import pods

from .fixing.operator import Operator
from .test_fix_cures import WAITING, WORK, Bench, assert_cured

pytestmark = pytest.mark.slow

# One that runs more often waits more for the emulated kubelet and containerd, against which no request helps.
LOOP = python(WORK + "while True:\n    work(0.033)\n    time.sleep(0.3)")


def test_a_request_is_raised_to_about_the_smallest_that_cures(cluster, default_agent, namespace, tmp_path):
    operator = Operator(cluster, default_agent, namespace, tmp_path)
    namespace.apply(pods.deployment("api", pods.container(command=("sh", "-c", LOOP), requests={"cpu": "10m"})))
    operator.wait_ready("api", 1)
    spinner = pods.container(command=pods.SPIN, requests={"cpu": "400m"})
    namespace.start(pods.pod("hog-0", spinner), pods.pod("hog-1", spinner))
    bench = Bench(cluster, operator)

    assert_cured(*bench.cure("api", WAITING, "cpu_request_millicores", bench.resize("requests")))
