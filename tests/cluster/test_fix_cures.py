"""`kubectl cgwatch fix` cures real stalls. The kernel's own counters judge it. `-s` prints what it said."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tools.bench.causes.stage import HOME, Case, Scene, python, staged
from tools.lab import pods

from .fixing.operator import Operator

pytestmark = pytest.mark.slow

WORK = """
def work(cpu_s):
    end_s = time.process_time() + cpu_s
    while time.process_time() < end_s:
        sum(range(200))
if os.path.isdir('/gate'):
    open(f'/gate/{os.uname().nodename}', 'w')
"""
LOOP = python(WORK + "while True:\n    work(0.012)\n    time.sleep(0.088)")
# Requests arrive whether or not it keeps up, and are dropped after a second.
SERVER = python(f"""{WORK}
random.seed(1)
due_s = time.monotonic()
while True:
    due_s = max(due_s + random.expovariate(32), time.monotonic() - 1)
    time.sleep(max(0, due_s - time.monotonic()))
    work(0.005)
""")
READER = python("""
data = mmap.mmap(os.open('/data/file', os.O_RDONLY), 0, prot=mmap.PROT_READ)
data.madvise(mmap.MADV_RANDOM)
while True:
    os.system('cat /data/file >/dev/null')
    for _ in range(100):
        for _ in range(10):
            data[random.randrange(len(data))]
        time.sleep(0.05)
""")
_MEASURE = """
read_us() {{ {{ cut -d' ' -f1 /proc/uptime; {counter}; }} | xargs; }}
cd {cgroup}; {setup}; sleep 3; read_us; sleep 10; read_us
"""
THROTTLED = "awk '/^throttled_usec/ {print $2}' cpu.stat"
WAITING = "sed -n 's/^some.*total=//p' cpu.pressure"
READING = "sed -n 's/^some.*total=//p' io.pressure"


class Deployment(Case):
    def manifest(self):
        template = super().manifest()
        deployment = pods.deployment(self.name)
        deployment["spec"]["template"]["spec"] = template["spec"]
        return deployment


class Bench:
    def __init__(self, cluster, operator):
        self.cluster, self.operator = cluster, operator

    def stall(self, app, counter, setup=":"):
        cgroup = self.cluster.node.cgroup(self.operator.manifests(app)[0], "app")
        lines = self.cluster.node.sh(_MEASURE.format(cgroup=cgroup, counter=counter, setup=setup)).splitlines()
        (start_s, first_us), (end_s, last_us) = (map(float, line.split()) for line in lines)
        return (last_us - first_us) / 1e6 / (end_s - start_s)

    def cure(self, app, counter, attribute, lower, fix=None, options=()):
        """The stall before, after, and at two thirds of the final value, which `lower` sets."""
        before = self.stall(app, counter)
        status = fix() if fix else self.operator.fix(f"deployment/{app}", "--duration=10s", *options)[0]
        found = self.operator.pods(app)
        (value,) = {getattr(each.containers[0].spec, attribute) for each in found}
        after = self.stall(app, counter)
        below = self.stall(app, counter, lower(found[0].name, round(value / 1.5)))
        lower(found[0].name, value)
        print(f"{app}: {attribute} {value}; stall {before:.1%} before, {after:.1%} after, {below:.1%} at two thirds")
        assert status == 0
        assert [each.containers[0].restart_count for each in found] == [0] * len(found)
        return before, after, below

    def resize(self, section):
        def lower(name, millicores):
            self.operator.namespace.resize(name, **{section: {"cpu": f"{millicores}m"}})
            self.operator.namespace.wait_resized(name)
            return ":"

        return lower


def assert_cured(before, after, below):
    assert after <= before / 5, "the stall fell by less than 80%"
    assert below > before / 5, "two thirds of the final value would have done"


@pytest.fixture(scope="module")
def limited(cluster, default_agent, tmp_path_factory):
    """Two of the cures run in the background, since each takes minutes."""
    cases = [
        Deployment("web", LOOP, limits={"cpu": "1"}, container={"requests": {"cpu": "40m"}}),
        Deployment("server", SERVER, limits={"cpu": "1"}, container={"requests": {"cpu": "60m"}}),
        Deployment(
            "reader",
            READER,
            limits={"memory": "32Mi"},
            disk="da",
            container={"requests": {"cpu": "400m"}},
            prepare="dd if=/dev/zero of=file bs=1M count=48",
        ),
    ]
    with staged(cluster, Scene("fix", cases)) as namespace, ThreadPoolExecutor() as pool:
        try:
            bench = Bench(cluster, Operator(cluster, default_agent, namespace, tmp_path_factory.mktemp("bin")))
            namespace.kubectl("scale", "deployment/web", "--replicas=3")
            bench.operator.wait_ready("web", 3)
            cluster.node.sh(f"cd {HOME}/gate; touch open; until [ $(ls | wc -l) -ge 5 ]; do sleep 2; done")  # they run
            limit = bench.resize("limits")
            for app, millicores in (("web", 40), ("server", 60)):  # emulated, they take minutes to start under these
                for pod in bench.operator.pods(app):
                    limit(pod.name, millicores)
            # The kubelet lowers no limit under the page cache, so the reader's is written by hand.
            by_hand = "echo {1} >memory.max".format
            # The server's random arrivals need far more for the default 5% than for the fifth that is judged here.
            server = ("server", THROTTLED, "cpu_limit_millicores", limit, None, ["--target=15%"])
            reader = ("reader", READING, "memory_limit_bytes", by_hand)
            yield bench, {each[0]: pool.submit(bench.cure, *each) for each in (server, reader)}
            pool.shutdown()
        finally:
            namespace.kubectl("delete", "deployments", "--all")


def test_the_guide_cures_three_throttled_replicas(limited, guide, default_agent):
    bench, _ = limited
    page = guide("resize", default_agent, bench.operator.namespace)
    page.follow(1, patience_s=180)

    def fix():
        return page.follow(1, stdin="y\n").returncode

    figures = bench.cure("web", THROTTLED, "cpu_limit_millicores", bench.resize("limits"), fix)
    page.follow()
    assert_cured(*figures)


@pytest.mark.parametrize("app", ["server", "reader"], ids=["hidden-demand", "thrashing"])
def test_a_limit_is_raised_to_about_the_smallest_that_cures(limited, app):
    assert_cured(*limited[1][app].result())
