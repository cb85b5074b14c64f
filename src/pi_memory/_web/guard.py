"""Who may talk to the viewer: only a page of its own, on this machine, at the address with the token.

The token is the first part of every path. A cookie would not do, as browsers send one to every port of a
host, and so to any other program that listens on loopback.
"""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 1_000_000
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    """Refuses a request before the viewer sees it, and gives every reply the security headers."""

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app, self._token = app, token
        self._hosts = {f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> PlainTextResponse | None:
        headers, reads = Headers(scope=scope), scope["method"] in ("GET", "HEAD")
        # A stranger's name that resolves to loopback would let their page read ours.
        if (host := headers.get("host")) not in self._hosts:
            return PlainTextResponse("The viewer answers only at 127.0.0.1 or localhost.", 403)
        given = scope["path"].removeprefix("/").partition("/")[0]
        if not secrets.compare_digest(given.encode(errors="replace"), self._token.encode()):
            return PlainTextResponse("Open the whole address that `pi-memory ui` printed last.", 403)
        if (origin := headers.get("origin")) != f"http://{host}" and (origin or not reads):
            return PlainTextResponse("The viewer takes requests only from its own pages.", 403)
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return PlainTextResponse(f"That is too long: the most is {MAX_BODY_BYTES:,} bytes.", 413)
        return None
