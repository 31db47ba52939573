import time


def wait_for(what, probe, timeout_s=60.0, pause_s=0.1):
    """The first true value of `probe()`."""
    deadline_s = time.monotonic() + timeout_s
    while not (value := probe()):
        assert time.monotonic() < deadline_s, f"no {what} within {timeout_s:g} s"
        time.sleep(pause_s)
    return value
