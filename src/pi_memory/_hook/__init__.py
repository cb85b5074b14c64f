"""`pi-memory hook AGENT`: one event in, one frame to the sidecar, its reply out.

This runs before every prompt and after most tool calls. Importing `json` or `socket` would take longer than
its work, so it uses built-in modules only, and passes the event on unread. When it finds no sidecar, cold.py
takes over. The launcher calls it without pi-memory's environment.
"""

import _socket
import binascii
import os
import sys

from pi_memory._version import __version__

GRACE_MS = 100
"""How much longer a hook waits than it tells the sidecar, so that what counts as given does arrive."""
_MAX_EVENT_BYTES = 11 * 2**20  # as base64, that fits into a frame


def run(agent: str, agent_dir: str | None = None) -> None:
    """Answer the event on standard input. Whatever goes wrong, the agent goes on."""
    if os.environ.get("PI_MEMORY_HELPER_CHILD") or (not agent_dir and answer_if_warm(agent)):
        return
    try:
        from pi_memory._hook import cold

        cold.answer(agent, agent_dir)
    except Exception as error:
        print(f"pi-memory: {error}", file=sys.stderr)


def answer_if_warm(agent: str) -> bool:
    """Have a running sidecar of this release answer. False, with the input unread, if none is found."""
    if not agent.isalpha() or os.name == "nt" or os.environ.get("PI_MEMORY_HELPER_CHILD"):
        return False
    try:
        folder = os.path.expanduser(os.path.expandvars(_setting("AGENT_DIR") or "~/.pi/pi-memory-data"))
        with open(f"{folder}/local/sidecar.json", "rb") as file:
            address = file.read()
        if not os.path.isabs(folder) or _text_at(b'"version": "', address) != __version__.encode():
            return False
        budget = _setting("PREFLIGHT_BUDGET_MS") or _setting("PREFLIGHT_TIMEOUT_MS") or "800"
        wait_ms = min(max(float(budget), 250), 1500)
        connection = _socket.socket(_socket.AF_UNIX)
        connection.settimeout((wait_ms + GRACE_MS) / 1000)
        connection.connect(_text_at(b'"socket": "', address))
    except (OSError, ValueError):
        return False
    os.environ["_PI_MEMORY_HOOK_PID"] = str(os.getpid())
    print_reply(exchange(connection, frame(agent, read_event(), wait_ms)))
    return True


def read_event() -> bytes:
    """All of standard input, so that the agent can finish writing. Empty if it is too large to pass on."""
    event = sys.stdin.buffer.read()
    return event if len(event) <= _MAX_EVENT_BYTES else b""


def frame(agent: str, event: bytes, wait_ms: float) -> bytes:
    """The `hook` frame for an event."""
    variables = os.fsencode("\0".join(f"{name}={value}" for name, value in os.environ.items()))
    encoded = (binascii.b2a_base64(data, newline=False) for data in (event, variables))
    template = b'{"type":"hook","name":"%s","wait_ms":%d,"event":"%s","variables":"%s"}\n'
    return template % (agent.encode(), wait_ms, *encoded)


def exchange(connection: _socket.socket, request: bytes) -> bytes:
    """The reply to a frame; empty if it does not come within the connection's time-out."""
    reply = b""
    try:
        connection.sendall(request)
        while not reply.endswith(b"\n") and (more := connection.recv(2**20)):
            reply += more
    except OSError:
        return b""
    finally:
        connection.close()
    return reply


def print_reply(reply: bytes) -> None:
    """Print what the sidecar has for the agent."""
    if reply.endswith(b"\n"):
        sys.stdout.buffer.write(binascii.a2b_base64(_text_at(b'"output":"', reply)))


def _text_at(key: bytes, json: bytes) -> bytes:
    return json.partition(key)[2].partition(b'"')[0]


def _setting(name: str) -> str:
    """A quick reading of one of the user's settings.

    A line that only the real reader understands comes out as a folder without a sidecar, or as no number.
    """
    name = f"PI_MEMORY_{name}"
    if value := os.environ.get(name, "").strip():
        return value
    pi_dir = os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent"
    named = os.environ.get("PI_MEMORY_ENV_FILE", "").strip()
    for path in map(os.path.expanduser, (named, f"{pi_dir}/pi-memory.env", "~/.pi/agent/pi-memory.env")):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                lines = os.fsdecode(file.read()).splitlines()
            for line in reversed(lines):
                if name in line.upper().partition("#")[0].partition("=")[0]:
                    return line.partition("=")[2].strip().strip("\"'") or "?"
    return ""
