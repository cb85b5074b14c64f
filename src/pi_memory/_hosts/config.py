"""Put our keys into an agent's own configuration, and take them out so that it is as it was."""

import difflib
import json
import re
import tomllib
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Any

from pi_memory._errors import PiMemoryError
from pi_memory._hosts import jsonc
from pi_memory._hosts.jsonc import KeyPath
from pi_memory._safety.secrets import mask
from pi_memory._workspace import files, installation
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.settings import Settings

_EMPTY_CONTAINER = re.compile(r"[{\[]\s*[}\]]")
_FOLDERS_MADE = "folders made"
"""In the notes, beside the paths of the user's files."""

Originals = dict[str, str]
"""The keys that we use and that a file had before the first install, which an uninstall must leave.

Each has "" or, for an empty container, the way it was written. None of the user's values is kept.
"""


class PlannedFile:
    """A file's content now, and what it is to become. None stands for no file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        files.refuse_broken_link(path)
        self.before = files.read_text(path) if path.exists() else None
        self.after = self.before


class ConfigFile(PlannedFile, ABC):
    """A file of the user's in which a few keys are ours. Raises `PiMemoryError` if it cannot be parsed."""

    def __init__(self, path: Path, originals: Originals, *, is_first_install: bool) -> None:
        super().__init__(path)
        self.originals, self.is_first_install = originals, is_first_install
        try:
            data = self.get(())
        except (ValueError, RecursionError) as error:
            raise self._unusable(str(error)) from None
        if not isinstance(data, dict):
            raise self._unusable("it holds no object")

    def get(self, path: KeyPath) -> Any:
        """The value at this path; None if there is none."""
        data = self._loads(self.after) if self.after and self.after.strip() else {}
        try:
            for key in path:
                data = data[key]
        except (LookupError, TypeError):
            return None
        return data

    def put(self, path: KeyPath, value: object, *, inside_ours: bool = False) -> None:
        """Set a value, making the containers above it. Unless `inside_ours`, those found are the user's."""
        if self.get(path) == value:
            return
        if not inside_ours:
            self._note_originals(path)
        while len(path) > 1 and self.get(path[:-1]) is None:
            path, value = path[:-1], [value] if isinstance(path[-1], int) else {path[-1]: value}
        if not isinstance(self.get(path[:-1]), list if isinstance(path[-1], int) else dict):
            raise self._unusable(f"{'.'.join(map(str, path[:-1]))} has an unexpected form")
        self.after = self._put(self.after or "", path, value)

    def items(self, path: KeyPath) -> list[Any]:
        """The list at this path; empty if there is none."""
        return found if isinstance(found := self.get(path), list) else []

    def append(self, path: KeyPath, value: object) -> None:
        """Add a value at the end of a list."""
        self.put((*path, len(self.items(path))), value)

    def remove(self, path: KeyPath) -> None:
        """Take a value out, and with it each container above that we made and that is now empty."""
        if self.after is None or self.get(path) is None:
            return
        self.after = self._remove(self.after, path)
        while path:
            path = path[:-1]
            if self.get(path) is None:  # TOML has no table whose only sign was its last member
                continue
            if self.get(path) or self._holds_comment(self.after, path):
                return
            if (original := self.originals.get(json.dumps(path))) is not None:
                self.after = self._restore(self.after, path, original)
                return
            if not path:
                self.after = None
                return
            self.after = self._remove(self.after, path)

    def is_plain_json(self, *, allows_bom: bool) -> bool:
        """Whether a program can read it that knows neither comments nor trailing commas."""
        text = self.after or "{}"
        try:
            json.loads(text.removeprefix("\ufeff") if allows_bom else text)
        except ValueError:
            return False
        return True

    def add_to_set(self, path: KeyPath, word: str) -> None:
        """Have a list hold this word."""
        if word not in self.items(path):
            self.append(path, word)

    def remove_from_set(self, path: KeyPath, word: str) -> None:
        """Undo `add_to_set`, unless the word was noted as the user's."""
        if word in self.items(path) and not self.was_there((*path, word)):
            self.remove((*path, self.items(path).index(word)))

    def note_as_users(self, path: KeyPath) -> None:
        """Have an uninstall leave this key, or this word of a list."""
        self.originals.setdefault(json.dumps(path), "")

    def note_as_ours(self, path: KeyPath) -> None:
        """Drop the notes on a key that the user had and has since deleted, and on all below it."""
        for noted in [each for each in self.originals if tuple(json.loads(each))[: len(path)] == path]:
            del self.originals[noted]

    def was_there(self, path: KeyPath) -> bool:
        """Whether the notes say that this key is the user's."""
        return json.dumps(path) in self.originals

    def _note_originals(self, path: KeyPath) -> None:
        if not self.is_first_install or self.before is None:
            return
        data = self._loads(self.before) if self.before.strip() else {}
        for depth in range(len(path) + 1):
            self.originals[json.dumps(path[:depth])] = "" if data else self._blank(self.before, path[:depth])
            if depth == len(path) or not isinstance(data, dict) or path[depth] not in data:
                return
            data = data[path[depth]]

    def _unusable(self, why: str) -> PiMemoryError:
        return PiMemoryError(
            f"{self.path} cannot be understood ({why}), so nothing was changed. Mend it first."
        )

    @abstractmethod
    def _loads(self, text: str) -> Any: ...

    @abstractmethod
    def _put(self, text: str, path: KeyPath, value: object) -> str: ...

    @abstractmethod
    def _remove(self, text: str, path: KeyPath) -> str: ...

    @abstractmethod
    def _holds_comment(self, text: str, path: KeyPath) -> bool:
        """Of an empty container."""

    def _blank(self, text: str, path: KeyPath) -> str:
        """How an empty container is written, if an edit would lose that."""
        return ""

    def _restore(self, text: str, path: KeyPath, blank: str) -> str:
        """Write an empty container as `_blank` found it."""
        return text


