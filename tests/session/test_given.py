"""A client that sends no marks is given nothing twice."""

from concurrent.futures import ThreadPoolExecutor

import pytest

VPN = "Staging deploys need the VPN"


@pytest.mark.slow
def test_the_sidecar_keeps_what_each_session_was_given(terminal):
    entry = terminal.json("remember", VPN)
    frames = terminal.sidecar()

    def ask(session, **fields):
        reply = terminal.connect().call(
            "preflight", session=session, cwd=terminal.project, prompt=VPN, **fields
        )
        return reply["message"]

    def has_entry(session, **fields):
        return entry["id"] in ask(session, **fields)

    assert [has_entry("a"), has_entry("a"), has_entry("b")] == [True, False, True]
    assert has_entry("a", marks=[]), "a client's own marks decide"
    assert has_entry("") and has_entry("")
    frames.call("compacted", session="a")
    assert [has_entry("a"), has_entry("a"), has_entry("b")] == [True, False, False]

    assert not has_entry("capped", cap=frames.call("cap", cwd=terminal.project)["cap"])
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(has_entry, ["side by side"] * 4)) == 1

    terminal.cli("stop")
    terminal.sidecar()
    assert not has_entry("a")
    terminal.json("forget", entry["id"])
    assert ["no longer holds" in ask("a") for _ in range(2)] == [True, False]
