"""Changes that a model proposes to the user's entries wait for the user's verdict."""

import pytest

AGENTS_SHELL = {"PI_SESSION_ID": "s1"}


def test_a_proposal_is_judged_against_the_entry_as_it_is_now(terminal):
    one, two = (terminal.json("remember", text)["id"] for text in ("Deploy on Fridays", "We use npm"))
    terminal.json("forget", one, env=AGENTS_SHELL)
    terminal.json("edit", two, "We use yarn", env=AGENTS_SHELL)
    terminal.json("edit", one, "Never deploy on Fridays")
    terminal.json("edit", two, "We use pnpm")
    (proposal,) = terminal.json("review")
    assert proposal["other"]["text"] == "We use pnpm"
    terminal.json("review", "keep-both", proposal["id"])
    assert sorted(terminal.texts()) == ["Never deploy on Fridays", "We use pnpm", "We use yarn"]
    terminal.json("undo")
    terminal.json("edit", two, "We use yarn", env=AGENTS_SHELL)
    terminal.json("review", "approve", terminal.json("review")[0]["id"])
    protected = {entry["text"]: entry["user"] for entry in terminal.json("list")}
    assert protected == {"Never deploy on Fridays": True, "We use yarn": True}


@pytest.mark.parametrize("origin", ["remembered", "typed"])
def test_an_approved_correction_of_the_users_entry_is_protected(machine, origin):
    one = machine("a")
    one.add("We use npm" if origin == "remembered" else "another")
    if origin == "typed":
        one.type("- We use npm")
    one("edit", one.entry("We use npm").id, "We use pnpm", "--done", "--section", "Todos", agent=True)
    one("review", "approve", "--all")
    entry = one.entry("We use pnpm")
    assert (entry.user, entry.done, entry.section) == (True, True, "Todos")
    assert one("edit", entry.id, "We use yarn", agent=True)["status"] == "review"