class JsonFile(ConfigFile):
    """JSON, with or without comments."""

    def _loads(self, text: str) -> Any:
        return jsonc.loads(text)

    def _put(self, text: str, path: KeyPath, value: object) -> str:
        return jsonc.put(text if text.strip() else "{}\n", path, value)

    def _remove(self, text: str, path: KeyPath) -> str:
        return jsonc.remove(text, path)

    def _holds_comment(self, text: str, path: KeyPath) -> bool:
        return not _EMPTY_CONTAINER.fullmatch(
            jsonc.source(text, path) if path else text.strip("\ufeff \t\r\n")
        )

    def _blank(self, text: str, path: KeyPath) -> str:
        if path:
            written = jsonc.source(text, path)
            return written if written == "null" or not self._holds_comment(text, path) else ""
        return "" if text.strip() and self._holds_comment(text, path) else text

    def _restore(self, text: str, path: KeyPath, blank: str) -> str:
        if not path:
            return blank
        return jsonc.replace_source(text, path, blank) if blank else text


class TomlFile(ConfigFile):
    """TOML. A table that is new goes at the end of the file."""

    def _loads(self, text: str) -> Any:
        return tomllib.loads(text.removeprefix("\ufeff"))

    def _put(self, text: str, path: KeyPath, value: object) -> str:
        import tomlkit

        if isinstance(value, dict):
            nested: Any = value
            for key in reversed(path):
                nested = {key: nested}
            table = ("\n" if text else "") + tomlkit.dumps(nested)
            with suppress(ValueError):  # an inline table cannot be added to from further down
                self._loads(appended := text + _with_line_ends_of(text, table))
                return appended
        return self._edited(text, path, value)

    def _remove(self, text: str, path: KeyPath) -> str:
        # tomlkit would leave the blank line above a table, and take the comments of the next one along.
        with suppress(ValueError):
            shorter = self._edited(text, path, None)
            if isinstance(value := self.get(path), dict):
                table = self._put("\n", path, value).removeprefix("\n")
                uncut = text.replace(_with_line_ends_of(text, table), "", 1)
                if uncut != text and self._loads(uncut) == self._loads(shorter):
                    return uncut
        return self._edited(text, path, None)

    def _holds_comment(self, text: str, path: KeyPath) -> bool:
        return not path and bool(text.strip())

    def _edited(self, text: str, path: KeyPath, value: object) -> str:
        """With this value set, or removed if it is None."""
        import tomlkit

        bom = "\ufeff" if text.startswith("\ufeff") else ""
        table: Any
        document = table = tomlkit.parse(text.removeprefix(bom))
        for key in path[:-1]:
            table = table[key]
        if value is None:
            del table[path[-1]]
        else:
            table[path[-1]] = value
        return bom + tomlkit.dumps(document)


