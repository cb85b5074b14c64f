"""A helper model that answers by files, so that a benchmark can be run against a model with no API.

It is an OpenAI-compatible server on the loopback address. It writes each request to FOLDER/NNN.request.txt
and replies with FOLDER/NNN.answer.txt once that has appeared. An answer that is already there is used at once
if the request is unchanged, so a run that was stopped goes on where it was. A request that is repeated, as
after a time-out, keeps its number.

    with FileHelper(folder) as helper:
        subprocess.run(["pi-memory", "learn"], env=os.environ | helper.settings)
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

POLL_SECONDS = 0.2
PATIENT_SETTINGS = {
    "PI_MEMORY_HTTP_TIMEOUT_MS": str(600_000),  # the most that the setting takes
    "PI_MEMORY_HELPER_DAILY_CALLS": str(10**6),
    "PI_MEMORY_HELPER_DAILY_TOKENS": str(10**9),
}


def helper_settings(base_url, model):
    """The variables that make an OpenAI-compatible server the helper, with no daily limit."""
    return PATIENT_SETTINGS | {
        "PI_MEMORY_HELPER_MODEL": "",
        "PI_MEMORY_OPENAI_COMPAT_BASE_URL": base_url,
        "PI_MEMORY_OPENAI_COMPAT_MODEL": model,
    }


class ChatServer:
    """An OpenAI-compatible server on the loopback address, which runs inside a `with` block.

    `answer` takes a request's messages and returns the reply's text. `exchanges` holds each such pair.
    """

    def __init__(self, answer):
        self.exchanges = exchanges = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
                try:
                    text = answer(messages)
                    exchanges.append((messages, text))
                    status, reply = 200, {"choices": [{"message": {"content": text}}]}
                except Exception as error:  # the product reports it, as it would a provider's
                    status, reply = 502, {"error": str(error)}
                body = json.dumps(reply).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        self.settings = helper_settings(self.url, "bench")

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(POLL_SECONDS,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class FileHelper(ChatServer):
    """The server that answers by files in `folder`. It writes FOLDER/done when its block ends."""

    def __init__(self, folder):
        super().__init__(self._answer)
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "done").unlink(missing_ok=True)
        self._numbers, self._lock, self._closed = {}, threading.Lock(), threading.Event()

    def __exit__(self, *_):
        self._closed.set()
        super().__exit__()
        (self.folder / "done").touch()

    def _answer(self, messages):
        text = "\n\n".join(f"===== {each['role']} =====\n{each['content']}" for each in messages).encode()
        with self._lock:
            number = self._numbers.setdefault(text, len(self._numbers) + 1)
        request, answer = (self.folder / f"{number:03}.{kind}.txt" for kind in ("request", "answer"))
        if request.exists() and request.read_bytes() != text and answer.exists():
            answer.replace(answer.with_suffix(".outdated"))
        (unfinished := request.with_suffix(".tmp")).write_bytes(text)
        unfinished.replace(request)
        earlier = b""
        while not self._closed.wait(POLL_SECONDS):
            written = answer.read_bytes() if answer.exists() else b""
            if written and written == earlier:  # twice the same, so whoever writes it has finished
                return written.decode("utf-8-sig")
            earlier = written
        raise RuntimeError(f"{answer} was never written")
