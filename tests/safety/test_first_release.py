"""What the first release stored under its own masking rules, which missed some secrets, still behaves."""

import pytest

from pi_memory import PiMemoryError

KEY = "Jw4nR8tKx2Vb" + "7QmZc5Ld9HyF"
MISSED, MASKED = (f"On staging use {key} as the API key" for key in (KEY, "[REDACTED]"))
CAUGHT = "The staging password is " + "hunter22"

pytestmark = pytest.mark.slow


@pytest.fixture
def old(machine, first_release):
    return machine("a", first_release)


def saved_by(old, text):
    old("remember", "--global", text)
    return old.entries()[-1]


@pytest.mark.parametrize("flags", [(), ("--purge",)], ids=["forgotten", "purged"])
@pytest.mark.parametrize("text", [MISSED, CAUGHT])
def test_a_model_cannot_bring_back_what_was_removed(old, machine, text, flags):
    old("forget", saved_by(old, text).id, *flags)
    upgraded = machine("a")
    with pytest.raises(PiMemoryError, match="forgotten"):
        upgraded("remember", "--global", text, agent=True)
    assert upgraded.texts() == []


def test_a_forgotten_text_is_recognised_in_the_masked_form_that_models_now_see(old, machine):
    old("forget", saved_by(old, MISSED).id)
    with pytest.raises(PiMemoryError, match="forgotten"):
        machine("a")("remember", "--global", MASKED, agent=True)


def test_a_secret_that_was_missed_is_masked_on_the_way_out_and_can_be_purged(old, machine):
    entry = saved_by(old, MISSED)
    upgraded = machine("a")
    assert upgraded.holds(KEY)
    assert [row["text"] for row in upgraded("export")["entries"]] == [MASKED]
    upgraded("forget", entry.id, "--purge")
    assert not upgraded.holds(KEY)
