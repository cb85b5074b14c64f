"""Cues and triggers: setting and showing them, what voids them, and following their file."""

import json

import pytest

from pi_memory._entries.cues import CueFiles
from pi_memory._workspace.folder import Folder

ARQ = "Background work uses arq, not Celery."
CUES = ["which queue library do we use?", "后台任务用什么库"]
TRIGGERS = ["workers/**", "$celery worker"]


def lines(*rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def set_cues(terminal, id_, **fields):
    return terminal.json("cues", "--set", "-", stdin=lines({"id": id_, **fields}))


def shown(terminal, id_):
    found = terminal.json("cues", id_)
    return found["cues"], found["triggers"]


@pytest.fixture
def arq(terminal):
    id_ = terminal.json("remember", ARQ, "--global")["id"]
    assert set_cues(terminal, id_, cues=CUES, triggers=TRIGGERS) == 1
    return id_


def test_cues_are_shown_as_set_and_stay_out_of_the_markdown(terminal, arq):
    assert terminal.json("cues", arq[:6]) == {"id": arq, "cues": CUES, "triggers": TRIGGERS}
    assert terminal.cli("cues", arq).stdout.splitlines()[1:3] == [f"Cue: {CUES[1]}", "Trigger: workers/**"]
    assert CUES[0] not in (terminal.folder / "MEMORY.md").read_text()


def test_a_list_that_is_left_out_stays_and_an_empty_one_clears(terminal, arq):
    set_cues(terminal, arq, triggers=[".\\jobs\\*.py", "$  arq   run", "$arq run"])
    assert shown(terminal, arq) == (CUES, ["jobs/*.py", "$arq run"])
    set_cues(terminal, arq, cues=[])
    assert shown(terminal, arq) == ([], ["jobs/*.py", "$arq run"])


def test_a_file_as_an_editor_saves_it_sets_a_typed_entrys_cues(terminal, arq, tmp_path):
    main = terminal.folder / "MEMORY.md"
    main.write_text(main.read_text() + "\n- Typed by hand\n")
    before = main.read_bytes()
    typed = next(entry["id"] for entry in terminal.json("list") if entry["text"] == "Typed by hand")
    given = tmp_path / "cues.jsonl"
    given.write_bytes(
        ("\ufeff" + lines({"id": typed, "cues": ["手写"]}) + "\n").replace("\n", "\r\n").encode()
    )
    assert terminal.json("cues", "--set", given) == 1
    assert shown(terminal, typed) == (["手写"], []) and main.read_bytes() == before


def test_an_edit_voids_cues_and_its_undo_brings_them_back(terminal, arq):
    terminal.json("edit", arq, "Background work uses dramatiq.")
    assert shown(terminal, arq) == ([], [])
    terminal.json("undo")
    assert shown(terminal, arq) == (CUES, TRIGGERS)
    main = terminal.folder / "MEMORY.md"
    main.write_text(main.read_text().replace("arq,", "rq,"))
    assert shown(terminal, arq) == ([], [])


def test_a_move_to_another_scope_keeps_cues_and_a_purge_erases_them_from_both(terminal, arq):
    terminal.json("edit", arq, "--project", "--section", "conventions")
    assert shown(terminal, arq) == (CUES, TRIGGERS)
    other = terminal.json("remember", "Staging needs the VPN")["id"]
    set_cues(terminal, other, cues=["cannot reach staging"])
    terminal.json("edit", arq, "Background work uses dramatiq.")
    terminal.json("forget", arq, "--purge")
    kept = b"".join(path.read_bytes() for path in terminal.folder.rglob("*") if path.is_file())
    assert not [text for text in (*CUES, *TRIGGERS) if text.encode() in kept]
    assert shown(terminal, other) == (["cannot reach staging"], [])


def test_secrets_in_cues_are_masked(terminal, arq):
    set_cues(terminal, arq, cues=["connect with postgres://app:" + "hunter2secret@db/jobs"])
    assert "[REDACTED]" in shown(terminal, arq)[0][0]
    assert "hunter2" not in (terminal.folder / "cues.jsonl").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('{"id": "ffffffffffff", "cues": []}', "No entry has the id"),
        ('{"id": "ID", "cues": "one"}', "Expected `array"),
        ('{"id": "ID", "cue": ["one"]}', "neither `cues` nor `triggers`"),
        ("not json", "on each line"),
        ('{"id": "ID", "triggers": ["$"]}', "names no command"),
        ('{"id": "ID", "triggers": ["../other/**"]}', "outside the repository"),
        (json.dumps({"id": "ID", "cues": ["x" * 401]}), "the limit is 400"),
        (json.dumps({"id": "ID", "cues": list("abcdefghijklm")}), "at most 12"),
    ],
    ids=lambda value: value[:24],
)
def test_one_bad_line_is_named_and_nothing_is_set(terminal, arq, bad, cause):
    done = terminal.cli("cues", "--set", "-", stdin=lines({"id": arq, "cues": []}) + bad.replace("ID", arq))
    assert done.returncode == 1 and "Line 2: " in done.stderr and cause in done.stderr
    assert shown(terminal, arq) == (CUES, TRIGGERS)


def test_an_agent_can_neither_see_nor_set_cues(terminal, arq):
    for arguments in ([arq], ["--set", "-"]):
        done = terminal.cli(
            "cues", *arguments, stdin=lines({"id": arq, "cues": []}), env={"PI_SESSION_ID": "s"}
        )
        assert done.returncode == 1 and "Only the user" in done.stderr and not done.stdout


def test_a_reader_gets_only_new_lines_until_the_file_is_rewritten(terminal, arq):
    files, position = CueFiles(Folder(terminal.folder)), ""

    def look():
        nonlocal position
        found, from_start, position = files.changes("", position)
        return [line.cues[0] for line in found], from_start

    assert look() == ([CUES[0]], True)
    assert look() == ([], False)
    set_cues(terminal, arq, cues=["second"])
    assert look() == (["second"], False)
    path = files.path("")
    path.write_bytes(path.read_bytes().replace(b"second", b"a longer one") + b'{"id": "torn')
    assert look() == ([CUES[0], "a longer one"], True)
    set_cues(terminal, arq, cues=["after the torn line"])
    assert look()[0][-1] == "after the torn line"
    path.unlink()
    assert look() == ([], True)
    assert look() == ([], False)


def test_an_export_keeps_cues_but_not_for_an_agent(terminal, arq, tmp_path):
    assert CUES[0] not in terminal.cli("export", env={"PI_SESSION_ID": "s"}).stdout
    (export := tmp_path / "memory.json").write_text(terminal.cli("export").stdout)
    terminal.set(agent_dir=tmp_path / "elsewhere")
    terminal.json("import", export, "--dry-run")
    assert not list(tmp_path.rglob("cues.jsonl"))
    terminal.json("import", export, "--project")
    assert shown(terminal, arq) == (CUES, TRIGGERS)


def test_consolidation_drops_unused_lines_once_they_are_most_of_the_file(terminal, arq):
    path = terminal.folder / "cues.jsonl"
    kept = path.read_text()
    path.write_text(lines(*({"id": f"{n:012x}", "digest": "0", "cues": ["gone"]} for n in range(300))) + kept)
    terminal.json("consolidate", "--force")
    assert path.read_text() == kept