def _with_line_ends_of(text: str, added: str) -> str:
    return added.replace("\n", "\r\n") if "\r\n" in text else added


class Plan:
    """The changes of one install or uninstall. Nothing is written until all files have been understood."""

    def __init__(self, settings: Settings, agent: str, *, adds_hooks: bool = False) -> None:
        """`adds_hooks`: the agent has none of ours. If there are no notes either, this is a first install."""
        self._notes_file = Folder(settings.agent_dir).local / "installed" / f"{agent}.json"
        self._originals = files.read_state(self._notes_file, dict[str, Originals], {})
        self.has_notes = bool(self._originals)
        self._is_first_install = adds_hooks and not self.has_notes
        self._files: list[PlannedFile] = []

    def config(self, path: Path) -> ConfigFile:
        """One of the user's files, to be edited."""
        kind = TomlFile if path.suffix == ".toml" else JsonFile
        originals = self._originals.setdefault(str(path), {})
        self._files.append(file := kind(path, originals, is_first_install=self._is_first_install))
        return file

    def own_file(self, path: Path, content: str | None) -> None:
        """Write a file that is wholly ours, or with None remove it. Raises `PiMemoryError` if it is taken."""
        if not path.exists() or installation.is_ours(path):
            self._files.append(file := PlannedFile(path))
            file.after = content
        elif content is not None:
            raise PiMemoryError(f"{path} is not pi-memory's. Move it away, and install again.")

    def carry_out(self, *, dry_run: bool, installs: bool) -> list[str]:
        """Write the files, and return a line on each. A dry run shows the lines that would change."""
        changed = [file for file in self._files if file.after != file.before]
        if dry_run:
            return [f"Would {_verb(file)} {file.path}:\n{_difference(file)}" for file in changed]
        made = self._originals.setdefault(_FOLDERS_MADE, {})
        if installs:
            made |= {str(above): "" for file in changed for above in file.path.parents if not above.exists()}
            files.write_state(self._notes_file, self._originals)
        for file in changed:
            if PlannedFile(file.path).before != file.before:
                raise PiMemoryError(f"{file.path} was saved by another program just now. Try again.")
            if file.after is None:
                file.path.unlink()
            else:
                files.write(file.path, file.after)
        if not installs:
            for folder in sorted(made, reverse=True):
                with suppress(OSError):  # it is in use by now
                    Path(folder).rmdir()
            self._notes_file.unlink(missing_ok=True)
        return [f"{_verb(file).capitalize()}d {file.path}" for file in changed]


def _verb(file: PlannedFile) -> str:
    return "create" if file.before is None else "remove" if file.after is None else "change"


def _difference(file: PlannedFile) -> str:
    old, new = ((text or "").splitlines() for text in (file.before, file.after))
    lines = list(difflib.unified_diff(old, new, n=0, lineterm=""))[2:]
    return "\n".join(mask(line) for line in lines if not line.startswith("@@"))
