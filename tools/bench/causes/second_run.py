"""Twenty more cases from real programs, written after the rules were mended for first_run.py and frozen again."""

from .development import SWAP_FILE, THRASH, memory
from .first_run import postgres_case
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
from .stage import FAST_DISK, HOME, Case, Scene


def files(count, size_kib):
    """For `Case.prepare`. Their names count up from 100."""
    return f"head -c {count * size_kib}K /dev/zero | split -a3 -b {size_kib}K --numeric-suffixes=100 - ''"


def any_file(count):
    return f'function request() return wrk.format("GET", "/" .. math.random(100, {99 + count})) end'


def accounts_case(name, expected, limits, load, disk, settings="", **more):
    return Case(name, f"{postgres(name)} {settings}", expected, limits, disk, database(name, True), load=load, **more)


_RATE_LIMITER = "eval 'for i = 1, 20000 do redis.sha1hex(i) end' 0"
_READ_ANY_KEY = """eval "return #redis.call('get', redis.call('randomkey'))" 0"""
_HASH_EACH_REQUEST = " http-request set-var(txn.tag) url,sha1,hex,sha1,hex,sha1,hex\n" * 300
_EXPORT = "head -c 300K /dev/urandom | base64 >export.txt"
_SESSION_STATE = "SELECT length(set_config('app.k' || md5(random()::text), repeat('x', 150000), false));"
_SUM = "SELECT sum(abalance) FROM pgbench_accounts"
_SERIAL = "-c max_parallel_workers_per_gather=0"
_COPY_VOLUME = "for n in 1 2 3 4 5 6; do dd if=/dev/dc of=/dev/null bs=1M iflag=direct & done; "

CPU = [
    Case("rate-limiter", redis(), "CPUThrottled/limit-too-low", {"cpu": "120m"}, load=redis_cli(_RATE_LIMITER, 0.01)),
    Case(
        "scraped",
        f"GOMAXPROCS=16 exec {PUSHGATEWAY}",
        "CPUThrottled/too-many-threads",
        {"cpu": "250m"},
        load=wrk("/metrics", 16),
    ),
    Case(
        "exports",
        nginx("root /data; gzip on; gzip_comp_level 6; gzip_types *;"),
        "CPUThrottled/spikes",
        {"cpu": "200m"},
        FAST_DISK,
        _EXPORT,
        load=wrk("/export.txt", 1, 1500, ACCEPT_GZIP),
    ),
    Case(
        "edge",
        haproxy(_HASH_EACH_REQUEST, threads=1),
        "CPUThrottled/pod-limit",
        pod_limits={"cpu": "150m"},
        load=wrk("/", 4),
    ),
    Case(
        "fixed-threads",
        haproxy("", threads=4),
        None,
        {"cpu": "1", **memory(96)},
        setup="echo 8 >$CONTAINER/pids.max",
        load=wrk("/", 4, 300),
    ),
]
MEMORY = [
    Case(
        "profiles",
        redis(),
        "MemoryStalled/swapping",
        memory(24),
        "da",
        SWAP_FILE,
        f"swapon {HOME}/da/swap",
        may_swap=True,
        load=redis_cli("debug populate 4000 user 10000") + redis_cli(_READ_ANY_KEY, 0.02),
    ),
    accounts_case("balances", THRASH, {}, pgbench(f"{_SUM};", "-c1", "postgres"), "db", _SERIAL, pod_limits=memory(48)),
    Case(
        "tiles",
        nginx("root /data;"),
        "MemoryStalled/memory-high",
        memory(128),
        "dc",
        files(200, 128),
        "echo 10M >$CONTAINER/memory.high",
        load=wrk("/", 2, 20, any_file(200)),
    ),
    accounts_case(
        "nightly-dump",
        None,
        memory(48),
        f"until {psql('SELECT 1')}; do sleep 2; done; sleep 35; {psql(_SUM, 'postgres')}; "
        + pgbench("SELECT now();", "-c1 -R2"),
        "dd",
        _SERIAL,
    ),
]
DISK = [
    Case(
        "downloads",
        nginx("root /data; directio 4k;"),
        "IOStalled/io-limit",
        memory(64),
        FAST_DISK,
        files(40, 256),
        'echo "$DEVICE rbps=400000" >$POD/io.max',
        load=wrk("/", 1, 100, any_file(40)),
    ),
    Case(
        "ledger",
        redis("--dir /data --appendonly yes --appendfsync always"),
        "IOStalled/busy-disk",
        memory(64),
        "db",
        load=redis_cli("xadd payments '*' amount 12", 0.005),
    ),
    postgres_case(
        "bookings",
        "IOStalled/busy-disk",
        memory(192),
        f"until {psql('CREATE TABLE seats (taken timestamp)')}; do sleep 2; done; {_COPY_VOLUME}"
        + pgbench("INSERT INTO seats VALUES (now());", "-c1 -R8"),
        "dc",
    ),
    Case(
        "counters",
        redis("--dir /data --appendonly yes --appendfsync everysec"),
        None,
        memory(64),
        "dd",
        load=redis_cli("incr visits", 0.05),
    ),
    Case(
        "access-log",
        nginx("access_log /data/access.log; return 200 ok;"),
        None,
        memory(16),
        "de",
        load=wrk("/" + "q" * 4000, 2, 20),
    ),
]
LIMITS = [
    postgres_case("pooled", "OOMKilled/growth", memory(56), pgbench(_SESSION_STATE, "-c1 -R6")),
    Case(
        "bulk-import",
        redis(),
        "OOMKilled/spike",
        memory(64),
        load=redis_cli("debug populate 100 old 100000") + "sleep 50; " + redis_cli("debug populate 2000 new 100000"),
    ),
    accounts_case(
        "buffers",
        "OOMKilled/shared-memory",
        memory(64),
        "sleep 45; " + forever(psql(_SUM, "postgres"), 5),
        FAST_DISK,
        f"{_SERIAL} -c shared_buffers=320MB",
    ),
    Case(
        "reloads",
        f"(while :; do sleep 12; kill -HUP $$; done) & {nginx('return 200 ok;', workers=6)}",
        "PidsExhausted/container-limit",
        memory(64),
        setup="echo 11 >$CONTAINER/pids.max",
    ),
    Case(
        "snapshots",
        redis("--dir /data"),
        "PidsExhausted/pod-limit",
        memory(64),
        FAST_DISK,
        # The lowest of several counts, since one may be taken while a child runs.
        setup='setsid -f sh -c "sleep 28; for _ in 1 2 3 4 5; do cat $POD/pids.current; sleep 0.5; done'
        ' | sort -n | head -n 1 >$POD/pids.max" >/dev/null 2>&1',
        load=redis_cli("bgsave", 4),
    ),
]
JAVA = [Case("portal", tomcat("-Xmx64m -XX:+UseSerialGC -XX:TieredStopAtLevel=1"), None, memory(256))]
SCENES = [
    Scene("second-cpu", CPU, duration_s=40, warm_up_s=25, with_programs=True),
    Scene("second-memory", MEMORY, duration_s=45, warm_up_s=40, latency_ms=8, with_programs=True),
    Scene("second-disk", DISK, duration_s=40, warm_up_s=30, latency_ms=8, with_programs=True),
    Scene("second-limits", LIMITS + JAVA, duration_s=95, warm_up_s=None, with_programs=True),
]
