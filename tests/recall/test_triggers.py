"""Which paths and commands fit a trigger, or an entry's own words."""

import pytest

from pi_memory._recall import shell
from pi_memory._recall.triggers import Action, anchors_of


def running(line):
    return Action(commands=tuple(shell.commands(line)))


@pytest.mark.parametrize(
    ("trigger", "fitting", "others"),
    [
        (
            "migrations/**",
            ["migrations/1.sql", "migrations/a/b.sql"],
            ["db/migrations/1.sql", "migrations2/a"],
        ),
        ("**/*.test.ts", ["a.test.ts", "src/x/a.test.ts"], ["a.test.tsx", "a.ts"]),
        ("src/*.py", ["src/a.py", "SRC/A.PY"], ["src/x/a.py", "a.py"]),
        ("src/*", ["src/a.py"], ["src/x/a.py"]),
        ("docs/", ["docs/a/b.md"], ["docs.md"]),
        ("Cargo.toml", ["Cargo.toml"], ["crates/a/Cargo.toml"]),
        ("**/*.{ts,tsx}", ["a/b.ts", "b.tsx"], ["b.js"]),
        ("app/[id]/*.tsx", ["app/[id]/page.tsx"], ["app/x/page.tsx"]),
        ("**/app/(shop)/**", ["web/app/(shop)/a.tsx"], ["web/app/shop/a.tsx"]),
        ("文档/**", ["文档/说明.md"], ["说明.md"]),
        ("**/" * 100 + "z", ["a/" * 200 + "z"], ["a/" * 200 + "y"]),
        ("$git", [], ["git", "$git"]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_glob_fits_from_the_root(trigger, fitting, others):
    assert [path for path in (*fitting, *others) if Action((path,)).fit("", [trigger])] == fitting
    found_under = {anchor for anchor, _ in anchors_of("", [trigger])}
    assert all(Action((path,)).anchors() & found_under for path in fitting)


@pytest.mark.parametrize(
    ("trigger", "line", "fits"),
    [
        ("$git commit", 'git add -A && git commit -m "a; b"', True),
        ("$git commit", "cd app\r\nGIT_AUTHOR_NAME='A B' /usr/bin/git -C . commit", True),
        ("$git commit", 'bash -lc "git commit -q"', True),
        ("$git commit", "git \\\n  commit", True),
        ("$git commit", "git commit-tree abc", False),
        ("$git commit", "git log # then; git commit", False),
        ("$git commit", 'echo "done; git commit"', False),
        ("$git commit", "cat > notes <<'END'\ngit commit\nEND\nls", False),
        ("$git push", "cat > notes <<END\nit's here\nEND\ngit push", True),
        ("$pytest", "timeout 60 uv run --frozen python -m pytest -x | tail", True),
        ("$uv run", "uv run pytest", True),
        ("$sudo", "sudo apt install jq", True),
        ("$pip", "pipx install ruff", False),
        ("$./Scripts/release.sh", "bash Scripts/release.sh 1.2", True),
    ],
)
def test_a_command_trigger_fits_the_first_words_of_any_part_of_a_line(trigger, line, fits):
    assert bool(running(line).fit("", [trigger])) == fits


@pytest.mark.parametrize(
    ("text", "path", "fits"),
    [
        ("Never edit schema.sql.", "db/schema.sql", True),
        ("不要手改`db/schema.sql`文件", "db/schema.sql", True),
        ("**vendor/** is generated", "third/vendor/a/b.go", True),
        ("The Dockerfile pins Debian", "Dockerfile", True),
        ("Load .env first", ".env", True),
        ("Never edit api/schema.sql", "db/schema.sql", False),
        ("Never edit old_schema.sql", "schema.sql", False),
        ("The vendor is slow, and / or away", "vendor/a.go", False),
    ],
)
def test_an_entry_names_a_path(text, path, fits):
    assert bool(Action((path,)).fit(text, ())) == fits


@pytest.mark.parametrize(
    ("text", "line", "fits"),
    [
        ("Run make lint before pushing.", "make lint", True),
        ("提交前先跑make lint。", "make -j4 lint", True),
        ("Make sure that lint passes", "make lint", False),
        ("npm run build needs Node 24", "npm run build -- --watch", True),
        ("npm run build needs Node 24", "npm run test", False),
        ("npm run test:e2e needs Docker", "npm run test", False),
        ("pytest hangs without Redis", "pytest -x tests/a.py", True),
        ("pytest hangs without Redis", "python -m pytest tests", True),
        ("mypy needs the stubs built first", "uv run mypy src", True),
        ("Run `ava --serial`, or the ports clash", "npx ava tests", True),
        ("Use `pytest -n0` here", "pytest tests", True),
        ("Never git push --force", "git status", False),
        ("We keep the logo in git", "git -C app status", False),
        ("We use Python 3.12", "python tools/a.py", False),
        ("You will find the cat in the logs", "find . | cat", False),
    ],
)
def test_an_entry_names_a_command(text, line, fits):
    assert bool(running(line).fit(text, ())) == fits
