"""Twenty more ways to be down or dying. They and their answers were written without a look at the rules' source."""

from tools.lab import pods

from .parts import app, grow, httpd, java, java_classes, job, perl
from .score import CRASHES, Case


def _with_files(count, script):
    return ("prlimit", f"--nofile={count}", *perl(script))


def _health(**settings):
    return {"httpGet": {"port": 8080, "path": "/sh"}, "timeoutSeconds": 3, "periodSeconds": 6, **settings}


def _server(before_answer):
    return f"""use IO::Socket::INET; $SIG{{PIPE}} = 'IGNORE';
$server = IO::Socket::INET->new(LocalPort => 8080, Listen => 64, ReuseAddr => 1) or die $!;
while (1) {{ my $client = $server->accept or do {{ print "accept: $!\\n"; sleep 1; next }};
  sysread $client, $request, 4096; {before_answer}; print $client "HTTP/1.0 200 OK\\r\\n\\r\\n"; close $client }}"""


_OOM, _LIVENESS = "OOMKilled", "failed liveness probe"
_UNREAD_REPLIES = """use Socket; sleep 10; while (1) {
  socketpair my $near, my $far, AF_UNIX, SOCK_STREAM, 0 or die $!; push @kept, $near, $far;
  1 while send $near, 'x' x 8000, MSG_DONTWAIT; select undef, undef, undef, 0.2 }"""
_NO_POOL = """use IO::Socket::INET; $server = IO::Socket::INET->new(LocalAddr => '127.0.0.1:6379', Listen => 9,
  ReuseAddr => 1) or die $!;
while (1) { push @kept, IO::Socket::INET->new('127.0.0.1:6379') || die "connect: $!";
  push @kept, scalar $server->accept;
  select undef, undef, undef, 0.3 }"""
_THREADS = """import resource, threading, time
resource.setrlimit(resource.RLIMIT_NPROC, (60, 60))
while True: threading.Thread(target=time.sleep, args=(9999,), daemon=True).start(); time.sleep(0.5)"""
_LEAK_PER_REQUEST = "for (1..12) { socket my $upstream, 2, 1, 0 or last; push @kept, $upstream }"
_FILL_UP = "while (@kept > 36 and socket my $spare, 2, 1, 0) { push @kept, $spare }"
_COSTLY = "if (++$served > 2) { $until = (times)[0] + 0.5; while ((times)[0] < $until) { $sum += $_ for 1..5000 } }"
_MIGRATED = {"exec": {"command": ["test", "-e", "/tmp/migrated"]}, "timeoutSeconds": 8, "periodSeconds": 12}
_FEW_PORTS = {"securityContext": {"sysctls": [{"name": "net.ipv4.ip_local_port_range", "value": "40000 40099"}]}}

