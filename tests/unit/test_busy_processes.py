"""Which processes count as the program's workers."""

import pytest

from cgwatch.model.process import Inspection, Process


def process(pid, parent_pid, started_s, cores, name="app"):
    return Process(pid, started_s, name, 1, cpu_cores=cores, parent_pid=parent_pid)


MAIN, IDLE_MAIN = process(10, 1, 0, 0.2), process(10, 1, 0, 0.0)


@pytest.mark.parametrize(
    ("processes", "left_out", "busy"),
    [
        pytest.param([MAIN, process(20, 1, 60, 5.0, "runc:[2:INIT]")], 0, [10], id="an exec that is starting"),
        pytest.param([MAIN, process(20, 1, 60, 0.2)], 0, [10], id="an exec probe"),
        pytest.param([MAIN, process(20, 1, 60, 0.0), process(21, 20, 60, 0.2)], 0, [10], id="a probe's child"),
        pytest.param([IDLE_MAIN, process(20, 1, 60, 0.2)], 0, [20], id="an exec that does all the work"),
        pytest.param([IDLE_MAIN, process(11, 10, 1, 0.2), process(12, 10, 60, 0.2)], 0, [11, 12], id="a new worker"),
        pytest.param([process(11, 10, 1, 0.2), process(12, 10, 60, 0.2)], 1, [11, 12], id="an unseen master"),
    ],
)
def test_an_exec_is_no_worker(processes, left_out, busy):
    inspection = Inspection(1, 1.0, tuple(processes), process_count=len(processes) + left_out)
    assert [each.pid for each in inspection.busy_processes] == busy
