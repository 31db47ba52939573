import time


def wait_for(probe, what="a condition", timeout_s=60.0, pause_s=0.1, not_yet=()):
    """The first true value of `probe()`. The exceptions in `not_yet` count as a false one."""
    deadline_s = time.monotonic() + timeout_s
    while True:
        try:
            if last := probe():
                return last
        except not_yet as error:
            last = error
        if time.monotonic() > deadline_s:
            raise TimeoutError(f"waited {timeout_s:g} s for {what}; last saw: {last}")
        time.sleep(pause_s)
