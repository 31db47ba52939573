"""A defect in a route or a worker is logged, with its traceback once, and stops nothing else."""

import http.client
import json
from contextlib import closing

import pytest

from cgwatch.kube.backoff import Backoff
from cgwatch.kube.client import ApiError
from cgwatch.model.errors import UserError
from cgwatch.output.log import ErrorLog, open_log
from cgwatch.server.http import Response, serve
from cgwatch.sources.worker import Worker
from tools.support.agent import get
from tools.support.waiting import wait_for


@pytest.fixture
def logged(capsys):
    return lambda: [json.loads(line) for line in capsys.readouterr().err.splitlines()]


def broken(key):
    raise KeyError(key)


def test_a_failed_route(logged):
    routes = {"/": lambda request: broken(request.query["key"])}
    with closing(serve("127.0.0.1:0", routes, on_error=ErrorLog(open_log()))) as server:
        assert [get(f"http://127.0.0.1:{server.port}/?key={key}")[0] for key in "aab"] == [500] * 3
    first, second = logged()
    assert (first["event"], first["error"]) == ("route failed", "KeyError: 'a'")
    assert "in broken\n" in first["exception"]
    assert second["error"] == "KeyError: 'b'"
    assert "exception" not in second


def test_a_route_that_fails_in_the_middle_of_its_stream(logged):
    async def body():
        yield b"so far"
        broken("a")

    with closing(serve("127.0.0.1:0", {"/": lambda _: Response(body())}, on_error=ErrorLog(open_log()))) as server:
        with pytest.raises((OSError, http.client.HTTPException)):
            get(f"http://127.0.0.1:{server.port}/")
        assert "in broken\n" in logged()[0]["exception"]


def test_a_failed_worker_goes_on(logged):
    with closing(Worker("survey", broken, ErrorLog(open_log()))) as worker:
        for _ in range(3):
            worker.submit("job")
            wait_for(lambda: worker.job_count == 0, "the job's end", pause_s=0.01)
    (entry,) = logged()
    assert entry["event"] == "survey failed"
    assert "in broken\n" in entry["exception"]


def test_bad_surroundings_get_no_traceback(logged):
    ErrorLog(open_log())("cannot write Events", UserError("forbidden"))
    assert "exception" not in logged()[0]


def test_backoff_doubles_to_its_limit_and_honours_retry_after():
    backoff = Backoff(1, 8)
    for most_s in (1, 2, 4, 8, 8):
        assert most_s / 2 <= backoff.failed(ApiError("down")) <= most_s
    backoff.reset()
    assert 5.5 <= backoff.failed(ApiError("busy", 429, retry_after_s=5)) <= 6
