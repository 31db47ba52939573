"""What a program can run out of, how it says so in its log, and the cure."""

import re
from collections.abc import Sequence
from typing import NamedTuple


class Shortage(NamedTuple):
    what: str  # follows "it ran out of"
    cure: str
    sign: str  # a pattern for a line of its log
    near: str = ""  # one that this line or the few before it must match too,
    not_near: str = "(?!)"  # and one that they must not
    cause: str = "exhausted"


_JVM = r'(^|Exception in thread ".*" |Caused by: |Terminating due to |threw exception.*)java\.lang\.OutOfMemoryError: '
SHORTAGES = {
    "heap": Shortage(
        "heap",
        "Give its heap a higher cap, within its memory limit. If it fills that too, look for a leak.",
        rf"{_JVM}(Java heap space|GC overhead limit)|^GC triggered before VM initialization|^Too small maximum heap"
        r"|^FATAL ERROR: .*heap out of memory|^(Unhandled exception\. )?System\.OutOfMemoryException|^Out of memory\.$",
        cause="heap-full",
    ),
    "metaspace": Shortage(
        "Metaspace, which holds a JVM's classes",
        "Raise -XX:MaxMetaspaceSize or -XX:CompressedClassSpaceSize, or find the class loaders that it leaks.",
        rf"{_JVM}(Metaspace|Compressed class space)|^OutOfMemoryError: Metaspace|^MaxMetaspaceSize is too small",
    ),
    "direct-memory": Shortage(
        "direct buffer memory, which lies outside a JVM's heap",
        "Raise -XX:MaxDirectMemorySize within its memory limit, or find the buffers that it does not release.",
        rf"{_JVM}.*(?i:direct buffer memory)|OutOfDirectMemoryError: failed to allocate",
    ),
    "inotify": Shortage(
        "inotify instances or watches",
        "Watch fewer files, or raise the node's fs.inotify.max_user_instances and max_user_watches.",
        r"(?i)(inotify|fsnotify|file watch).*(too many open files|no space left|limit reached)|file watchers reached",
    ),
    "descriptors": Shortage(
        "file descriptors",
        "Find the files or sockets that it does not close. If it needs them all, raise its limit on open files.",
        r"(?i)too many open files|no file descriptors available|insufficient file descriptors"
        r"|'ulimit -n' .* not enough",
    ),
    "tasks": Shortage(
        "threads or processes",
        "Find the threads or children that it leaks, or cap its pools. If it needs them all, raise the limit: "
        "`ulimit -u` (RLIMIT_NPROC), which counts all that its user runs on the node, or the kubelet's podPidsLimit.",
        r"Resource temporarily unavailable|(?i:can(no|')t (fork|start new thread))|failed to create new OS thread"
        r"|unable to create (new )?native thread|fatal error: newosproc|pthread_create failed",
        near=r"(?i)fork|thread|spawn|clone|subprocess|newosproc|background jobs|cannot run program",
        not_near=r"(?i)\b(f?lock|lockf|recv|read)\b",
    ),
    "ports": Shortage(
        "local ports for outgoing connections",
        "Reuse its connections and close those that it is done with, or widen net.ipv4.ip_local_port_range.",
        r"(?i)cannot assign requested address|address not available|EADDRNOTAVAIL",
        not_near=r"(?i)\bbind\b|listen|create_server|::1\b|localhost",
    ),
    "space": Shortage(
        "space or inodes on a volume",
        "Have it write less, or enlarge the volume: an emptyDir by its sizeLimit, and /dev/shm by mounting an emptyDir "
        "with medium Memory there.",
        r"(?i)no space left on device|disk quota exceeded|database or disk is full",
        not_near=r"/dev/full|semget|shmget",
        cause="volume-full",
    ),
    "file-size": Shortage(
        "the file size that `ulimit -f` (RLIMIT_FSIZE) allows",
        "Rotate or split that file, or raise the limit in its start-up.",
        r"(?i)file too large|file size limit exceeded",
    ),
    "cpu-time": Shortage(
        "the CPU time that `ulimit -t` (RLIMIT_CPU) allows",
        "Remove that limit from its start-up: it counts all the CPU time of a process's life.",
        r"(?i)CPU time limit exceeded",
    ),
    "address-space": Shortage(
        "memory that it may map, its address space",
        "Have it ask for less, or raise `ulimit -v` or `-d` (RLIMIT_AS, RLIMIT_DATA) in its start-up. A container's "
        "memory limit kills, and refuses nothing.",
        r"^(\w+\.)*_?\w*MemoryError(: Unable to allocate.*)?$|^Out of memory(!| in perl| during)|std::bad_alloc"
        r"|(?i:cannot allocate memory)|Out Of Memory allocating|^fatal error: (runtime: )?out of memory"
        r"|^fatal error: failed to reserve|Could not reserve enough space|insufficient memory for the Java Runtime"
        r"|^memory allocation of \d+ bytes failed|^\w+: (out of memory|memory exhausted)$",
    ),
}
_FATAL = re.compile(r"\b(FATAL|[Ff]atal|PANIC|panic|emerg)\b|^[\w.]+(Error|Exception)\b|^Exception in thread")
_CONTEXT_LINES = 4
_LINE_CHARACTERS = 500
OTHER_ERROR = "other"
MORE_TO_START = "Raise its memory limit: the container runtime itself needs several Mi. Check the limit's unit too."


def last_complaint(lines: Sequence[str], has_exited: bool) -> str | None:
    """Return the key of the shortage that the last lines of a log complain of, or None.

    If the program `has_exited` by itself, a later fatal error of another kind is the reason: that gives OTHER_ERROR.
    """
    lines = [line[:_LINE_CHARACTERS] for line in lines]
    for index in reversed(range(len(lines))):
        line, context = lines[index], "\n".join(lines[max(0, index - _CONTEXT_LINES) : index + 1])
        for key, each in SHORTAGES.items():
            if re.search(each.sign, line) and re.search(each.near, context) and not re.search(each.not_near, context):
                return key
        if has_exited and _FATAL.search(line):
            return OTHER_ERROR
    return None


def lacks_memory_to_start(message: str) -> bool:
    """Return whether a container runtime's error says that the memory limit is too low for its own first process."""
    return bool(
        re.search(r"OOM-killed|memory limit too low|(?i:minimum memory limit|unable to set memory limit)", message)
    )
