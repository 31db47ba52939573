"""Twenty cases from real programs, written after the rules were frozen. Five are healthy."""

from .development import THRASH, memory
from .servers import (
    ACCEPT_GZIP,
    PUSHGATEWAY,
    database,
    forever,
    haproxy,
    nginx,
    pgbench,
    postgres,
    psql,
    redis,
    redis_cli,
    tomcat,
    wrk,
)
from .stage import FAST_DISK, Case, Scene


def postgres_case(name, expected, limits, load, disk=FAST_DISK, **more):
    return Case(name, postgres(name), expected, limits, disk, database(name), load=load, **more)


_PAGES = "root /programs/usr/share/tomcat10/etc;"
_GZIP = "gzip on; gzip_comp_level 9; gzip_types *;"
_SIGN_EACH_REQUEST = " http-request set-var(txn.key) rand,sha2(512),hex,sha2(512),hex,sha2(512),hex\n" * 200
_RANDOM_ACCOUNT = "\\set id random(1, 500000)\nSELECT abalance FROM pgbench_accounts WHERE aid = :id;"
_RANDOM_IMAGE = 'function request() return wrk.format("GET", "/" .. math.random(10, 89)) end'
_NEW_KEY = """eval "return redis.call('set', redis.call('incr', 'n'), string.rep('x', {size}))" 0"""
_UPLOAD = 'wrk.method = "POST"; wrk.body = string.rep("x", 500000)'
_KEEP_UPLOADS = (
    "location /up { client_body_in_file_only on; proxy_pass http://127.0.0.1/done; } location /done { return 200; }"
)
_PUSH = 'wrk.method = "POST"; wrk.body = "backup_seconds 12\\n"'

CPU = [
    postgres_case(
        "reports",
        "CPUThrottled/limit-too-low",
        {"cpu": "150m"},
        pgbench("SELECT count(*) FROM generate_series(1, 30000);", "-c1"),
    ),
    Case(
        "gzipper",
        nginx(_PAGES + _GZIP, workers=8),
        "CPUThrottled/too-many-workers",
        {"cpu": "200m"},
        load=wrk("/web.xml", 24, lua=ACCEPT_GZIP),
    ),
    Case(
        "signer",
        haproxy(_SIGN_EACH_REQUEST, threads=8),
        "CPUThrottled/too-many-threads",
        {"cpu": "200m"},
        load=wrk("/", 24),
    ),
    Case(
        "key-scans",
        redis(),
        "CPUThrottled/spikes",
        {"cpu": "200m"},
        load=redis_cli("debug populate 200000") + redis_cli("keys 'session:*'", 2),
    ),
    Case("pages", nginx(_PAGES, workers=2), None, {"cpu": "500m", **memory(64)}, load=wrk("/server.xml", 2, 200)),
    Case("balancer", haproxy("", threads=2), None, {"cpu": "500m", **memory(128)}, load=wrk("/", 2, 200)),
]
STORAGE = [
    Case(
        "accounts",
        f"cat /data/accounts/base/5/16* >/dev/null; {postgres('accounts')}",
        THRASH,
        memory(48),
        "da",
        database("accounts", with_accounts=True),
        load=pgbench(_RANDOM_ACCOUNT, "-c1", "postgres"),
    ),
    Case(
        "images",
        nginx("root /data; sendfile on;"),
        THRASH,
        memory(16),
        "db",
        "head -c 40M /dev/zero | split -b 512k --numeric-suffixes=10 - ''",
        load=wrk("/", 1, 20, _RANDOM_IMAGE),
    ),
    postgres_case(
        "orders",
        "IOStalled/busy-disk",
        memory(256),
        f"until {psql('CREATE TABLE orders (id serial)')}; do sleep 2; done; "
        + pgbench("INSERT INTO orders DEFAULT VALUES;", "-c1"),
        "dc",
    ),
    Case(
        "queue",
        redis("--dir /data --appendonly yes --appendfsync always"),
        "IOStalled/io-limit",
        memory(128),
        "dd",
        setup='echo "$DEVICE wiops=8" >$CONTAINER/io.max',
        load=redis_cli("lpush jobs payload", 0.01),
    ),
    Case(
        "sessions",
        redis(),
        "MemoryStalled/memory-high",
        memory(256),
        setup="echo 16M >$CONTAINER/memory.high",
        load=redis_cli(_NEW_KEY.format(size=100_000), 0.05),
    ),
    postgres_case("catalogue", None, memory(128), pgbench("SELECT count(*) FROM pg_class;", "-c2 -R3")),
]
LIMITS = [
    Case("no-expiry", redis(), "OOMKilled/growth", memory(48), load=redis_cli(_NEW_KEY.format(size=200_000), 0.2)),
    postgres_case(
        "analytics",
        "OOMKilled/spike",
        memory(96),
        "sleep 55; "
        + psql("SELECT length(string_agg(repeat('x', 100000), '')) FROM generate_series(1, 5000)")
        + "; sleep 999",
    ),
    Case(
        "catalina", tomcat("-Xms256m -Xmx256m -XX:+AlwaysPreTouch -XX:+UseSerialGC"), "OOMKilled/heap-cap", memory(128)
    ),
    Case(
        "uploads",
        nginx(_KEEP_UPLOADS),
        "OOMKilled/memory-volume",
        memory(40),
        cache_volume="1Gi",
        load=wrk("/up", 1, 500, _UPLOAD),
    ),
    postgres_case(
        "no-pooler",
        "PidsExhausted/container-limit",
        memory(256),
        "sleep 20; " + forever(f"for n in $(seq 9); do {psql('SELECT pg_sleep(15)')} & done; wait", 5),
        setup="echo 10 >$CONTAINER/pids.max",
    ),
    Case("gateway", forever(PUSHGATEWAY, 8), "PidsExhausted/pod-limit", memory(128), setup="echo 4 >$POD/pids.max"),
    Case(
        "lru-cache",
        redis("--maxmemory 40mb --maxmemory-policy allkeys-lru"),
        None,
        memory(56),
        load=redis_cli("debug populate 350 old 100000") + redis_cli(_NEW_KEY.format(size=100_000), 0.2),
    ),
    Case(
        "metrics",
        f"exec {PUSHGATEWAY}",
        None,
        {"cpu": "1", **memory(64)},
        load=wrk("/metrics/job/backup", 1, 1000, _PUSH),
    ),
]
SCENES = [
    Scene("servers-cpu", CPU, duration_s=40, warm_up_s=25, with_programs=True),
    Scene("servers-storage", STORAGE, duration_s=40, warm_up_s=25, latency_ms=8, with_programs=True),
    Scene("servers-limits", LIMITS, duration_s=88, warm_up_s=None, with_programs=True),
]
