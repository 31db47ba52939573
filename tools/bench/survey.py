"""What the survey and the node checks cost on 440 real cgroups, against reading one file of each cgroup.

Run as root: python -m tools.bench.survey
"""

import tempfile
import time

from cgwatch.engine.step import Engine
from cgwatch.kernel.files import read_text
from cgwatch.kernel.survey import SURVEY_INTERVAL_S, Surveyor
from cgwatch.sources.node import open_node
from cgwatch.topics.node import CHECKS
from tools.support.pods import container, pod
from tools.support.real_node import RealNode

PODS = 110
ROUNDS = 290


def cpu_ms(work):
    start_s = time.thread_time()
    for _ in range(ROUNDS):
        work()
    return (time.thread_time() - start_s) * 1000 / ROUNDS


def main():
    with tempfile.TemporaryDirectory() as directory, RealNode(directory) as node:
        limits = {"cpu": (10, 100), "memory": (None, 64 << 20)}
        for index in range(PODS):
            name = f"web-{index}"
            node.add(pod(name, container(**limits), container("side", **limits)), publish=False)
            for each in ("app", "side", "sandbox"):
                node.start(name, ["sleep", "600"], each)
        node.publish()
        settings = node.settings()
        source = open_node(settings)
        frame = source.next_frame(())
        source.close()
        engine = Engine(settings, CHECKS)
        engine.step(frame)
        layout = source.sampler.layout
        surveyor = Surveyor(layout)

        survey_ms = cpu_ms(lambda: surveyor.survey(frame.cgroups, settings))
        plain_ms = cpu_ms(lambda: [read_text(f"{layout.main}{each.path}/cgroup.procs") for each in frame.cgroups])
        checks_ms = {check.name: cpu_ms(lambda check=check: list(check.run(engine.node))) for check in CHECKS}
    print(f"{len(frame.cgroups)} cgroups, cgroup v{layout.version}; CPU time, the mean of {ROUNDS} rounds")
    print(f"one file of each cgroup  {plain_ms:6.2f} ms")
    print(f"survey                   {survey_ms:6.2f} ms  ({survey_ms / plain_ms:.2f} times that)")
    for name, spent_ms in checks_ms.items():
        print(f"{name:24} {spent_ms:6.2f} ms")
    per_s = survey_ms / SURVEY_INTERVAL_S
    per_s += sum(checks_ms[check.name] / min(check.every_s, SURVEY_INTERVAL_S) for check in CHECKS)
    print(f"together                 {per_s:6.2f} millicores")


if __name__ == "__main__":
    main()
