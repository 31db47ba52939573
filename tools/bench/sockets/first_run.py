"""Cases that were written after the rules were frozen. They are model-labelled: each was built for its cause."""

import shlex

from .stage import BLACK_HOLE, PEER, Case, nginx

PEER6 = "2001:db8::1"


def node(script):
    return f"exec node -e {shlex.quote(script)}"


def python(script):
    return f"exec ${{ACT%% *}} -Sc {shlex.quote(script)}"


def perl(script):
    return f"exec perl -MIO::Socket::IP -MSocket -e {shlex.quote(script)}"


def java(body, launcher=""):
    source = (
        f"class Main {{ public static void main(String[] a) throws Exception {{ {body} Thread.sleep(9999999); }} }}"
    )
    return (
        f"echo {shlex.quote(source)} >$DIR/Main.java; exec {launcher} java -Xint -XX:+UseSerialGC $DIR/Main.java $DIR"
    )


def losing(share, port):
    sometimes = f"-m statistic --mode random --probability {share}"
    return f"ip link set lo mtu 1500; iptables -A INPUT -p tcp {port} {sometimes} -j DROP"


HASH = "require('crypto').pbkdf2Sync('a', 'b', {}, 32, 'sha256');"
SLOW_HANDLER = """
import http.server, socket, time
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(0.4)
        self.send_error(404)
admin = socket.create_server(("", 9100))
server = http.server.HTTPServer(("", 8000), Handler)
server.handle_error = lambda *_: None
server.serve_forever()
"""
POSIX_LOCK = (
    "import fcntl, os, time; time.sleep({}); fcntl.lockf(f := open(os.environ['DIR'] + '/db', 'w'), fcntl.LOCK_EX); {}"
)
TURNS = "while :; do flock $DIR/queue sleep 2; sleep 0.1; done"
PROMETHEUS = (
    "echo 'scrape_configs: [{job_name: all, scrape_interval: 1s, static_configs: "
    f'[{{targets: ["127.0.0.1:9090", "{PEER}:9100"]}}]}}]\' >$DIR/p.yml; '
    "exec prometheus --config.file=$DIR/p.yml --storage.tsdb.path=$DIR/data --log.level=error"
)

