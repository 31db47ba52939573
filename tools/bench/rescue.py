"""What a rescue saves, what it leaves alone, and what it costs. As root: python -m tools.bench.rescue PART [MINUTES]

redis      Redis fills up, with and without a ceiling
survival   10 runs at each pace of growth and each limit. A call ends after 7 minutes, and the next goes on
plot       sums up those runs, and draws docs/rescue-survival.svg
share      how long 24 rescues take, two at a time: cgwatch's part and the kubelet's
calm       real programs that sit at their limit with cache, or saw under it, for MINUTES (15)
crowd      ten leaks at once, beside neighbours; and one under a quota
cost       110 calm pods that have opted in, with and without --rescue. It needs no lab
"""

import base64
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import takewhile
from pathlib import Path

from cgwatch.model.quantity import to_bytes
from tools.bench.causes import programs, servers
from tools.lab import growers, pods
from tools.lab.agent import Agent
from tools.lab.growers import MIB
from tools.lab.host import CACHE, REPO, wait_for
from tools.lab.kube import unique
from tools.lab.lab import Lab

RUNS = CACHE / "rescue-runs.jsonl"
LIMITS_MIB, SHARES_PER_S = (128, 1024), (0.1, 0.2, 0.3, 0.4)
COLOURS = {128: "#d55e00", 1024: "#0072b2"}
# Each request leaves a cycle behind. CPython's own collector decides when to free them.
PYTHON_CYCLES = """
import sys, time
while True:
    request = {"body": b"x" * 700_000, "parts": [[] for _ in range(40)]}
    request["self"] = request
    del request
    time.sleep(float(sys.argv[1]))
"""


@contextmanager
def stage(**settings):
    """The lab, a namespace, and the chart with rescue on."""
    with Lab().running() as lab, ExitStack() as stack:
        release, namespace = Agent(lab), lab.create_namespace(unique("rescue"))
        stack.callback(release.remove)
        stack.callback(namespace.delete)
        release.upgrade({"rescue": {"enabled": True}, "config": {"rescue": settings}})
        yield lab, namespace, release


def rescues_in(log, namespace):
    entries = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    assert not [each for each in entries if each["event"] == "rescue failed"], log
    return [each for each in entries if each["event"] == "rescue" and each["namespace"] == namespace.name]


def server(name, script, limit_mib, ceiling, cpu="1", load=None, **spec):
    """The script `load` runs in a container of its own, so that the limit holds only the server's memory."""
    mounts = {"programs": {"hostPath": {"path": programs.ON_THE_NODE}}, "data": {"emptyDir": {}}}
    container = partial(
        pods.container,
        requests={"memory": f"{min(16, limit_mib)}Mi", "cpu": "10m"},
        env=[{"name": key, "value": value} for key, value in programs.ENVIRONMENT.items()],
        volumeMounts=[{"name": each, "mountPath": f"/{each}"} for each in mounts],
    )
    containers = [container("app", ("sh", "-c", script), limits={"memory": f"{limit_mib}Mi", "cpu": cpu})]
    containers += [container("load", ("sh", "-c", f"({load}) >/dev/null"), limits={"cpu": cpu})] if load else []
    volumes = [{"name": key, **value} for key, value in mounts.items()]
    return pods.pod(
        name, *containers, annotations=ceiling and {"cgwatch/rescue-memory": ceiling}, volumes=volumes, **spec
    )


def ends(namespace, *names):
    """The exit codes of these pods, once all have ended."""

    def ended():
        found = {each["metadata"]["name"]: each["status"] for each in namespace.get("pods")}
        assert all(found[name]["phase"] in ("Succeeded", "Failed") for name in names)
        return {name: found[name]["containerStatuses"][0]["state"]["terminated"]["exitCode"] for name in names}

    return wait_for(ended, "the pods to end", 400, pause_s=1)


def print_pods(namespace):
    for pod in namespace.get("pods"):
        status, spec = pod["status"]["containerStatuses"][0], pod["spec"]["containers"][0]
        state = status["state"].get("terminated", {}).get("reason") or next(iter(status["state"]))
        facts = pod["status"].get("reason") or state, f"{status['restartCount']} restarts", spec["resources"]["limits"]
        print(f"{pod['metadata']['name']:12}", *facts)


