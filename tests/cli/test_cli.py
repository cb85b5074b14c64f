"""The command line, as interface and as text."""

import json
import shutil
from pathlib import Path

import pytest

from support import DATA
from support.harness import Sandbox, git, repo


def test_remember_list_recall_and_search(terminal):
    entry = terminal.json(
        "remember", "-", "--section", "conv", stdin="\ufeffMigrations must be reversible\r\n"
    )
    wanted = {
        "section": "Conventions",
        "text": "Migrations must be reversible",
        "user": True,
        "scope": "project",
    }
    assert entry.items() >= wanted.items() and {"id", "timestamp", "file"} < entry.keys()
    assert terminal.json("remember", "Migrations must be reversible")["id"] == entry["id"]
    assert (
        terminal.json("forget", terminal.json("remember", "--no-verify is banned")["id"])["text"][:4]
        == "--no"
    )
    other = repo(terminal.home / "other")
    assert terminal.texts(cwd=other) == [] and len(terminal.texts("--all", cwd=other)) == 1
    assert terminal.json("recall", "are migrations reversible?")[0]["id"] == entry["id"]
    assert (
        terminal.json("recall", "sourdough") == []
        and len(terminal.json("search", "sourdough", "--limit", "1")) == 1
    )
    status = terminal.json("status")
    assert status["entries"] == 1 and entry["text"] in Path(status["project_memory_file"]).read_text()
    assert status["sidecar"] == {
        "socket": str(terminal.folder / "memory.sock"),
        "running": False,
        "pid": None,
    }


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["bogus"], "No such command"),
        (["list", "--bogus"], "No such option"),
        (["remember"], "Missing argument"),
        (["remember", "never", "push", "--force"], "in quotes"),
        (["remember", " "], "empty"),
        (["remember", "run", "pytest", "-v"], "in quotes"),
        (["remember", "x" * 10_001], "limit is 10,000"),
        (["remember", "AKIA" + "Q7" * 8], "only a secret"),
        (["remember", "x", "--section", "Recipes"], "not a section"),
        (["remember", "x", "--global", "--project"], "not both"),
        (["forget", "ffffff"], "No entry has the id"),
        (["search", "x", "--limit", "0"], "limit"),
        (["undo"], "nothing to undo"),
        (["why"], "No turn"),
        (["import", "missing.md"], "does not exist"),
        (["topics", "show", "x"], "No topic"),
        (["topics", "clear"], "--yes"),
        (["sync"], "not set up"),
        (["init", "--agent-dir", "/dev/null/x"], "Not a directory"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_is_one_line_that_names_the_cause(terminal, args, cause):
    done = terminal.cli(*args, "--json")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert cause in done.stderr


def test_the_originals_commands_and_flags(terminal):
    folder = shutil.copytree(DATA / "legacy" / "pi-memory-data", terminal.home / "旧 数据")
    before = (folder / "MEMORY.md").read_bytes()
    assert terminal.cli("init", "--agent-dir", folder).returncode == 0
    assert (folder / "MEMORY.md").read_bytes() == before and (folder / "logs").is_dir()
    for command in (
        "consolidate --force",
        "maintenance --cron",
        "drain-shutdown-queue",
        "scheduler sync",
        "status",
    ):
        done = terminal.cli(*command.split(), "--agent-dir", folder, "-v")
        assert done.returncode == 0, done.stderr
    assert "170" in done.stdout and "1 overflow file" in done.stdout and "never" not in done.stdout
    assert "maintenance" in terminal.cli("scheduler", "sync", "--dry-run", "--kind", "cron").stdout
    assert len({terminal.cli(word).stdout for word in ("help", "--help", "-h")}) == 1


@pytest.mark.slow
def test_text_is_utf8_in_any_locale_and_cannot_act_on_the_terminal(box):
    box.set(embedder="hash")
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    text = "设备 \x1b]0;x\x07 \x9b2J \u202e [bold]"
    shown = box.cli("remember", text, env=env).stdout
    shown += "".join(
        box.cli(*args, env=env).stdout for args in (["list"], ["history"], ["search", "设备"], ["export"])
    )
    assert shown.count("设备") == 5 and not set(shown) & set("\x1b\x07\x9b\u202e")
    assert box.texts(env=env) == [text]


def test_status_names_what_is_wrong_and_the_cure(terminal):
    terminal.cli("init")
    (terminal.folder / "auto-x.md").write_bytes(b"- \xff")
    terminal.configure(
        packages=["npm:@chendpoc/pi-memory", {"source": "git:example.invalid/pi-topic-memory"}]
    )
    terminal.set(embedder="local", helper_model="a/b", helper_daily_calls=0, top_k="x")
    # A process of its own, since Hugging Face's client reads HF_HOME only when it is first imported.
    done = Sandbox.cli(terminal, "status", "--json", env={"HF_HOME": str(terminal.home)})
    problems = "\n".join(json.loads(done.stdout)["problems"])
    cures = [
        "TOP_K=x",
        "auto-x.md is not UTF-8",
        "pi-memory install",
        "daily limit",
        "pi remove npm:",
        "pi remove git:",
    ]
    assert [cure for cure in cures if cure not in problems] == []


def test_an_ambiguous_id_gets_the_candidates(terminal):
    terminal.cli("init")
    (terminal.folder / "MEMORY.md").write_text(
        "- one <!-- id:abc111 ts:x -->\n- two <!-- id:abc222 ts:x -->\n"
    )
    assert "abc111 (one), abc222 (two)" in terminal.cli("forget", "abc").stderr
    assert terminal.json("edit", "abc2", "--section", "todos", "--done")["done"]
    assert terminal.json("remember", "uno", "--replaces", "abc1")["id"] == "abc111"
    assert '"one" → "uno"' in terminal.cli("history", "abc1").stdout


def test_topics_without_pi(terminal):
    shutil.copy(DATA / "legacy" / "topic-memory.json", terminal.agent_dir)
    one, two, *rest = (topic["id"] for topic in terminal.json("topics", "list", "--all"))
    for args in (
        ["rename", "New"],
        ["tag", "A"],
        ["decide", "So"],
        ["outcome", "Ok"],
        ["status", "done"],
        ["link", two],
    ):
        topic = terminal.json("topics", args[0], one, *args[1:])
    assert (topic["title"], topic["tags"], topic["outcome"], topic["status"]) == ("New", ["a"], "Ok", "done")
    assert (
        "- So" in terminal.cli("topics", "show", one).stdout
        and one in terminal.json("topics", "switch", two)["links"]
    )
    assert "└─" in terminal.cli("topics", "tree", "--all").stdout
    assert one not in terminal.json("topics", "unlink", two, one)["links"]
    terminal.json("topics", "merge", one, two)
    terminal.json("topics", "delete", two)
    assert terminal.json("topics", "clear", "--yes") == {"deleted": len(rest)}
    terminal.json("undo")
    assert sorted(topic["id"] for topic in terminal.json("topics", "list", "--all")) == sorted(rest)


def test_the_originals_ledger_travels_with_the_first_sync(terminal):
    shutil.copy(DATA / "legacy" / "topic-memory.json", terminal.agent_dir)
    git(terminal.home, "init", "-q", "--bare", "remote.git")
    terminal.json("sync", "init", terminal.home / "remote.git")
    assert "topic-memory.json" in git(terminal.home / "remote.git", "log", "--all", "--name-only")
