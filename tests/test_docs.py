"""The docs describe today's product."""

import json
import re
import runpy

import pytest

from pi_memory import Memory
from pi_memory._cli import cli
from pi_memory._workspace.settings import VARIABLES

from support import ROOT

PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/**/*.md")])


def test_the_generated_pages_are_current():
    for name, text in runpy.run_path(str(ROOT / "scripts" / "reference"))["pages"]():
        assert (ROOT / name).read_text() == text, "run scripts/reference"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_command_and_setting_exists(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
    code = "\n".join(re.findall(r"```.*?```|`[^`]+`", text, re.S))
    assert set(re.findall(r"(?:`|^ *|bin/|[$|] )pi-memory ([a-z-]+)", code, re.M)) <= cli.commands.keys()
    assert set(re.findall(r"PI_MEMORY_([A-Z_]+)", text)) <= {*VARIABLES, "PREFLIGHT_TIMEOUT_MS"}


@pytest.mark.slow
def test_the_python_example_runs_and_every_method_is_listed(capsys):
    text = (ROOT / "docs" / "integration.md").read_text()
    exec(re.search(r"```python\n(.*?)```", text, re.S)[1])
    assert "Staging needs the VPN" in capsys.readouterr().out
    assert [name for name in vars(Memory) if name[0] != "_" and f"`{name}(" not in text] == []


def test_every_slash_command_is_listed():
    commands = json.loads((ROOT / "src" / "pi_memory" / "extension" / "commands.json").read_text())
    names = [*commands, *(f"memory {word}" for word in commands["memory"]["words"])]
    text = (ROOT / "docs" / "pi.md").read_text()
    assert [name for name in names if not re.search(f"`/{name}[ `]", text)] == []
