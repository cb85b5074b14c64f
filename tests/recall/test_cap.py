"""What the cap holds when it is full, and the command that shows what a model gets."""

import pytest

from support.learning import LearningFolder


@pytest.fixture
def folder(terminal):
    return LearningFolder(terminal)


def many(kind, number):
    return [f"{kind} {n} of this project is about seventy characters long in all" for n in range(number)]


def held(folder):
    cap = folder.run("context")["cap"]
    assert 7500 < len(cap) <= 8000
    return {kind: cap.count(f" {kind} ") for kind in ("Pref", "Rule", "Own", "Learned")}


def test_saved_findings_do_not_push_out_learned_rules(folder):
    folder.save(*many("Pref", 10), section="Preferences")
    folder.save(*many("Rule", 35), section="Conventions")
    assert folder.run("status")["notes"] == []
    folder.save(*many("Own", 70), user=True)
    folder.save(*many("Learned", 5))
    counts = held(folder)
    assert (counts["Pref"], counts["Rule"], counts["Learned"]) == (10, 35, 0) and counts["Own"] >= 15
    [note] = folder.run("status")["notes"]
    assert "cap is full" in note and f"leaves out {75 - counts['Own']} of the Findings," in note
    assert folder.run("status", cap_chars=0)["notes"] == []


def test_no_group_takes_anothers_share_and_typed_entries_are_the_users_own(folder):
    folder.save(*many("Pref", 70), section="Preferences", user=True)
    folder.save(*many("Rule", 70), section="Conventions")
    folder.main.write_text(folder.main.read_text() + "\n## Notes\n\n- An Own typed note\n")
    folder.save(*many("Learned", 70))
    counts = held(folder)
    assert counts["Pref"] >= 18 and counts["Rule"] >= 28 and (counts["Own"], counts["Learned"]) == (1, 0)


def test_context_says_so_when_there_is_nothing(terminal):
    done = terminal.cli("context")
    assert (done.returncode, done.stdout) == (0, "") and "nothing" in done.stderr
