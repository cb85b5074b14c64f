"""Which texts are repeats of each other, and which a model may not save."""

from contextlib import closing

import pytest

from pi_memory import Memory, PiMemoryError

from support.conversation import Conversation


@pytest.fixture
def agent(memory, main, monkeypatch):
    monkeypatch.setenv("PI_SESSION_ID", "s1")
    return Memory(main.parent)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Edit Settings.json", "Edit settings.json"),
        ("Delete with git branch -D", "Delete with git branch -d"),
        ("Code is in src/App", "Code is in src/app"),
        ("Set HTTP_PROXY", "Set http_proxy"),
        ("The key is userId", "The key is userID"),
        ("The branch is `Main`", "The branch is `main`"),
        ("Format years as %Y", "Format years as %y"),
        ("Press G to jump", "Press g to jump"),
        ("The limit is 5 MB", "The limit is 5 Mb"),
        ("删除分支用-D参数", "删除分支用-d参数"),
    ],
)
def test_case_can_be_the_fact(memory, agent, one, other):
    for who in (memory, agent):
        saved = [who.remember(one), who.remember(other)]
        assert memory.entries() == saved and [entry.text for entry in saved] == [one, other]
        memory.undo()
        memory.undo()
    memory.forget(memory.remember(one).id)
    assert agent.remember(other).text == other
    with pytest.raises(PiMemoryError, match="forgotten"):
        agent.remember(one)


@pytest.mark.parametrize(
    "again", ["we host src/app on github", "WE HOST src/app ON GITHUB!", "We  Host src/app on Github."]
)
def test_prose_in_other_case_is_a_repeat(agent, again):
    first = agent.remember("We host src/app on GitHub")
    assert agent.remember(again) == first


@pytest.mark.parametrize(
    ("old", "new"), [("Settings.json", "settings.json"), ("Use Makefile", "Use makefile")]
)
def test_a_model_can_correct_only_the_case(agent, old, new):
    agent.remember(new, replaces=agent.remember(old).id)
    assert [entry.text for entry in agent.entries()] == [new]


@pytest.mark.slow
def test_each_release_honours_the_tombstones_of_the_other(machine, first_release):
    new, old = machine("shared"), machine("shared", release=first_release)
    for forgets, learns, text in ((old, new, "Edit Settings.json"), (new, old, "Use git branch -D")):
        forgets("forget", forgets("remember", text)["id"])
        with pytest.raises(PiMemoryError, match="forgotten"):
            learns("remember", text, agent=True)


@pytest.mark.parametrize(
    "tail",
    [
        "</text>",
        "\n</content>\n",
        " </parameter>\n</invoke>",
        '</text>\n<parameter name="section">Findings',
        "</arg_value></tool_call>",
        "</｜DSML｜parameter>",
        "<|tool_call_end|>",
        " <|tool_call_end|>",
        '\n<parameter name="section">Findings',
    ],
)
def test_a_models_text_that_runs_into_its_tool_call_is_refused(memory, agent, tail):
    with pytest.raises(PiMemoryError, match="markup of a tool call"):
        agent.remember("Staging needs the VPN." + tail)
    assert memory.entries() == []
    assert memory.remember("Staging needs the VPN." + tail).text.endswith(tail.strip())


@pytest.mark.parametrize(
    "text",
    ["Scripts go before </body>", "Wrap it in <b>bold</b>", "Calls end in `</invoke>`", "Return List<User>"],
)
def test_a_fact_about_markup_is_saved(agent, text):
    assert agent.remember(text).text == text


@pytest.mark.slow
def test_the_tool_tells_the_model_why(terminal):
    terminal.sidecar()
    with (
        closing(Conversation(terminal, terminal.project)) as chat,
        pytest.raises(AssertionError, match="markup"),
    ):
        chat.tool("memory_save", text="Staging needs the VPN.</parameter>")
    assert terminal.texts() == []


@pytest.mark.slow
def test_remember_takes_a_section_only_in_lower_case_or_with_a_colon(terminal):
    whole = [
        "Convention over configuration",
        "TODO comments name a ticket",
        "Todo::new is slow",
        "Note: mind it",
    ]
    labelled = {
        "conventions a": "a",
        "Conventions: b": "b",
        "--global CONV: c": "c",
        "约定：d": "d",
        "约定 e": "e",
    }
    terminal.sidecar()
    with closing(Conversation(terminal, terminal.project)) as chat:
        for args in (*whole, *labelled):
            chat.command("remember", args)
    found = {entry["text"]: entry["section"] for entry in terminal.json("list")}
    assert found == dict.fromkeys(whole, "Findings") | dict.fromkeys(labelled.values(), "Conventions")
