"""Other programs' memory, where imported entries go, and exports."""

import json

import pytest

from support import DATA

NOTE = """
    ---
    name: no-mocks
    description: "Tests hit a real database: no mocks"
    metadata:
      type: feedback
    ---

    Do not mock the database.

    **Why:** a mock hid a broken migration.
    """


@pytest.mark.parametrize("named", ["memory", "memory/MEMORY.md"])
def test_claude_codes_notes_arrive_whole_and_its_index_gives_way(terminal, write, named):
    write("memory/MEMORY.md", "- [No mocks](no_mocks.md) — real DB\n- [Lost](lost.md) — CI is on Fridays")
    write("memory/no_mocks.md", NOTE)
    report = terminal.json("import", terminal.project / named)
    assert report["left_out"] == ["MEMORY.md, line 1: an index line, whose file is imported"]
    assert [(e["section"], e["context"], e["text"], e["user"]) for e in terminal.json("list")] == [
        (
            "Conventions",
            "Tests hit a real database: no mocks",
            "Do not mock the database.\n\n**Why:** a mock hid a broken migration.",
            False,
        ),
        ("Findings", "", "[Lost](lost.md) — CI is on Fridays", False),
    ]


def test_an_index_leads_to_no_file_outside_its_folder(terminal, write):
    write("private.md", "- My diary")
    terminal.json("import", write("memory/MEMORY.md", "- [Diary](../private.md)"))
    assert terminal.texts() == ["[Diary](../private.md)"]


@pytest.mark.parametrize(
    "globs",
    [
        "globs: *.sql,db/**/*.{py,go}",
        'globs: ["*.sql", "db/**/*.{py,go}"]',
        "paths:\n  - '*.sql'\n  - db/**/*.{py,go}",
        "paths:\n  - '*.sql' # queries\n  - db/**/*.{py,go}\n  - '!**/*_test.go'",
    ],
)
def test_a_rules_globs_become_its_triggers_and_its_context(terminal, write, globs):
    write(".cursor/rules/db.mdc", f"---\ndescription: Migrations\n{globs}\n---\nKeep them reversible.")
    write(".cursor/rules/all.mdc", "---\ndescription:\nglobs:\nalwaysApply: true\n---\n- Be brief")
    terminal.json("import", terminal.project / ".cursor" / "rules")
    brief, rule = terminal.json("list")
    assert (brief["context"], rule["context"]) == ("", "For `*.sql, db/**/*.{py,go}` > Migrations")
    assert terminal.json("cues", rule["id"])["triggers"] == ["**/*.sql", "db/**/*.{py,go}"]
    assert terminal.json("cues", brief["id"])["triggers"] == []


def test_a_glob_that_cannot_be_a_trigger_is_named_and_the_rule_still_arrives(terminal, write):
    report = terminal.json("import", write("a.mdc", "---\nglobs: ../up/**,src/**\n---\n- Be brief"))
    assert "../up/**" in report["warnings"][0]
    assert terminal.json("cues", terminal.json("list")[0]["id"])["triggers"] == ["src/**"]


def test_notes_between_section_signs_or_time_comments_stay_whole(imported, terminal):
    text = "Uses fish.\n§\nNever deploy on:\n- Fridays\n\nAsk first.\n§\nPort 80 <!-- created=2026-01-05 -->"
    expected = [("", "Never deploy on:\n- Fridays\n\nAsk first."), ("", "Port 80"), ("", "Uses fish.")]
    assert imported(text, "USER.md") == expected
    text = (
        "<!-- 2026-03-04 10:12:03 [a1b2] -->\n#lesson Pin it.\nOr not.\n<!-- 2026-03-05 09:00:00 [c] -->\nB"
    )
    imported(text, "MEMORY.md")
    times = {entry["text"]: entry["timestamp"][:16] for entry in terminal.json("list")}
    assert times["#lesson Pin it.\nOr not."] == "2026-03-04T10:12" and times["B"] == "2026-03-05T09:00"
    assert times["Port 80"] == "2026-01-05T00:00"


@pytest.mark.parametrize("name", ["memory.jsonl", "memory.json"])
def test_the_mcp_memory_servers_graph(terminal, write, name):
    lines = [
        {"type": "entity", "name": "staging", "entityType": "server", "observations": ["Port 80", "No TLS"]},
        {"type": "entity", "name": "prod", "entityType": "server", "observations": ["Port 80"]},
        {"type": "relation", "from": "prod", "to": "staging", "relationType": "is_copied_to"},
    ]
    report = terminal.json("import", write(name, "\n".join([*map(json.dumps, lines), '{"type": "ent'])))
    assert [line.partition(":")[0] for line in report["left_out"]] == [f"{name}, line 4"]
    assert sorted((e["context"], e["text"]) for e in terminal.json("list")) == [
        ("", "prod is copied to staging"),
        ("prod (server)", "Port 80"),
        ("staging (server)", "No TLS"),
        ("staging (server)", "Port 80"),
    ]


