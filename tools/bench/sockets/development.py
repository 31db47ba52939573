"""The cases that the rules were written with."""

from .stage import BLACK_HOLE, PEER, Case, nginx

GZIP = "gzip on; gzip_http_version 1.0; gzip_comp_level 9; gzip_types *;"
PAGE = "head -c 60000 /dev/urandom | od -An -tx1 >$DIR/index.html; "
ASKS_FOR_GZIP = "$(printf '/ HTTP/1.0\\r\\nAccept-Encoding: gzip\\r\\nX:')"
LOCKED = "flock $DIR/lock sleep 9999"

CASES = [
    Case(
        "throttled-nginx",
        "AcceptQueueOverflow/cpu-limit",
        PAGE + nginx(f"listen 8080 backlog=16; {GZIP}"),
        f'$ACT get 127.0.0.1 8080 1 0.1 2 "{ASKS_FOR_GZIP}"',
        says="Port 8080",
        millicores=20,
        ports=(8080,),
    ),
    Case(
        "one-slow-worker",
        "AcceptQueueOverflow/workers-or-backlog",
        "$ACT sink 9090 & $ACT serve 8080 8 0 0.3",
        "$ACT get 127.0.0.1 8080 1 0.1",
        says="Port 8080",
    ),
    Case(
        "throttled-resolver",
        "DatagramsDropped/cpu-limit",
        "$ACT receive 53 0.001",
        "$ACT query ::1 53 20 0.1",
        says="Port 53",
        millicores=20,
        ports=(53,),
    ),
    Case("out-of-files", "DescriptorsExhausted/at-limit", "ulimit -Sn 200; $ACT leak 300", says="200 of the 200"),
    Case("leaking-files", "DescriptorsExhausted/growing", "ulimit -n 1024; $ACT leak 520 2", says="reaches the limit"),
    Case(
        "no-keep-alive",
        "PortsExhausted/time-wait",
        f"$ACT dial {PEER} 6379 5 0.1",
        "$ACT sink 6379",
        says=f"{PEER}:6379",
        port_range="40000 40499",
    ),
    Case(
        "firewalled",
        "PeerNotAnswering/no-connection",
        f"$ACT get {PEER} 5432 1 1 5",
        says=f"{PEER}:5432",
        setup=BLACK_HOLE,
    ),
    Case(
        "lossy",
        "PacketLoss/pod",
        f"$ACT stream {PEER} 9000 4",
        "$ACT sink 9000",
        setup="iptables -A INPUT -p tcp --dport 9000 -m statistic --mode nth --every 8 --packet 7 -j DROP",
    ),
    Case(
        "dead-mount",
        "ThreadsStuck/remote-mount",
        "unshare --mount $ACT dead_mount $DIR/store ls $DIR/store/x",
        says="fuse.store",
    ),
    Case("locked-out", "FileLockWait/held", f"sleep 2; {LOCKED}", LOCKED, says="shop/locked-out/load"),
    Case("busy-nginx", None, nginx("listen 8080; return 200;"), "$ACT get 127.0.0.1 8080 10 0.1", ports=(8080,)),
    Case("refused", None, f"$ACT get {PEER} 5432 2 0.1 0.2"),
    Case("scanner", None, f"$ACT scan {PEER} 10 4", setup=BLACK_HOLE),
    Case("full-file-cache", None, "ulimit -n 1024; $ACT leak 950"),
    Case("loopback-churn", None, "$ACT dial 127.0.0.1 6379 5 0.1", "$ACT sink 6379", port_range="40000 40499"),
    Case("taking-turns", None, f"{LOCKED} & {LOCKED}"),
]
