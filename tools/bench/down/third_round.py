"""A third twenty, mostly real servers. They and their answers were written without a look at the rules' source."""

import shlex

from tools.bench.causes import programs, servers
from tools.lab import pods

from .parts import app, grow, httpd, java, java_classes, job, perl, tcp_probe
from .score import CRASHES, Case

_ENVIRONMENT = [{"name": key, "value": value} for key, value in programs.ENVIRONMENT.items()]


def _part(name, script, limits=None, **fields):
    """Return a container that has the real servers, and the pod's /data."""
    mounts = [{"name": each, "mountPath": f"/{each}"} for each in ("programs", "data")]
    settings = {"requests": {"cpu": "10m", "memory": "16Mi"}, "env": _ENVIRONMENT, "volumeMounts": mounts}
    return pods.container(name, ("sh", "-c", script), limits=limits, **settings, **fields)


def _service(name, *containers, data=None, **spec):
    volumes = [
        {"name": "programs", "hostPath": {"path": programs.ON_THE_NODE}},
        {"name": "data", "emptyDir": data or {}},
    ]
    return pods.deployment(name, *containers, volumes=volumes, **spec)


def _nginx(server, workers=1, connections=64):
    script = servers.nginx(server, workers).replace("events {}", f"events {{ worker_connections {connections}; }}")
    return f"mkdir -p /etc; echo root:x:0:0::/: >/etc/passwd; echo root:x:0: >/etc/group; {script}"


def _probe(action, **settings):
    return {**action, "timeoutSeconds": 5, "periodSeconds": 8, "initialDelaySeconds": 15, **settings}


def _get(**request):
    return {"httpGet": {"port": 80, "path": "/", **request}}


def _exec(*command):
    return {"exec": {"command": list(command)}}


_OOM, _LIVENESS, _OK = "OOMKilled", "failed liveness probe", "return 200 ok;"
_REWRITE = "for n = 0, 399 do redis.call('setrange', 'key:' .. n, 0, string.rep('y', 100000)) end"
_SNAPSHOT = (
    f"({servers.redis_cli('debug populate 400 key 100000')} sleep 40; redis-cli bgsave; "
    f"redis-cli eval {shlex.quote(_REWRITE)} 0) & {servers.redis('--dir /data --rdb-key-save-delay 900000')}"
)
_SEED = (
    f"({servers.redis_cli('debug populate 1500 key 300')} redis-cli shutdown save) & "
    f"{servers.redis('--dir /data --rdbcompression no')}"
)
_LOAD = servers.redis("--dir /data --key-load-delay 100000 --loading-process-events-interval-bytes 1024")
_ORDERS = (
    "(echo 'create unlogged table if not exists orders (note text) with (fillfactor = 10);'; while sleep 1; do "
    "echo \"insert into orders select repeat('x', 900) from generate_series(1, 250);\"; done)"
)
_POSTGRES = (
    f"(until {servers.psql('select 1')}; do sleep 4; done; {_ORDERS} | psql -q -h 127.0.0.1 -U postgres template1) & "
    + servers.postgres("orders").replace("setpriv", "/usr/bin/setpriv")  # busybox has a lesser one
    + " -c shared_buffers=256MB -c fsync=off"
)
_COPY_DATABASE = (
    "cd /data; mkdir -m 700 orders; /usr/bin/tar -C /programs/database -c --exclude='base/[45]' . | tar -C orders -x; "
    "chown -R 65534:65534 orders"
)
_PREFORK = """import os, time
for worker in range(4):
    if not os.fork():
        cache = b'x' * (3 << 20); time.sleep(45)
        upload = []
        while worker == 2: upload.append(b'x' * (4 << 20)); time.sleep(0.2)
        time.sleep(9999)
os.wait()"""
_REPORT = "rows = [{'id': n, 'text': str(n) * 2000} for n in range(200000)]; print(len(rows))"
_IDLE_CLIENTS = """use IO::Socket::INET; sleep 25;
push @kept, IO::Socket::INET->new(PeerAddr => '127.0.0.1:80', Timeout => 2) for 1..24; sleep 9999"""
_GATEWAY = (
    "printf '%s\\n' global ' nbthread 1' ' maxconn 16' 'frontend web' ' mode http' ' timeout client 1h' ' bind :80' "
    f"' monitor-uri /' >/tmp/conf; {shlex.join(perl(_IDLE_CLIENTS))} & exec haproxy -db -f /tmp/conf"
)
_WATCHERS = f"exec {shlex.join(perl('1 while syscall(294, 0) >= 0; sleep 9999'))}"  # 294 is inotify_init1
_DNS = "sleep 8; exec dnsmasq -d -p 5353 -C /dev/null --no-resolv --no-hosts --hostsdir=/data"
_UPLOADS = "for n in $(seq 12); do dd if=/dev/zero of=/data/upload-$n bs=1M count=1; sleep 1; done & "
_PASSWORD = {"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "billing", "key": "db-password"}}}
_SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "billing"}, "stringData": {"password": "none"}}