CASES = (
    # Adapted from SREGym: nightly_rebalance_oom, ephemeral_port_range, file_descriptor_exhaustion, cpu_throttling,
    # and the liveness probe that is too aggressive.
    Case(
        [app("rebalance", perl(f"sleep 50; {grow(4096, 0.2)}"), {"memory": "64Mi"})],
        ("spike", "container-limit"),
        "64Mi",
        staged=_OOM,
    ),
    Case(
        [app("no-pool", perl(_NO_POOL), spec=_FEW_PORTS)],
        ("exhausted",),
        r"(?i)\bports\b|port.range",
        staged="Cannot assign requested address",
    ),
    Case(
        [
            app(
                "leaked-sockets",
                _with_files(64, _server(_LEAK_PER_REQUEST).replace("close $client", f"close $client; {_FILL_UP}")),
                livenessProbe=_health(initialDelaySeconds=15),
            )
        ],
        ("exhausted", "probe-failed"),
        "escriptor",
        staged="accept: Too many open files",
        is_killed=True,
    ),
    Case(
        [app("costly-page", perl(_server(_COSTLY)), {"cpu": "50m"}, livenessProbe=_health(initialDelaySeconds=35))],
        ("liveness-probe",),
        "CPU limit",
        staged=_LIVENESS,
        is_killed=True,
    ),
    Case(
        [app("slow-health", perl(_server("sleep 4")), livenessProbe=_health(initialDelaySeconds=20))],
        ("probe-failed",),
        "(?i)timeout|deadline",
        staged=_LIVENESS,
        is_killed=True,
    ),
    # Adapted from ITBench: a cache that leaks, a limit that is absurdly low, and two faults of the heap.
    Case([app("cache", perl(grow(256, 0.5)), {"memory": "32Mi"})], ("leak", "growth"), "32Mi", staged=_OOM),
    Case(
        [app("wrong-unit", httpd(8080), {"memory": "256Ki"}, requests={"cpu": "10m"})],
        ("start-up", "container-limit", "pod-limit", "oom-killed"),
        "256Ki|memory limit",
        staged="OOM|(?i:cannot allocate memory)",
        is_killed=True,
    ),
    Case(
        [java("all-heap", "Hoard", "-XX:MaxRAMPercentage=100", "-XX:MinRAMPercentage=100", limits={"memory": "96Mi"})],
        ("heap-cap",),
        "RAMPercentage|-Xmx",
        staged=_OOM,
    ),
    Case(
        [
            java(
                "heap-variable",
                "Hoard",
                limits={"memory": "768Mi"},
                env=[{"name": "JAVA_TOOL_OPTIONS", "value": "-Xmx64m"}],
            ),
            java_classes(),
        ],
        ("heap-full",),
        "heap",
        staged="OutOfMemoryError: Java heap space",
    ),
    # Our own.
    Case(
        [
            app(
                "spool",
                "while dd if=/dev/zero bs=1M count=1 >>/spool/queue 2>/dev/null; do sleep 1.5; done",
                {"memory": "24Mi"},
                {"name": "spool", "emptyDir": {"medium": "Memory"}},
            )
        ],
        ("memory-volume", "volume-full"),
        "spool",
        staged="OOM",
        is_killed=True,
    ),
    Case(
        [app("pod-budget", perl(grow(512, 0.5)), spec={"resources": {"limits": {"memory": "40Mi"}}})],
        ("leak", "growth", "pod-limit", "container-limit"),
        "(?i)pod.{0,40}40Mi|40Mi.{0,40}pod",
        staged=_OOM,
    ),
    Case(
        [app("unread-replies", _with_files(1024, _UNREAD_REPLIES), {"memory": "32Mi"})],
        ("kernel-memory",),
        "(?i)socket",
        staged=_OOM,
    ),
    Case(
        [app("threads", pods.python(_THREADS), securityContext={"runAsUser": 4242})],
        ("exhausted",),
        "(?i)thread|tasks|processes",
        staged="can't start new thread",
    ),
    Case(
        [app("migration", f"sleep 120; touch /tmp/migrated; {httpd(8080)}", startupProbe=_MIGRATED)],
        ("slow-start", "probe-failed"),
        "failureThreshold",
        staged="failed startup probe",
        is_killed=True,
    ),
    Case(
        [job("debug-log", perl("print 'x' x 4000, qq(\\n) for 1..900; sleep 9999"), {"ephemeral-storage": "2Mi"})],
        ("storage-limit",),
        "ephemeral-storage limit",
        staged="Evicted",
        is_killed=True,
    ),
    # Outside our field. The first three have a limit or a probe that is not to blame.
    Case(
        [app("bad-pointer", perl("sleep 12; print unpack 'p', pack 'Q', 8"), {"memory": "32Mi", "cpu": "200m"})],
        CRASHES,
        "139|SEGV",
        is_ours=False,
        staged='"exitCode": 139',
    ),
    Case(
        [app("watchdog", "sleep 9999 & sleep 15; kill -9 $!; wait $!", {"memory": "32Mi"})],
        ("killed", *CRASHES),
        "137|SIGKILL",
        is_ours=False,
        staged='"exitCode": 137',
    ),
    Case(
        [app("recycled", "httpd -p 8080 -h /bin; sleep 25", livenessProbe=_health(periodSeconds=10, timeoutSeconds=8))],
        CRASHES,
        "logs",
        is_ours=False,
        staged='"reason": "Completed"',
    ),
    Case(
        [app("hook", httpd(8080), lifecycle={"postStart": {"exec": {"command": ["cat", "/etc/licence"]}}})],
        ("not-started", "runtime-error", "killed"),
        "(?i)hook|postStart",
        is_ours=False,
        staged="FailedPostStartHook",
        is_killed=True,
    ),
    # Adapted from SREGym's pod that is assigned to a node that does not exist.
    Case(
        [app("no-such-pool", pods.SLEEP, spec={"nodeSelector": {"pool": "gpu"}})],
        ("unscheduled",),
        "selector",
        is_ours=False,
        staged="FailedScheduling",
    ),
)
