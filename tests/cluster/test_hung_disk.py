"""A hung disk and an idle io_uring server show the same I/O pressure. Only the first is a doubt."""

import json
import shlex

import pytest

from tools.bench.causes.development import IDLE_IO_URING
from tools.lab.host import wait_for

pytestmark = pytest.mark.slow

# The guest has no dmsetup. See include/uapi/linux/dm-ioctl.h.
_DEVICE_MAPPER = """
import fcntl, os, struct, sys
def call(number, flags=0, target=b""):
    head = struct.pack("10I8x", 4, 0, 0, 4096, 312, bool(target), 0, flags, 0, 0)
    request = bytearray((head + b"hung".ljust(264, bytes(1)) + target).ljust(4096, bytes(1)))
    fcntl.ioctl(os.open("/dev/mapper/control", os.O_RDWR), 0xC138FD00 | number, request)
    return os.minor(struct.unpack_from("Q", request, 40)[0])
if sys.argv[1] == "create":
    print(f"/dev/dm-{call(3)}")
    call(9, target=struct.pack("QQiI16s", 0, 2048, 0, 0, b"error"))
call(4 if sys.argv[1] == "remove" else 6, flags=2 * (sys.argv[1] == "suspend"))
"""
_DM = f"python3 -c {shlex.quote(_DEVICE_MAPPER)}"
_UNIT = "systemd-run --quiet --collect -p MemoryMax=64M -p TemporaryFileSystem=/data --unit"


def test_only_the_hung_disk_is_a_doubt(cluster):
    node = cluster.node
    device = node.sh(f"modprobe dm-mod && {_DM} create && udevadm settle").strip()
    try:
        node.sh(f"{_DM} suspend && {_UNIT} hung-reader dd if={device} of=/dev/null count=1 iflag=direct")
        node.sh(f"{_UNIT} idle-ring sh -c {shlex.quote(IDLE_IO_URING)}")
        for unit in ("hung-reader", "idle-ring"):
            path = f"/sys/fs/cgroup/system.slice/{unit}.service/io.pressure"
            wait_for(lambda path=path: float(node.read(path).split("avg10=")[2].split()[0]) > 50, "I/O pressure", 60)

        result = node.cgwatch("check", "-o", "json", user="nobody")
    finally:
        node.sh(
            f"{_DM} resume; systemctl stop hung-reader idle-ring; udevadm settle; {_DM} remove; rmdir /data || true"
        )

    waiting = [each["why"].split()[0] for each in json.loads(result.stdout)["doubts"] if each["kind"] == "unexplained"]
    assert waiting == ["/system.slice/hung-reader.service"]
