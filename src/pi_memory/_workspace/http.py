"""One HTTP POST of JSON, bounded in time and in size."""

import time
from typing import NamedTuple

from pi_memory._errors import PiMemoryError

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


class Response(NamedTuple):
    """What a server answered, whatever its status."""

    status: int
    body: bytes


class NoResponse(PiMemoryError):
    """The server could not be reached, or sent more than was allowed."""


def post_json(url: str, body: object, *, api_key: str, seconds: float, max_bytes: int) -> Response:
    """Send `body`, with the key as a bearer token if there is one.

    Raises `TimeoutError` when the whole answer has not come within `seconds`, and else `NoResponse`.
    """
    import httpx2

    deadline, received = time.monotonic() + seconds, bytearray()
    try:
        with httpx2.stream(
            "POST",
            url,
            json=body,
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=seconds,
            # What is meant for this machine must not leave it by a proxy.
            trust_env=httpx2.URL(url).host not in _THIS_MACHINE,
        ) as response:
            for chunk in response.iter_bytes():
                received += chunk
                if time.monotonic() > deadline:
                    raise TimeoutError
                if len(received) > max_bytes:
                    raise NoResponse(f"its answer is larger than {max_bytes >> 20} MB")
    except httpx2.TimeoutException as error:
        raise TimeoutError from error
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        raise NoResponse(f"its server cannot be reached ({error})") from None
    return Response(response.status_code, bytes(received))
