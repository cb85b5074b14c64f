"""Two guards that no command or frame can show. These tests alone use learning's private classes."""

import threading

from pi_memory._entries.review import Review
from pi_memory._entries.store import Store
from pi_memory._learning import Learner
from pi_memory._llm import open_helper
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.project import Projects
from pi_memory._workspace.settings import Settings

from support.learning import EMPTY_EXPORT, LearningFolder

TOKEN = "ghp_" + "a1B2c3D4e5" * 4


def test_the_helper_masks_whatever_its_caller_did_not(home, llm):
    """Every caller masks its text first, which hides this last guard."""
    settings = Settings(openai_compat_model="small", openai_compat_base_url=llm.url)
    open_helper(Folder(home / "memory"), settings, "").ask(f"key {TOKEN}", f"令牌是{TOKEN}，半个\ud83d")
    assert TOKEN not in str(llm.requests) and str(llm.requests).count("[REDACTED]") == 2


def test_a_drain_that_is_told_to_stop_finishes_its_session_and_leaves_the_rest_queued(terminal, llm):
    """A sidecar that stops also exits, which hides whether its drain would have gone on."""
    learning, stop = LearningFolder(terminal), threading.Event()
    learning.queued_session("One.")
    learning.queued_session("Two.")
    llm.default = lambda _: stop.set() or EMPTY_EXPORT
    store = Store(Folder(learning.root))
    learner = Learner(store, Projects(store.folder), Review(store), lambda: None)
    settings = Settings(openai_compat_model="small", openai_compat_base_url=llm.url)
    assert (learner.drain(settings, automatic=False, stop=stop).sessions, learning.queued()) == (1, 1)
