"""The `ollama` and `openai` embedders, against loopback servers that keep to each provider's API."""

import json
import socket
import threading
import time
import zlib
from collections import deque
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from pi_memory._embedding import open_embedder, remote
from pi_memory._errors import PiMemoryError
from pi_memory._workspace import settings

KEY = "loopback-" + "k3y" * 4
both = pytest.mark.parametrize("provider", ["ollama", "openai"])


def raw(text, dim=8):
    return np.random.default_rng(zlib.crc32(text.encode())).normal(size=dim) * 3


def unit(text, dim=8):
    return raw(text, dim) / np.linalg.norm(raw(text, dim))


class Provider:
    """Takes (status, body, headers) from `script` first. A function there runs before the usual answer."""

    def __init__(self):
        self.script, self.requests, self.headers = deque(), [], []
        self.dim, self.shortens, self.most_texts, self.most_bytes = 8, True, 2048, 8192
        self.released = threading.Event()
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                provider.requests.append(body)
                provider.headers.append(self.headers)
                step = provider.script.popleft() if provider.script else None
                status, reply, headers = (step() if callable(step) else step) or provider.answer(
                    self.path, body
                )
                payload = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
                self.send_response(status)
                for name, value in {"Content-Length": len(payload), **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(payload)

            def log_message(self, *_):
                pass

        self.http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.http.handle_error = lambda *_: None  # a client that gave up
        self.url = f"http://127.0.0.1:{self.http.server_port}"
        threading.Thread(target=self.http.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, path, body):
        texts = body["input"]
        if len(texts) > self.most_texts or not all(0 < len(t.encode()) <= self.most_bytes for t in texts):
            return 400, {"error": {"message": "Invalid input."}}, {}
        if "dimensions" in body and not self.shortens:
            return 400, {"error": {"message": "This model has one size."}}, {}
        vectors = [raw(text, min(body.get("dimensions", self.dim), self.dim)).tolist() for text in texts]
        path = path.partition("?")[0]
        if path in ("/api/embed", "/proxied/api/api/embed"):
            return 200, {"model": body["model"], "embeddings": vectors}, {}
        if path in (
            "/v1/embeddings",
            "/v4/embeddings",
            "/v1beta/openai/embeddings",
            "/gateway/v1/embeddings",
            "/own/embeddings",
        ):
            rows = [{"object": "embedding", "index": i, "embedding": v} for i, v in enumerate(vectors)]
            return 200, {"object": "list", "data": rows[::-1]}, {}
        return 404, b"404 page not found", {}

    def hang(self):
        self.released.wait()


@pytest.fixture
def server():
    provider = Provider()
    yield provider
    provider.released.set()
    provider.http.shutdown()
    provider.http.server_close()


@pytest.fixture
def connect(server, monkeypatch):
    monkeypatch.setattr(remote, "_PAUSES", (0.01, 0.01, 0.01))
    opened = []

    def connect(provider, url=server.url, **values):
        values = {"EMBEDDER": provider, "OLLAMA_BASE_URL": url, "OPENAI_BASE_URL": url, **values}
        env = {"OPENAI_API_KEY": KEY} | {f"PI_MEMORY_{name}": str(value) for name, value in values.items()}
        opened.append(open_embedder(settings.load(env, None)))
        return opened[-1]

    yield connect
    for embedder in opened:
        embedder.close()


@both
def test_texts_go_in_batches_and_come_back_in_order_at_unit_length(server, connect, provider):
    embedder = connect(provider)
    assert not server.requests and embedder.identity.dim == 0
    texts = [f"fact {n} 事实" for n in range(70)]
    matrix = embedder.embed(texts)
    assert matrix.dtype == np.float32 and np.allclose(matrix, [unit(text) for text in texts], atol=1e-6)
    assert [len(request["input"]) for request in server.requests] == [1, 32, 32, 6]
    assert embedder.identity == (provider, server.requests[0]["model"], 8)
    assert np.allclose(embedder.submit("a prompt").result(), unit("a prompt"), atol=1e-6)


def test_the_key_goes_to_openai_only(server, connect):
    assert connect("openai").wait() and connect("ollama").wait()
    assert [headers["Authorization"] for headers in server.headers] == [f"Bearer {KEY}", None]
    assert [request["model"] for request in server.requests] == ["text-embedding-3-small", "nomic-embed-text"]


@pytest.mark.parametrize(
    ("provider", "path"),
    [("ollama", p) for p in ("/", "/v1", "/api", "/api/", "/api/embed", "/proxied/api")]
    + [
        ("openai", p)
        for p in (
            "/",
            "/v1/",
            "/v4",
            "/v1/embeddings",
            "/v1beta/openai/",
            "/gateway",
            "/own",
            "/v1?api-version=1",
        )
    ],
)
def test_a_base_url_works_as_people_write_it(server, connect, provider, path):
    embedder = connect(provider, server.url + path)
    assert embedder.wait()
    server.requests.clear()
    assert embedder.embed(["a"]).shape == (1, 8) and len(server.requests) == 1


@both
@pytest.mark.parametrize(
    "reply",
    [
        {"error": "out of credit"},
        {"error": {"message": "out of credit", "code": "quota"}},
        {"code": 1113, "msg": "out of credit", "success": False},
        {"object": "error", "message": "out of credit", "data": None},
    ],
)
def test_an_error_sent_with_status_200_is_shown(server, terminal, provider, reply):
    terminal.set(embedder=provider, ollama_base_url=server.url, openai_base_url=server.url)
    server.script.append((200, reply, {}))
    assert "reported an error (out of credit)" in terminal.cli("status").stdout


def test_the_status_inside_such_an_error_decides_its_cure_and_its_retry(server, connect):
    server.script += [(200, {"error": {"message": "busy", "code": 503}}, {})]
    assert connect("openai").wait() and len(server.requests) == 2
    server.script += [(200, {"error": {"message": "no", "code": "401"}}, {})]
    refused = connect("openai")
    assert not refused.wait() and "PI_MEMORY_OPENAI_API_KEY" in refused.problem


def test_a_server_on_this_machine_is_not_reached_through_a_proxy(server, connect, monkeypatch):
    proxy = Provider()
    for name in ("http_proxy", "HTTP_PROXY"):
        monkeypatch.setenv(name, proxy.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert connect("ollama").wait() and not proxy.requests
    proxy.http.shutdown()
    proxy.http.server_close()


@both
def test_secrets_are_masked_on_both_lanes(server, connect, provider):
    embedder, token = connect(provider), "ghp_" + "aB3dE5gH7j" * 3 + "kL9mN1"
    embedder.embed([f"部署用{token}", "x " * 3995 + token])
    embedder.submit(f"why is {token} refused").result()
    assert "ghp_" not in str(server.requests) and "部署用[REDACTED]" in str(server.requests)


@both
def test_empty_huge_and_broken_texts_keep_to_the_providers_limits(server, connect, provider):
    embedder = connect(provider)
    matrix = embedder.embed(["", "长" * 50_000, " \n", "half \ud83d"])
    assert np.linalg.norm(matrix, axis=1).round(4).tolist() == [0, 1, 0, 1]
    assert embedder.embed([]).shape == (0, 8) and len(server.requests) == 2


def test_a_server_with_lower_limits_gets_smaller_requests(server, connect):
    server.most_texts, server.most_bytes = 10, 300
    embedder, texts = connect("openai"), [*(f"fact {n}" for n in range(30)), "word " * 200]
    assert np.allclose(embedder.embed(texts), [*map(unit, texts[:30]), unit("word " * 50)], atol=1e-6)
    assert embedder.ready


@both
def test_a_size_is_asked_for_only_when_it_is_not_the_models_own(server, connect, provider):
    assert np.allclose(connect(provider, EMBED_DIM=4).embed(["a"]), [unit("a", 4)], atol=1e-6)
    server.shortens = False
    assert connect(provider, EMBED_DIM=8).embed(["a"]).shape == (1, 8)
    refused = connect(provider, EMBED_DIM=4)
    assert not refused.wait() and "one size" in refused.problem and "PI_MEMORY_EMBED_DIM" in refused.problem


@both
def test_vectors_of_another_size_are_refused(server, connect, provider):
    too_long = connect(provider, EMBED_DIM=1536)
    assert not too_long.wait() and "8 dimensions, not 1536" in too_long.problem
    embedder = connect(provider)
    assert embedder.wait()
    server.dim = 5
    with pytest.raises(PiMemoryError, match="5 dimensions, not 8"):
        embedder.embed(["a"])


@pytest.mark.parametrize(
    "reply",
    [
        b"<html>Sign in to the guest network</html>",
        b'{"embeddings": [[1.0, 2',
        b'{"embeddings": [[NaN], [1]]}',
        b'{"embeddings": [[1e999], [1]]}',
        {"embeddings": [[1] * 8]},
        {"embeddings": [[1] * 8, [1] * 7]},
        {"embeddings": [[], []]},
        {"embeddings": [[None] * 8] * 2},
    ],
)
def test_a_reply_that_is_not_one_vector_for_each_text_is_refused(server, connect, reply):
    embedder = connect("ollama")
    server.script += [None, (200, reply, {})]
    with pytest.raises(PiMemoryError, match="vector"):
        embedder.embed(["a", "b"])
    assert not embedder.ready


@both
def test_a_rate_limit_is_waited_out_for_as_long_as_the_server_says(server, connect, provider):
    embedder, pauses = connect(provider), []
    assert embedder.wait()
    wait_for = embedder._changed.wait_for
    embedder._changed.wait_for = lambda done, seconds=None: pauses.append(seconds) or wait_for(done, 0)
    server.script += [(429, {"error": "slow down"}, {"Retry-After": 7}), (503, b"", {"Retry-After": "soon"})]
    assert np.allclose(embedder.embed(["a"]), [unit("a")], atol=1e-6)
    assert list(filter(None, pauses)) == [7, 0.01] and embedder.ready and embedder.problem is None


@pytest.mark.parametrize("retry_after", [lambda: 600, lambda: formatdate(time.time() + 600, usegmt=True)])
def test_a_long_retry_after_is_kept_without_blocking(server, connect, monkeypatch, retry_after):
    monkeypatch.setattr(remote, "_RETRY_SECONDS", 0)
    embedder = connect("openai")
    server.script += [None, (429, {"error": {"message": "Too many tokens."}}, {"Retry-After": retry_after()})]
    with pytest.raises(PiMemoryError, match=r"HTTP 429 \(Too many tokens\)"):
        embedder.embed(["a"])
    assert not embedder.wait() and embedder.submit("b").exception(0) and len(server.requests) == 2


def test_a_server_that_stays_busy_is_given_up_and_a_prompt_never_waits_for_it(server, connect):
    backlog, prompts = connect("openai"), connect("openai")
    assert backlog.wait() and prompts.wait()
    server.script += [(503, b"", {})] * 9
    with pytest.raises(PiMemoryError, match="HTTP 503"):
        backlog.embed(["a"])
    assert "HTTP 503" in str(prompts.submit("b").exception())
    assert [request["input"] for request in server.requests[2:]] == [["a"]] * 4 + [["b"]]


@both
def test_a_silent_server_times_out(server, connect, provider):
    server.script.append(server.hang)
    embedder = connect(provider, HTTP_TIMEOUT_MS=100)
    assert not embedder.wait() and "no answer in 0.1 s" in embedder.problem


def test_a_prompt_passes_a_backlog_that_hangs(server, connect):
    embedder, reached = connect("ollama"), threading.Event()
    server.script += [None, lambda: reached.set() or server.hang()]
    backlog = threading.Thread(target=embedder.embed, args=(["a"],))
    backlog.start()
    reached.wait()
    assert embedder.submit("b").result().shape == (8,) and backlog.is_alive()
    server.released.set()
    backlog.join()


def test_closing_ends_the_wait_for_a_server(server, connect):
    embedder = connect("ollama", HTTP_TIMEOUT_MS=600_000)
    server.script.append(lambda: embedder.close() or server.hang())
    assert not embedder.wait() and embedder.submit("a").exception(0)


@pytest.mark.parametrize(
    ("provider", "status", "error", "cure"),
    [
        ("ollama", 404, "model not found", "ollama pull nomic-embed-text"),
        ("openai", 401, {"message": f"Wrong key:\n{KEY} \x1b[2J"}, "PI_MEMORY_OPENAI_API_KEY"),
        ("openai", 404, {"message": "No such model"}, "PI_MEMORY_OPENAI_EMBED_MODEL"),
    ],
)
def test_a_refusal_names_its_cure_and_no_credential(server, connect, provider, status, error, cure):
    server.script.append((status, {"error": error}, {}))
    embedder = connect(provider, server.url.replace("//", "//me:open-sesame@"))
    assert not embedder.wait() and not embedder.wait() and len(server.requests) == 1
    assert cure in embedder.problem and embedder.problem.isprintable()
    assert KEY not in embedder.problem and "sesame" not in embedder.problem


def test_a_server_that_is_not_running_and_bad_settings_are_named(server, connect):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for url in (f"http://127.0.0.1:{closed.getsockname()[1]}", "http://[", "no url"):
            embedder = connect("ollama", url)
            assert not embedder.wait() and "PI_MEMORY_OLLAMA_BASE_URL" in embedder.problem
    embedder = connect("openai", OPENAI_API_KEY="“pasted”")
    assert not embedder.wait() and "PI_MEMORY_OPENAI_API_KEY" in embedder.problem and not server.requests


@pytest.mark.slow
@both
def test_recall_goes_by_words_while_the_server_is_down(server, terminal, provider):
    terminal.set(embedder=provider, ollama_base_url=server.url, openai_base_url=server.url)
    server.script += [(404, {"error": "model not found"}, {})] * 50
    for text in ("Staging deploys need the VPN", "设备清单放在 NAS", "Tabs, never spaces"):
        assert terminal.cli("remember", text).returncode == 0

    def best(prompt):
        return terminal.json("recall", prompt)[0]["text"]

    failed = terminal.cli("reindex")
    assert failed.returncode == 1 and "model not found" in failed.stderr
    assert best("staging deploys VPN") == "Staging deploys need the VPN"
    assert best("设备清单") == "设备清单放在 NAS"
    assert "model not found" in terminal.cli("status").stdout
    server.script.clear()
    assert terminal.json("reindex") == {"indexed": 3} and terminal.json("status")["problems"] == []
    assert "Tabs, never spaces" in [text for request in server.requests for text in request["input"]]


@both
def test_an_embedder_recovers_when_its_server_does(server, connect, provider, monkeypatch):
    monkeypatch.setattr(remote, "_RETRY_SECONDS", 0)
    embedder = connect(provider)
    server.script.append((404, {"error": "model not found"}, {}))
    assert not embedder.wait() and "model not found" in embedder.problem
    assert embedder.wait() and embedder.problem is None
