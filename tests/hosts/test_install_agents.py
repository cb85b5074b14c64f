"""`install AGENT` and `uninstall AGENT` on configuration files as users keep them."""

import hashlib
import json
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pi_memory._hosts import commands, jsonc

FILES = {
    "claude": (".claude/settings.json", ".claude.json"),
    "codex": (".codex/hooks.json", ".codex/config.toml"),
    "gemini": (".gemini/settings.json",),
    "opencode": (".config/opencode/opencode.jsonc",),
}
COMMENTED = """// 我的设置
{
\t"model": "x", // the usual one
\t"hooks": {
\t\t/* mine */
\t\t"SessionStart": [{"hooks": [{"type": "command", "command": "echo mine"}]}] // stays first
\t},
\t"permissions": {"allow": ["Bash"]},
\t"mcpServers": {"other": {"command": "other", "url": "http://x//y"},},
}
"""
TOML = """# 我的设置
model = "x"  # the usual one

[mcp_servers.other]
command = 'other'

# about the last table
[features]
goals = true
"""
STYLES = {
    "absent": (None, None),
    "blank": ("\n", ""),
    "commented": (COMMENTED, TOML),
    "windows": ("\ufeff" + COMMENTED.replace("\n", "\r\n"), "\ufeff" + TOML.replace("\n", "\r\n")),
    "one line": ('{"a":1,"hooks":{"Stop":[]}}', 'model = "x"'),
    "empty containers": (
        '{"hooks": { }, "mcpServers": {\n}, "permissions": {"allow": []}}',
        "[mcp_servers]\n",
    ),
    "null containers": ('{"hooks": null, "mcpServers": null, "permissions": {"allow": null}}', ""),
    "only a comment inside": ("{ // nothing yet\n}\n", "# nothing yet\n"),
    "inline": ("{}", 'mcp_servers = {other = {command = "other"}}\n'),
    "set up by hand before": (
        '{"mcpServers": {"pi-memory": {"command": "pi-memory", "args": ["mcp"]}},\n'
        ' "permissions": {"allow": ["mcp__pi-memory"]}}',
        '[mcp_servers.pi-memory]\ncommand = "pi-memory"\nargs = ["mcp"]\n\n# next\n[features]\n',
    ),
}


def write(home, agent, json_text, toml_text):
    for name in FILES[agent]:
        if (text := toml_text if name.endswith(".toml") else json_text) is not None:
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_bytes(text.encode())


def snapshot(home):
    """The content of every file but pi-memory's own."""
    found = (path for path in home.rglob("*") if path.is_file() and ".pi" not in path.relative_to(home).parts)
    return {
        str(path.relative_to(home)): path.read_bytes().decode()
        for path in found
        if ".local" not in path.parts
    }


def only_adds(before, after):
    rest = iter(after)
    return all(character in rest for character in "".join(before.replace("null", "").split()))


@pytest.mark.slow
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("agent", FILES)
def test_an_install_only_adds_can_be_repeated_and_is_undone_exactly(terminal, home, agent, style):
    write(home, agent, *STYLES[style])
    before = snapshot(home)
    assert "pi-memory" in "".join(terminal.json("install", agent, "--dry-run"))
    assert snapshot(home) == before and not terminal.folder.exists()

    terminal.json("install", agent)
    after = snapshot(home)
    assert after != before and all(only_adds(text, after[name]) for name, text in before.items())
    if style == "windows":
        assert not any("\n" in after[name].replace("\r\n", "") for name in before)
    assert "already" in terminal.json("install", agent)[0] and snapshot(home) == after
    assert "Would" in terminal.json("uninstall", agent, "--dry-run")[0] and snapshot(home) == after

    terminal.json("uninstall", agent)
    assert snapshot(home) == before
    assert terminal.json("uninstall", agent)[0] == "Nothing to remove."
    assert style != "absent" or not (home / FILES[agent][0].partition("/")[0]).exists()


@pytest.mark.parametrize("loses_notes", [False, True])
@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_our_server_stays_ours_after_our_hooks_went_missing(terminal, home, agent, loses_notes):
    terminal.json("install", agent)
    (home / FILES[agent][0]).write_text("{}")
    if loses_notes:
        shutil.rmtree(terminal.folder)
    terminal.json("install", agent)
    terminal.json("uninstall", agent)
    assert "pi-memory" not in str(snapshot(home))


def test_a_server_that_replaces_one_the_user_deleted_is_ours(terminal, home):
    write(home, "gemini", *STYLES["set up by hand before"])
    terminal.json("install", "gemini")
    write(home, "gemini", "{}", None)
    terminal.json("install", "gemini")
    terminal.json("uninstall", "gemini")
    assert "pi-memory" not in str(snapshot(home))


