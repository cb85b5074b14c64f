"""Two guards that no command or frame can show. These tests alone use learning's private classes."""

import threading

import pytest

from pi_memory._actions import upkeep
from pi_memory._learning.report import RunOptions
from pi_memory._services import open_here

from support.learning import EMPTY_EXPORT, LearningFolder

TOKEN = "ghp_" + "a1B2c3D4e5" * 4


@pytest.fixture
def opened(llm, monkeypatch):
    monkeypatch.setenv("PI_MEMORY_OPENAI_COMPAT_MODEL", "small")
    monkeypatch.setenv("PI_MEMORY_OPENAI_COMPAT_BASE_URL", llm.url)
    services, caller = open_here()
    yield services, caller
    services.close()


def test_the_helper_masks_whatever_its_caller_did_not(opened, llm):
    """Every caller masks its text first, which hides this last guard."""
    services, caller = opened
    services.helper(caller).ask(f"key {TOKEN}", f"令牌是{TOKEN}，半个\ud83d")
    assert TOKEN not in str(llm.requests) and str(llm.requests).count("[REDACTED]") == 2


def test_a_drain_that_is_told_to_stop_finishes_its_session_and_leaves_the_rest_queued(terminal, opened, llm):
    """A sidecar that stops also exits, which hides whether its drain would have gone on."""
    learning, stop = LearningFolder(terminal), threading.Event()
    learning.queued_session("One.")
    learning.queued_session("Two.")
    llm.default = lambda _: stop.set() or EMPTY_EXPORT
    assert (upkeep.drain(*opened, RunOptions(stop=stop)).sessions, learning.queued()) == (1, 1)
