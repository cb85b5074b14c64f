"""Listen on loopback, and serve the viewer until a signal ends it."""

import os
import secrets
import signal
import socket
from collections.abc import Callable
from contextlib import suppress

import uvicorn

from pi_memory._errors import PiMemoryError
from pi_memory._services import Caller, Services
from pi_memory._web.app import Viewer
from pi_memory._web.guard import Guard

_LOOPBACK = "127.0.0.1"


def serve(services: Services, caller: Caller, port: int, announce: Callable[[str], None]) -> None:
    """Serve on `port`, or with 0 on any. `announce` is given the address, with its token, once it listens."""
    caller.require_user("open the viewer. Suggest /memory ui or `pi-memory ui` to them")
    listener = listen(port)
    port, token = listener.getsockname()[1], secrets.token_hex(16)
    config = uvicorn.Config(
        Guard(Viewer(services, caller).app(token), token, port),
        log_level="error",
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=5,
    )
    # uvicorn raises the signal again once it has stopped. As an exception, that lets the caller clean up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with listener, suppress(KeyboardInterrupt):
        announce(f"http://{_LOOPBACK}:{port}/{token}/")
        uvicorn.Server(config).run([listener])


def listen(port: int) -> socket.socket:
    """A socket that only this machine can reach."""
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise PiMemoryError(f"Port {port} cannot be used: {cause}. Give another, or omit --port.") from None
    # Else a reply's body waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
