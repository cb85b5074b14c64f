"""Whether this user reads a repository's team file. The answer stays on this machine."""

import os
from typing import Literal

from pi_memory._workspace import files
from pi_memory._workspace.checkout import Checkout, read_if_possible
from pi_memory._workspace.folder import TEAM_FOLDER, TEAM_PREFIX, Folder, TeamPlace
from pi_memory._workspace.state import digest


class Trust:
    """The user's decisions. One holds for all worktrees of a repository, and not for a later clone."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def decision(self, checkout: Checkout) -> str:
        """Either "trusted" or "declined"; empty while the user has not been asked."""
        return (
            read_if_possible(self._folder.local / "trust" / _name(checkout)).decode(errors="replace").strip()
        )

    def decide(self, checkout: Checkout, decision: Literal["trusted", "declined"]) -> None:
        """Record the user's decision."""
        self._folder.create()
        files.write(self._folder.local / "trust" / _name(checkout), decision + "\n")

    def open_team_scope(self, checkout: Checkout, own_scopes: tuple[str, ...]) -> str:
        """Tell the folder where this checkout's team scope is, and return its id. Empty if untrusted."""
        scope = TEAM_PREFIX + digest(checkout.root)
        if self.decision(checkout) != "trusted" or self.is_memory_folder(checkout):
            self._folder.team_places.pop(scope, None)
            return ""
        self._folder.team_places[scope] = TeamPlace(checkout.root / TEAM_FOLDER, own_scopes)
        return scope

    def is_memory_folder(self, checkout: Checkout) -> bool:
        """Whether the user keeps their own memory where the team's would be."""
        return os.path.realpath(self._folder.root) == str(checkout.root / TEAM_FOLDER)


def _name(checkout: Checkout) -> str:
    return digest(checkout.git or checkout.root, checkout.created)
