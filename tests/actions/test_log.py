"""`pi-memory log`: what it lists and finds, and what never stays in its index."""

import json
import shutil
import time
from datetime import datetime

import pytest

from pi_memory._actions.transcripts import erase_messages
from pi_memory._services import open_here

from support.conversation import Conversation
from support.harness import files_holding, git, until
from support.learning import LearningFolder, SessionFile, days_ago

KEY = "sk-ant-api03-" + "Zq7x" * 12


@pytest.fixture
def past(terminal):
    return LearningFolder(terminal)


def found(past, *arguments):
    return [work["text"] for work in past.run("log", *arguments)]


def holding(past, word):
    """The files with a word that is its own stem, so that the index's terms count too."""
    return files_holding(past.root, word)


def delete_index(past):
    for path in past.root.glob("local/transcripts.sqlite*"):
        path.unlink()


def say_at(session, days, text, role="user"):
    """Returns the message's time in epoch milliseconds."""
    session.add("message", timestamp=(at := days_ago(days)), message={"role": role, "content": text})
    return round(datetime.fromisoformat(at).timestamp() * 1000)


def fork(past, session):
    copy = SessionFile(past.home, session.cwd)
    for line in session.path.read_text().splitlines()[1:]:
        copy.write(record := json.loads(line))
        copy._last_id = record["id"]
    past.queue(copy.path)
    return copy


def write_topics(past, *topics):
    now, project = round(time.time() * 1000), past.project_id()
    rows = [
        {"project_id": project, "project": str(past.cwd), "created": now, "lastUpdated": now} | topic
        for topic in topics
    ]
    (past.root / "topic-memory.json").write_text(json.dumps({"version": 1, "topics": rows}))


def test_a_query_finds_words_however_they_are_written_and_nothing_else(past):
    said = {
        "We retry at the Café": ["retries", "cafe", "the RETRY"],
        "rename userId first": ["user_id", "USER-ID", "userid"],
        "merged PR#412 today": ["PR #412", "pr 412", "#412"],
        "pin it to v1.2": ["1.2"],
        "see 3f9a2c1d77e0b4a8c9": ["3f9a2c1"],
        "登录时超时了，改用JWT": ["登录超时", "超时", "ｊｗｔ", "登录 jwt", "改"],
        'NEAR "quotes" (and) col:umn*': ['NEAR "quotes', "col:umn* (and"],
    }
    past.queued_session(*said, "PR #4120 needs 2.1 or 12", "登录失败")
    for text, queries in said.items():
        for query in queries:
            assert found(past, query) == [text], query
    assert found(past, "retry rename") == found(past, "?!") == []


def test_work_is_listed_by_day_with_the_session_to_reopen(past):
    old, new = past.session(), past.session()
    say_at(old, 9, "tune the cache")
    at = say_at(new, 1, "fix the webhook")
    for session in (old, new):
        past.queue(session.path)
    stint = {"session": new.id, "since": at, "until": at}
    write_topics(past, {"id": "t1", "title": "Webhook retries", "stints": [stint]})
    listed = [(w["kind"], w["session"], w["text"], w["project"]) for w in past.run("log")]
    assert listed == [
        ("topic", new.id, "Webhook retries", "project"),
        ("message", old.id, "tune the cache", "project"),
    ]
    assert found(past, "--since", "7d") == ["Webhook retries"] and found(past, "cache", "--since", "1w") == []
    screen = past.terminal.cli("log").stdout
    assert f"{days_ago(9)[:10]}  project" in screen and f"pi --session ~/{old.path.name}" in screen


def test_a_decision_is_found_and_an_old_ledgers_topic_by_its_opening_prompt(past):
    session = past.queued_session("make the webhook retry please")
    decisions = [{"text": "Ship the backoff in PR #412"}]
    source = {"firstSeen": "make the webhook retry please"}
    write_topics(past, {"id": "t1", "title": "Webhooks", "decisions": decisions, "source": source})
    [work] = past.run("log", "PR #412")
    assert (work["text"], work["session"]) == ("Webhooks: Ship the backoff in PR #412", session.id)


def test_other_projects_are_searched_only_with_all_and_only_by_the_user(past):
    other = SessionFile(past.home, past.terminal.new_project())
    other.say("the zebra is theirs")
    past.queue(other.path)
    past.queued_session("the zebra is ours")
    assert found(past, "zebra") == ["the zebra is ours"] and len(found(past, "zebra", "--all")) == 2
    assert len(past.terminal.json("log", "zebra", "--all", env={"PI_SESSION_ID": "s"})) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--since", "soon"], "is not a time"), (["--limit", "0"], "between 1"), (["x" * 1001], "at most")],
)
def test_bad_input_is_refused_with_its_cause(past, arguments, cause):
    done = past.terminal.cli("log", *arguments)
    assert done.returncode == 1 and cause in done.stderr and not past.root.exists()


def test_it_says_when_there_is_more_and_cuts_a_long_message_around_the_match(past):
    past.queued_session("zebra one", "filler " * 500 + "zebra two " + "padding " * 500)
    done = past.terminal.cli("log", "zebra", "--limit", "1")
    assert "zebra two" in done.stdout and len(done.stdout) < 600 and "There is more" in done.stderr