def print_rescues(log, namespace):
    for each in rescues_in(log, namespace):
        print(each["pod"], each["outcome"], each.get("landed_after_s", ""), each["message"])


def redis(_):
    fill = "eval \"return redis.call('set', redis.call('incr', 'n'), string.rep('x', 200000))\" 0"
    load = f"until redis-cli ping; do sleep 1; done; redis-cli -r 800 -i 0.03 {fill} >/dev/null"
    script = f"({load}; redis-cli shutdown) & {servers.redis()}"
    with stage() as (lab, namespace, release):
        programs.install(lab.node)
        ceilings = {"with": "512Mi", "without": None}
        namespace.apply(*(server(name, script, 128, each, restartPolicy="Never") for name, each in ceilings.items()))
        print("exit codes:", ends(namespace, *ceilings))
        print_pods(namespace)
        print_rescues(release.logs(), namespace)


def survival(_):
    RUNS.touch()
    end_s, done = time.monotonic() + 400, len(RUNS.read_text().splitlines()) // len(LIMITS_MIB) // len(SHARES_PER_S)
    if done >= 10:
        return
    with stage() as (lab, namespace, release):
        for number in takewhile(lambda _: time.monotonic() < end_s, range(done, 10)):
            cases = {
                f"m{size}-p{100 * share:.0f}-{number}": (size, share) for share in SHARES_PER_S for size in LIMITS_MIB
            }
            namespace.start(
                *(
                    growers.grower(name, namespace, size, share * size, 1.1 * size, f"{size * 3 // 2}Mi")
                    for name, (size, share) in cases.items()
                )
            )
            codes = {}
            for pace in SHARES_PER_S:
                names = [name for name, (_, share) in cases.items() if share == pace]
                growers.open_gate(lab.node, namespace, *names)
                time.sleep(1.1 / pace)  # so that our questions do not compete with the kubelet
                codes |= ends(namespace, *names)
            told = rescues_in(release.logs(), namespace)
            for name, (size, share) in cases.items():
                first = next((each for each in told if each["pod"] == name), {})
                run = {
                    "limit_mib": size,
                    "share_per_s": share,
                    "survived": codes[name] == 0,
                    "outcome": first.get("outcome"),
                }
                run |= {key: value for key, value in first.items() if key.endswith("_s")}
                if run["survived"]:
                    run["real_share_per_s"] = float(namespace.kubectl("logs", name).split()[-1]) / size / MIB
                print(run, first.get("message") if run["outcome"] != "raised" else "", flush=True)
                with RUNS.open("a") as file:
                    print(json.dumps(run), file=file)
            namespace.kubectl("delete", "pods", "--all", "--wait=false")


def plot(_):
    runs = [json.loads(line) for line in RUNS.read_text().splitlines()]
    marks = []
    for row, size in enumerate(LIMITS_MIB):
        points = []
        for column, share in enumerate(SHARES_PER_S):
            own = [each for each in runs if (each["limit_mib"], each["share_per_s"]) == (size, share)]
            paces = [each["real_share_per_s"] for each in own if each["survived"]]
            print(
                f"{size}Mi at {share:.0%} a second: {len(paces)} of {len(own)}",
                f"(really {statistics.median(paces):.1%})" if paces else "",
            )
            points.append((110 + 130 * column + 6 * row, 220 - 180 * len(paces) / len(own)))
        colour, line = COLOURS[size], " ".join(f"{x},{y:.0f}" for x, y in points)
        marks.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        marks += [f'<circle cx="{x}" cy="{y:.0f}" r="4" fill="{colour}"/>' for x, y in points]
        marks.append(f'<text x="140" y="{180 + 18 * row}" fill="{colour}">limit {size}Mi</text>')
    for share in (0, 0.5, 1):
        y = round(220 - 180 * share)
        marks[:0] = [f'<path d="M80 {y}H540" stroke="#ccc"/>', f'<text x="52" y="{y + 4}">{share:.0%}</text>']
    marks += [f'<text x="{113 + 130 * at}" y="242">{share:.0%}</text>' for at, share in enumerate(SHARES_PER_S)]
    marks += [
        '<text x="300" y="20">Runs that survived</text>',
        '<text x="300" y="266">Growth in a second, as a share of the limit</text>',
    ]
    head = '<svg xmlns="http://www.w3.org/2000/svg" width="570" height="280" font-family="sans-serif" font-size="13"'
    body = [f'{head} text-anchor="middle">', '<rect width="570" height="280" fill="#fff"/>', *marks, "</svg>\n"]
    (REPO / "docs/rescue-survival.svg").write_text("\n".join(body))
    print_times(runs)


