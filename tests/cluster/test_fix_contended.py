"""`kubectl cgwatch fix` beside a neighbour that wants every CPU. It has the node to itself."""

import pytest

from .fixing.operator import Operator
from .lab import pods
from .test_fix_cures import LOOP, WAITING, Bench, assert_cured

pytestmark = pytest.mark.slow


def test_a_request_is_raised_to_about_the_smallest_that_cures(cluster, default_agent, namespace, tmp_path):
    operator = Operator(cluster, default_agent, namespace, tmp_path)
    namespace.apply(pods.deployment("api", pods.container(command=("sh", "-c", LOOP), requests={"cpu": "10m"})))
    operator.wait_ready("api", 1)
    spinners = ("sh", "-c", "for n in 1 2 3; do (while :; do :; done) & done; wait")
    namespace.start(pods.pod("hog", pods.container(command=spinners, requests={"cpu": "400m"})))
    bench = Bench(cluster, operator)

    assert_cured(*bench.cure("api", WAITING, "cpu_request_millicores", bench.resize("requests")))