def test_a_session_is_followed_as_it_grows_and_after_it_was_learned_from(past):
    session = past.queued_session("zebra one")
    assert found(past, "zebra") == ["zebra one"]
    session.say("zebra two", "assistant")
    past.queue(session.path)
    past.drain()
    assert not past.queued() and found(past, "zebra") == ["zebra two", "zebra one"]
    (past.root / "local" / "transcripts.sqlite").write_bytes(b"damaged" * 1000)
    assert found(past, "zebra") == ["zebra two", "zebra one"]


def test_only_what_the_two_said_while_memory_was_on_is_kept_and_it_is_masked(past):
    session = past.queued_session(f"the zebra key is {KEY}")
    session.say("walrus output", "toolResult")
    session.add("custom", customType="pi-memory-switch", data={"memory": "off"})
    session.say("walrus merger")
    session.add("custom", customType="pi-memory-switch", data={"memory": "on"})
    session.say("zebra again")
    past.queue(past.session("walrus subagent").path, isSubagent=True)
    assert found(past, "zebra") == ["zebra again", "the zebra key is [REDACTED]"]
    assert not holding(past, "walrus") and not holding(past, "Zq7x") and not holding(past, "zq")


def test_nothing_is_indexed_while_the_project_is_off(past):
    past.queued_session("a zebra")
    past.run("off")
    assert found(past, "zebra") == [] and not holding(past, "zebra")


def test_a_deleted_session_leaves_the_files_bytes_but_for_what_a_fork_holds(past):
    first = past.queued_session("zebra shared")
    second = fork(past, first)
    first.say("walrus alone")
    assert [work["session"] for work in past.run("log", "zebra")] == [first.id] and holding(past, "walrus")
    first.path.unlink()
    assert [work["session"] for work in past.run("log", "zebra")] == [second.id]
    assert not holding(past, "walrus")


@pytest.mark.parametrize("indexed_first", [True, False])
@pytest.mark.parametrize(
    ("fact", "quote", "word"),
    [
        ("The vault code is zebra-4471", "Noted: the VAULT code is `zebra 4471`, thanks", "zebra"),
        ("保险柜密语写在斑马背面", "记住，保险柜密语写在斑马背面。", "斑马"),
    ],
)
def test_a_purge_erases_the_messages_that_quote_the_entry_for_good(past, indexed_first, fact, quote, word):
    [entry] = past.save(fact, user=True)
    past.queued_session(quote, "the vault is blue")
    if indexed_first:
        assert found(past, word) == [quote]
    past.run("forget", entry.id, "--purge")
    assert not holding(past, word)
    delete_index(past)
    assert found(past, "vault") == ["the vault is blue"] and not holding(past, word)


def test_an_entry_that_was_purged_without_an_index_stays_out_as_a_sentence(past):
    [entry] = past.save("The vault code is zebra-4471", user=True)
    past.run("forget", entry.id, "--purge")
    (past.root / ".memory_erased.jsonl").unlink()
    past.queued_session("Remember that the vault code is zebra-4471", "the vault is blue")
    assert found(past, "vault") == ["the vault is blue"]


@pytest.mark.parametrize("indexed_first", [True, False])
def test_an_erased_span_stays_out_also_of_forks(past, indexed_first):
    session = past.queued_session()
    say_at(session, 4, "walrus before")
    span = session.id, say_at(session, 3, "zebra walrus"), say_at(session, 2, "zebra reply", "assistant")
    say_at(session, 1, "walrus after")
    fork(past, session)
    if indexed_first:
        assert len(found(past, "zebra")) == 2
    services, _ = open_here(past.root, past.cwd)
    erase_messages(services, spans=[span])
    services.close()
    assert not holding(past, "zebra")
    for _ in range(2):
        assert found(past, "walrus") == ["walrus after", "walrus before"] and not holding(past, "zebra")
        delete_index(past)


def test_the_index_is_never_synced(past, remote):
    past.queued_session("a zebra")
    [entry] = past.save("A fact to purge")
    past.run("forget", entry.id, "--purge")
    assert found(past, "zebra")
    past.run("sync", "init", remote)
    sent = git(remote, "log", "--all", "--patch", "--text")
    assert "MEMORY.md" in sent and not any(word in sent for word in ("zebra", "transcripts", "erased"))


@pytest.mark.slow
def test_the_sidecar_indexes_a_client_without_a_file_and_erases_a_deleted_session_by_itself(past):
    past.set(helper_model="off")
    deleted = past.queued_session("a walrus")
    assert found(past, "walrus")
    shutil.move(deleted.path, past.home / "trash")
    past.terminal.start_sidecar()
    chat = Conversation(past.terminal, past.cwd)
    chat.settle("why does the webhook fail?", "签名过期了，见 PR #412", consolidate_debounce_ms=0)
    chat.request("settle", {"prompt": "a zebra", "reply": "ok", "ephemeral": True})
    until(lambda: not holding(past, "walrus"))
    assert "[assistant, " in chat.tool("memory_search", query="which PR was it, #412?")
    assert "PR #412" in chat.tool("memory_search", query="为什么签名会过期")
    assert "Past work" not in chat.tool("memory_search", query="PR about the colour of buttons")
    assert not holding(past, "zebra")
    chat.close()