def test_mem0s_memories_say_whose_they_are_when_there_are_several_users(imported):
    rows = [{"id": "1", "memory": "Likes tabs", "user_id": "u1", "created_at": "2026-02-03T10:00:00-07:00"}]
    assert imported(json.dumps(rows), "mem0.json") == [("", "Likes tabs")]
    rows.append({"id": "2", "memory": "Hates tabs", "user_id": "u2"})
    assert imported(json.dumps({"results": rows}, indent=2), "mem0.json")[1:] == [
        ("About u1", "Likes tabs"),
        ("About u2", "Hates tabs"),
    ]


def test_rules_in_json_keep_their_keys(imported):
    rules = {"git": {"never": ["Force-push"], "sign": True}}
    assert imported(json.dumps(rules), ".cursorrules") == [
        ("git", "sign: true"),
        ("git > never", "Force-push"),
    ]


def test_a_rules_file_is_the_users_own_and_stays_in_its_project(terminal, write):
    agent = {"env": {"PI_SESSION_ID": "s"}}
    terminal.json("remember", "Use pnpm", **agent)
    path = write("AGENTS.md", "- Use pnpm\n## Database preferences\n- Postgres\n## Preferences\n- Tabs")
    terminal.json("import", path)
    entries = terminal.json("list")
    assert [(entry["scope"], entry["user"]) for entry in entries] == [("project", True)] * 3
    assert terminal.json("forget", entries[0]["id"], **agent)["status"] == "review"
    terminal.json("import", write("GEMINI.md", "- Deploy freely"), **agent)
    assert not next(entry for entry in terminal.json("list") if entry["text"] == "Deploy freely")["user"]


def test_the_rules_in_an_agents_own_folder_are_global(terminal):
    (path := terminal.agent_dir / "AGENTS.md").write_text("Answer briefly.")
    assert terminal.json("import", path)["warnings"][0].startswith("Pi already reads AGENTS.md")
    assert terminal.json("list")[0]["scope"] == "global"


def test_the_warning_names_the_agents_that_read_the_file_anyway(terminal, write):
    claude = write("CLAUDE.md", "- One")
    assert "Pi already reads CLAUDE.md" in terminal.cli("import", claude, "--dry-run").stderr
    write("AGENTS.md", "- Two")  # Pi reads only the first of the two
    assert terminal.json("import", claude)["warnings"][0].startswith(
        "Claude Code already reads CLAUDE.md, so"
    )
    assert terminal.json("import", write(".cursorrules", "- Three"))["warnings"] == []


def test_project_is_obeyed_for_an_export_or_else_said_to_be_ignored(terminal, write):
    entry = terminal.json("remember", "Tabs", "--global")
    path = write("all.json", json.dumps(terminal.json("export")))
    assert "does not move" in terminal.json("import", path, "--project")["warnings"][0]
    terminal.json("forget", entry["id"])
    assert terminal.json("import", path, "--project")["warnings"] == []
    assert terminal.json("list")[0]["scope"] == "project"
    sessions = terminal.json("import", DATA / "pi-sessions", "--project", "--dry-run")
    assert "--project does not apply to sessions" in sessions["warnings"][0]


def test_an_export_can_be_one_projects_and_can_be_markdown(terminal, write, imported):
    (other := terminal.home / "side").mkdir()
    terminal.json("remember", "Side project's fact", cwd=other)
    terminal.json("remember", "My taste", "--global")
    ours = imported("## Never\n- Force-push\n## Release\n1. Tag\n2. Push")[1:]
    exported = terminal.json("export", "--project")
    assert len(exported["entries"]) == 2 and len(exported["projects"]) == 1
    assert [entry["text"] for entry in terminal.json("export", "--global")["entries"]] == ["My taste"]
    assert "# Project side\n" in terminal.cli("export", "--markdown").stdout
    path = write("out.md", terminal.cli("export", "--project", "--markdown").stdout)
    fresh = {"env": {"PI_MEMORY_AGENT_DIR": str(terminal.home / "new")}}
    terminal.json("import", path, **fresh)
    assert sorted((e["context"], e["text"]) for e in terminal.json("list", **fresh)) == ours