def share(_):
    with stage() as (lab, namespace, release):
        pairs = [(f"a{number}", f"b{number}") for number in range(12)]
        namespace.start(*(growers.grower(name, namespace, 128, 25.6, 141, "192Mi") for each in pairs for name in each))
        time_pairs(lab, namespace, release, pairs)


def time_pairs(lab, namespace, release, pairs):
    for pair in pairs:
        growers.open_gate(lab.node, namespace, *pair)
        time.sleep(7)  # long enough for the agent's idle connections to close
    print_pods(namespace)
    told = rescues_in(release.logs(), namespace)
    for each in told:
        print(each["pod"], each["outcome"], {key: value for key, value in each.items() if key.endswith("_s")})
    print_times(told)


def print_times(runs):
    timed = [each for each in runs if "landed_after_s" in each]
    spans = {
        "threshold to kernel": [each["noticed_within_s"] + each["landed_after_s"] for each in timed],
        "  ours": [each["noticed_within_s"] + each["written_after_s"] for each in timed],
        "    to notice": [each["noticed_within_s"] for each in timed],
        "    to decide and write": [each["written_after_s"] for each in timed],
        "  the kubelet's": [each["landed_after_s"] - each["written_after_s"] for each in timed],
    }
    for name, spans_s in spans.items():
        p95_s = statistics.quantiles(spans_s, n=20, method="inclusive")[-1]
        print(f"{name:24} median {statistics.median(spans_s):.3f} s, p95 {p95_s:.3f} s, of {len(spans_s)}")


def jvm(flags):
    """A script that runs Garbage.java. It is compiled here, because an emulated compiler takes minutes."""
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["javac", "--release", "17", "-d", scratch, REPO / "tools/bench/Garbage.java"], check=True)
        code = base64.b64encode(Path(scratch, "Garbage.class").read_bytes()).decode()
    return f"echo {code} | base64 -d >/data/Garbage.class; exec java -XX:TieredStopAtLevel=1 {flags} -cp /data Garbage"


