"""A `kubectl port-forward` to an agent's API."""

import re
import subprocess
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from cgwatch.kube.agents import Agent
from cgwatch.kube.kubectl import Kubectl
from cgwatch.model.errors import AgentError, UserError
from cgwatch.model.text import format_duration

_FORWARDING = re.compile(r"Forwarding from (127\.0\.0\.1:\d+)")
_KLOG_PREFIX = re.compile(r"^(error: |[EWI]\d{4} [^\]]*\] )")
_NO_CAUSE = re.compile(r"^Handling connection|lost connection to pod$")
_LAST_WORDS_S = 1.0


class NoAnswerError(UserError):
    """The agent could not be reached, as opposed to a command that did not like its answer."""


class Tunnels:
    """Opens port-forwards, and on `close` ends them all, even those that other threads still use."""

    def __init__(self, kubectl: Kubectl, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._kubectl = kubectl
        self._lock = threading.Lock()
        self._open: set[_Forward] = set()
        self._closed = False

    @contextmanager
    def to(self, agent: Agent) -> Iterator[str]:
        """Yield the URL at which the agent's API answers, for as long as the context lasts."""
        if agent.trouble:
            raise NoAnswerError(agent.trouble)
        with self.to_port(agent.namespace, f"pod/{agent.pod}", str(agent.port)) as url:
            yield url

    @contextmanager
    def to_port(self, namespace: str, name: str, port: str) -> Iterator[str]:
        """Yield the URL of a port of any pod/NAME or service/NAME, for as long as the context lasts."""
        target = (f"--namespace={namespace}", name, f":{port}")
        with self._lock:
            if self._closed:
                raise NoAnswerError("interrupted")
            forward = _Forward(self._kubectl.command("port-forward", "--address=127.0.0.1", *target))
            self._open.add(forward)
        try:
            url = forward.wait_for_url(self._timeout_s)
            try:
                yield url
            except AgentError as error:
                # A refusal on the node reaches us as a closed connection; only kubectl knows the cause.
                raise NoAnswerError(forward.complaint() or f"the agent {error.problem}") from error
            except UserError as error:
                if url not in str(error):  # as it is in the errors of Prometheus
                    raise
                raise NoAnswerError(forward.complaint() or str(error).replace(f" at {url}", "")) from error
        finally:
            forward.end()
            with self._lock:
                self._open.discard(forward)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            forwards = list(self._open)
        for forward in forwards:
            forward.end()


class _Forward:
    def __init__(self, command: list[str]) -> None:
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        self._address: str | None = None
        self._said: deque[str] = deque(maxlen=1)
        self._decided = threading.Event()
        # kubectl prints a line for each connection, and would block on a pipe that nobody reads.
        self._reader = threading.Thread(target=self._listen, name="port-forward", daemon=True)
        self._reader.start()

    def wait_for_url(self, timeout_s: float) -> str:
        if not self._decided.wait(timeout_s):
            raise NoAnswerError(f"kubectl port-forward did not connect within {format_duration(timeout_s)}")
        if self._address is None:
            raise NoAnswerError(self.complaint() or "kubectl port-forward ended without a word")
        return f"http://{self._address}"

    def complaint(self) -> str | None:
        self._reader.join(_LAST_WORDS_S)
        return f"kubectl port-forward: {self._said[0]}" if self._said else None

    def end(self) -> None:
        self._process.kill()
        self._process.wait()

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                if match := _FORWARDING.match(line):
                    self._address = match[1]
                    self._said.clear()  # warnings on the way were not the trouble
                    self._decided.set()
                elif line.strip() and not _NO_CAUSE.search(line):
                    self._said.append(_KLOG_PREFIX.sub("", line.strip()))
        self._decided.set()
