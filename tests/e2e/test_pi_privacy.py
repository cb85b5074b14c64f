"""What real Pi sessions are given and leave behind when they are off, unrecorded, or fed a file."""

import pytest

from support.harness import files_holding, system, talk, tool, until

FACT = "Staging deploys fail unless the VPN is connected"
SECRET = "why do staging deploys of the merger fail without the VPN?"
ABSENT = {"PI_MEMORY_PYTHON": "/absent"}


@pytest.fixture(autouse=True)
def remembered(box):
    box.set(embedder="hash")
    box.json("remember", FACT)


def learned_text(box):
    """All that a drain by hand sends, once the sidecar has stopped."""
    box.cli("stop")
    box.llm.requests.clear()
    box.llm.default = "## Memory Export"
    helper = {"HELPER_MODEL": "", "OPENAI_COMPAT_MODEL": "x", "OPENAI_COMPAT_BASE_URL": box.llm.url}
    box.json("drain-shutdown-queue", env={f"PI_MEMORY_{name}": value for name, value in helper.items()})
    return "\n".join(map(talk, box.llm.requests))


def status_line(pi):
    return [event.get("statusText") for event in pi.events if event.get("method") == "setStatus"][-1]


def test_no_session_is_given_memory_and_leaves_only_what_it_saved(box):
    box.sidecar().close()
    box.llm.script += [tool("memory_save", text="Saved on purpose"), "We decided to delay the merger."]
    assert FACT in system(box.ask(SECRET, "--no-session"))
    assert "merger" not in str(box.ask("continue")) and "merger" not in learned_text(box)
    assert not files_holding(box.folder, "merger") and "Saved on purpose" in box.texts()


@pytest.mark.parametrize("sidecar", [{}, ABSENT], ids=["sidecar", "no sidecar"])
@pytest.mark.parametrize("how", ["project", "variable"])
def test_a_session_that_was_off_is_not_learned_when_it_is_resumed_with_memory_on(box, how, sidecar):
    if how == "project":
        box.json("off")
    env = sidecar | ({"PI_MEMORY_OFF": "1"} if how == "variable" else {})
    assert FACT not in str(box.ask(SECRET, env=env))
    box.json("on")
    assert FACT in system(box.ask("now rename the orders table", "--continue"))
    sent = learned_text(box)
    assert "orders table" in sent and "merger" not in sent and not files_holding(box.folder, "merger")


def test_memory_off_holds_for_tools_the_shell_and_a_resume_until_memory_on(box):
    with box.rpc() as pi:
        pi.prompt("first rename the orders table")
        assert "off for this session" in pi.say("/memory off") and status_line(pi) == "memory off"
        shell = f"{box.env['PI_MEMORY_PYTHON']} -m pi_memory remember 'the merger is near'"
        box.llm.script += [tool("memory_save", text="the merger is near"), tool("bash", command=shell)]
        pi.prompt(SECRET)
        assert FACT not in system(box.llm.requests[-1]) and talk(box.llm.requests[-1]).count("is off") == 2
        assert "/memory on" in pi.say("/remember the merger is near")
    with box.rpc("--continue") as pi:
        pi.prompt(SECRET)
        assert status_line(pi) == "memory off"
        pi.say("/memory on")
        pi.prompt("then rename the invoices table")
        assert FACT in system(box.llm.requests[-1]) and status_line(pi) != "memory off"
        pi.say("/memory off")
        pi.call("new_session")
        pi.prompt("hello")
        assert FACT in system(box.llm.requests[-1])
    sent = learned_text(box)
    assert "orders table" in sent and "invoices table" in sent and "merger" not in sent
    assert not files_holding(box.folder, "merger")


def test_what_was_purged_before_the_drain_is_not_sent_to_it_even_from_a_clone(box):
    with box.rpc() as pi:
        pi.prompt("first rename the orders table")
        box.llm.script += [tool("bash", command="ls merger-plans"), "The merger closes in May."]
        pi.prompt("unrelated: draft the memo")
        pi.prompt("unrelated: 我的护照放在第二个抽屉里，记住")
    box.cli("stop")
    [memo] = box.json("topics", "list", "memo")
    box.json("topics", "delete", memo["id"], "--purge")
    box.json("forget", box.json("remember", "我的护照放在第二个抽屉里")["id"], "--purge")
    with box.rpc("--continue") as pi:
        pi.call("clone")
        pi.prompt("then rename the invoices table")
    box.set(learn_failures=1)
    sent = learned_text(box)
    assert "orders table" in sent and "invoices table" in sent
    assert [word for word in ("draft the memo", "merger", "护照") if word in sent] == []


@pytest.mark.parametrize("how", ["attached", "piped"])
def test_a_files_text_is_not_the_users_words(box, how):
    box.sidecar().close()
    (box.project / "a.txt").write_text("The merger closes in May.\n")
    flags, stdin = (["@a.txt"], "") if how == "attached" else ([], "The merger closes in May.\n")
    assert "merger" in talk(box.ask("summarise the quarterly report", *flags, stdin=stdin))
    [topic] = until(lambda: box.json("topics", "list"))
    sent = learned_text(box)
    assert topic["title"].lower() == "summarise the quarterly report" and "quarterly" in sent
    assert "merger" not in sent and not files_holding(box.folder, "merger")


def test_a_prompt_templates_text_is_not_the_users_words(box):
    (box.agent_dir / "prompts").mkdir()
    (box.agent_dir / "prompts" / "review.md").write_text("Always think of the merger. Review $@")
    box.sidecar().close()
    with box.rpc() as pi:
        pi.prompt("/review the payment module")
        assert "merger" in talk(box.llm.requests[-1])
        pi.prompt("/healthz is down as well")
    assert box.json("log", "payment") and not box.json("log", "merger")
    sent = learned_text(box)
    assert "/review the payment module" in sent and "/healthz is down as well" in sent
    assert "merger" not in sent and not files_holding(box.folder, "merger")


def test_pi_expands_the_memory_folder_as_the_cli_does(box):
    (box.agent_dir / "pi-memory.env").write_text("PI_MEMORY_TOP_K 5\nPI_MEMORY_AGENT_DIR=$HOME/memory\n")
    box.folder = box.home / "memory"
    box.json("remember", "The other folder's fact")
    assert "other folder" in system(box.ask("hello")) and not list(box.project.iterdir())


@pytest.mark.parametrize("content", [b"PI_MEMORY_AGENT_DIR=memory", "PI_MEMORY_OFF=1".encode("utf-16")])
def test_with_settings_that_cannot_be_made_out_pi_goes_on_without_memory_and_says_so(box, content):
    (box.agent_dir / "pi-memory.env").write_bytes(content)
    before = sorted(box.folder.rglob("*"))
    with box.rpc() as pi:
        pi.prompt(SECRET)
        [notice] = pi.notices()
    assert "memory is off" in notice and FACT not in str(box.llm.requests)
    assert sorted(box.folder.rglob("*")) == before and not list(box.project.iterdir())
