"""The user's word in real Pi: a correction is put to them at once, and /memory new."""

import json

from support.harness import Dialogs, tool, until
from support.learning import LearningFolder, export

OLD, NEW = "Install with npm.", "Install with pnpm."


def last_request(box):
    return json.dumps(box.llm.requests[-1]["messages"], ensure_ascii=False)


def test_a_correction_is_put_to_the_user_in_the_turn_and_the_model_hears_the_answer(box):
    id_, dialogs = box.json("remember", OLD)["id"], Dialogs()
    box.sidecar().close()
    with box.rpc(on_dialog=dialogs) as pi:
        dialogs.answers.extend(["Reject", "Approve"])
        box.llm.script.append(tool("memory_forget", id=id_))
        pi.prompt("drop that")
        assert "user rejected" in last_request(box) and box.texts() == [OLD]
        box.llm.script.append(tool("memory_save", text=NEW, replaces=id_))
        pi.prompt("we moved to pnpm")
        assert f"Now: {OLD}\nNew: {NEW}" in dialogs.seen[-1]["title"] and dialogs.seen[-1]["timeout"]
        assert "user approved" in last_request(box)
        assert [(entry["text"], entry["user"]) for entry in box.json("list")] == [(NEW, True)]

        box.llm.script.append(tool("memory_save", text="Install with bun.", replaces=id_))
        pi.prompt("or bun")  # this dialog is cancelled
        pi.prompt("go on")
        pi.prompt("and on")
        assert last_request(box).count(f"[disputed] {NEW}") == 1 and len(dialogs.seen) == 3


def test_a_correction_made_while_the_user_was_away_is_put_to_them_at_the_next_start(box):
    id_, dialogs = box.json("remember", OLD)["id"], Dialogs()
    box.sidecar().close()
    box.llm.script.append(tool("memory_save", text=NEW, replaces=id_))
    box.ask("we moved to pnpm")
    assert "[disputed]" in json.dumps(box.ask("install it")["messages"]) and box.texts() == [OLD]
    dialogs.answers.append("Approve")
    with box.rpc(on_dialog=dialogs):
        until(lambda: box.texts() == [NEW])


def test_memory_new_keeps_edits_narrows_and_drops(box):
    folder, dialogs = LearningFolder(box), Dialogs()
    first, second = folder.save(OLD, "Commit package-lock.json.", project_id=folder.project_id())
    folder.queued_session("pnpm now")
    said = [
        "Kept.",
        "Misspelt.",
        "Narrow.",
        "Wrong.",
        f"{NEW} [replaces {first.id}, {second.id}]",
        "A.",
        "B.",
    ]
    box.llm.default = export(*said[:4], section="Preferences") + "\n" + export(*said[4:])
    folder.drain()
    box.sidecar().close()
    with box.rpc(on_dialog=dialogs) as pi:
        dialogs.answers.extend(["Keep", "Edit", "Mended.", "This project only", "Drop"])
        assert "3 left" in pi.say("/memory new")
        dialogs.answers.extend(["Drop", "Keep all"])
        pi.say("/memory new")
        assert dialogs.seen[-2]["title"].endswith(f"Was: {OLD}\nWas: {second.text}\nNew: {NEW}")
        assert "Nothing new" in pi.say("/memory new")
    kept = dict.fromkeys(["Narrow.", OLD, second.text, "A.", "B."], "project")
    kept |= {"Kept.": "global", "Mended.": "global"}
    assert {entry.text: entry.scope for entry in folder.entries()} == kept
    box.cli("stop")  # or the sidecar may take the session from the queue first
    assert folder.learn_export(export(NEW, "Wrong.")).refused == 2
