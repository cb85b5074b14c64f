"""Pi's dialogs. All that is shown is made harmless to a terminal first."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pi_memory._safety.terminal import printable

T = TypeVar("T")
CallExtension = Callable[[str, object], Any]
"""Has the extension run a method with these arguments, and returns its value."""
_PAGE = 200
_MORE = "More…"


@dataclass(frozen=True)
class Screen:
    """One session's screen. Each method blocks until the user has answered."""

    _call: CallExtension
    dialogs: bool
    """Without them, as under `pi -p`, every question counts as cancelled."""

    def say(self, text: str, level: str = "info") -> None:
        """Show a notice. `level` is "info", "warning" or "error"."""
        self._call("notify", {"text": printable(text), "level": level})

    def widget(self, lines: Sequence[str] | None) -> None:
        """Show lines above the editor, or with None remove them."""
        self._call("widget", {"lines": lines and list(map(printable, lines))})

    def pick(
        self, title: str, items: Sequence[T], label: Callable[[T], str] = str, *, seconds: int = 0
    ) -> T | None:
        """Have the user choose one item, a page at a time. None if they cancel, or let `seconds` pass."""
        limit = {"timeout_ms": seconds * 1000} if seconds else {}
        for start in range(0, len(items), _PAGE):
            page = {printable(label(item)): item for item in items[start : start + _PAGE]}
            options = [*page, _MORE] if start + _PAGE < len(items) else list(page)
            chosen = self._call("select", {"title": printable(title), "options": options} | limit)
            if chosen != _MORE:
                return page.get(chosen)
        return None

    def act(self, title: str, actions: Mapping[str, Callable[[], object]]) -> None:
        """Have the user choose an action by its name, and run it."""
        if chosen := self.pick(title, list(actions)):
            actions[chosen]()

    def confirm(self, title: str, text: str) -> bool:
        """Ask a question of yes or no."""
        return self._call("confirm", {"title": printable(title), "text": printable(text)}) is True

    def confirm_for_good(self, title: str, text: str) -> bool:
        """`confirm` for what cannot be undone. It starts on No, while Pi's own dialog starts on Yes."""
        return self.pick(f"{title}\n{text}", ["No", "Yes"]) == "Yes"

    def ask(self, title: str) -> str:
        """Ask for one line of text. Empty if they cancel."""
        return str(self._call("input", {"title": printable(title)}) or "").strip()

    def edit(self, title: str, text: str) -> str | None:
        """Open a text in an editor, and return the new one. None if it was left as it was."""
        edited = self._call("editor", {"title": printable(title), "text": printable(text)})
        return None if edited in (None, printable(text)) else str(edited)

    def models(self) -> list[str]:
        """The models that this Pi can call, as provider/id."""
        return list(self._call("models", {}))
