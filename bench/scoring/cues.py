"""Have a helper model write a set's cues, with the product's own prompt. It never sees a query."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from product import BenchmarkError

_STAND_IN = '{"entry": 1, "cues": ["unanswered"]}'
"""Keeps the product asking while answers are missing, so that all requests are written. Never scored."""


def write_with_helper(product, project_folders, url, model):
    """Ask a model on an OpenAI-compatible server, with PI_MEMORY_OPENAI_COMPAT_API_KEY if that is set."""
    for folder in project_folders:
        report = product.write_cues(folder, url, model, os.environ.get("PI_MEMORY_OPENAI_COMPAT_API_KEY", ""))
        if report["notes"]:
            raise BenchmarkError(report["notes"][0])


def write_from_files(product, project_folders, folder):
    """For a model that is on no server: write each request to a file, and answer from the one beside it."""
    folder.mkdir(parents=True, exist_ok=True)
    with _FileServer(folder) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            for each in project_folders:
                product.write_cues(each, f"http://127.0.0.1:{server.server_port}/v1", "files")
        finally:
            server.shutdown()
    if server.outdated:
        raise BenchmarkError(f"{server.outdated[0]} is not what is asked now. Use an empty folder.")
    if server.missing:
        raise BenchmarkError(
            f"The requests are in {folder}. Write {', '.join(server.missing)}, and run again."
        )


class _FileServer(HTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.missing, self.outdated = [], []
        self._folder, self._count = folder, 0

    def answer(self, messages):
        self._count += 1
        request, answer = (self._folder / f"{self._count:03}.{name}.txt" for name in ("request", "answer"))
        text = (
            "\n\n".join(f"[{message['role']}]\n{message['content'].strip()}" for message in messages) + "\n"
        )
        if not answer.exists():
            request.write_text(text, "utf-8")
            self.missing.append(answer.name)
        elif not request.exists() or request.read_text("utf-8") != text:
            self.outdated.append(request)
        else:
            return answer.read_text("utf-8-sig")
        return _STAND_IN


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        choice = {"message": {"content": self.server.answer(messages)}, "finish_reason": "stop"}
        body = json.dumps({"choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
