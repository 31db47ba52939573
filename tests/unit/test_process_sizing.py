"""The allow-list between a process's environment or command line and everything else."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cgwatch.kernel.processes.sizing import SERVERS, read_sizing

RUNTIMES = [None, "python", "jvm", "go", "node", "dotnet", "nginx"]
SECRET = "hunter2"


@pytest.mark.parametrize(
    ("runtime", "server", "command", "environment", "expected"),
    [
        ("jvm", None, "java -Xmx1g -jar app.jar -Xmx9g", {}, {"-Xmx": "1g"}),
        ("jvm", None, "java -cp lib -XX:MaxHeapSize=2g Main -Xmx9g", {}, {"-Xmx": "2g"}),
        ("jvm", None, "java --add-opens a/b=c -Xmx1g -m app/Main -Xmx9g", {}, {"-Xmx": "1g"}),
        ("jvm", None, "java -Xmx1g Main", {"JAVA_TOOL_OPTIONS": "-Xmx2g -Xms1m"}, {"-Xmx": "1g", "-Xms": "1m"}),
        ("jvm", None, "java -Xmx1g Main", {"_JAVA_OPTIONS": "-Xmx2g"}, {"-Xmx": "2g"}),
        ("jvm", None, "java -XX:-UseContainerSupport Main", {}, {"-XX:UseContainerSupport": "0"}),
        ("jvm", None, "java Main", {"JAVA_OPTS": "-Xmx2g"}, {}),  # only a start script reads that one
        ("node", None, "node -r x --max_old_space_size=99 app.js", {}, {"--max-old-space-size": "99"}),
        ("node", None, "node app.js --max-old-space-size=99", {}, {}),
        ("node", None, "node app.js", {"NODE_OPTIONS": "--max-old-space-size=9"}, {"--max-old-space-size": "9"}),
        ("go", None, "app", {"GOMAXPROCS": "4", "GOMEMLIMIT": "1GiB"}, {"GOMAXPROCS": "4", "GOMEMLIMIT": "1GiB"}),
        ("go", None, "app", {"GODEBUG": "http2debug=1,containermaxprocs=0"}, {"containermaxprocs": "0"}),
        ("python", None, "app", {"GOMAXPROCS": "4", "OMP_NUM_THREADS": "2"}, {"OMP_NUM_THREADS": "2"}),
        ("python", "gunicorn", "python gunicorn -w4 --threads=8 app", {}, {"--workers": "4", "--threads": "8"}),
        ("python", "gunicorn", "python gunicorn -w 2 app", {"GUNICORN_CMD_ARGS": "-w 9"}, {"--workers": "2"}),
        ("python", "celery", "python -m celery worker -c 3", {}, {"--concurrency": "3"}),
        ("python", None, "python login.py -w 1234 -p 1234", {}, {}),  # those could be anything
        ("python", None, "python -X gil=1 -Xcpu_count=2 app.py", {}, {"-X gil": "1", "-X cpu_count": "2"}),
    ],
)
def test_the_setting_that_the_program_obeys_is_kept(runtime, server, command, environment, expected):
    assert read_sizing(runtime, server, command.split(), environment) == expected


NAMES = "OMP_NUM_THREADS GOMAXPROCS GOMEMLIMIT GODEBUG WEB_CONCURRENCY JAVA_TOOL_OPTIONS NODE_OPTIONS GUNICORN_CMD_ARGS"
PIECES = (
    f"-Xmx -XX:MaxRAMPercentage= -XX:+ -X gil= -w --workers --max-old-space-size= containermaxprocs= 1 m = {SECRET}"
)
words = st.lists(st.sampled_from([*PIECES.split(), " ", ",", "\n"]), max_size=5).map("".join)


@given(
    st.sampled_from(RUNTIMES),
    st.sampled_from([None, *SERVERS]),
    st.lists(words, max_size=6),
    st.dictionaries(st.sampled_from([*NAMES.split(), SECRET]), words),
)
def test_a_secret_gets_through_in_no_position(runtime, server, arguments, environment):
    sizing = read_sizing(runtime, server, arguments, environment)

    assert SECRET not in repr(sizing)
    assert all(value.isprintable() and len(value) <= 16 for value in sizing.values())


def test_nodes_newer_heap_flags():
    arguments = ["node", "--max-old-space-size-percentage", "80", "--max_heap_size=512", "app.js"]
    assert read_sizing("node", None, arguments, {}) == {
        "--max-old-space-size-percentage": "80",
        "--max-heap-size": "512",
    }
