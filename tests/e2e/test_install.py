"""The three ways in: the launcher, `pi install`, and a wheel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT
from support.harness import git, system

UV = Path(sys.executable).with_name("uv")


@pytest.fixture
def checkout(box):
    """A fresh clone of what is in the tree now, and a Pi that has no extension."""
    path = box.home / "新 checkout"
    for name in ("bin", "src", "requirements"):
        shutil.copytree(ROOT / name, path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("package.json", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, path)
    git(path, "init", "-q")
    git(path, "add", ".")
    git(path, "commit", "-qm", "first")
    box.configure(extensions=[])
    del box.env["PI_MEMORY_PYTHON"]
    box.env |= {
        "XDG_CACHE_HOME": str(box.home / "cache"),
        "UV_CACHE_DIR": str(ROOT / ".tools" / "cache" / "uv"),
    }
    box.env["PATH"] = os.pathsep.join([str(UV.parent), box.env["PATH"]])
    return path


def remembers_in_pi(box):
    with box.rpc() as pi:
        pi.prompt("Pi is usable meanwhile")
        pi.prompt("/remember Staging needs the VPN", 200)
    return "Staging needs the VPN" in system(box.ask("hello"))


def test_the_demo_builds_its_environment_though_started_twice_and_install_links_the_cli(box, checkout):
    launcher = checkout / "bin" / "pi-memory"
    offline = box.env | {"HF_HOME": str(box.home / "empty"), "HF_HUB_OFFLINE": "1"}
    runs = [
        subprocess.Popen([launcher, "demo"], env=env, stdout=subprocess.PIPE) for env in (box.env, offline)
    ]
    semantic, lexical = (run.communicate()[0].decode() for run in runs)
    assert [run.returncode for run in runs] == [0, 0] and not box.folder.exists()
    assert semantic.count("<private_memory>") == 3 and semantic.count("is given nothing") == 1
    assert "lexically" in lexical and "<private_memory>" in lexical and "lexically" not in semantic

    assert box.run(launcher, "install").returncode == 0
    link = box.home / ".local" / "bin" / "pi-memory"
    assert remembers_in_pi(box) and "VPN" in box.run(link, "list").stdout
    assert box.run(link, "uninstall").returncode == 0
    assert not link.is_symlink() and "VPN" not in system(box.ask("hello")) and box.texts()


def test_pi_install_is_enough(box, checkout):
    box.set(embedder="hash")
    assert box.run(box.pi, "install", checkout).returncode == 0
    assert remembers_in_pi(box)


def test_a_wheel_works_outside_the_checkout_and_pi_survives_its_removal(box, checkout):
    box.set(embedder="hash")
    venv = box.home / "venv"
    wheel = f"git+{checkout.as_uri()}"
    for command in (
        ["venv", "-p", sys.executable, venv],
        ["pip", "install", "-p", venv, "-c", ROOT / "requirements" / "run.txt", wheel],
    ):
        done = box.run(UV, *command)
        assert done.returncode == 0, done.stderr
    shutil.rmtree(checkout)
    assert box.run(venv / "bin" / "pi-memory", "install").returncode == 0
    assert remembers_in_pi(box)
    assert "extra" in box.run(venv / "bin" / "pi-memory", "mcp").stderr
    shutil.rmtree(venv)
    with box.rpc() as pi:
        pi.prompt("hello")
        assert "moved or gone" in pi.notices()[0]
