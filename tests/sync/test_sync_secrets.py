"""What the first release stored, and only today's rules call a secret, neither stops a sync nor is sent."""

import pytest

from pi_memory import PiMemoryError

from support.machines import bare, git

KEY = "Jw4nR8tKx2Vb" + "7QmZc5Ld9HyF"
ONE_LINE, TWO_LINES = (
    "On staging use {} as the API key",
    "To log in:\necho {} | docker login --password-stdin",
)
TEXTS = sorted([ONE_LINE, TWO_LINES])

pytestmark = pytest.mark.slow


def with_key(key):
    return [text.format(key) for text in TEXTS]


def test_it_is_sent_masked_and_stays_whole_here(machine, first_release, remote):
    old = machine("a", first_release)
    for text in with_key(KEY):
        old("remember", "--global", text)
    old.topic("t", title=ONE_LINE.format(KEY))
    before = old.files()
    here, there = machine("a").join(remote), machine("b").join(remote)
    assert there.texts() == with_key("[REDACTED]") and not there.holds(KEY)

    tip, again = git("-C", remote, "rev-parse", "HEAD"), here.sync()
    assert (again.sent, again.received, git("-C", remote, "rev-parse", "HEAD")) == (0, 0, tip)
    assert here.files() == before and KEY in here.ledger.read_text() and not here.sync_state()["waiting"]

    there.forget(ONE_LINE.format("[REDACTED]"))
    there.add("from there")
    there.sync()
    here.add("from here")
    assert here.sync().conflicts == 0 and here.said.count("sent masked") == 1
    assert here.texts() == [TWO_LINES.format(KEY), "from here", "from there"]

    there.sync()
    there.purge(TWO_LINES.format("[REDACTED]"))
    there.sync()
    here.sync()
    assert not here.holds(f"echo {KEY}")
    assert KEY not in git("-C", remote, "log", "--all", "-p")


def test_what_the_first_release_sent_is_left_alone_and_is_masked_for_a_new_remote(
    machine, first_release, remote, tmp_path
):
    old, text = machine("a", first_release), ONE_LINE.format(KEY)
    old("remember", "--global", text)
    old.join(remote)
    here, there = machine("a"), machine("b").join(remote)
    [line] = [line for line in here.main.read_text().splitlines(keepends=True) if KEY in line]
    here.rewrite(line, "")
    (here.root / "auto-moved.md").write_text(f"## Findings\n\n{line}")
    here.sync()
    there.sync()
    assert there.texts() == [text]

    second = bare(tmp_path / "second.git")
    assert here.join(second).texts() == there.join(second).texts() == [text]
    assert KEY not in git("-C", second, "log", "--all", "-p")


def test_a_secret_typed_into_a_saved_entry_still_stops_the_sync(two):
    here, _ = two
    here.rewrite("we use npm", ONE_LINE.format(KEY))
    with pytest.raises(PiMemoryError, match=r"MEMORY\.md, line \d+, holds a secret"):
        here.sync()
