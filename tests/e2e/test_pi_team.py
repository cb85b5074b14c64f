"""Team memory in real Pi."""

from support.harness import Dialogs, until
from support.repository import GitRepository


def test_pi_offers_trust_once_and_shares_from_the_menu(box):
    repository = GitRepository(box)
    repository.commit({".pi-memory/MEMORY.md": "- Staging needs the VPN\n"})
    box.json("remember", "Refunds take a day")
    box.sidecar().close()
    dialogs = Dialogs()
    dialogs.answers.append(True)
    with box.rpc(on_dialog=dialogs) as pi:
        until(lambda: pi.say("/memory history") and len(box.texts()) == 2)
        assert "Staging needs the VPN" in dialogs.seen[0]["message"]
    dialogs.seen.clear()
    dialogs.answers.extend(["Refunds", "Share with the team"])
    with box.rpc(on_dialog=dialogs) as pi:
        assert "Shared" in pi.say("/memory browse")
    assert [dialog["method"] for dialog in dialogs.seen] == ["select", "select"]
    assert "Refunds take a day" in repository.git("diff")
    assert "[team] Staging needs the VPN" in str(box.ask("hello"))
