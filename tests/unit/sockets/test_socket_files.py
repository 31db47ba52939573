"""The collectors, on the files of kernels and nodes that are not at hand."""

import os
from types import SimpleNamespace

import pytest

from cgwatch.kernel.proc_files import NodeProcFiles, ProcPass
from cgwatch.topics.blocked.collect import BLOCKED
from cgwatch.topics.conntrack import TABLE, Table
from cgwatch.topics.shared.descriptors import DESCRIPTORS
from cgwatch.topics.shared.sockets.tables import POD_TABLES

HEADING = "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode\n"


@pytest.fixture
def proc(tmp_path):
    """Returns the files of a container whose one process is 7."""

    def write(contents, now_s=0.0, remembered=None, kind=NodeProcFiles):
        for path, text in {"pod/cgroup.procs": "7\n", **contents}.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_bytes(os.fsencode(text))
        return kind(ProcPass(SimpleNamespace(proc=tmp_path, main=tmp_path), now_s), ["/pod"], remembered)

    return write


def socket_line(local, remote, state, retries=0):
    return f"   0: {local} {remote} {state} 00000000:00000000 00:00000000 {retries:08X} 0 0 1".ljust(149) + "\n"


def test_a_huge_table_is_sampled_and_its_counts_are_scaled_up(proc):
    lines = (socket_line(f"0500F40A:{32768 + n:04X}", "0700600A:1538", "06") for n in range(28_000))
    files = proc(
        {
            "7/net/tcp": HEADING + "".join(lines),
            "7/net/udp": HEADING,
            "7/net/sockstat": "TCP: inuse 0 orphan 0 tw 28000 ",
        }
    )

    tables = POD_TABLES.read(files)

    assert (tables.is_sample, str(tables.crowd.peer), tables.crowd.time_wait) == (True, "10.96.0.7:5432", 28_000)


@pytest.mark.parametrize(
    ("remote", "peer"),
    [("B80D0120000000000000000007000000", "[2001:db8::7]:443"), ("0000000000000000FFFF00000700600A", "10.96.0.7:443")],
)
def test_a_peer_of_an_ipv6_socket_is_spelled_as_people_know_it(proc, remote, peer):
    line = socket_line(f"{'0' * 32}:9000", f"{remote}:01BB", "02", retries=4)
    empty = {"7/net/tcp": HEADING, "7/net/udp": HEADING, "7/net/sockstat": "TCP: inuse 0 orphan 0 tw 0 "}

    (silence,) = POD_TABLES.read(proc(empty | {"7/net/tcp6": HEADING + line})).silences

    assert (str(silence.peer), silence.retries) == (peer, 4)


def test_conntrack_may_be_off_or_hidden_and_clashes_are_no_drops(proc):
    assert TABLE.read(proc({})) is None
    with pytest.raises(OSError, match="CONFIG_NF_CONNTRACK_PROCFS"):
        TABLE.read(proc({"sys/net/netfilter/nf_conntrack_max": "1000\n"}))
    text = "entries found insert_failed drop early_drop\n" + "00000384 0 00000002 0000000c 00000001\n" * 2

    assert TABLE.read(proc({"1/net/stat/nf_conntrack": text})) == Table(900, 1000, 20, 2)


class BeforeLinux62(NodeProcFiles):
    def size(self, _path):
        return 0

    def names(self, _path):
        raise PermissionError


def test_an_old_kernel_can_rule_out_the_limit_but_not_count(proc):
    limits = {"7/limits": "Max open files            1024                 4096                 files\n"}

    assert DESCRIPTORS.read(proc(limits | {"7/status": "FDSize:\t256\n"}, kind=BeforeLinux62)) is None
    with pytest.raises(OSError, match=r"Linux 6\.2"):
        DESCRIPTORS.read(proc({"7/status": "FDSize:\t1024\n"}, kind=BeforeLinux62))


def test_processes_that_are_hidden_are_not_taken_for_none(proc):
    with pytest.raises(OSError, match="PID namespace"):
        DESCRIPTORS.read(proc({"pod/cgroup.procs": "0\n0\n"}))


@pytest.mark.parametrize(("wakes_per_s", "is_stuck"), [(0, True), (1, True), (50, False)])
def test_the_last_of_many_threads_is_found_and_one_that_keeps_waking_is_not_stuck(proc, wakes_per_s, is_stuck):
    threads = {f"7/task/{n}/stat": f"{n} (a) D (b) S 1" for n in range(100)}
    threads |= {"locks": "", "7/task/99/stat": "99 (x) D 1", "7/task/99/comm": "nfs\x1b[2J\udcff\n"}
    remembered = None
    for now_s in range(0, 40, 5):
        status = {"7/task/99/status": f"voluntary_ctxt_switches:\t{wakes_per_s * now_s}\n"}
        files = proc(status if now_s else threads | status, now_s, remembered)
        stuck, remembered = BLOCKED.read(files).stuck, files.remembered

    assert (stuck and (stuck.count, stuck.name)) == ((1, r"nfs\x1b[2J\xff") if is_stuck else None)
