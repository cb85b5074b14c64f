"""Send one JSON request to an embedding server, and put each way in which it can fail into words."""

import re
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

import msgspec

from pi_memory._errors import PiMemoryError
from pi_memory._safety.secrets import mask
from pi_memory._safety.terminal import printable
from pi_memory._workspace import http

if TYPE_CHECKING:
    import httpx2

T = TypeVar("T")
_MAX_BYTES = 32 * 2**20
_LONGEST_WAIT = 3600.0
_NO_SUCH_PATH = (404, 405)


class EmbeddingServerError(PiMemoryError):
    """A request failed. The message gives the cure; the fields tell whether to try again."""

    def __init__(self, message: str, status: int, retry_after: float) -> None:
        super().__init__(message)
        self.status = status
        """0 when it is not an HTTP error."""
        self.retry_after = retry_after
        """Seconds; 0 when the server did not say."""


class EmbeddingServer:
    """An embedding endpoint that is at one of `urls`, and the HTTP client that talks to it.

    `check` is what the user should do about a failure, unless `cures` has advice for its HTTP status.
    """

    def __init__(
        self,
        provider: str,
        urls: Sequence[str],
        key: str,
        seconds: float,
        check: str,
        cures: Mapping[int, str],
    ) -> None:
        self._provider, self._urls, self._key, self._seconds, self._check = (
            provider,
            urls,
            key,
            seconds,
            check,
        )
        self._cures = {429: "It will be tried again; if this lasts, check your quota.", **cures}
        self._lock = threading.Lock()
        self._client: httpx2.Client | None = None

    def post(self, body: Mapping[str, object], kind: type[T]) -> T:
        """Send `body`, and decode the answer as `kind`. Raises EmbeddingServerError."""
        if not (self._key.isascii() and self._key.isprintable()):
            raise self.failure("cannot take a key with such characters", self._cures[401])
        response = self._post_where_it_exists(body)
        status, what = response.status, f"answered HTTP {response.status}"
        if 200 <= status < 300:
            with suppress(ValueError, RecursionError):
                return msgspec.json.decode(response.body, type=kind)
        said, code = _error_in(response.body)
        if 200 <= status < 300:
            if not said:
                raise self.failure("sent something other than vectors", self._check)
            status, what = code, "reported an error"  # as gateways do, with the real status in the body
        if said:
            what += f" ({self._quoted(said)})"
        raise self.failure(what, self._cures.get(status, self._check), status, _seconds(response.retry_after))

    def failure(self, what: str, cure: str, status: int = 0, retry_after: float = 0) -> EmbeddingServerError:
        """An error that names the server (without credentials), `what` it did, and the `cure`."""
        place = printable(re.sub(r"[^/]*@|\?.*", "", self._urls[0]))
        return EmbeddingServerError(
            f"The {self._provider} embedder at {place} {what}. {cure}", status, retry_after
        )

    def close(self) -> None:
        """Close the connections."""
        with self._lock:
            if self._client:
                self._client.close()

    def _post_where_it_exists(self, body: Mapping[str, object]) -> http.Response:
        """Try each URL until one exists, and keep to the one that works. If none does, the first's answer."""
        not_found = []
        for url in self._urls:
            response = self._post(url, body)
            if response.status in _NO_SUCH_PATH:
                not_found.append(response)
                continue
            if 200 <= response.status < 300:
                self._urls = [url]
            return response
        return not_found[0]

    def _post(self, url: str, body: Mapping[str, object]) -> http.Response:
        try:
            with self._lock:  # one client for all requests: a TLS handshake would eat a prompt's budget
                self._client = self._client or http.open_client(url)
            return http.post_json(
                url, body, api_key=self._key, seconds=self._seconds, max_bytes=_MAX_BYTES, client=self._client
            )
        except TimeoutError:
            cure = "Raise PI_MEMORY_HTTP_TIMEOUT_MS if it is only slow."
            raise self.failure(f"gave no answer in {self._seconds:g} s", cure) from None
        except http.NoResponse as error:
            raise self.failure(f"failed: {self._quoted(str(error))}", self._check) from None

    def _quoted(self, said: str) -> str:
        """A server's words, fit to show. Some repeat the key that they refuse."""
        said = said.replace(self._key, "[REDACTED]") if len(self._key) >= 8 else said
        return printable(" ".join(mask(said[:4000]).split()))[:200].rstrip(".")


def _error_in(body: bytes) -> tuple[str, int]:
    """The message and the numeric code of an error reply, in the forms that servers use; else "" and 0."""
    try:
        reply = msgspec.json.decode(body, type=dict[str, object])
    except (ValueError, RecursionError):
        return "", 0
    error = reply.get("error") or reply
    if not isinstance(error, dict):
        return str(error), 0
    message = error.get("message") or error.get("msg") or error.get("detail") or reply.get("error") or ""
    code = str(error.get("code"))
    return str(message), int(code) if re.fullmatch("[45][0-9][0-9]", code) else 0


def _seconds(retry_after: str) -> float:
    """The wait that a Retry-After header asks for, which it gives in seconds or as a date."""
    from email.utils import parsedate_to_datetime

    with suppress(ValueError, OverflowError):
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after):
            return min(float(retry_after), _LONGEST_WAIT)
        return min(max(parsedate_to_datetime(retry_after).timestamp() - time.time(), 0), _LONGEST_WAIT)
    return 0
