"""An editor saves a file while we are writing it. Its edit wins, and history holds only what happened."""

import os
import sys
import threading

import pytest

from pi_memory import PiMemoryError
from pi_memory._workspace import files


@pytest.fixture
def one(machine):
    (one := machine("a")).add("the port is 8080", "another")
    return one


def save(path, old, new, how):
    content = path.read_text().replace(old, new)
    if how == "in place":
        path.write_text(content)
    else:
        path.with_suffix(".swap").write_text(content)
        path.with_suffix(".swap").rename(path)


def once_before(monkeypatch, owner, name, action, when=lambda *arguments: True):
    real = getattr(owner, name)

    def wrapper(*arguments, **options):
        if when(*arguments):
            monkeypatch.setattr(owner, name, real)
            action()
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, wrapper)


@pytest.fixture(
    params=[
        ("staging", "in place"),
        ("staging", "by rename"),
        ("history", "by rename"),
        ("rename", "in place"),
    ],
    ids=" ".join,
)
def editor(request, monkeypatch, one):
    """Makes an editor replace some text in MEMORY.md at one moment of our next write."""
    moment, how = request.param

    def arrange(old, new):
        def action():
            save(one.main, old, new, how)

        if moment == "staging":
            once_before(monkeypatch, files.Staged, "__init__", action)
        elif moment == "history":
            once_before(monkeypatch, files, "append_lines", action)
        else:  # after our last look
            once_before(monkeypatch, os, "replace", action, lambda _, target: target.name == "MEMORY.md")

    return arrange


@pytest.mark.slow
@pytest.mark.parametrize("verb", ["edit", "forget"])
def test_a_hand_edit_of_the_same_entry_wins(one, editor, verb):
    entry_id = one.entry("the port is 8080").id
    editor("8080", "9090")
    with pytest.raises(PiMemoryError, match="changed by hand"):
        one(verb, entry_id, *(["the port is 1"] if verb == "edit" else []))
    assert one.texts() == ["another", "the port is 9090"]
    assert [(c.who, c.op) for c in one.history() if c.id == entry_id] == [("user", "add"), ("hand", "edit")]
    assert not one.holds("port is 1")


@pytest.mark.slow
def test_a_hand_edit_of_another_entry_and_ours_both_hold(one, editor):
    entry_id = one.entry("the port is 8080").id
    editor("another", "reworded")
    one("edit", entry_id, "the port is 1")
    assert one.texts() == ["reworded", "the port is 1"]
    assert [change.who for change in one.history("edit")] == ["hand", "user"]


@pytest.mark.slow
def test_a_refused_move_leaves_no_half_of_itself(one, editor):
    entry_id = one.entry("the port is 8080").id
    editor("8080", "9090")
    with pytest.raises(PiMemoryError, match="changed by hand"):
        one("edit", entry_id, "--project")
    assert [(e.text, e.scope) for e in one.entries()] == [
        ("the port is 9090", "global"),
        ("another", "global"),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["before our first look", "after our last look"])
def test_a_save_that_stalls_after_cutting_the_file_is_waited_for(one, monkeypatch, moment):
    content, savers = one.main.read_text().replace("another", "reworded"), []

    def begin_save():
        file = one.main.open("w")
        savers.append(threading.Timer(0.6, lambda: (file.write(content), file.close())))
        savers[0].start()

    if moment == "before our first look":
        begin_save()
    else:
        once_before(monkeypatch, os, "replace", begin_save, lambda _, target: target.name == "MEMORY.md")
    one.add("ours")
    savers[0].join()
    assert one.texts() == ["ours", "reworded", "the port is 8080"]


WITH_SMALL_FILES_ONLY = """
import resource, sys
from pi_memory import Memory
memory = Memory(sys.argv[1])
memory.remember("saved", scope="global")
memory.history(memory.entries()[0].id)
resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
memory.remember("never saved", scope="global")
"""


def test_a_write_is_refused_if_an_old_copy_could_then_drop_it_unseen(one, terminal):
    """The disk has room for the Markdown and history, but not for the entries as last seen."""
    done = terminal.run(sys.executable, "-c", WITH_SMALL_FILES_ONLY, one.root)
    assert "state.sqlite cannot be used" in done.stderr and not one.holds("never saved")


def test_a_write_that_the_disk_refuses_is_not_in_history(one, monkeypatch):
    def refuse():
        raise OSError(28, "No space left on device")

    once_before(monkeypatch, os, "replace", refuse, lambda _, target: target.name == "MEMORY.md")
    with pytest.raises(OSError, match="No space"):
        one.add("never saved")
    assert not one.holds("never saved")