CASES = [
    Case(
        "node-api",
        "AcceptQueueOverflow/cpu-limit",
        node(
            f"require('http').createServer((q, r) => {{ {HASH.format(30000)} r.end() }})"
            ".listen({port: 3000, backlog: 6})"
        ),
        "$ACT get 127.0.0.1 3000 2 0.1",
        says="Port 3000",
        millicores=30,
        ports=(3000,),
    ),
    Case(
        "python-slow-backend",
        "AcceptQueueOverflow/workers-or-backlog",
        python(SLOW_HANDLER) + " 2>/dev/null",
        "$ACT get 127.0.0.1 8000 1 0.2 5",
        says="Port 8000",
        millicores=500,
    ),
    Case(
        "nginx-few-files",
        "AcceptQueueOverflow/descriptor-limit DescriptorsExhausted/at-limit",
        nginx("listen 443 backlog=20; client_header_timeout 600s; return 200;", "worker_rlimit_nofile 48;"),
        f"sleep 1; $ACT dial 127.0.0.1 443 1 0.1 500 & sleep 8; $ACT get {PEER} 443 1 0.2",
        says="Port 443",
        ports=(443,),
    ),
    Case(
        "bursts-on-a-small-backlog",
        "AcceptQueueOverflow/workers-or-backlog",
        perl(
            "$s = IO::Socket::IP->new(LocalHost => '0.0.0.0', LocalPort => 7000, Listen => 4); $SIG{PIPE} = 'IGNORE';"
            "while ($c = $s->accept) { select(undef, undef, undef, 0.005); print $c 'ok'; close $c }"
        ),
        "$ACT get 127.0.0.1 7000 30 4 3",
        says="Port 7000",
    ),
    Case(
        "statsd",
        "DatagramsDropped/cpu-limit",
        node(f"require('dgram').createSocket('udp4').on('message', () => {{ {HASH.format(2000)} }}).bind(8125)"),
        "$ACT query 127.0.0.1 8125 15 0.1",
        says="Port 8125",
        millicores=25,
    ),
    Case(
        "syslog-small-buffer",
        "DatagramsDropped/workers-or-buffer",
        perl(
            "$s = IO::Socket::IP->new(LocalHost => '0.0.0.0', LocalPort => 514, Proto => 'udp');"
            "setsockopt($s, SOL_SOCKET, SO_RCVBUF, 8192); select(undef, undef, undef, 0.002) while $s->recv($m, 999)"
        ),
        "$ACT query 127.0.0.1 514 100 2",
        says="Port 514",
    ),
    Case(
        "java-streams",
        "DescriptorsExhausted/at-limit",
        "ulimit -n 300; "
        + java(
            "var kept = new java.util.ArrayList<Object>(); for (int n = 0; n < 99999; n++) { Thread.sleep(50); "
            'try { kept.add(new java.io.FileInputStream("/dev/null")); } catch (java.io.IOException e) {} }'
        ),
        says="of the 300",
    ),
    Case(
        "leaking-child",
        "DescriptorsExhausted/growing",
        "(ulimit -n 8192; $ACT leak 1500) & ulimit -n 512; "
        + node(
            "const open = () => require('fs').openSync('/dev/null');"
            "for (let n = 0; n < 260; n++) open(); setInterval(open, 1200)"
        ),
        says="of the 512",
    ),
    Case(
        "connection-per-query",
        "PortsExhausted/time-wait",
        perl(f"while (1) {{ IO::Socket::IP->new('[{PEER6}]:11211'); select(undef, undef, undef, 0.03) }}"),
        "$ACT sink 11211",
        says=f"[{PEER6}]:11211",
        port_range="50000 50799",
        setup=f"ip address add {PEER6}/128 dev lo nodad",
    ),
    Case(
        "never-closes",
        "PortsExhausted/not-closed",
        "ulimit -n 4096; "
        + perl(f"while (1) {{ push @kept, IO::Socket::IP->new('{PEER}:3306'); select(undef, undef, undef, 0.05) }}"),
        "$ACT sink 3306 1",
        says=f"{PEER}:3306",
        port_range="50000 50399",
    ),
    Case(
        "curl-behind-a-policy",
        "PeerNotAnswering/no-connection",
        f"while :; do curl -s --noproxy '*' --connect-timeout 10 http://{PEER}:8443/; sleep 2; done",
        says=f"{PEER}:8443",
        setup=BLACK_HOLE,
    ),
    Case(
        "broker-vanishes",
        "PeerNotAnswering/no-acknowledgement",
        "sleep 2; "
        + node(f"const c = require('net').connect(9092, '{PEER}'); setInterval(() => c.write('event'), 200)"),
        f"$ACT sink 9092 & sleep 15; {BLACK_HOLE}; wait",
        says=f"{PEER}:9092",
    ),
    Case(
        "downloads-on-a-bad-link",
        "PacketLoss/pod",
        "head -c 20000 /dev/zero >$DIR/index.html; " + nginx("listen 80;"),
        f"$ACT get {PEER} 80 1 0.2 5",
        setup=losing(0.15, "--sport 80"),
    ),
    Case(
        "stopped-writer",
        "FileLockWait/holder-halted",
        python(POSIX_LOCK.format(3, "time.sleep(9999)")),
        python(POSIX_LOCK.format(0, "os.kill(os.getpid(), 19)")),
        says="shop/stopped-writer/load",
    ),
    Case(
        "java-on-a-dead-mount",
        "ThreadsStuck/remote-mount",
        java(
            "for (int n = 0; n < 20; n++) new Thread(() -> java.util.concurrent.locks.LockSupport.park()).start(); "
            'new Thread(() -> new java.io.File(a[0] + "/bucket/x").exists(), "uploader").start();',
            "unshare --mount $ACT dead_mount $DIR/bucket",
        ),
        says="uploader",
    ),
    Case(
        "throttled-but-queued",
        None,
        node(f"require('http').createServer((q, r) => {{ {HASH.format(10000)} r.end() }}).listen(3000)"),
        "sleep 5; $ACT get 127.0.0.1 3000 20 4 4",
        millicores=100,
        ports=(3000,),
    ),
    Case("prometheus-with-a-target-down", None, PROMETHEUS),
    Case(
        "reverse-proxy",
        None,
        nginx(f"listen 80; location / {{ proxy_pass http://{PEER}:81; }} }} server {{ listen 81; return 200;"),
        "$ACT get 127.0.0.1 80 5 0.1",
    ),
    Case(
        "database-restarts",
        None,
        f"$ACT get {PEER} 5432 1 0.5 3",
        f"$ACT serve 5432 128 & sleep 30; {BLACK_HOLE}; sleep 15; iptables -F; wait",
    ),
    Case("being-scanned", None, nginx("listen 80 backlog=16; listen 443; return 200;"), "$ACT scan 127.0.0.1 100 0.5"),
    Case("a-little-loss", None, f"$ACT stream {PEER} 9000 5", "$ACT sink 9000", setup=losing(0.015, "--dport 9000")),
    Case(
        "pool-warms-up",
        None,
        "ulimit -n 1024; " + node("let n = 0; setInterval(() => n++ < 700 && require('fs').openSync('/dev/null'), 50)"),
    ),
    Case(
        "reuses-ports",
        None,
        f"$ACT dial {PEER} 11211 4 0.1",
        "$ACT sink 11211",
        port_range="50000 50399",
        setup="echo 1 >/proc/sys/net/ipv4/tcp_tw_reuse",
    ),
    Case("shared-queue", None, TURNS, TURNS),
    Case(
        "synced-log",
        None,
        "while :; do dd if=/dev/zero of=$DIR/log bs=4k count=200 oflag=dsync status=none; sleep 0.2; done",
        "$ACT receive 514 & $ACT query 127.0.0.1 514 20 0.1",
    ),
]
