"""Sharing entries through the repository."""

import json
import random

import pytest

from support.machines import bare

SECRET = "ghp_" + "a1B2" * 9


def set_cues(teammate, entry_id, cue):
    teammate.json(
        "cues", "--set", "-", stdin=json.dumps({"id": entry_id, "cues": [cue], "triggers": ["db/**"]})
    )


@pytest.mark.slow
def test_a_shared_entry_reaches_a_teammate_with_its_cues_once_they_trust_the_repository(first, clone):
    entry = first.json("remember", "Staging needs the VPN")
    first.json("remember", "My own taste", "--section", "Preferences")
    set_cues(first, entry["id"], "connection timed out")
    [shared] = first.json("share", entry["id"])
    assert [shared[key] for key in ("id", "team", "scope", "user")] == [entry["id"], True, "project", False]
    assert first.git("status", "--porcelain") == "?? .pi-memory/\n"
    assert "[user]" not in first.file.read_text() and "taste" not in first.file.read_text()
    assert first.texts() == ["My own taste", "Staging needs the VPN"]
    first.commit()

    second = clone()
    assert second.texts() == [] and "pi-memory trust" in second.cli("status").stdout
    mine = second.json("remember", "Another fact")
    assert "pi-memory trust" in second.cli("share", mine["id"]).stderr
    assert second.cli("trust", agent=True).returncode == 1
    second.json("trust")
    [found, *_] = second.json("search", "staging VPN")
    assert (found["text"], found["team"], found["file"]) == (entry["text"], True, ".pi-memory/MEMORY.md")
    assert second.json("cues", entry["id"])["cues"] == ["connection timed out"]
    assert second.texts(cwd=first.terminal.project) == []
    second.json("untrust")
    assert second.texts() == ["Another fact"] and second.git("status", "--porcelain") == ""


def test_unshare_and_undo_bring_an_entry_back_as_it_was(first):
    (first.root / "RULES.md").write_text("## Never\n- Force-push")
    first.json("import", "RULES.md")
    [before] = first.json("list")
    set_cues(first, before["id"], "rewrite history")
    for take_back in (["unshare", before["id"]], ["undo"]):
        assert first.json("share", before["id"])[0]["text"] == "Never: Force-push"
        assert first.json("cues", before["id"])["cues"] == ["rewrite history"]
        first.json(*take_back)
        assert first.json("list") == [before]
        assert first.json("cues", before["id"])["cues"] == ["rewrite history"]
        left = "".join(path.read_text() for path in first.file.parent.iterdir())
        assert "Force-push" not in left and "rewrite history" not in left


def test_sharing_shows_what_it_masked(first):
    saved = first.json("remember", "A first fact")
    with open(first.folder / saved["file"], "a") as file:
        file.write(f"- Deploy with {SECRET}\n")
    typed = next(entry for entry in first.json("list") if entry["typed"])
    shown = first.cli("share", typed["id"]).stdout
    assert "Deploy with [REDACTED]" in shown and "Masked 1 secret" in shown
    assert SECRET not in first.file.read_text()


def test_sharing_warns_when_git_ignores_the_file_and_a_wrong_id_changes_nothing(first):
    assert first.cli("share", "abcdef").returncode == 1 and not first.file.parent.exists()
    first.commit({".gitignore": ".pi-memory/\n"})
    assert "Git ignores" in first.cli("share", first.json("remember", "A fact")["id"]).stderr


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_two_branches_that_each_add_entries_merge_in_a_fresh_clone(first, clone, seed):
    """With an even seed both branches create the file."""
    chance, expected = random.Random(seed), []
    if seed % 2:
        expected.append(first.share("Already there", "--section", "Conventions"))
        first.commit()
    for branch in ("left", "right"):
        first.git("switch", "-qc", branch, "main")
        for number in range(chance.randint(1, 4)):
            text = f"Fact {number} of {branch}" + chance.choice(["", ":\n```\nmake all\n```"])
            section = chance.choice(["Preferences", "Conventions", "Findings", "Todos"])
            entry = first.json("remember", text, "--section", section)
            set_cues(first, entry["id"], text.partition(":")[0])
            expected += first.json("share", entry["id"])
        first.commit()
    first.git("switch", "-q", "main")

    second = clone()
    second.git("merge", "-q", "origin/left")
    second.git("merge", "-q", "--no-edit", "origin/right")
    second.json("trust")
    found = second.json("list")
    assert sorted((e["id"], e["section"], e["context"], e["text"]) for e in found) == sorted(
        (e["id"], e["section"], "", e["text"]) for e in expected
    )
    for entry in expected[seed % 2 :]:
        assert second.json("cues", entry["id"])["cues"] == [entry["text"].partition(":")[0]]


