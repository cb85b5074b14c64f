"""One HTTP POST of JSON, bounded in time and in size."""

import os
import time
from contextlib import nullcontext
from typing import TYPE_CHECKING, NamedTuple

from pi_memory._errors import PiMemoryError

if TYPE_CHECKING:
    import httpx2

_KEEP_OPEN_SECONDS = 120
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


class Response(NamedTuple):
    """What a server answered, whatever its status."""

    status: int
    body: bytes
    retry_after: str = ""
    """The Retry-After header."""


class NoResponse(PiMemoryError):
    """The server could not be reached, or sent more than was allowed."""


def accept_plain_socks_scheme() -> None:
    """Rewrite a proxy variable's `socks://`, as desktop settings export it, to the `socks5://` that it means.

    Call this before making an HTTP client, which reads those variables and refuses the short form.
    """
    for name, value in list(os.environ.items()):
        if name.lower() in ("all_proxy", "http_proxy", "https_proxy") and value.startswith("socks://"):
            os.environ[name] = value.replace("socks", "socks5", 1)


def open_client(url: str) -> "httpx2.Client":
    """A client for the server of `url`, which keeps its connection open. Raises `NoResponse`."""
    import httpx2

    accept_plain_socks_scheme()
    try:
        return httpx2.Client(
            limits=httpx2.Limits(keepalive_expiry=_KEEP_OPEN_SECONDS),
            # What is meant for this machine must not leave it by a proxy.
            trust_env=httpx2.URL(url).host not in _THIS_MACHINE,
        )
    except (httpx2.InvalidURL, ValueError, OSError) as error:
        raise NoResponse(f"its server cannot be reached ({error})") from None


def post_json(
    url: str,
    body: object,
    *,
    api_key: str,
    seconds: float,
    max_bytes: int,
    client: "httpx2.Client | None" = None,
) -> Response:
    """Send `body`, with the key as a bearer token if there is one. A `client` saves connecting anew.

    Raises `TimeoutError` when the whole answer has not come within `seconds`, and else `NoResponse`.
    """
    import httpx2
    from socksio import SOCKSError

    deadline, received = time.monotonic() + seconds, bytearray()
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    try:
        with (
            nullcontext(client) if client else open_client(url) as sender,
            sender.stream("POST", url, json=body, headers=headers, timeout=seconds) as response,
        ):
            for chunk in response.iter_bytes():
                received += chunk
                if time.monotonic() > deadline:
                    raise TimeoutError
                if len(received) > max_bytes:
                    raise NoResponse(f"its answer is larger than {max_bytes >> 20} MB")
    except httpx2.TimeoutException as error:
        raise TimeoutError from error
    # A client that another thread has closed raises RuntimeError.
    except (httpx2.HTTPError, httpx2.InvalidURL, SOCKSError, ValueError, RuntimeError) as error:
        raise NoResponse(f"its server cannot be reached ({error})") from None
    return Response(response.status_code, bytes(received), response.headers.get("Retry-After", ""))
