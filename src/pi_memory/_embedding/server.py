"""Send one JSON request to an embedding server, and put each way in which it can fail into words."""

import re
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

import msgspec

from pi_memory._errors import PiMemoryError
from pi_memory._safety.secrets import mask
from pi_memory._safety.terminal import printable

if TYPE_CHECKING:
    import httpx2

T = TypeVar("T")
_MAX_BYTES = 32 * 2**20
_LONGEST_WAIT = 3600.0
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class EmbeddingServerError(PiMemoryError):
    """A request failed. The message gives the cure; the fields tell whether to try again."""

    def __init__(self, message: str, status: int, retry_after: float) -> None:
        super().__init__(message)
        self.status = status
        """0 when it is not an HTTP error."""
        self.retry_after = retry_after
        """Seconds; 0 when the server did not say."""


class _Detail(msgspec.Struct):
    """An error as OpenAI's servers describe it."""

    message: str


class _Refusal(msgspec.Struct):
    """The body of an error reply."""

    error: str | _Detail


class EmbeddingServer:
    """One embedding endpoint, and the HTTP client that talks to it.

    `check` is what the user should do about a failure, unless `cures` has advice for its HTTP status.
    """

    def __init__(
        self, provider: str, url: str, key: str, seconds: float, check: str, cures: Mapping[int, str]
    ) -> None:
        self._provider, self._url, self._key, self._seconds, self._check = provider, url, key, seconds, check
        self._cures = {429: "It will be tried again; if this lasts, check your quota.", **cures}
        self._lock = threading.Lock()
        self._client: httpx2.Client | None = None

    def post(self, body: Mapping[str, object], kind: type[T]) -> T:
        """Send `body`, and decode the answer as `kind`. Raises EmbeddingServerError."""
        import httpx2

        content, deadline = bytearray(), time.monotonic() + self._seconds
        late = f"gave no answer in {self._seconds:g} s", "Raise PI_MEMORY_HTTP_TIMEOUT_MS if it is only slow."
        if not (self._key.isascii() and self._key.isprintable()):
            raise self.failure("cannot take a key with such characters", self._cures[401])
        try:
            with self._connect().stream("POST", self._url, json=body) as response:
                for chunk in response.iter_bytes():
                    content += chunk
                    if time.monotonic() > deadline:
                        raise self.failure(*late)
                    if len(content) > _MAX_BYTES:
                        raise self.failure(f"sent more than {_MAX_BYTES >> 20} MB", self._check)
        except httpx2.TimeoutException:
            raise self.failure(*late) from None
        # A client that another thread has closed raises RuntimeError; a SOCKS proxy, ImportError.
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, OSError, RuntimeError, ImportError) as error:
            raise self.failure(f"cannot be reached ({self._quoted(str(error))})", self._check) from None
        if not response.is_success:
            status, said = response.status_code, self._quoted(_reason(content) or response.reason_phrase)
            cure = self._cures.get(status, self._check)
            wait = _seconds(response.headers.get("Retry-After", ""))
            raise self.failure(f"answered HTTP {status} ({said})", cure, status, wait)
        try:
            return msgspec.json.decode(content, type=kind)
        except (ValueError, RecursionError):
            raise self.failure("sent something other than vectors", self._check) from None

    def failure(self, what: str, cure: str, status: int = 0, retry_after: float = 0) -> EmbeddingServerError:
        """An error that names the server (without credentials), `what` it did, and the `cure`."""
        place = printable(re.sub(r"[^/]*@|\?.*", "", self._url))
        return EmbeddingServerError(
            f"The {self._provider} embedder at {place} {what}. {cure}", status, retry_after
        )

    def close(self) -> None:
        """Close the connections."""
        with self._lock:
            if self._client:
                self._client.close()

    def _connect(self) -> "httpx2.Client":
        """One client for all requests: a TLS handshake for each prompt would eat its budget."""
        import httpx2

        with self._lock:
            self._client = self._client or httpx2.Client(
                headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
                timeout=self._seconds,
                limits=httpx2.Limits(keepalive_expiry=120),
                # What is meant for this machine must not leave it by a proxy.
                trust_env=httpx2.URL(self._url).host not in _LOOPBACK,
            )
            return self._client

    def _quoted(self, said: str) -> str:
        """A server's words, fit to show. Some repeat the key that they refuse."""
        said = said.replace(self._key, "[REDACTED]") if len(self._key) >= 8 else said
        return printable(" ".join(mask(said[:4000]).split()))[:200].rstrip(".")


def _reason(content: bytearray) -> str:
    with suppress(ValueError, RecursionError):
        error = msgspec.json.decode(content, type=_Refusal).error
        return error if isinstance(error, str) else error.message
    return ""


def _seconds(retry_after: str) -> float:
    """The wait that a Retry-After header asks for, which it gives in seconds or as a date."""
    from email.utils import parsedate_to_datetime

    with suppress(ValueError, OverflowError):
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after):
            return min(float(retry_after), _LONGEST_WAIT)
        return min(max(parsedate_to_datetime(retry_after).timestamp() - time.time(), 0), _LONGEST_WAIT)
    return 0
