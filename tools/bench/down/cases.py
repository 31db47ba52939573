"""Twenty ways for a real program to be down or dying. They were written after the rules were frozen."""

from tools.lab import pods

from .parts import app, httpd, java, java_classes, job, tcp_probe
from .score import CRASHES, Case


def _get(path, **settings):
    return {"httpGet": {"port": 8080, "path": path}, "timeoutSeconds": 5, "periodSeconds": 6, **settings}


_SHARED_BATCHES = """import mmap, os, time
file = os.open('/dev/shm/batches', os.O_CREAT | os.O_RDWR); os.ftruncate(file, 128 << 20)
shared = mmap.mmap(file, 0)
for _ in range(32): shared.write(b'x' * (4 << 20)); time.sleep(0.2)
time.sleep(9999)"""
_DEADLOCK = """import socket, threading
server, lock = socket.create_server(('', 8080)), threading.Lock()
for served in range(9999):
    client, _ = server.accept(); client.recv(4096); lock.acquire()
    client.sendall(b'HTTP/1.0 200 OK\\r\\n\\r\\n'); client.close()
    if served != 1: lock.release()"""
_LEAKED_FILES = """import resource, time
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)); kept = []
while True: kept.append(open('/dev/null')); time.sleep(0.4)"""
_FILTERS = "for n in 1 2 3 4 5 6 7 8; do (sleep 12; yes aaaaaaaaaaaaaaaaaaaaaaaa | grep -E '(a|aa)*b') & done; "
_WEB_SERVER = ("java", "-XX:+UseSerialGC", "-m", "jdk.httpserver", "-b", "0.0.0.0", "-p", "8080", "-d", "/tmp")
_PROXY = pods.container(
    "proxy",
    ("sh", "-c", httpd(15001)),
    restartPolicy="Always",
    ports=[{"name": "admin", "containerPort": 15000}],
    startupProbe=tcp_probe("admin", periodSeconds=8),
)
_SORT = pods.container("index", ("sh", "-c", "seq 9999999 | sort -r"), limits={"memory": "24Mi"})
_WAIT = pods.container("wait", ("sh", "-c", "until nc 127.0.0.1 5432; do sleep 5; done"))
_HEARTBEAT = {"exec": {"command": ["rm", "/tmp/beat"]}, "timeoutSeconds": 8, "periodSeconds": 8}

CASES = (
    # Adapted from SREGym: dev_shm_exhaustion, its two liveness faults, edge_request_filter_cpu_saturation,
    # gc_capacity_degradation and file_descriptor_exhaustion.
    Case([app("shared-batches", pods.python(_SHARED_BATCHES))], ("volume-full",), "/dev/shm"),
    Case([app("health-path", httpd(8080), livenessProbe=_get("/healthz"))], ("probe-failed",), "404"),
    Case(
        [app("impatient", f"sleep 90; {httpd(8080)}", livenessProbe=tcp_probe(8080, periodSeconds=8))],
        ("slow-start",),
        "startupProbe",
    ),
    Case(
        [app("filters", _FILTERS + httpd(8080), {"cpu": "30m"}, livenessProbe=_get("/sh", timeoutSeconds=1))],
        ("liveness-probe", "stalled-start"),
        "CPU limit",
    ),
    Case(
        [
            java("small-heap", "Hoard", "-Xmx48m", "-XX:+ExitOnOutOfMemoryError", limits={"memory": "1Gi"}),
            java_classes(),
        ],
        ("heap-full",),
        "-Xmx48m",
    ),
    Case([app("leaked-files", pods.python(_LEAKED_FILES))], ("exhausted",), "escriptor"),
    # Adapted from ITBench: limits that are far too low, and memory faults.
    Case(
        [app("cold-jvm", _WEB_SERVER, {"cpu": "40m"}, startupProbe=_get("/", failureThreshold=6))],
        ("stalled-start",),
        "40m",
    ),
    Case([java("large-heap", "Hoard", "-Xmx1g", limits={"memory": "160Mi"})], ("heap-cap",), "-Xmx1g"),
    Case(
        [app("init-sort", pods.SLEEP, spec={"initContainers": [_SORT]})],
        ("start-up", "spike", "growth", "container-limit"),
        "24Mi",
    ),
    Case(
        [
            app(
                "tmpfs-cache",
                "sleep 8; cp -r /usr/lib/python3* /cache && sleep 9999",
                volume={"name": "cache", "emptyDir": {"medium": "Memory", "sizeLimit": "4Mi"}},
            )
        ],
        ("volume-full",),
        "cache",
    ),
    Case([app("loopback", httpd("127.0.0.1:8080"), livenessProbe=_get("/sh"))], ("probe-port",), "loopback"),
    Case(
        [app("deadlock", pods.python(_DEADLOCK), livenessProbe=_get("/", initialDelaySeconds=20))],
        ("probe-failed",),
        "liveness",
    ),
    Case(
        [app("heartbeat", "touch /tmp/beat; sleep 10; touch /tmp/beat; sleep 9999", livenessProbe=_HEARTBEAT)],
        ("probe-failed",),
        "liveness",
    ),
    Case(
        [job("core-dump", "dd if=/dev/zero of=/core bs=1M count=12; sleep 9999", {"ephemeral-storage": "4Mi"})],
        ("storage-limit",),
        "ephemeral-storage limit",
    ),
    Case([app("sidecar", pods.SLEEP, spec={"initContainers": [_PROXY]})], ("probe-port",), "15001"),
    # Outside our field.
    Case(
        [app("no-config", pods.SLEEP, volume={"name": "conf", "configMap": {"name": "routes"}})],
        ("not-started",),
        "routes",
        is_ours=False,
    ),
    Case([app("no-database", pods.SLEEP, spec={"initContainers": [_WAIT]})], ("initializing",), "logs", is_ours=False),
    Case(
        [java("wrong-class", "Missing", limits={"memory": "128Mi"}, livenessProbe=_get("/", initialDelaySeconds=60))],
        CRASHES,
        "logs",
        is_ours=False,
    ),
    Case(
        [app("as-root", pods.SLEEP, securityContext={"runAsNonRoot": True})],
        ("not-started",),
        "runAsNonRoot",
        is_ours=False,
    ),
    Case(
        [app("no-claim", pods.SLEEP, volume={"name": "data", "persistentVolumeClaim": {"claimName": "orders"}})],
        ("unscheduled",),
        "orders",
        is_ours=False,
    ),
)
