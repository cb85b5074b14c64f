"""`topics delete --purge`: a topic's words leave every file, on every machine."""

from contextlib import closing

import pytest

from support.harness import files_holding
from support.machines import settle
from support.topical import LOGO, TopicSessions

REFUND = (
    "refund the order of Quillfeather, who was charged twice",
    "We decided to refund Quillfeather in full.",
)
FOLLOW_UP = ("and tell them", "I drafted a mail to Quillfeather about the refund.")


@pytest.fixture
def own_chat(terminal):
    terminal.start_sidecar()
    with closing(TopicSessions(terminal)) as sessions:
        yield sessions


@pytest.mark.slow
@pytest.mark.parametrize("first", ["", "rename", "delete", "merge"])
def test_no_file_keeps_a_word_of_a_purged_topic(own_chat, terminal, first):
    chat = own_chat
    logo = chat.turn(*LOGO, session="two").topic
    refund = chat.turn(*REFUND, helper_model="").topic
    chat.turn(*FOLLOW_UP, helper_model="")
    chat.session().why(FOLLOW_UP[0])
    assert terminal.json("log", "Quillfeather", cwd=chat.project())
    if first == "merge":
        refund, merged = chat.turn("go through this month's complaints", session="three").topic, refund
        chat.run("merge", merged, refund)
    elif first:
        chat.run(first, refund, *(["Quillfeather's refund"] if first == "rename" else []))

    assert chat.run("delete", refund[:8], "--purge")["title"] == "[PURGED]"

    assert not any(files_holding(terminal.home, name) for name in ("Quillfeather", "quillfeath"))
    assert list(chat.saved()) == [logo] and terminal.json("log", "blurry", cwd=chat.project())
    assert "cannot be undone" in terminal.cli("undo").stderr
    terminal.cli("undo")
    assert list(chat.saved()) == [logo]


def test_an_agent_cannot_purge_a_topic(chat):
    refund = chat.turn(*REFUND).topic
    done = chat.sandbox.cli("topics", "delete", refund, "--purge", env={"PI_SESSION_ID": "s"})
    assert "Only the user" in done.stderr and refund in chat.saved()


@pytest.mark.slow
@pytest.mark.parametrize("other_runs_first_release", [False, True])
def test_a_purge_beats_work_on_the_topic_elsewhere(machine, remote, first_release, other_runs_first_release):
    a = machine("a")
    a.add("we use npm")
    a.topic("t", title="Refund Quillfeather")
    b = machine("b", release=first_release if other_runs_first_release else None)
    settle(a.join(remote), b.join(remote))
    b("topics", "decide", "t", "Quillfeather gets a voucher too")
    a("topics", "delete", "t", "--purge")
    for each in (a, b, a, b):
        each.sync()
    assert not a.topics() and not b.topics()
    assert not a.holds("Quillfeather") and not b.holds("Quillfeather")
