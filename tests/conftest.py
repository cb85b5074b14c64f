"""Every test gets a home folder of its own. Only the model's download and its graph are shared."""

import os
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from pi_memory._embedding import fetch_model
from pi_memory._embedding.local import LocalEmbedder

from support import release
from support.harness import MockLLM, Sandbox, Terminal, isolate
from support.machines import Machine, bare
from support.viewer import Viewers

TOOLS = Path(__file__).parent.parent / ".tools"
os.environ["HF_HOME"] = str(TOOLS / "huggingface")
os.environ["XDG_CACHE_HOME"] = str(TOOLS / "cache")
os.environ["PATH"] = os.pathsep.join(
    [str(TOOLS / "node" / "bin"), str(TOOLS / "pi" / "node_modules" / ".bin"), os.environ["PATH"]]
)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("h")
    isolate(monkeypatch, folder)
    return folder


@pytest.fixture(scope="module")
def model():
    fetch_model(progress=False)
    embedder = LocalEmbedder()
    assert embedder.wait(), embedder.problem
    yield embedder
    embedder.close()


@pytest.fixture
def llm():
    with MockLLM() as mock:
        yield mock


@pytest.fixture
def box(llm, home):
    sandbox = Sandbox(llm, home)
    yield sandbox
    sandbox.close()


@pytest.fixture
def terminal(llm, home):
    sandbox = Terminal(llm, home)
    yield sandbox
    sandbox.close()


@pytest.fixture
def viewers(terminal):
    with closing(Viewers(terminal)) as started:
        yield started


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """The variables under which `python -m pi_memory` runs the release that fixed format version 1."""
    return release.unpack(tmp_path_factory.mktemp("release"))


@pytest.fixture
def machine(terminal, tmp_path):
    """Makes a `Machine` whose memory folder has this name."""
    return lambda name, release=None: Machine(terminal, tmp_path / name, release)


@pytest.fixture
def remote(tmp_path):
    """An empty bare repository."""
    return bare(tmp_path / "remote.git")


@pytest.fixture
def two(machine, remote):
    """Two machines that have joined `remote`, and share two entries that a model saved."""
    first = machine("a")
    first.add("we use npm", "设备清单放在 NAS", agent=True)
    return first.join(remote), machine("b").join(remote)
