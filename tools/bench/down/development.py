"""Ways to be down that were written with the rules at hand, to try them on real programs. None is held out."""

from tools.bench.causes import programs, servers
from tools.lab import pods

from .parts import app, grow, httpd, java, java_classes, job, perl, tcp_probe
from .score import CRASHES, Case


def _server(name, script, limits=None, **fields):
    volume = {"name": "programs", "hostPath": {"path": programs.ON_THE_NODE}}
    env = [{"name": key, "value": value} for key, value in programs.ENVIRONMENT.items()]
    return app(name, script, limits, volume, env=env, **fields)


def _get(path, port=8080, **settings):
    return {"httpGet": {"port": port, "path": path}, "timeoutSeconds": 5, "periodSeconds": 8, **settings}


_LIVENESS, _OOM = "failed liveness probe", "OOMKilled"
_GATEWAY = "exec prometheus-pushgateway --web.listen-address=:8080 --persistence.file="
_COSTLY = """use IO::Socket::INET; $SIG{PIPE} = 'IGNORE';
$server = IO::Socket::INET->new(LocalPort => 8080, Listen => 64);
while ($client = $server->accept) { sysread $client, $request, 4096; $until = (times)[0] + 0.5 * (++$served > 2);
  while ((times)[0] < $until) { $sum += $_ for 1..5000 } print $client "HTTP/1.0 200 OK\\r\\n\\r\\n"; close $client }"""
_SMALL = {"name": "data", "emptyDir": {"medium": "Memory", "sizeLimit": "4Mi"}}
_LARGE_HEAP = [{"name": "JAVA_TOOL_OPTIONS", "value": "-Xmx1g"}]
_FORKS = "sleep 5; while :; do sleep 9999 & sleep 0.5; done"
_MENTIONS = "sleep 8; echo 'cache: Cannot allocate memory, evicting'; echo 'FATAL: no DATABASE_URL'; exit 1"
_LATE = job("late", pods.SLEEP)
_LATE["spec"]["activeDeadlineSeconds"] = 60

CASES = (
    Case(
        [java("direct", "Buffers", "-XX:MaxDirectMemorySize=8m", limits={"memory": "256Mi"}), java_classes()],
        ("exhausted",),
        "MaxDirectMemorySize",
        staged="direct buffer memory",
    ),
    Case([java("variable", "Hoard", limits={"memory": "96Mi"}, env=_LARGE_HEAP)], ("heap-cap",), "-Xmx1g", staged=_OOM),
    Case(
        [app("mapped", perl(grow(1024, 0.2), "--as=67108864"), {"memory": "256Mi"})],
        ("exhausted",),
        "address space",
        staged="Out of memory",
    ),
    Case(
        [app("cpu-time", perl("while (1) { $n += $_ for 1..9999 }", "--cpu=3"), {"cpu": "150m"})],
        ("exhausted",),
        "CPU time",
        staged='"exitCode": 137',
    ),
    Case(
        [app("file-size", "ulimit -f 100; sleep 5; dd if=/dev/zero of=/tmp/dump bs=1k count=900; exit $?")],
        ("exhausted",),
        "file size",
        staged='"exitCode": 153',
    ),
    Case(
        [app("forks", ("prlimit", "--nproc=20", "sh", "-c", _FORKS), securityContext={"runAsUser": 4343})],
        ("exhausted",),
        "processes",
        staged="can't fork",
    ),
    Case(
        [app("reserve", "sleep 3; fallocate -l 16M /data/journal", volume=_SMALL)],
        ("volume-full",),
        "data",
        staged="No space left",
    ),
    Case(
        [_server("few-files", f"ulimit -n 24; {servers.redis()}")],
        ("exhausted",),
        "escriptor",
        staged="ulimit -n",
    ),
    Case(
        [_server("go-start", _GATEWAY, {"cpu": "10m"}, livenessProbe=_get("/-/healthy", timeoutSeconds=1))],
        ("stalled-start", "liveness-probe"),
        "10m",
        staged=_LIVENESS,
        is_killed=True,
    ),
    Case(
        [_server("go-path", _GATEWAY, livenessProbe=_get("/healthz", initialDelaySeconds=30))],
        ("probe-failed",),
        "404",
        staged=_LIVENESS,
        is_killed=True,
    ),
    Case(
        [
            app(
                "exits-on-term",
                f"trap 'exit 1' TERM; sleep 200 & wait; {httpd(8080)}",
                livenessProbe=tcp_probe(8080, periodSeconds=10),
            )
        ],
        ("slow-start",),
        "startupProbe",
        staged=_LIVENESS,
        is_killed=True,
    ),
    Case(
        [app("throttled", perl(_COSTLY), {"cpu": "40m"}, readinessProbe=_get("/", timeoutSeconds=2))],
        ("readiness-probe",),
        "40m",
        staged="Readiness probe failed.*Timeout",
    ),
    Case(
        [app("late-leak", perl(f"sleep 30; {grow(512, 0.5)}"), {"memory": "40Mi"})],
        ("leak", "growth"),
        "40Mi",
        staged=_OOM,
    ),
    Case(
        [_server("tiny", servers.redis(), {"memory": "3Mi"}, requests={"cpu": "10m"})],
        ("start-up",),
        "3Mi",
        staged="OOM",
    ),
    Case(
        [job("export", perl("sleep 5; open $_, '<', '/dev/null' or die $! for @files[0..99]", "--nofile=40"))],
        ("exhausted",),
        "escriptor",
        staged="Too many open files",
    ),
    Case(
        [app("graceful", f"dd if=/dev/zero of=/dump bs=1M count=9; {httpd(8080)}", {"ephemeral-storage": "4Mi"})],
        ("storage-limit",),
        "ephemeral-storage limit",
        staged="Evicted",
        is_killed=True,
    ),
    # Outside our field.
    Case(
        [app("typo", ("no-such-program",), {"cpu": "30m"})],
        ("runtime-error",),
        "no-such-program",
        is_ours=False,
        staged="StartError",
    ),
    Case([_LATE], ("job-failed",), "DeadlineExceeded", is_ours=False, staged="DeadlineExceeded"),
    Case([app("mentions", _MENTIONS, {"memory": "32Mi"})], CRASHES, "logs", is_ours=False, staged="FATAL"),
    Case(
        [app("quits", "httpd -p 8080 -h /bin; sleep 30; exit 143", livenessProbe=_get("/sh", timeoutSeconds=8))],
        CRASHES,
        "143",
        is_ours=False,
        staged='"exitCode": 143',
    ),
    Case(
        [app("wrong-address", ("httpd", "-f", "-p", "192.0.2.1:8080"))],
        CRASHES,
        "logs",
        is_ours=False,
        staged="Cannot assign requested address",
    ),
    Case(
        [app("no-backend", httpd(8080), {"cpu": "100m"}, readinessProbe=_get("/ready"))],
        ("unready",),
        "404",
        is_ours=False,
        staged="statuscode: 404",
    ),
)
