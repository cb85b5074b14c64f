"""How sessions are cut, dated, costed and taken in turn."""

import os
import pty
import re
import subprocess

import pytest

from pi_memory._llm import estimate_tokens

from support.harness import text_of
from support.learning import LearningFolder, days_ago, export, prompt_of, shown_in

LONG = "字" * 4000


@pytest.fixture
def folder(terminal):
    return LearningFolder(terminal)


def old_session(folder, days, text):
    session = folder.session()
    session.days_ago = days
    session.say(text)
    return session


def test_a_long_session_is_cut_before_a_users_message_and_each_part_is_named(folder):
    session = folder.queued_session(*["字" * 2700, "答" * 400] * 3)
    folder.drain()
    session.say("More.")
    folder.queue(session.path)
    folder.drain()
    heads = re.findall(r'<conversation date="(\S+)" part="(\d)" of="(\d)">\n<(\w+)>', folder.sent())
    today = days_ago(0)[:10]
    assert heads == [(today, part, of, "user") for part, of in ("13", "23", "33", "44")]


def test_the_users_words_come_whole_and_the_assistants_shortened(folder):
    asked = "Please mind this. " * 200
    session = folder.queued_session(asked)
    for number in range(200):
        session.say(f"Now step {number}.", "assistant")
    session.say(f"FIRST ```make it``` ```{'CODE ' * 100}``` {'word ' * 5000} LAST", "assistant")
    folder.drain()
    sent = folder.sent()
    assert all(kept in sent for kept in (asked.strip(), "FIRST ```make it```", "LAST", "step 199."))
    assert "CODE" not in sent and estimate_tokens(sent) < estimate_tokens(asked) + 900


def test_a_fact_carries_the_date_on_which_it_was_said(folder):
    session = old_session(folder, 400, "Summarised.")
    session.days_ago = 300
    session.compact(session.say("Earlier."), export("Zero."))
    session.days_ago = 200
    session.say("Resumed.")
    folder.run("import", session.path)
    folder.llm.script += [export("One."), export("Two.")]
    folder.drain()
    dates = [entry.timestamp[:10] for entry in folder.entries()]
    assert dates == [days_ago(days)[:10] for days in (400, 300, 200)]


@pytest.mark.parametrize("user", [False, True])
def test_an_older_session_never_replaces_a_newer_fact(folder, user):
    [new] = folder.save("We use pnpm.", user=user, days=10)
    folder.run("import", old_session(folder, 365, "We use npm.").path)
    folder.llm.default = export(f"We use npm. [replaces {new.id}]")
    assert (folder.drain().outdated, folder.texts(), folder.waiting()) == (1, [new.text], [])
    assert f'date="{days_ago(10)[:10]}">We use pnpm.' in folder.sent()


def test_consolidation_does_not_let_the_older_fact_win_either(folder):
    [new], [old] = (
        folder.save("We install with pnpm.", days=10),
        folder.save("We install with npm.", days=365),
    )
    folder.llm.default = f'{{"operations": [{{"op": "replace", "old": "{new.id}", "by": "{old.id}"}}]}}'
    folder.consolidate("--force")
    assert folder.llm.requests and new.text in folder.texts()


def test_a_small_store_is_shown_whole_by_its_tokens_not_its_characters(folder):
    saved = folder.save(*(f"Fact {number} is {'plain ' * 25}." for number in range(20)))
    folder.queued_session("Hello.")
    folder.drain()
    assert len(shown_in(folder.llm.requests[0])) == len(saved)


def test_what_the_rule_files_say_is_shown_and_not_learned(folder):
    filler = "".join(f"- Module {number} has an owner.\r\n" for number in range(500))
    rules = f"\ufeff# Rules\r\n{filler}\r\nNever:\r\n* Deploy on Fridays\r\n"
    (folder.cwd / "AGENTS.md").write_bytes(rules.encode())
    (private := folder.home / "private.md").write_text("Deploy PRIVATE on Fridays")
    (folder.cwd / "CLAUDE.md").symlink_to(private)
    folder.queued_session("Can we deploy on Fridays?")
    folder.llm.default = export("Module 7 has an owner.", "Use pnpm.")
    assert (folder.drain().repeats, folder.texts()) == (1, ["Use pnpm."])
    assert "Never:\n* Deploy on Fridays</rules>" in folder.sent() and "PRIVATE" not in folder.sent()
    assert estimate_tokens(folder.sent()) < 900


def test_a_new_short_session_goes_before_long_and_imported_ones(folder):
    folder.run("import", folder.session("IMPORTED").path)
    for name, parts in (("LONGEST", 5), ("LONG", 4)):
        session = folder.queued_session()
        for _ in range(parts):
            session.say(f"{name} {LONG}")
    folder.queued_session("SHORT")
    folder.drain()
    order = re.findall(r"<user>([A-Z]+)", folder.sent())
    assert order == ["SHORT", *["LONG"] * 4, *["LONGEST"] * 5, "IMPORTED"]


@pytest.mark.slow
def test_in_the_background_a_long_session_leaves_room_for_a_later_one(folder):
    folder.set(helper_daily_calls=4)
    long = folder.session()
    for _ in range(10):
        long.say(LONG)
    with folder.sidecar() as sidecar:
        sidecar.ask("shutdown", long)
        sidecar.run_due_jobs()
        sidecar.ask("shutdown", folder.session("SHORT"))
        sidecar.run_due_jobs()
    assert ["SHORT" in prompt_of(request) for request in folder.llm.requests] == [False, False, False, True]


def test_import_states_the_whole_cost(folder):
    folder.save(*(f"Service {number} listens on port {8000 + number}." for number in range(28)))
    for number in range(4):
        folder.session(f"Question {number}?", "An answer.")
    (sessions := folder.home / "old").mkdir()
    for path in folder.home.glob("*.jsonl"):
        path.rename(sessions / path.name)
    stated = folder.run("import", sessions, helper_daily_calls=2)
    folder.llm.default = answer = export("A fact of some length. " * 20)
    folder.drain()
    texts = [text_of(message) for request in folder.llm.requests for message in request["messages"]]
    spent = sum(map(estimate_tokens, texts)) + 4 * estimate_tokens(answer)
    assert (stated["calls"], stated["days"]) == (4, 3) and spent <= stated["tokens"] <= 1.25 * spent


@pytest.mark.slow
@pytest.mark.parametrize(("typed", "queued"), [(b"n\n", 0), (b"y\n", 1)])
def test_import_asks_at_a_terminal_before_it_queues(folder, typed, queued):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed)
    with folder.spawn("import", folder.session("Hi.").path, stdin=terminal, stderr=subprocess.PIPE) as run:
        asked = run.communicate()[1].decode()
    os.close(keyboard)
    os.close(terminal)
    assert "in 1 call" in asked and "Queue 1 session?" in asked and folder.queued() == queued
