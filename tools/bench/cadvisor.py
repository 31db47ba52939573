"""cAdvisor 0.38.7, unpacked from Debian 11's package, as the peer to measure against."""

import ctypes
import os
import select
import struct
import subprocess
import tempfile
import time
from pathlib import Path

CACHE = Path.home() / ".cache/cgwatch-bench"
PORT = 19790
LOG = "cadvisor.log"
_OFF = (
    "disk,diskIO,network,tcp,udp,advtcp,process,sched,percpu,accelerator,hugetlb,referenced_memory,cpu_topology,resctrl"
)
_IN_OPEN, _IN_ISDIR = 0x20, 0x40000000


def fetch():
    """From the Debian mirror that this machine uses, with apt state of its own."""
    binary = CACHE / "usr/bin/cadvisor"
    if binary.exists():
        return binary
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    mirror = os.environ.get("BENCH_MIRROR") or subprocess.check_output(query, text=True).split()[0]
    with tempfile.TemporaryDirectory() as name:
        state = Path(name)
        (state / "lists/partial").mkdir(parents=True)
        (state / "sources.list").write_text(f"deb [check-valid-until=no] {mirror} bullseye main\n")
        options = {
            "Dir::State::lists": state / "lists",
            "Dir::Cache": state,
            "Dir::Etc::sourcelist": state / "sources.list",
            "Dir::Etc::sourceparts": "-",
            "APT::Sandbox::User": "root",
        }
        apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in options.items())]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "download", "cadvisor"], check=True, cwd=state)
        CACHE.mkdir(parents=True, exist_ok=True)
        subprocess.run(["dpkg-deb", "-x", next(state.glob("cadvisor*.deb")), CACHE], check=True)
    return binary


def start(binary, directory):
    """Only CPU and memory, each second. Its runtime sockets point at nothing."""
    flags = {
        "listen_ip": "127.0.0.1",
        "port": PORT,
        "housekeeping_interval": "1s",
        "allow_dynamic_housekeeping": "false",
        "disable_metrics": _OFF,
        "docker": f"unix://{directory}/docker.sock",
        "containerd": f"{directory}/containerd.sock",
    }
    command = [binary, *(f"--{name}={value}" for name, value in flags.items())]
    with (directory / LOG).open("w") as log:
        return subprocess.Popen(command, stdout=log, stderr=log)


def files_opened_per_s(tops, span_s=5.0):
    """In these trees, by anyone. cAdvisor opens a file for each read."""
    libc = ctypes.CDLL(None)
    descriptor, count = libc.inotify_init(), 0
    for directory in [directory for top in tops for directory, _, _ in os.walk(top.resolve())]:
        libc.inotify_add_watch(descriptor, directory.encode(), _IN_OPEN)
    end_s = time.monotonic() + span_s
    while (left_s := end_s - time.monotonic()) > 0 and select.select([descriptor], [], [], left_s)[0]:
        events, offset = os.read(descriptor, 1 << 20), 0
        while offset < len(events):
            _, mask, _, length = struct.unpack_from("iIII", events, offset)
            count += not mask & _IN_ISDIR
            offset += 16 + length
    os.close(descriptor)
    return count / span_s