CASES = (
    # Adapted from ITBench's memory stress inside a container, its JVM faults, and its limits that are too low.
    Case(
        [app("prefork", pods.python(_PREFORK), {"memory": "80Mi"})],
        ("one-process", "spike"),
        "80Mi",
        staged=_OOM,
    ),
    Case(
        [
            java("off-heap", "Buffers", "-Xmx24m", "-XX:MaxDirectMemorySize=1g", limits={"memory": "112Mi"}),
            java_classes(),
        ],
        ("growth", "leak", "container-limit"),
        "112Mi",
        staged=_OOM,
    ),
    Case(
        [
            _service(
                "metaspace",
                _part(
                    "app",
                    servers.tomcat(
                        "-XX:+UseSerialGC -Xint -Xmx64m -XX:MaxMetaspaceSize=2m -XX:+ExitOnOutOfMemoryError"
                    ),
                    {"memory": "256Mi"},
                ),
            )
        ],
        ("exhausted",),
        "Metaspace",
        staged="OutOfMemoryError: (Metaspace|Compressed class space)",
    ),
    Case(
        [_service("many-workers", _part("app", _nginx(_OK, workers=16, connections=16384), {"memory": "48Mi"}))],
        ("start-up", "container-limit"),
        "48Mi",
        staged=_OOM,
    ),
    # Adapted from SREGym's liveness probes that are set wrongly or are too aggressive, and its CPU throttling.
    Case(
        [_service("wrong-scheme", _part("app", _nginx(_OK), livenessProbe=_probe(_get(scheme="HTTPS"))))],
        ("probe-failed",),
        "HTTPS",
        staged=_LIVENESS,
        is_killed=True,
    ),
    Case(
        [
            _service(
                "loading",
                _part("app", _LOAD, livenessProbe=_probe(_exec("sh", "-c", "redis-cli ping | grep PONG"))),
                initContainers=[_part("seed", _SEED)],
            )
        ],
        ("slow-start", "probe-failed"),
        "startupProbe|initialDelaySeconds",
        staged=_LIVENESS,
        is_killed=True,
    ),
    Case(
        [
            app(
                "heavy-probe",
                httpd(8080),
                {"cpu": "60m"},
                livenessProbe=_probe(_exec("python3", "-c", "import http.client, json")),
            )
        ],
        ("liveness-probe", "stalled-start"),
        "CPU limit",
        staged=_LIVENESS,
        is_killed=True,
    ),
    # Our own.
    Case(
        [_service("snapshot", _part("app", _SNAPSHOT, {"memory": "72Mi"}))],
        ("spike", "container-limit"),
        "72Mi",
        staged=_OOM,
    ),
    Case(
        [
            _service(
                "shared-buffers",
                _part("app", _POSTGRES, {"memory": "64Mi"}),
                initContainers=[_part("restore", _COPY_DATABASE)],
            )
        ],
        ("shared-memory",),
        "(?i)shared",
        staged=_OOM,
    ),
    Case(
        [
            _service(
                "log-shipper",
                _part("app", _nginx(_OK), {"memory": "128Mi"}, readinessProbe=tcp_probe(80)),
                initContainers=[
                    _part("shipper", shlex.join(perl(grow(256, 0.5))), {"memory": "28Mi"}, restartPolicy="Always")
                ],
            )
        ],
        ("growth", "leak"),
        r"\b28Mi",
        staged=_OOM,
    ),
    Case(
        [job("report", pods.python(_REPORT), {"memory": "56Mi"}, retries=1)],
        ("start-up", "spike", "growth", "container-limit"),
        "56Mi",
        staged=_OOM,
    ),
    Case(
        [
            _service(
                "deep-health",
                _part(
                    "app",
                    _nginx("location / { proxy_pass http://127.0.0.1:8080; }"),
                    livenessProbe=_probe(_get()),
                ),
                _part("backend", "echo ok >/data/index.html; timeout 45 httpd -f -p 8080 -h /data; sleep 9999"),
            )
        ],
        ("probe-failed",),
        "502",
        staged=_LIVENESS,
        is_killed=True,
    ),
    Case(
        [_service("max-connections", _part("app", _GATEWAY, livenessProbe=_probe(_get())))],
        ("probe-failed",),
        "(?i)timeout|deadline|connections",
        staged=_LIVENESS,
        is_killed=True,
    ),
    Case(
        [_service("uploads", _part("app", _UPLOADS + _nginx(_OK)), data={"sizeLimit": "8Mi"})],
        ("volume-limit",),
        "sizeLimit|8Mi",
        staged="Usage of EmptyDir",
        is_killed=True,
    ),
    Case(
        [_service("watchers", _part("reloader", _WATCHERS), _part("app", _DNS), securityContext={"runAsUser": 4545})],
        ("exhausted",),
        "inotify",
        staged="failed to create inotify",
    ),
    # Outside our field.
    Case(
        [app("wrong-tag", pods.SLEEP, image="127.0.0.1:5000/shop/cart:v2.41")],
        ("not-started",),
        "cart:v2.41",
        is_ours=False,
        staged="ErrImagePull|ImagePullBackOff",
    ),
    Case(
        [app("renamed-key", pods.SLEEP, env=[_PASSWORD]), _SECRET],
        ("not-started",),
        "db-password",
        is_ours=False,
        staged="CreateContainerConfigError",
    ),
    Case(
        [
            _service(
                "schema",
                _part("app", _nginx(_OK), livenessProbe=_probe(_get())),
                initContainers=[_part("migrate", servers.psql("alter table orders add note text"), {"memory": "64Mi"})],
            )
        ],
        CRASHES,
        "logs",
        is_ours=False,
        staged="Connection refused",
    ),
    Case(
        [
            _service(
                "port-taken",
                _part("proxy", httpd(80)),
                _part("app", f"sleep 3; {_nginx(_OK)}", {"memory": "64Mi"}, livenessProbe=_probe(_get(path="/sh"))),
            )
        ],
        CRASHES,
        "logs",
        is_ours=False,
        staged="Address already in use",
    ),
    Case(
        [app("too-large", pods.SLEEP, requests={"cpu": "10m", "memory": "64Gi"})],
        ("unscheduled",),
        "Insufficient memory",
        is_ours=False,
        staged="FailedScheduling",
    ),
)