def print_shares(name, readings, limit_mib):
    """Sum up one pod's readings, which are one a second. A fall is a drop of a twentieth of the limit or more."""
    total, own = ([each / MIB / limit_mib for each in readings[key]] for key in ("current", "anon"))
    falls, peak = 0, 0
    for share in own:
        falls, peak = (falls + 1, 0) if share <= peak - 0.05 else (falls, max(peak, share))
    late, cpu_us = own[len(own) // 5 :], readings["usage_usec"]
    print(
        f"{name:14} its own {min(late):.0%} to {max(own):.0%}, {falls} falls; with cache up to {max(total):.0%};",
        f"{(cpu_us[-1] - cpu_us[0]) / 1e6:.0f} s of CPU",
    )


def calm(minutes):
    """An agent is started by hand, in a dry run, so that others can use the lab meanwhile."""
    evicting = servers.redis("--maxmemory 36mb --maxmemory-policy allkeys-lru")
    new_keys = servers.redis_cli(
        "eval \"return redis.call('set', redis.call('incr', 'n'), string.rep('x', 100000))\" 0", 0.2
    )
    database = "cp -r /programs/database /data/db; chmod 700 /data/db; chown -R 65534 /data/db"
    postgres = servers.postgres("db").replace("setpriv", "/usr/bin/setpriv")  # not that of busybox
    scan = servers.forever(servers.psql("select count(*) from pgbench_accounts", "postgres"), 40)
    logs = servers.forever("head -c 20000000 /dev/zero >/data/log$((n = (n + 1) % 5))", 10)
    files = "for n in 0 1 2 3 4 5 6 7 8 9; do head -c 6000000 /dev/zero >/data/$n; sync /data/$n; done"
    in_turn = 'n = 0 function request() n = n + 1 return wrk.format("GET", "/" .. n % 10) end'
    downloads = servers.wrk(rest_ms=5000, lua=in_turn)
    account = "echo root:x:0:0::/:/bin/sh >>/etc/passwd; echo root:x:0: >>/etc/group"
    nginx = servers.nginx("root /data;").replace("/cache", "/tmp")
    shrinking = "-Xms8m -XX:MinHeapFreeRatio=10 -XX:MaxHeapFreeRatio=30 -XX:-ShrinkHeapInSteps"
    gateway, scrapes = f"exec {servers.PUSHGATEWAY}", servers.wrk("/metrics", rest_ms=500)
    loads = {"nginx": downloads} | dict.fromkeys(("go-default", "go-gogc", "go-memlimit"), scrapes)
    cases = {
        "postgres": (f"{database}; ({scan}) & {postgres}", 48),
        "nginx": (f"{account}; {files}; {nginx}", 32),
        "log-writer": (logs, 32),
        "redis-lru": (f"({new_keys}) & {evicting}", 56),
        "cpython-fast": (f"exec python3 -c '{PYTHON_CYCLES}' 0.3", 56),
        "cpython-slow": (f"exec python3 -c '{PYTHON_CYCLES}' 1.5", 50),
        "go-default": (gateway, 16),
        "go-gogc": (f"GOGC=800 {gateway}", 52),
        "go-memlimit": (f"GOGC=off GOMEMLIMIT=43MiB {gateway}", 52),
        "jvm-serial": (jvm("-Xmx128m -XX:+UseSerialGC"), 192),
        "jvm-shrinking": (jvm(f"-Xmx128m -XX:+UseSerialGC {shrinking}"), 192),
        "jvm-g1": (jvm("-Xmx128m -Xms8m -XX:+UseG1GC -XX:G1PeriodicGCInterval=15000"), 208),
    }
    with Lab().running() as lab, ExitStack() as stack:
        programs.install(lab.node)
        namespace = lab.create_namespace(unique("rescue"))
        stack.callback(namespace.delete)
        flags = ("--rescue", "--rescue-dry-run", "--listen=127.0.0.1:0", "--api-listen=")
        agent = stack.enter_context(lab.node.spawn(lab.node.cgwatch_command("run", *flags, api=True)))
        wait_for(lambda: '"started"' in agent.log(), "the agent", 300)
        calm_pods = [server(name, *case, "1Gi", "120m", loads.get(name)) for name, case in cases.items()]
        for each in calm_pods:  # no other agent may raise them; any danger is still told, as a refusal
            each["spec"]["containers"][0]["resizePolicy"] = [
                {"resourceName": "memory", "restartPolicy": "RestartContainer"}
            ]
        namespace.start(*calm_pods)
        paths = {pod["metadata"]["name"]: lab.node.cgroup(pod, "app") for pod in namespace.get("pods")}
        names = {path: name for name, path in paths.items()}
        sources = " ".join(f"{each}/{file}" for each in names for file in ("memory.current", "memory.stat", "cpu.stat"))
        script = f"for _ in $(seq 30); do grep -E '^([0-9]|anon |usage_usec )' {sources}; sleep 1; done"
        seen, start_s = {name: {} for name in paths}, time.monotonic()
        while time.monotonic() < start_s + 60 * (minutes or 15):
            for line in lab.node.sh(script).splitlines():
                file, _, text = line.rpartition(":")
                *_, key, value = "current", *text.split()
                seen[names[file.rpartition("/")[0]]].setdefault(key, []).append(int(value))
            print(f"after {time.monotonic() - start_s:.0f} s:")
            for name, readings in seen.items():
                print_shares(name, readings, cases[name][1])
        print_pods(namespace)
        print_rescues(agent.log(), namespace)
        print(len(rescues_in(agent.log(), namespace)), "rescues")


def crowd(_):
    with stage() as (lab, namespace, release):
        small = lab.create_namespace(unique("rescue"))
        try:
            hard = {"limits.memory": "70Mi"}
            small.apply(
                {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "small"}, "spec": {"hard": hard}}
            )
            wait_for(lambda: small.get("resourcequota", "small").get("status"), "the quota", 60)
            small.start(growers.grower("capped", small, 64, 2, 4096, "1Gi"))
            growers.open_gate(lab.node, small, "capped")  # before the leaks, which take all of the budget
            stay = "time.sleep(3600)"
            neighbours = [
                growers.grower(f"neighbour-{n}", namespace, 384, 100, 300, then=stay, gate="first") for n in "ab"
            ]
            leaks = [
                growers.grower(
                    f"leak-{n}",
                    namespace,
                    64,
                    2,
                    8192,
                    "128Mi" if n < 3 else "4Gi",
                    then=stay,
                    gate="go",
                    guaranteed=n == 9,
                )
                for n in range(10)
            ]
            namespace.start(*neighbours, *leaks)
            growers.open_gate(lab.node, namespace, "first")
            time.sleep(10)
            growers.open_gate(lab.node, namespace, "go")
            most_bytes, least_free_kib, end_s = 0, [], time.monotonic() + 170
            while time.monotonic() < end_s:
                live = [
                    pod
                    for pod in namespace.get("pods")
                    if "leak" in pod["metadata"]["name"] and pod["status"]["phase"] == "Running"
                ]
                added = [
                    to_bytes(pod["spec"]["containers"][0]["resources"]["limits"]["memory"]) - 64 * MIB for pod in live
                ]
                most_bytes = max(most_bytes, sum(added))
                least_free_kib.append(int(lab.node.sh("grep MemAvailable /proc/meminfo").split()[1]))
                time.sleep(3)
            allocatable = to_bytes(lab.get("node", lab.node.name)["status"]["allocatable"]["memory"])
            print(f"added at most {most_bytes / MIB:.0f}Mi of a budget of {allocatable / 4 / MIB:.0f}Mi;", end=" ")
            print(f"the node kept {min(least_free_kib) // 1024}Mi available")
            print("evictions:", len(lab.get("events", "--all-namespaces", "--field-selector=reason=Evicted")))
            for each in (namespace, small):
                print_pods(each)
                print_rescues(release.logs(), each)
        finally:
            small.delete()


