"""The scenes that the rules were developed on. tests/unit/causes replays their recordings."""

import shlex

from .bare import KUBEPODS
from .stage import ADVISED, FAST_DISK, HOME, Case, Scene, python


def file_of(size_mib):
    return f"dd if=/dev/zero of=file bs=1M count={size_mib} status=none"


def memory(size_mib):
    return {"memory": f"{size_mib}Mi"}


MAPPED_READS = python("""
data = mmap.mmap(os.open('/data/file', os.O_RDONLY), 0, prot=mmap.PROT_READ)
data.madvise(mmap.MADV_RANDOM)
os.system('cat /data/file >/dev/null')
while True:
    for _ in range(10):
        data[random.randrange(len(data))]
    time.sleep(0.02)
""")
READ_IN_A_LOOP = python("""
while True:
    with open('/data/file', 'rb', 0) as file:
        while file.read(1 << 20):
            pass
    time.sleep(2)
""")
HOT_PART_OF_A_FULL_CACHE = python("""
file = os.open('/data/file', os.O_RDONLY)
while os.read(file, 1 << 20):
    pass
while True:
    os.pread(file, 4096, random.randrange(4 << 20))
    time.sleep(0.01)
""")
HEAP = python("""
heap = [bytearray(b'x') * (1 << 20) for _ in range(44)]
while True:
    for _ in range(10):
        random.choice(heap)[random.randrange(1 << 20)] = 1
    bytearray(b'x') * 300000
    time.sleep(0.02)
""")
IDLE_IO_URING = python("""
import ctypes, struct
call, parameters = ctypes.CDLL(None).syscall, ctypes.create_string_buffer(120)
ring = call(425, 4, parameters)
_, tail, _, _, _, _, array = struct.unpack_from('7I', parameters, 40)
queue, entries = mmap.mmap(ring, array + 16), mmap.mmap(ring, 256, offset=0x10000000)
struct.pack_into('BBHiQQII', entries, 0, 6, 0, 0, os.pipe()[0], 0, 0, 0, 1)  # poll a pipe
struct.pack_into('I', queue, tail, 1)
if not os.fork():
    with open('/data/log', 'w', 1) as log:
        while True:
            print('alive', file=log)
            os.fsync(log)
            time.sleep(2)
call(426, ring, 1, 1, 1, 0, 0)
""")
DIRECT_READS = """
file, page = os.open('/data/file', os.O_RDONLY | os.O_DIRECT), mmap.mmap(-1, 4096)
while True:
    os.preadv(file, [page], random.randrange(2000) * 4096)
    time.sleep({rest_s})
"""
COMMITS = python("""
file = os.open('/data/journal', os.O_WRONLY | os.O_CREAT)
while True:
    os.pwrite(file, b'x' * 500, random.randrange(1 << 20))
    os.fdatasync(file)
    time.sleep(0.005)
""")
WRITE_IN_BURSTS = python("""
while True:
    with open('/data/export', 'wb', 0) as file:
        for _ in range(240):
            file.write(bytes(1 << 17))
    time.sleep(3)
    os.remove('/data/export')
""")
THREADS = """
import threading
threading.stack_size(1 << 16)
while True:
    try:
        if threading.active_count() < {most}:
            threading.Thread(target=time.sleep, args=[9999]).start()
    except RuntimeError:
        time.sleep(0.2)
    time.sleep({rest_s})
"""
GROW = """
heap = []
time.sleep({after_s})
while True:
    heap.append(bytearray(b'x') * ({step_kib} << 10))
    time.sleep({rest_s})
"""
SPIKES = """
heap = bytearray(b'x') * ({base_mib} << 20)
while True:
    time.sleep(40)
    bytearray(b'x') * ({spike_mib} << 20)
"""
SHARED_BUFFERS = python("""
buffers = mmap.mmap(-1, 60 << 20)
for _ in range(60):
    buffers.write(bytes(1 << 20))
    time.sleep(0.5)
time.sleep(9999)
""")
FILL_SOCKETS = python("""
import resource, socket
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
pairs = []
while True:
    pairs.append(socket.socketpair())
    pairs[-1][0].send(bytes(120000))
    time.sleep(0.06)
""")
SWAP_FILE = "dd if=/dev/zero of=swap bs=1M count=96 status=none; chmod 600 swap; mkswap -q swap"
THRASH = "MemoryStalled/cache-thrash"
LEAK = python(GROW.format(after_s=0, step_kib=512, rest_s=0.5))
FILL_CACHE = "for n in $(seq 99); do dd if=/dev/zero of=/cache/$$-$n bs=1M count=2; sleep 1; done; sleep 999"
FULL = python(THREADS.format(most=90, rest_s=0.01))