@pytest.mark.slow
@pytest.mark.parametrize("installs_again", [False, True])
@pytest.mark.parametrize("agent", ["claude", "codex", "gemini"])
def test_without_our_notes_the_users_own_server_and_rule_stay(terminal, home, agent, installs_again):
    write(home, agent, *STYLES["set up by hand before"])
    before = snapshot(home)
    terminal.json("install", agent)
    shutil.rmtree(terminal.folder)
    if installs_again:
        terminal.json("install", agent)
    terminal.json("uninstall", agent)
    after = snapshot(home)
    assert all(only_adds(text, after.get(name, "")) for name, text in before.items())
    assert "pi_memory" not in str(after)


@pytest.mark.parametrize(
    ("line", "is_ours"),
    [
        ("pi-memory status | ~/bin/notify-hook claude", False),
        ("pi-memory hook claude; say done", False),
        ("tee /tmp/log | pi-memory hook claude || true", False),
        ("echo 'pi-memory hook claude", False),
        ("pi-memory hook claude", True),
        ("/usr/bin/python3.12 '/my clone/bin/pi-memory' hook claude || true", True),
        (r"try { & 'C:\it''s\python.exe' '-P' '-m' 'pi_memory' 'hook' 'codex' } catch {}; exit 0", True),
        (r"try { & 'C:\python.exe' 'C:\clone\bin\pi-memory' 'hook' 'gemini' } catch {}; exit 0", True),
    ],
)
def test_a_hook_is_ours_only_if_it_does_nothing_but_run_us(line, is_ours):
    assert commands.is_our_hook(line) == is_ours


@pytest.mark.parametrize(
    ("agent", "start", "is_read"),
    [("claude", "// mine\n", False), ("claude", "\ufeff", True), ("codex", "\ufeff", False)],
)
def test_hooks_in_a_file_that_the_agent_ignores_are_not_live(terminal, home, agent, start, is_read):
    (path := home / FILES[agent][0]).parent.mkdir()
    path.write_text(start + "{}")
    assert ("plain JSON" not in "".join(terminal.json("install", agent))) == is_read
    [found] = [each for each in terminal.json("status")["agents"] if each["name"] == agent]
    assert found["live"] == ("plain JSON" not in found["todo"]) == is_read


def test_codexs_server_needs_no_file_beside_its_configuration(terminal, home):
    terminal.json("install", "codex", env={"PI_MEMORY_PYTHON": "/gone/python"})
    assert snapshot(home).keys() == set(FILES["codex"])
    server = tomllib.loads((home / FILES["codex"][1]).read_text())["mcp_servers"]["pi-memory"]
    done = terminal.run(server["command"], *server["args"], stdin='{"id":1,"method":"tools/list"}\n')
    assert json.loads(done.stdout)["result"] == {"tools": []}


def test_installing_in_opencode_tells_how_to_stay_fast_offline(terminal):
    assert "npm_config_offline=true" in "".join(terminal.json("install", "opencode"))


def test_only_our_tools_are_allowed_and_what_the_user_added_since_stays(terminal, home):
    terminal.json("install", "claude")
    path = home / ".claude" / "settings.json"
    settings = json.loads(path.read_text())
    assert settings.keys() == {"hooks", "permissions"} and settings["permissions"] == {
        "allow": ["mcp__pi-memory"]
    }
    mine = {"type": "command", "command": "echo mine"}
    settings["hooks"]["Stop"][0]["hooks"].append(mine)
    settings["permissions"]["allow"].append("Bash")
    path.write_text(json.dumps(settings))

    terminal.json("install", "claude", env={"PI_MEMORY_PYTHON": "/moved/python"})
    assert path.read_text().count("hook claude") == path.read_text().count("/moved/python") == 8
    shutil.rmtree(terminal.folder)
    terminal.json("uninstall", "claude")
    assert json.loads(path.read_text()) == {
        "hooks": {"Stop": [{"hooks": [mine]}]},
        "permissions": {"allow": ["Bash"]},
    }
    assert not (home / ".claude.json").exists()


@pytest.mark.parametrize(
    ("agent", "name", "text", "cause"),
    [
        ("claude", ".claude.json", '{\n"a": 1\n"b": 2}', "line 3"),
        ("claude", ".claude/settings.json", '{"hooks": []}', "hooks has an unexpected form"),
        ("gemini", ".gemini/settings.json", "[]", "holds no object"),
        ("gemini", ".gemini/settings.json", "[" * 5000, "Nested more than"),
        ("codex", ".codex/config.toml", "model = \n", "line 1"),
        ("opencode", ".config/opencode/plugins/pi-memory.js", "// mine", "not pi-memory's"),
    ],
)
def test_a_file_that_cannot_be_understood_stops_the_whole_install(terminal, home, agent, name, text, cause):
    (home / name).parent.mkdir(parents=True, exist_ok=True)
    (home / name).write_text(text)
    done = terminal.cli("install", agent)
    assert done.returncode == 1 and name in done.stderr and cause in done.stderr
    assert snapshot(home) == {name: text}


