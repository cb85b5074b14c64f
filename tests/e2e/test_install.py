"""The three ways in: the launcher, `pi install`, and a wheel."""

import json
import os
import platform
import runpy
import shutil
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from support import ROOT
from support.harness import git, system
from support.viewer import Viewers, ask

UV = Path(sys.executable).with_name("uv")


@pytest.fixture
def checkout(box):
    """A fresh clone of what is in the tree now, and a Pi that has no extension."""
    path = box.home / "新 checkout"
    for name in ("bin", "extensions", "src", "requirements"):
        shutil.copytree(ROOT / name, path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("package.json", "pyproject.toml", "README.md", "LICENSE", ".gitattributes"):
        shutil.copy(ROOT / name, path)
    git(path, "init", "-q")
    git(path, "add", ".")
    git(path, "commit", "-qm", "first")
    box.configure(extensions=[])
    del box.env["PI_MEMORY_PYTHON"]
    box.env.pop("PYTHONPATH", None)
    box.env |= {
        "XDG_CACHE_HOME": str(box.home / "cache"),
        "UV_CACHE_DIR": str(ROOT / ".tools" / "cache" / "uv"),
        "UV_PYTHON_DOWNLOADS": "never",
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


def hook_gives(box, program):
    """What Claude Code's hook gives a new session, once `program` has installed it."""
    assert box.run(program, "install", "claude").returncode == 0
    hooks = json.loads((box.home / ".claude" / "settings.json").read_text())["hooks"]
    event = {"hook_event_name": "SessionStart", "session_id": "s1", "cwd": str(box.project)}
    return box.run(
        "sh", "-c", hooks["SessionStart"][0]["hooks"][0]["command"], stdin=json.dumps(event)
    ).stdout


def test_a_wheel_works_outside_the_checkout_and_pi_survives_its_removal(box, checkout):
    box.set(embedder="hash")
    venv = box.home / "venv"
    wheel = f"git+{checkout.as_uri()}"
    for command in (
        ["venv", "-p", sys.executable, venv],
        ["pip", "install", "-p", venv, "-c", ROOT / "requirements" / "dev.txt", wheel],
    ):
        done = box.run(UV, *command)
        assert done.returncode == 0, done.stderr
    shutil.rmtree(checkout)
    assert box.run(venv / "bin" / "pi-memory", "install").returncode == 0
    assert remembers_in_pi(box)
    assert "Staging needs the VPN" in hook_gives(box, venv / "bin" / "pi-memory")
    with closing(Viewers(box, venv / "bin" / "python")) as viewers:
        address = viewers.start()
        assert "Staging needs the VPN" in ask(address, "entries").text
        assert ask(address, "static/viewer.js").status == 200
    assert "extra" in box.run(venv / "bin" / "pi-memory", "mcp").stderr
    shutil.rmtree(venv)
    with box.rpc() as pi:
        pi.prompt("hello")
        assert "moved or gone" in pi.notices()[0]


@pytest.mark.parametrize("route", ["path", "git"])
def test_uninstall_undoes_pi_install_too_and_names_the_caches(box, checkout, model, route):
    box.set(embedder="hash", python=sys.executable)
    box.env["PYTHONPATH"] = str(ROOT / "src")
    box.cli("remember", "Staging needs the VPN")
    (other := box.home / "pi-memory").mkdir()  # another package, with our name
    (other / "index.ts").write_text("export default () => {};")
    box.configure(packages=[str(other)])
    if route == "path":
        assert box.run(box.pi, "install", ".", cwd=checkout).returncode == 0
    else:  # as `pi install` leaves a git source
        shutil.copytree(checkout, box.agent_dir / "git" / "git.localhost" / "me" / "memory")
        box.configure(packages=[str(other), {"source": "git:git@git.localhost:me/memory.git@v1"}])
    assert "VPN" in system(box.ask("hello"))
    assert box.cli("install").returncode == 0
    (cache := box.home / "cache" / "pi-memory").mkdir(parents=True, exist_ok=True)
    (cache / "graph.onnx").write_bytes(bytes(3_000_000))

    said = box.cli("uninstall").stdout
    assert "VPN" not in system(box.ask("hello")) and box.texts() and checkout.exists()
    assert json.loads((box.agent_dir / "settings.json").read_bytes())["packages"] == [str(other)]
    assert "still loads" not in said and f"{cache} holds" in said and "(3 MB)" in said
    assert "models--ibm-granite" in said


def test_uninstall_names_each_copy_that_it_cannot_remove(box):
    box.configure(packages=[str(ROOT)])
    (box.project / ".pi").mkdir()
    (box.project / ".pi" / "settings.json").write_text(json.dumps({"packages": [str(ROOT)]}))
    said = box.cli("uninstall", env={"PI_BIN": "false"}).stdout
    assert said.count("Pi still loads it") == 3
    assert "`pi remove -l " in said and "failed" in said and "index.ts out of" in said


def test_a_clone_with_autocrlf_starts(box, checkout):
    clone = box.home / "clone"
    git(box.home, "clone", "-q", "-c", "core.autocrlf=true", checkout, clone)
    done = box.run(clone / "bin" / "pi-memory", "--version")
    assert done.returncode == 0, done.stderr


def test_the_demo_runs_on_the_lowest_version_of_every_dependency(box, checkout):
    venv, python = box.home / "venv", box.home / "venv" / "bin" / "python"
    lowest = ["pip", "install", "-p", venv, "--resolution", "lowest-direct", "-r", "pyproject.toml"]
    for command in (
        ["venv", "-p", sys.executable, venv],
        [*lowest, "--extra", "mcp", "--only-binary", ":all:"],
    ):
        done = box.run(UV, *command, cwd=checkout)
        assert done.returncode == 0, done.stderr
    box.env["PYTHONPATH"] = str(checkout / "src")
    done = box.run(python, "-m", "pi_memory", "demo")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("<private_memory>") == 3 and "lexically" not in done.stdout
    assert box.run(python, "-m", "pi_memory", "mcp").returncode == 0
    if sys.version_info[:2] == (3, 11):  # a later Python has no wheels of some of the floors
        listed = json.loads(box.run(UV, "pip", "list", "-p", venv, "--format", "json").stdout)
        installed = {package["name"]: Version(package["version"]) for package in listed}
        declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
        for needed in map(Requirement, declared):
            floor = next(Version(limit.version) for limit in needed.specifier if limit.operator == ">=")
            assert installed[needed.name] == floor, f"nothing tests the floor of {needed.name}"


def test_without_a_runtime_recall_goes_by_words_and_says_so_and_install_tries_again(box, checkout):
    launcher, pins = checkout / "bin" / "pi-memory", checkout / "requirements" / "model.txt"
    # A file that the pins include, so that the environment's name stays when the runtime turns up.
    runtime = pins.rename(pins.with_name("runtime.txt"))
    pins.write_text("-r runtime.txt\n")
    available = runtime.read_text()
    runtime.write_text("onnxruntime==1.12.0\n")  # it has no wheel for any Python that we support
    saved = box.run(launcher, "remember", "Staging needs the VPN")
    assert saved.returncode == 0 and "goes by words" in saved.stderr and "onnxruntime==1.12.0" in saved.stderr
    recalled = box.run(launcher, "recall", "staging VPN")
    assert "Staging needs the VPN" in recalled.stdout and "ONNX Runtime is not installed" in recalled.stderr
    assert "ONNX Runtime is not installed" in box.run(launcher, "status").stdout
    assert "lexically" in box.run(launcher, "demo").stdout

    failed = box.run(launcher, "install", env={"UV_OFFLINE": "1", "UV_CACHE_DIR": str(box.home / "empty")})
    assert failed.returncode == 1 and "VPN" in box.run(launcher, "list", env={"UV_OFFLINE": "1"}).stdout
    runtime.write_text(available)
    assert box.run(launcher, "install").returncode == 0
    assert json.loads(box.run(launcher, "status", "--json").stdout)["problems"] == []


def test_pips_own_error_is_on_the_last_line(box, checkout):
    (tools := box.home / "no-uv").mkdir()
    box.env |= {"PATH": str(tools), "PIP_NO_INDEX": "1"}
    done = box.run(sys.executable, checkout / "bin" / "pi-memory", "status")
    assert done.returncode == 1 and "No matching distribution found" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("kernel", "machine", "release", "own", "chosen"),
    [
        ("Linux", "x86_64", "6.8.0", 15, "python3.14"),
        ("Linux", "x86_64", "6.8.0", 9, "python3.14"),
        ("Linux", "x86_64", "6.8.0", 12, "own"),
        ("Darwin", "arm64", "23.6.0", 14, "own"),
        ("Darwin", "arm64", "22.6.0", 14, "python3.12"),
        ("Darwin", "x86_64", "24.1.0", 14, "python3.12"),
    ],
)
def test_the_launcher_prefers_a_python_with_a_runtime(
    home, monkeypatch, kernel, machine, release, own, chosen
):
    stubs = {
        "python3.15": "echo python3.15",
        "python3.14": "echo python3.14",
        "python3.12": "echo python3.12",
    }
    for name, script in (stubs | {"python3.13": "exit 127"}).items():  # as pyenv's, for a version not in use
        (home / name).write_text(f"#!/bin/sh\n{script}\n")
        (home / name).chmod(0o755)
    launcher = runpy.run_path(str(ROOT / "bin" / "pi-memory"))["base_python"].__globals__
    launcher["sys"] = SimpleNamespace(version_info=SimpleNamespace(minor=own), executable="own")
    for name, value in {"system": kernel, "machine": machine, "release": release}.items():
        monkeypatch.setattr(platform, name, lambda value=value: value)
    monkeypatch.setenv("PATH", str(home))
    assert launcher["base_python"]() == chosen
    monkeypatch.setenv("PATH", str(home / "nothing"))
    assert own < 11 or launcher["base_python"]() == "own"


@pytest.mark.parametrize(
    ("target", "python", "runtime"),
    [
        ("x86_64-manylinux_2_28", "3.14", "1.32.0"),
        ("x86_64-manylinux_2_28", "3.15", None),
        ("aarch64-manylinux_2_28", "3.12", "1.32.0"),
        ("x86_64-unknown-linux-musl", "3.13", None),
        ("x86_64-apple-darwin", "3.13", "1.23.2"),
        ("x86_64-apple-darwin", "3.14", None),
        ("aarch64-apple-darwin", "3.11", "1.23.2"),  # uv takes this for macOS 13
        ("aarch64-apple-darwin", "3.14", None),
        ("x86_64-pc-windows-msvc", "3.13", "1.32.0"),
        ("x86_64-pc-windows-msvc", "3.15", None),
    ],
)
def test_other_systems_have_wheels_of_all_that_they_are_asked_to_install(
    box, checkout, target, python, runtime
):
    def resolve(*sources):
        options = ["--python-platform", target, "--python-version", python, "--only-binary", ":all:"]
        return box.run(UV, "pip", "compile", "-q", *options, *sources, cwd=checkout)

    required, model = resolve("requirements/run.txt"), resolve("requirements/model.txt")
    assert required.returncode == 0, required.stderr
    assert f"onnxruntime=={runtime}" in model.stdout if runtime else model.returncode == 1
    if "musl" not in target:  # no marker can tell musl, so docs/install.md gives pip another command
        wheel = resolve("pyproject.toml", "--extra", "mcp")
        assert wheel.returncode == 0, wheel.stderr
        assert ("onnxruntime==" in wheel.stdout) == bool(runtime)


@pytest.mark.parametrize(("darwin", "has_runtime"), [(22, False), (23, True), (25, True)])
def test_pip_gives_python_3_14_on_apple_silicon_the_runtime_from_macos_14(darwin, has_runtime):
    mac = {"sys_platform": "darwin", "platform_machine": "arm64", "python_version": "3.14"}
    mac["platform_version"] = f"Darwin Kernel Version {darwin}.6.0: Mon Jul 29 21:14:30 PDT 2024"
    declared = map(
        Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    )
    assert [one.marker.evaluate(mac) for one in declared if "onnx" in one.name] == [has_runtime] * 2


def test_the_tests_run_on_the_versions_that_the_launcher_installs():
    run, model, dev = (
        (ROOT / "requirements" / f"{name}.txt").read_text() for name in ("run", "model", "dev")
    )
    assert {line for line in (run + model).splitlines() if line[0] != "#"} <= set(dev.splitlines())