def cost(_):
    script = 'ip link set lo up && exec "$0" -c "from tools.bench.rescue import side_by_side; side_by_side()"'
    subprocess.run(["unshare", "--net", "sh", "-c", script, sys.executable], check=True)


def side_by_side():
    from cgwatch.kube.client import Api
    from tools.bench import cost as bench
    from tools.support.agent import patched
    from tools.support.api_node import PODS

    bench.WORK.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cc", "-O2", "-static", REPO / "tools/bench/work.c", "-o", bench.WORK], check=True)
    with ExitStack() as stack:
        node, start, args = bench.standard_node(stack, bench.POD_COUNT, "awake")
        api, ceilings = Api(str(args[3])), {"cgwatch/rescue-memory": "1Gi", "cgwatch/rescue-cpu": "2"}
        for name in node.pods:
            api.patch(f"{PODS}/{name}", {"metadata": {"annotations": ceilings}}, dict, "merge")
        start()
        flags = {"without": ["--events-enabled"], "with --rescue": ["--events-enabled", "--rescue"]}
        agents = {name: bench.with_history(stack, [*args, *more]) for name, more in flags.items()}
        # This node's memory cgroups may be empty, so the third agent is made to take every cache for full.
        full = patched("from cgwatch.rescue import watch; watch._FULL_SHARE = watch._CACHE_SHARE = -1")
        agents["caches full"] = bench.with_history(stack, [*args, *flags["with --rescue"]], command=full)
        bench.print_costs(bench.measured(agents, [], [bench.POD_COUNT] * len(agents), warm_up_s=140))


PARTS = {each.__name__: each for each in (redis, survival, plot, share, calm, crowd, cost)}

if __name__ == "__main__":
    part, count = [*sys.argv[1:], "", ""][:2]
    if part and (part not in PARTS or not (count or "0").isdecimal()):
        sys.exit(__doc__)
    for run_part in [PARTS[part]] if part else PARTS.values():
        run_part(int(count or 0))
