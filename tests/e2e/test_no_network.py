"""Once the model is downloaded, nothing but the session's own provider is ever contacted."""

import json
import shutil
import socket
import sys
from urllib.parse import urlsplit

import pytest

from support import ROOT
from support.harness import talk

FACT = "Staging deploys fail unless the VPN is connected first"
PARAPHRASE = "I can't push a release, the connection to the pre-production servers times out"
# ONNX Runtime's uploader first tries about ten seconds after its import, so the model stays loaded for 15.
MAIN_JOB = """
set -e
memory() { "$PI_MEMORY_PYTHON" -m pi_memory "$@"; }
trap 'memory stop' EXIT
memory remember "$1"
memory reindex
memory recall "$2" --json >recalled.json
pi -p hello
memory reindex
pi -p "$2"
sleep 15
"""


@pytest.fixture
def offline(box):
    """Runs a command without network in a bare environment, and returns its result and its attempts."""
    # ONNX Runtime keeps quiet when it sees a variable such as CI, so only what is listed here gets through.
    kept = ("PATH", "HOME", "HF_HOME", "PYTHONPATH")
    box.env = {name: value for name, value in box.env.items() if name in kept or name.startswith("PI_")}

    def run(*command):
        guard, report = ROOT / "tests" / "support" / "no_network.py", box.home / "attempts.txt"
        done = box.run(sys.executable, guard, report, urlsplit(box.llm.url).port, *command, timeout=200)
        return done, report.read_text().splitlines()

    return run


def test_saving_and_recalling_in_pi_try_no_connection_and_leave_no_device_id(box, model, offline):
    box.set(cap_chars=0)
    done, attempts = offline("sh", "-c", MAIN_JOB, "sh", FACT, PARAPHRASE)
    assert done.returncode == 0, done.stderr
    assert [match["text"] for match in json.loads((box.project / "recalled.json").read_bytes())] == [FACT]
    assert FACT in talk(box.llm.requests[-1])
    assert attempts == []
    assert [path.name for path in (box.home / ".cache").iterdir()] == ["pi-memory"]


def test_the_guard_refuses_and_reports_native_code(offline):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        done, attempts = offline(shutil.which("git"), "ls-remote", f"git://127.0.0.1:{port}/repo")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert done.returncode != 0 and attempts[-1].startswith(f"127.0.0.1:{port} by ")
    done, attempts = offline(sys.executable, "-c", "import socket; socket.socket(type=socket.SOCK_DGRAM)")
    assert done.returncode != 0 and attempts[0].startswith("a datagram socket")
