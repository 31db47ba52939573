"""What a program can run out of, how it says so in its log, and the cure."""

import re
from collections.abc import Sequence
from typing import NamedTuple


class Shortage(NamedTuple):
    what: str  # follows "it ran out of"
    cure: str
    sign: str  # a pattern for a line of its log
    near: str = ""  # one that this line or the few around it must match too,
    not_near: str = "(?!)"  # and one that they must not
    cause: str = "exhausted"


_JVM = r'(^|Exception in thread ".*" |Caused by: |Terminating due to |threw exception.*)java\.lang\.OutOfMemoryError: '
SHORTAGES = {
    "heap": Shortage(
        "heap",
        "Give its heap a higher cap, within its memory limit. If it fills that too, look for a leak.",
        rf"{_JVM}(Java heap space|GC overhead limit)|^GC triggered before VM initialization|^Too small maximum heap"
        r"|^FATAL ERROR: .*heap out of memory|^(Unhandled exception\. )?System\.OutOfMemoryException|^Out of memory\.$"
        r"|Allowed memory size of \d+ bytes exhausted",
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
    "ipc": Shortage(
        "System V or POSIX semaphores, shared segments or message queues",
        "Remove those that it leaks, or raise the pod's sysctl: kernel.sem, kernel.shm*, kernel.msg* or fs.mqueue.*.",
        r"(?i)no space left on device|too many open files",
        near=r"\b(semget|shmget|msgget|mq_open)\b",
    ),
    "locked-memory": Shortage(
        "memory that it may lock",
        "Have it lock less, or give it the capability IPC_LOCK, which lifts `ulimit -l` (RLIMIT_MEMLOCK).",
        r"(?i)(\bmlock(all|2)?\b|unable to lock).*(cannot allocate memory|out of memory|temporarily unavailable)"
        r"|memory locking requested .* but memory is not locked",
    ),
    "mappings": Shortage(
        "memory mappings",
        "Raise the node's vm.max_map_count.",
        r"vm\.max_map_count.* too low",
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
        near=r"(?i)connect|\bdial\b",
        not_near=r"(?i)\bbind\b|listen|create_server|::1\b|localhost",
    ),
    "space": Shortage(
        "space or inodes on a volume",
        "Have it write less, or enlarge the volume: an emptyDir by its sizeLimit, and /dev/shm by mounting an emptyDir "
        "with medium Memory there.",
        r"(?i)no space left on device|disk quota exceeded|database or disk is full",
        not_near=r"/dev/full",
        cause="volume-full",
    ),
    "file-size": Shortage(
        "the file size that `ulimit -f` (RLIMIT_FSIZE) allows",
        "Rotate or split that file, or raise the limit in its start-up.",
        r"File too large|: file too large$|(?i:file size limit exceeded)",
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
        r"|^memory allocation of \d+ bytes failed|^\w+: (out of memory|memory exhausted)$|\(NoMemoryError\)",
    ),
}
_FATAL = re.compile(r"\b(FATAL|[Ff]atal|PANIC|panic|emerg)\b|^[\w.]+(Error|Exception)\b|^Exception in thread")
_MILD = re.compile(r"\b(?i:warn(ing)?|info|debug|notice|retrying|ignor(ed|ing))\b")
_ERROR = re.compile(r"(?i)\b(error|invalid|missing|denied|refused|not found)\b")
_LINES_BEFORE, _LINES_AFTER = 4, 1
_LINE_CHARACTERS = 500
OTHER_ERROR = "other"
MORE_TO_START = "Raise its memory limit: the container runtime itself needs several Mi. Check the limit's unit too."


def last_complaint(lines: Sequence[str], has_exited: bool) -> str | None:
    """Return the key of the shortage that the last lines of a log complain of, or None.

    If the program `has_exited` by itself, a later fatal error of another kind is the reason, and so is any error
    after a mere warning. Those give OTHER_ERROR.
    """
    lines = [line[:_LINE_CHARACTERS] for line in lines]
    for index in reversed(range(len(lines))):
        line, context = lines[index], "\n".join(lines[max(0, index - _LINES_BEFORE) : index + 1 + _LINES_AFTER])
        for key, each in SHORTAGES.items():
            if re.search(each.sign, line) and re.search(each.near, context) and not re.search(each.not_near, context):
                is_passing = has_exited and _MILD.search(line) and any(map(_ERROR.search, lines[index + 1 :]))
                return OTHER_ERROR if is_passing else key
        if has_exited and _FATAL.search(line):
            return OTHER_ERROR
    return None


def lacks_memory_to_start(message: str) -> bool:
    """Return whether a container runtime's error says that the memory limit is too low for its own first process."""
    return bool(
        re.search(r"OOM-killed|memory limit too low|(?i:minimum memory limit|unable to set memory limit)", message)
    )


class Eviction(NamedTuple):
    kind: str | None  # None unless the pod outgrew a limit of its own
    message: str
    summary: str
    cure: str


def eviction_of(said: str) -> Eviction:
    """Return what the kubelet's message on an eviction tells by itself."""
    message = f"The kubelet evicted the pod: {said}"
    if volume := re.search(r'EmptyDir volume "([^"]*)" exceeds', said):
        cure = f"Have it write less to the volume {volume[1]}, or raise that volume's sizeLimit."
        return Eviction("volume-limit", message, f"raise the sizeLimit of {volume[1]}", cure)
    if re.search("ephemeral.* exceeds|exceeded its local ephemeral", said):
        cure = "Have it write less, or raise its ephemeral-storage limit. Its files, logs and emptyDirs all count."
        return Eviction("storage-limit", message, "raise its ephemeral-storage limit", cure)
    cure = "Keep its use of that resource within its request and its limits, or raise those."
    return Eviction(None, message, "fit what it was evicted for", cure)
