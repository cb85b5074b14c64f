"""Which files are rules that a person wrote for an agent, and which agents read them by themselves."""

import os
import re
from pathlib import Path

_RULES_NAME = re.compile(
    r"(?:^|[\W_])(?:claude|agents?|gemini|qwen|conventions|guidelines|instructions|\w*rules?)(?:[\W_]|$)"
    r"|\.mdc$|规则|规范",
    re.I,
)
_RULES_FOLDERS = {"rules", ".clinerules", "instructions", "steering"}
_FOLDERS_IN_A_PROJECT = (".cursor/rules", ".claude/rules", ".windsurf/rules", ".clinerules")
_FILES_IN_A_PROJECT = ("AGENTS.md", "CLAUDE.md", "GEMINI.md", ".cursorrules", ".windsurfrules", ".clinerules")
_READ_BY = {
    "Pi": ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD"),
    "Claude Code": ("CLAUDE.md", "AGENTS.md"),
    "Codex": ("AGENTS.override.md", "AGENTS.md"),
    "Gemini CLI": ("GEMINI.md",),
    "OpenCode": ("AGENTS.md", "CLAUDE.md"),
}
"""Of these files, in one folder, each agent reads the first that is there."""


def is_rules_file(path: Path) -> bool:
    """Whether its name or its folder says that a file holds rules."""
    return bool(_RULES_NAME.search(path.name)) or path.parent.name in _RULES_FOLDERS


def rules_files_in(folder: Path) -> list[Path]:
    """Every file of a folder of rules, or those that a project's folder has in the usual places."""
    places = [folder / name for name in _FOLDERS_IN_A_PROJECT]
    if folder.name in _RULES_FOLDERS:
        places = [folder]
    elif folder.name in (".cursor", ".claude"):
        places = [folder / "rules"]
    found = [folder / name for name in _FILES_IN_A_PROJECT]
    found += sorted(file for place in places for file in place.rglob("*") if file.suffix in (".md", ".mdc"))
    return [file for file in dict.fromkeys(found) if file.is_file()]


def agent_of_folder(path: Path, pi_dir: Path) -> str:
    """The agent in whose own folder a rules file lies, so that it holds in every project. Else empty."""
    home = Path.home()
    folders = {
        pi_dir: "Pi",
        home / ".claude": "Claude Code",
        home / ".claude" / "rules": "Claude Code",
        home / ".codex": "Codex",
        home / ".gemini": "Gemini CLI",
        home / ".config" / "opencode": "OpenCode",
    }
    return folders.get(path.parent, "")


def agents_that_read(path: Path, project_root: Path | None, pi_dir: Path) -> list[str]:
    """The agents that give this file to their model anyway, when they run in this project."""
    if agent := agent_of_folder(path, pi_dir):
        return [agent] if path.name in _READ_BY[agent] or path.parent.name == "rules" else []
    if path.is_relative_to(Path.home() / ".claude" / "projects"):
        return ["Claude Code"]
    folder = Path(os.path.realpath(path.parent))
    if not project_root or not (folder.is_relative_to(project_root) or project_root.is_relative_to(folder)):
        return []
    if path.name == "CLAUDE.local.md" or ".claude" in folder.parts[-2:]:
        return ["Claude Code"]
    firsts = {
        agent: next((folder / name for name in names if (folder / name).is_file()), None)
        for agent, names in _READ_BY.items()
    }
    return [agent for agent, first in firsts.items() if first and first.samefile(path)]
