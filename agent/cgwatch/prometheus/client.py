"""Prometheus's query API, which VictoriaMetrics, Thanos and Mimir also serve. An answer is whole, or an error."""

import math
import re
import ssl
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import httpx2
import msgspec

from cgwatch.model.errors import UserError
from cgwatch.model.text import format_bytes, format_duration

_TOO_LARGE = re.compile(
    r"too (many|large|long|big)|exceed|limit|not enough memory|cannot select more than|timed out|timeout", re.IGNORECASE
)
_NO_PARTIAL_ANSWERS = {"partial_response": "false", "deny_partial_response": "1"}  # for Thanos and VictoriaMetrics
_UNKNOWN_PARAMETER = b"Cannot bind query parameter"  # how Google's managed Prometheus refuses those two
_MOST_ANSWER_BYTES = 64 << 20
_BUSY_STATUSES = (429, 502, 503)
_RETRY_PAUSES_S = (0.5, 2.0)
_MOST_QUOTED = 200


class TooLargeError(UserError):
    """The server refused a query for its size, and may answer a smaller one."""


@dataclass(frozen=True)
class Access:
    """Where a server is, and how to be let in."""

    url: str
    name: str  # for messages: it holds no password
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    ca_file: str | None = None
    timeout_s: float = 30.0


class InstantSample(NamedTuple):
    labels: dict[str, str]
    value: float


class RangeSeries(NamedTuple):
    """One series over time."""

    labels: dict[str, str]
    points: list[tuple[float, float]]  # wall time and value


class _Series(msgspec.Struct, gc=False):
    metric: dict[str, str] = {}
    value: tuple[float, str] | None = None
    values: list[tuple[float, str]] = []


class _Data(msgspec.Struct):
    result: list[_Series] | None = None


class _Answer(msgspec.Struct, rename="camel"):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False


class Prometheus:
    """A connection to one server, which threads may share. Every failure is a UserError that names the server."""

    def __init__(self, access: Access) -> None:
        self.name = f"Prometheus at {access.name}"
        self._timeout_s = access.timeout_s
        self._extra_parameters = _NO_PARTIAL_ANSWERS
        try:
            verify = ssl.create_default_context(cafile=access.ca_file) if access.ca_file else True
        except OSError as error:
            raise UserError(f"{access.ca_file} is no file of CA certificates: {error.strerror}") from error
        is_local = httpx2.URL(access.url).host in ("127.0.0.1", "::1", "localhost")  # no proxy could reach it
        self._client = httpx2.Client(
            base_url=access.url,
            headers=dict(access.headers),
            verify=verify,
            timeout=access.timeout_s,
            trust_env=not is_local,
        )

    def close(self) -> None:
        self._client.close()

    def query(self, expression: str, wall_s: float) -> list[InstantSample]:
        """The finite values of an instant query."""
        found = self._ask("query", query=expression, time=f"{wall_s:.3f}")
        values = ((each.metric, _number(each.value[1])) for each in found if each.value)
        return [InstantSample(labels, value) for labels, value in values if math.isfinite(value)]

    def raw_samples(self, range_selector: str, wall_s: float) -> list[RangeSeries]:
        """The stored samples of each series that the selector matches."""
        return _traces(self._ask("query", query=range_selector, time=f"{wall_s:.3f}"))

    def query_range(self, expression: str, start_s: float, end_s: float, step_s: int) -> list[RangeSeries]:
        """The value of the expression at each step."""
        return _traces(self._ask("query_range", query=expression, start=int(start_s), end=int(end_s), step=step_s))

    def _ask(self, route: str, **form: Any) -> list[_Series]:
        for pause_s in (*_RETRY_PAUSES_S, None):
            response, body = self._post(route, form)
            if response.status_code not in _BUSY_STATUSES or pause_s is None:
                break
            time.sleep(pause_s)
        if response.status_code == 400 and _UNKNOWN_PARAMETER in body:
            self._extra_parameters = {}
            response, body = self._post(route, form)
        try:
            answer = msgspec.json.decode(body, type=_Answer)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            answer = None
        if answer is None or answer.status != "success" or not response.is_success:
            raise self._refusal(response, answer.error if answer else body.decode(errors="replace"))
        # The engine's remarks on an expression begin with "PromQL". Any other warning is of a store that failed.
        doubts = [each for each in answer.warnings or () if not each.startswith("PromQL ")]
        if doubts or answer.is_partial:
            raise UserError(
                f"{self.name} answered from part of its data" + (f": {_quoted(doubts[0])}" if doubts else "")
            )
        return (answer.data and answer.data.result) or []

    def _post(self, route: str, form: dict[str, Any]) -> tuple[httpx2.Response, bytearray]:
        deadline_s = time.monotonic() + self._timeout_s
        try:
            with self._client.stream("POST", f"api/v1/{route}", data=form | self._extra_parameters) as response:
                body = bytearray()
                for chunk in response.iter_bytes():
                    if time.monotonic() > deadline_s:
                        raise httpx2.ReadTimeout("too slow")
                    if len(body) + len(chunk) > _MOST_ANSWER_BYTES:
                        most = format_bytes(_MOST_ANSWER_BYTES)
                        raise UserError(f"{self.name} sent an answer of more than {most}; ask for less, as with -n")
                    body += chunk
        except httpx2.ConnectTimeout as error:
            raise UserError(f"cannot reach {self.name}: no connection in {format_duration(self._timeout_s)}") from error
        except httpx2.TimeoutException as error:
            waited = format_duration(self._timeout_s)
            raise UserError(f"{self.name} gave no answer in {waited}; --prometheus-timeout waits longer") from error
        except httpx2.HTTPError as error:
            cause = re.sub(r"^\[[^]]*\] | \(_ssl\.c:\d+\)", "", str(error)) or type(error).__name__
            hint = "; name its CA with --prometheus-ca-file" if "certificate verify" in cause else ""
            raise UserError(f"cannot reach {self.name}: {cause}{hint}") from error
        return response, body

    def _refusal(self, response: httpx2.Response, said: str) -> UserError:
        status = response.status_code
        cause = f"{status} {response.reason_phrase}".strip()
        if said.strip() and "html" not in response.headers.get("content-type", ""):
            cause += f": {_quoted(said)}"
        if status in (401, 403):
            flags = "--prometheus-token-file, --prometheus-basic-auth-file or --prometheus-tenant"
            return UserError(f"{self.name} denied access ({cause}); check {flags}")
        if response.is_redirect:
            return UserError(f"{self.name} redirects to {response.headers.get('location', '').partition('?')[0]}")
        if status in (404, 405) or response.is_success or "unsupported path" in said:
            found = "the answer is not the API's JSON" if response.is_success else f"{status} {response.reason_phrase}"
            return UserError(f"{self.name} has no query API ({found}); does the URL lack a path prefix, or a login?")
        if status in (413, 414) or (status != 429 and _TOO_LARGE.search(said)):
            return TooLargeError(f"{self.name} refuses even the smallest query as too large ({cause})")
        return UserError(f"{self.name} refused a query ({cause})")


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise UserError(f"Prometheus sent {_quoted(text)!r} where a number belongs") from None


def _traces(found: list[_Series]) -> list[RangeSeries]:
    return [
        RangeSeries(
            each.metric, [(wall_s, value) for wall_s, text in each.values if math.isfinite(value := _number(text))]
        )
        for each in found
    ]


def _quoted(said: str) -> str:
    """Shorten a server's message to one line. The end is kept, since servers put the query first and the cause last."""
    line = " ".join(said.split())
    return line if len(line) <= _MOST_QUOTED else f"...{line[-_MOST_QUOTED:]}"