def test_it_follows_the_branch_and_the_worktree(first, terminal):
    first.git("switch", "-qc", "feature")
    first.share("Only on the feature branch")
    first.commit()
    first.git("worktree", "add", "-q", other := terminal.home / "other", "main")
    assert first.texts(cwd=other) == []
    first.git("-C", other, "merge", "-q", "feature")
    assert first.texts(cwd=other) == ["Only on the feature branch"]
    first.git("switch", "-q", "--detach", "HEAD~")
    assert first.texts() == [] and first.json("search", "feature branch") == []
    assert "by hand" not in first.cli("history").stdout


def test_only_the_users_own_command_writes_the_file(first):
    shared = first.share("Use port 8080", "--section", "Todos")
    own = first.json("remember", "Use tabs", agent=True)
    before = first.file.read_bytes()
    for command in (
        "edit ID Other",
        "edit ID --done",
        "forget ID",
        "unshare ID",
        f"share {own['id']}",
        "untrust",
    ):
        assert first.cli(*command.replace("ID", shared["id"]).split(), agent=True).returncode == 1
    assert first.json("remember", "Use port 8080", "--global", agent=True)["status"] == "repeat"
    assert first.cli("edit", shared["id"], "--global").returncode == 1
    assert first.cli("forget", shared["id"], "--purge").returncode == 1
    first.json("consolidate", "--force")
    assert first.file.read_bytes() == before
    assert not first.json("edit", shared["id"], "Use port 9090")["user"]
    assert "9090" in first.file.read_text()


def test_the_file_takes_no_overflow_files(first):
    (first.root / "notes.md").write_text("".join(f"- Fact {n}\n" for n in range(200)))
    first.json("import", "notes.md")
    first.json("share", *(entry["id"] for entry in first.json("list")))
    assert [path.name for path in first.file.parent.glob("*.md")] == ["MEMORY.md"]
    assert len(first.texts()) == 200


def test_neither_sync_nor_export_carries_the_team_file(first, terminal):
    first.write({".pi-memory/MEMORY.md": "- A teammate's words\n- Hidden words\n"})
    first.json("trust")
    first.json("forget", first.json("list")[1]["id"])
    entry = first.json("remember", "To be shared")
    remote = bare(terminal.home / "memory.git")
    first.json("sync", "init", remote)
    first.json("share", entry["id"])
    first.json("sync")
    assert first.texts() == ["A teammate's words", "To be shared"]
    assert first.json("export")["entries"] == []
    assert "words" not in first.git("-C", remote, "log", "--all", "-p")
    assert "@team" not in first.git("-C", remote, "log", "--all", "--name-only")


def test_ci_checks_the_team_file_with_no_trust_and_no_memory_folder(first, clone):
    first.commit({"pay.py": "pay"})
    first.share("Refunds are in pay.py")
    first.commit()
    assert first.cli("check", "--team").returncode == 0
    first.git("mv", "pay.py", "billing.py")
    first.commit()
    assert [entry["stale"] for entry in first.json("check")] == ["pay.py is now billing.py"]
    ci = clone()
    done = ci.cli("check", "--team")
    assert done.returncode == 1 and "pay.py is now billing.py" in done.stdout
    assert not ci.folder.exists()
