"""Downloading the model, from a mirror on loopback that serves the real files."""

import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pi_memory._embedding.download import model_cache, model_folder

from support.harness import until
from support.socks import socks_proxy, without_proxies

pytestmark = pytest.mark.slow
WEIGHTS = "model.safetensors"
FILES = {"config.json", "tokenizer.json", WEIGHTS}


class Mirror(ThreadingHTTPServer):
    """Sends `change` of each file's content. With `stall_at`, it stops there in the weights."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), MirrorRequest)
        self.change, self.stall_at, self.resumes = lambda name, content: content, None, True
        self.downloads, self.requests, self.released = [], [], threading.Event()

    def handle_error(self, *_):
        pass  # a client that was killed


class MirrorRequest(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        self.end_headers()

    def do_GET(self):
        mirror, name = self.server, self.path.rpartition("/")[2]
        start = (
            int(self.headers.get("Range", "0").removeprefix("bytes=").rstrip("-")) if mirror.resumes else 0
        )
        mirror.downloads.append((name, start))
        content = memoryview(mirror.change(name, (model_folder() / name).read_bytes()))[start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content)))
        if start:
            size = start + len(content)
            self.send_header("Content-Range", f"bytes {start}-{size - 1}/{size}")
        self.end_headers()
        if name == WEIGHTS and mirror.stall_at:
            self.wfile.write(content[: mirror.stall_at])
            mirror.released.wait()
        else:
            self.wfile.write(content)

    def log_message(self, *_):
        self.server.requests.append((self.path, self.headers["User-Agent"]))


@pytest.fixture
def mirror(model, box):
    """The box has an empty cache, and downloads from here."""
    with Mirror() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        box.env = without_proxies(box.env) | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(box.home / "cache" / "huggingface"),
            "XDG_CACHE_HOME": str(box.home / "cache"),
        }
        yield server
        server.released.set()
        server.shutdown()


def snapshot(box):
    return box.home / "cache" / "huggingface" / "hub" / model_folder().relative_to(model_cache().parent)


def cached(box):
    """The names of all files in the cache but our graph and its lock."""
    names = {path.name for path in (box.home / "cache").rglob("*") if path.is_file()}
    return {name for name in names if not name.startswith("graph-") and name != "model.lock"}


def install(box):
    done = box.cli("install")
    assert done.returncode == 0, done.stderr
    return done.stdout


def works(box):
    box.cli("remember", "Staging needs the VPN")
    return box.json("reindex", env={"HF_HUB_OFFLINE": "1"}) == {"indexed": 1}


def flip_a_bit(content):
    damaged = bytearray(content)
    damaged[len(content) // 2] ^= 1
    return damaged


def test_the_mirror_is_asked_for_the_files_and_told_nothing_else(box, mirror):
    box.env["AI_AGENT"] = "pi"  # the hub's telemetry reports which agent runs it
    install(box)
    assert {path.rpartition("/")[2] for path, _ in mirror.requests} == FILES
    assert not [agent for _, agent in mirror.requests if "agent/" in agent]
    assert cached(box) == FILES and works(box)


@pytest.mark.parametrize("scheme", ["socks5", "socks5h", "socks"])
def test_the_download_goes_through_a_socks_proxy(box, mirror, scheme):
    with socks_proxy(mirror.server_port) as proxy:
        box.env["all_proxy"] = f"{scheme}://{proxy.address}"
        assert "could not" not in install(box)
    assert len(proxy.hosts) == len(mirror.requests) and cached(box) == FILES


@pytest.mark.parametrize(
    ("damaged", "damage"),
    [
        (WEIGHTS, flip_a_bit),
        ("tokenizer.json", lambda content: content[:-100]),
        ("config.json", lambda content: b"<html>Sign in to the guest network</html>" * 100),
    ],
)
def test_a_damaged_download_is_refused_and_deleted(box, mirror, damaged, damage):
    mirror.change = lambda name, content: damage(content) if name == damaged else content
    said = install(box)
    assert f"{damaged} was damaged" in said and "HF_ENDPOINT" in said
    assert cached(box) <= FILES - {damaged}
    assert "model is missing" in box.cli("status").stdout


@pytest.mark.parametrize("resumes", [True, False], ids=["ranges", "no ranges"])
def test_a_killed_download_goes_on_where_it_stopped_and_leaves_no_litter(box, mirror, resumes):
    mirror.stall_at, mirror.resumes = 50_000_000, resumes
    part = snapshot(box) / f"{WEIGHTS}.part"
    with subprocess.Popen([sys.executable, "-m", "pi_memory", "install"], env=box.env) as killed:
        try:
            until(lambda: part.exists() and part.stat().st_size > 30_000_000)
        finally:
            killed.kill()
    had = part.stat().st_size
    blobs = snapshot(box).parent.parent / "blobs"
    blobs.mkdir()
    (blobs / "f3ea.0a1b2c3d.incomplete").write_bytes(b"left by the first release")
    (box.home / "cache" / "pi-memory" / ".graph-d0638e6c9b1f-2.onnx.0a1b2c3d.tmp").write_bytes(b"half")
    mirror.stall_at, mirror.downloads = None, []
    install(box)
    assert mirror.downloads == [(WEIGHTS, had if resumes else 0)]
    assert cached(box) == FILES and works(box)


def test_a_damaged_part_and_a_file_that_went_bad_later_are_downloaded_again(box, mirror):
    snapshot(box).mkdir(parents=True)
    (snapshot(box) / "config.json.part").write_bytes(b"<html>")
    install(box)
    assert mirror.downloads[:2] == [("config.json", 6), ("config.json", 0)]
    weights = snapshot(box) / WEIGHTS
    weights.write_bytes(flip_a_bit(weights.read_bytes()))
    mirror.downloads = []
    install(box)
    assert mirror.downloads == [(WEIGHTS, 0)] and works(box)