def test_codex_is_live_only_once_the_user_has_approved_its_hooks(terminal, home):
    def codex():
        return next(each for each in terminal.json("status")["agents"] if each["name"] == "codex")

    write(home, "codex", None, TOML)
    assert codex()["todo"] == "Run `pi-memory install codex`."
    assert "/hooks" in "".join(terminal.json("install", "codex"))
    config = home / ".codex" / "config.toml"
    assert "hooks" not in tomllib.loads(config.read_text()) and not codex()["live"]
    assert "codex not live" in terminal.cli("status").stdout and "/hooks" in terminal.cli("status").stdout

    events = "session_start subagent_start user_prompt_submit pre_tool_use post_tool_use stop session_end"
    written = (hooks := home / ".codex" / "hooks.json").read_text()
    with config.open("a") as file:
        for event, [group] in zip(events.split(), json.loads(written)["hooks"].values(), strict=True):
            identity = group | {"event_name": event, "hooks": [group["hooks"][0] | {"async": False}]}
            digest = hashlib.sha256(json.dumps(identity, sort_keys=True, separators=(",", ":")).encode())
            file.write(f'\n[hooks.state."{hooks}:{event}:0:0"]\n')
            file.write(f'trusted_hash = "sha256:{digest.hexdigest()}"\n')
    assert codex()["live"]
    hooks.write_text(written.replace('"timeout": 10', '"timeout": 20', 1))
    assert "/hooks" in codex()["todo"]
    terminal.json("uninstall", "codex")
    assert config.read_text() == TOML


def test_a_linked_file_stays_a_link_and_the_cli_stays_for_other_agents(terminal, home):
    (real := home / "dotfiles.json").write_text("{}\n")
    (home / ".gemini").mkdir()
    (home / ".gemini" / "settings.json").symlink_to(real)
    for agent in ("gemini", "claude"):
        terminal.json("install", agent)
    assert "hook gemini" in real.read_text()
    assert "still installed in: pi, claude" in terminal.json("uninstall", "gemini")[-1]
    assert real.read_text() == "{}\n" and (home / ".local" / "bin" / "pi-memory").exists()


def test_opencodes_loader_does_nothing_once_the_package_has_gone(terminal, home):
    terminal.json("install", "opencode")
    loader = (home / ".config/opencode/plugins/pi-memory.js").read_text().replace("opencode.js", "gone.js")
    script = f"{loader}\nconsole.log(JSON.stringify(await PiMemory({{}})))"
    assert subprocess.check_output(["node", "--input-type=module", "-e", script], text=True) == "{}\n"


DATA = st.recursive(
    st.none() | st.integers() | st.text('a"/*\\,}中\n'),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("ab/", max_size=2), inner, max_size=3)
    ),
    max_leaves=6,
)


@pytest.mark.slow
@settings(max_examples=150)
@given(
    st.dictionaries(st.text("ab/", max_size=2), DATA, min_size=1, max_size=3),
    DATA,
    st.sampled_from([None, 0, 2, "\t"]),
    st.sampled_from(["\n", "\r\n", ' // "c", }\n', " /* ] */\n"]),
)
def test_removing_a_key_undoes_putting_it(data, value, indent, line_end):
    text = json.dumps(data, indent=indent).replace("\n", line_end)
    assert jsonc.loads(text) == data
    longer = jsonc.put(text, ("new",), value)
    assert jsonc.loads(longer) == data | {"new": value}
    assert jsonc.remove(longer, ("new",)) == text
    for key in data:
        assert jsonc.loads(jsonc.remove(longer, (key,))) == {
            k: v for k, v in jsonc.loads(longer).items() if k != key
        }


def test_uninstall_goes_on_when_a_cached_file_vanishes_while_it_is_measured(terminal, home, monkeypatch):
    (cache := home / "cache" / "pi-memory").mkdir(parents=True)
    (cache / "model").write_bytes(bytes(2_000_000))
    (cache / "passing.tmp").touch()
    lstat = Path.lstat

    def vanish_first(path):
        if path.name == "passing.tmp":
            path.unlink()
        return lstat(path)

    monkeypatch.setattr(Path, "lstat", vanish_first)
    said = terminal.json("uninstall", "--dry-run", env={"XDG_CACHE_HOME": str(cache.parent)})
    assert any(str(cache) in line and "(2 MB)" in line for line in said)
    assert not (cache / "passing.tmp").exists()
