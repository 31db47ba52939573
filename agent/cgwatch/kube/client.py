"""Requests to the API server. Callers say which type to decode each answer into."""

import socket
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Literal, TypeVar

import httpx2 as httpx
import msgspec

from cgwatch.kube.access import http_client, service_account_access
from cgwatch.kube.service_account import in_cluster
from cgwatch.model.errors import UserError
from cgwatch.model.text import printable

T = TypeVar("T")
Params = Mapping[str, str | int] | None
_PATCH_TYPES = {"merge": "merge-patch", "strategic": "strategic-merge-patch", "json": "json-patch"}
_TIMEOUT_S = 10.0


class ApiError(UserError):
    """The server refused (`status` is the HTTP status) or did not answer (`status` is None)."""

    def __init__(
        self, message: str, status: int | None = None, retry_after_s: float = 0.0, causes: tuple[str, ...] = ()
    ) -> None:
        super().__init__(printable(message))
        self.status = status
        self.retry_after_s = retry_after_s
        self.causes = causes  # the server's reasons for programs, such as NamespaceTerminating


class _Cause(msgspec.Struct):
    reason: str = ""


class _Details(msgspec.Struct):
    causes: list[_Cause] = []


class ApiStatus(msgspec.Struct):
    """The body of a refusal."""

    code: int | None = None
    message: str = ""
    details: _Details = msgspec.field(default_factory=_Details)


class Stream:
    """A long answer, line by line."""

    def __init__(self, response: httpx.Response) -> None:
        self._response = response
        self._has_hung_up = False
        self.lines = self._read()

    def hang_up(self) -> None:
        """End `lines` from any thread, even while it waits for the server."""
        self._has_hung_up = True
        with suppress(OSError):  # it is closed already
            # The plain socket's method: that of TLS would also drop state that the reading thread is using.
            connection = self._response.extensions["network_stream"].get_extra_info("socket")
            socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def _read(self) -> Iterator[bytes]:
        """Yield the answer's lines. httpx would also split at separators that may stand inside a JSON string."""
        rest = b""
        try:
            for chunk in self._response.iter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                yield from filter(None, lines)
        except httpx.TransportError:
            if not self._has_hung_up:
                raise


class Api:
    """A client of the API server that threads may share. Every failure is an ApiError."""

    def __init__(self, kubeconfig: str | None = None) -> None:
        """Use this kubeconfig. Without one, use the pod's service account, else $KUBECONFIG, else ~/.kube/config."""
        try:
            if kubeconfig or not in_cluster():
                from cgwatch.kube.kubeconfig import kubeconfig_access  # lightkube takes 2 MiB, which a pod is spared

                access = kubeconfig_access(kubeconfig)
            else:
                access = service_account_access()
            self._http = http_client(access)
        except (UserError, OSError, ValueError, httpx.InvalidURL) as error:
            raise UserError(f"cannot use the kubeconfig {kubeconfig or 'of this environment'}: {error}") from error
        self.server = access.server
        self.namespace = access.namespace

    def get(self, path: str, shape: type[T], params: Params = None) -> T:
        return self.request("GET", path, shape, params=params)

    def patch(self, path: str, body: object, shape: type[T], kind: Literal["merge", "strategic", "json"]) -> T:
        return self.request("PATCH", path, shape, body, content_type=f"application/{_PATCH_TYPES[kind]}+json")

    def request(
        self,
        method: str,
        path: str,
        shape: type[T],
        body: object = None,
        params: Params = None,
        content_type: str = "application/json",
        timeout_s: float = _TIMEOUT_S,
    ) -> T:
        """Send `body` as JSON and decode the answer as `shape`. Pass `msgspec.Raw` to leave it undecoded."""
        content = None if body is None else msgspec.json.encode(body)
        with self._translated(method, path):
            headers = {"Content-Type": content_type}
            timeout = httpx.Timeout(min(timeout_s, _TIMEOUT_S), read=timeout_s)
            response = self._http.request(
                method, path, content=content, params=params, headers=headers, timeout=timeout
            )
            _raise_if_refused(response, method, path)
            return msgspec.json.decode(response.content, type=shape)

    @contextmanager
    def stream(self, path: str, params: Params, silence_s: float) -> Iterator[Stream]:
        """Open a long answer, such as a watch. It fails when the server says nothing for `silence_s`."""
        timeout = httpx.Timeout(_TIMEOUT_S, read=silence_s)
        with self._translated("GET", path), self._http.stream("GET", path, params=params, timeout=timeout) as response:
            _raise_if_refused(response, "GET", path)
            yield Stream(response)

    def connect(self, count: int, timeout_s: float) -> None:
        """Have this many connections ready for the next five seconds, so that urgent requests need no handshake."""
        with self._translated("GET", "/version"), ExitStack() as stack:
            # An unread answer keeps its connection busy, so each request takes another. A refusal serves as well.
            ask = partial(self._http.stream, "GET", "/version", timeout=timeout_s)
            for response in [stack.enter_context(ask()) for _ in range(count)]:
                response.read()

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def _translated(self, method: str, path: str) -> Iterator[None]:
        try:
            yield
        except ApiError:
            raise
        except UserError as error:
            raise ApiError(f"cannot log in to the API server at {self.server}: {error}") from error
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            cause = str(error) or type(error).__name__
            raise ApiError(f"no answer from the API server at {self.server}: {cause}") from error
        except msgspec.DecodeError as error:
            raise ApiError(f"the API server's answer to {method} {path} is unreadable: {error}") from error


def find(api: Api, path: str, shape: type[T]) -> T | None:
    """Get one object, or None if there is no such object."""
    try:
        return api.get(path, shape)
    except ApiError as error:
        if error.status == 404:
            return None
        raise


def _raise_if_refused(response: httpx.Response, method: str, path: str) -> None:
    if response.is_success:
        return
    try:
        status = msgspec.json.decode(response.read(), type=ApiStatus)
    except msgspec.DecodeError:
        status = ApiStatus()
    retry_after = response.headers.get("Retry-After", "")
    raise ApiError(
        f"the API server refused {method} {path} ({response.status_code}): {status.message or response.reason_phrase}",
        response.status_code,
        float(retry_after) if retry_after.isdecimal() else 0.0,
        tuple(cause.reason for cause in status.details.causes),
    )
