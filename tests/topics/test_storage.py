"""What the tracker leaves on disk: across restarts, for other processes, under a lock, and after damage."""

from contextlib import closing

import pytest

from support.harness import files_holding
from support.internals import write_lock
from support.topical import LOGO, SECRET, WEBHOOK, TopicSessions, decisions


@pytest.fixture
def own_chat(terminal):
    """Sessions with a sidecar that the test may stop."""
    terminal.start_sidecar()
    with closing(TopicSessions(terminal)) as sessions:
        yield sessions


@pytest.mark.slow
def test_sessions_keep_their_own_topics_through_a_restart_and_a_merge(own_chat, terminal):
    chat = own_chat
    webhook, logo = chat.turn(*WEBHOOK).topic, chat.prompt(LOGO[0], "two").topic
    chat.stop_sidecar()
    terminal.start_sidecar()
    assert [chat.active("one"), chat.active("two")] == [webhook, logo]
    chat.session("two").settle(*LOGO)
    assert decisions(chat.saved()[logo]) == [LOGO[1]]
    chat.run("merge", logo, webhook)
    assert chat.active("two") == webhook
    chat.run("delete", webhook)
    assert chat.turn("continue", session="two").topic is None


@pytest.mark.slow
def test_a_settled_turn_is_on_disk_for_any_other_process(chat):
    def in_another_process(*args):
        env = {"PI_SESSION_ID": chat.session().session}
        return chat.sandbox.json(*args, cwd=chat.project(), env=env)

    chat.ledger.write({"id": "csv", "title": "Add CSV export"})
    webhook = chat.turn(*WEBHOOK).topic
    assert decisions(in_another_process("topics", "show", webhook)) == [WEBHOOK[1]]
    assert in_another_process("why", "continue")["topic"] == webhook
    in_another_process("topics", "switch", "csv")
    assert chat.active() == "csv" and list(chat.saved()) == ["csv", webhook]


@pytest.mark.slow
def test_a_held_lock_delays_no_prompt(chat):
    with write_lock(chat.sandbox.folder):
        chat.turn(*WEBHOOK)
        assert "exponential backoff" in chat.turn("continue", session="two").card
        assert not chat.ledger.topics()
    assert [decisions(topic) for topic in chat.saved().values()] == [[WEBHOOK[1]]]


@pytest.mark.slow
def test_no_secret_is_written_and_a_purged_text_leaves_no_trace(chat):
    terminal = chat.sandbox
    chat.turn(f"the deploy job rejects the token {SECRET}, find out why", f"The token {SECRET} expired.")
    chat.turn(prompt := "try it on staging host blue-7", "Rotated it, and the deploy job passes now.")
    chat.session().why(prompt)
    chat.saved()
    assert not files_holding(terminal.home, SECRET) and files_holding(terminal.home, "blue-7")
    terminal.json("forget", terminal.json("remember", "staging host blue-7")["id"], "--purge")
    chat.turn("continue", "Checked the deploy job once more, and it passes.")
    chat.saved()
    assert not files_holding(terminal.home, "blue-7")


@pytest.mark.slow
def test_damaged_local_state_costs_no_decision(own_chat, terminal):
    own_chat.turn(*WEBHOOK)
    own_chat.stop_sidecar()
    for path in (terminal.folder / "local").rglob("*"):
        if path.is_file():
            path.write_bytes(b"\0\xff")
    terminal.start_sidecar()
    assert "exponential backoff" in own_chat.turn("back to the webhook thing").card