def volume(name, **empty_dir):
    return {
        "container": {"volumeMounts": [{"name": name, "mountPath": f"/{name}"}]},
        "spec": {"volumes": [{"name": name, "emptyDir": empty_dir}]},
    }


MEMORY = [
    Case("mapped", MAPPED_READS, THRASH, memory(32), "da", file_of(64), cure=ADVISED),
    Case("loop", READ_IN_A_LOOP, THRASH, memory(32), "db", file_of(56), cure=ADVISED),
    Case("pod-capped", MAPPED_READS, THRASH, {}, "dc", file_of(64), pod_limits=memory(32), cure=ADVISED),
    Case(
        "high",
        HEAP,
        "MemoryStalled/memory-high",
        memory(100),
        setup="echo 44M >$CONTAINER/memory.high",
        cure="echo max >$CONTAINER/memory.high",
    ),
    Case("full-of-cache", HOT_PART_OF_A_FULL_CACHE, None, memory(32), "dd", file_of(56)),
    Case("backup", "exec cat /dev/de >/dev/null", None, memory(32), "de"),
    Case("io-uring", IDLE_IO_URING, None, memory(64), "df"),
]
DISK = [
    Case(
        "capped-reads",
        python(DIRECT_READS.format(rest_s=0.05)),
        "IOStalled/io-limit",
        disk=FAST_DISK,
        prepare=file_of(8),
        setup='echo "$DEVICE riops=5" >$CONTAINER/io.max',
        cure='echo "$DEVICE {limit_key}={advised_per_s}" >$CONTAINER/io.max',
    ),
    Case(
        "capped-pod",
        "while :; do dd if=/dev/zero of=/data/out bs=64k count=32 oflag=direct conv=notrunc; sleep 1; done 2>&-",
        "IOStalled/io-limit",
        disk=FAST_DISK,
        setup='echo "$DEVICE wbps=500000" >$POD/io.max',
        cure='echo "$DEVICE {limit_key}={advised_per_s}" >$POD/io.max',
    ),
    Case("exporter", WRITE_IN_BURSTS, "IOStalled/dirty-pages", memory(40), "dc", cure=ADVISED),
    Case(
        "victim",
        python(DIRECT_READS.format(rest_s=0.1)),
        "IOStalled/busy-disk",
        disk="dd",
        prepare=file_of(8),
        cure='echo "$DEVICE rbps=500000" >$(cat /tmp/neighbour)/io.max',
    ),
    Case(
        "neighbour",
        "for n in 1 2 3 4 5 6 7 8; do dd if=/dev/dd of=/dev/null bs=1M iflag=direct & done; wait",
        disk="dd",
        setup="echo $POD >/tmp/neighbour",
    ),
    Case("database", COMMITS, "IOStalled/busy-disk", memory(64), "de", cure={"disk": FAST_DISK}),
    Case("batch", python(DIRECT_READS.format(rest_s=0)), None, memory(64), "df", file_of(8), is_job=True),
    Case("archiver", "while :; do dd if=/dev/zero of=/data/out bs=1M count=200; done", None, memory(48), "dg"),
]
FULL = python(THREADS.format(most=90, rest_s=0.01))
TASKS = [
    Case(
        "own-cap",
        FULL,
        "PidsExhausted/container-limit",
        setup="echo 30 >$CONTAINER/pids.max",
        cure="echo 999 >$CONTAINER/pids.max",
    ),
    Case("pod-cap", FULL, "PidsExhausted/pod-limit", setup="echo 30 >$POD/pids.max", cure="echo 999 >$POD/pids.max"),
    Case(
        "leaking",
        python(THREADS.format(most=999, rest_s=0.4)),
        "PidsExhausted/pod-limit",
        setup="echo 140 >$POD/pids.max",
    ),
    Case("fixed-pool", python(THREADS.format(most=45, rest_s=0.05)), setup="echo 50 >$POD/pids.max"),
]
SWAP = [
    Case(
        "swapper",
        HEAP,
        "MemoryStalled/swapping",
        memory(28),
        "dg",
        SWAP_FILE,
        f"swapon {HOME}/dg/swap",
        may_swap=True,
        cure=ADVISED,
    ),
]
DEATHS = [
    Case("leak", LEAK, "OOMKilled/growth", memory(64)),
    Case("spike", python(GROW.format(after_s=50, step_kib=8192, rest_s=0)), "OOMKilled/spike", memory(64)),
    Case("too-small", HEAP, "OOMKilled/start-up", memory(32)),
    Case("thumbs", FILL_CACHE, "OOMKilled/memory-volume", memory(48), **volume("cache", medium="Memory")),
    Case(
        "worker",
        f"(\n{LEAK}\n); exec sleep 9999",
        "OOMKilled/growth",
        memory(64),
        setup="echo 0 >$CONTAINER/memory.oom.group",
    ),
]
KILLS = [
    Case("spike", python(SPIKES.format(base_mib=1, spike_mib=80)), "OOMKilled/spike", memory(64), cure=ADVISED),
    Case("tight", python(SPIKES.format(base_mib=52, spike_mib=16)), "OOMKilled/no-headroom", memory(64), cure=ADVISED),
    Case("too-small", HEAP, "OOMKilled/start-up", memory(32), cure=ADVISED),
    Case("shared", SHARED_BUFFERS, "OOMKilled/shared-memory", memory(48), cure=ADVISED),
    Case(
        "thumbs", FILL_CACHE, "OOMKilled/memory-volume", memory(48), cache_volume="1Gi", cure={"cache_volume": "24Mi"}
    ),
    Case("sockets", FILL_SOCKETS, "OOMKilled/kernel-memory", memory(64)),
]
ENDS = [
    Case("crashing", "sleep 1; exit 1"),
    Case("failed-job", "sleep 5; exit 3", is_job=True),
    Case(
        "evicted",
        "dd if=/dev/zero of=/scratch/x bs=1M count=9; exec sleep 9999",
        "ContainerDown/volume-limit",
        **volume("scratch", sizeLimit="1Mi"),
    ),
    Case("killed", "sleep 45; sh -c 'kill -9 $$$$'; exit $?"),  # Kubernetes makes $ of $$
    Case(
        "probed",
        "touch /tmp/busy; while :; do :; done",
        "CPUThrottled/limit-too-low",
        {"cpu": "50m"},
        container={
            "livenessProbe": {
                "exec": {"command": ["sh", "-c", "[ ! -e /tmp/busy ] || for n in $(seq 9999); do :; done"]},
                "periodSeconds": 10,
            }
        },
    ),
]
# A helper of the runtime is killed at system.slice's memory limit; then the slice is throttled. It undoes both.
_STARVE_THE_DAEMONS = f"""
until [ -e {HOME}/gate/open ]; do sleep 1; done; sleep 5; cd /sys/fs/cgroup/system.slice
awk '/^anon / {{print $$2 + 200000000}}' memory.stat >memory.max
choom -n 1000 -- sh -c 'echo 0 >containerd.service/cgroup.procs; exec dd if=/dev/zero of=/dev/null bs=900M count=1'
echo max >memory.max; echo '2000 100000' >cpu.max; sleep 30; echo max >cpu.max
"""
NODE = [
    Case(
        "reader",
        READ_IN_A_LOOP,
        "MemoryStalled/node-short",
        {},
        "da",
        file_of(100),
        cure=f"echo max >{KUBEPODS}/memory.max",
    ),
    Case("grower", python(GROW.format(after_s=35, step_kib=16384, rest_s=0.1)), "OOMKilled/node"),
    Case("forker", f"sleep 5; {FULL}"),
]
_ONE_OF_EACH = (
    "mapped",
    "high",
    "swapper",
    "capped-reads",
    "exporter",
    "victim",
    "neighbour",
    "database",
    "own-cap",
    "pod-cap",
)
CURES = KILLS + [case for case in MEMORY + SWAP + DISK + TASKS if case.name in _ONE_OF_EACH]
SCENES = [
    Scene("memory", MEMORY),
    Scene("disk", DISK, latency_ms=8),
    Scene("tasks", TASKS + SWAP, duration_s=60),
    Scene("paging", [MEMORY[0], *SWAP], duration_s=35, warm_up_s=20, latency_ms=8, cured_s=30),
    Scene("cures", CURES, duration_s=80, warm_up_s=None, latency_ms=8, cured_s=42),
    Scene(
        "node",
        NODE,
        duration_s=50,
        warm_up_s=None,
        setup=f"echo 80M >{KUBEPODS}/memory.max; echo 60 >{KUBEPODS}/pids.max",
        expected=("PidsExhausted/node-limit",),
    ),
    Scene("deaths", DEATHS, duration_s=100, warm_up_s=None, with_kubelet=True),
    Scene("ends", ENDS, duration_s=190, warm_up_s=None, with_kubelet=True),
    Scene(
        "daemons",
        [],
        warm_up_s=None,
        setup=f"systemd-run -q --slice=recorder.slice sh -c {shlex.quote(_STARVE_THE_DAEMONS)}",
        with_kubelet=True,
        expected=("NodeDaemonStarved/throttled", "NodeDaemonStarved/oom-killed"),
    ),
]
