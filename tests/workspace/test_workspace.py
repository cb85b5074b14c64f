"""Projects and settings."""

import shutil

import pytest

from pi_memory import Memory
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.project import Projects
from pi_memory._workspace.settings import load

from support import ROOT
from support.harness import files_holding, git, repo


def save(cwd, text="a fact"):
    Memory(cwd=cwd).remember(text)


def seen(cwd):
    return [entry.text for entry in Memory(cwd=cwd).entries()]


def test_subfolders_and_worktrees_share_a_project_and_a_namesake_does_not(home):
    api, namesake = repo(home / "a" / "api"), repo(home / "b" / "api")
    (api / "src").mkdir()
    git(api, "worktree", "add", "-q", home / "tree")
    save(api)
    assert [seen(cwd) for cwd in (api / "src", home / "tree", namesake, home)] == [["a fact"]] * 2 + [[]] * 2


def test_clones_share_a_project_however_the_remote_is_spelled_and_no_credential_is_kept(home):
    save(repo(home / "one", "https://user:hunter2@example.invalid/team/api.git"))
    assert seen(repo(home / "two", "git@example.invalid:team/api")) == ["a fact"]
    assert seen(repo(home / "three", "ssh://git@example.invalid:22/Team/api.git/")) == ["a fact"]
    assert seen(repo(home / "four", "git@example.invalid:other/api")) == []
    assert not files_holding(home / ".pi", "hunter2")


def test_git_init_and_a_later_remote_strand_nothing(home):
    (api := home / "api").mkdir()
    save(api, "plain")
    save(repo(api), "in git")
    git(api, "remote", "add", "origin", "git@example.invalid:team/api")
    save(api, "with a remote")
    assert (
        seen(api)
        == seen(repo(home / "clone", "git@example.invalid:team/api"))
        == ["plain", "in git", "with a remote"]
    )


def test_another_repo_at_an_old_path_inherits_nothing(home):
    save(repo(home / "api"))
    shutil.rmtree(home / "api")
    git(home, "clone", "-q", repo(home / "other"), "api")
    assert seen(home / "api") == []


def test_preferences_are_global_unless_told_otherwise(home, monkeypatch):
    memory = Memory(cwd=repo(home / "api"))
    assert [memory.remember(s, section=s).scope for s in ("pref", "conv")] == ["global", "project"]
    assert memory.remember("here", section="pref", scope="project").scope == "project"
    memory.remember("here", scope="global")
    assert [entry.scope for entry in memory.entries() if entry.text == "here"] == ["global"]
    assert Memory(cwd=home).remember("at home").scope == "global"
    monkeypatch.setenv("PI_MEMORY_SCOPE", "global")
    assert Memory(cwd=home / "api").remember("as the original").scope == "global"
    assert (home / ".pi" / "pi-memory-data").stat().st_mode & 0o777 == 0o700


def test_the_first_source_wins(home):
    (home / ".pi" / "agent").mkdir(parents=True)
    paths = [home / "own.env", home / ".env", home / ".env.local", home / ".pi" / "agent" / "pi-memory.env"]
    for value, path in enumerate(paths, 5):
        path.write_text(f"PI_MEMORY_TOP_K={value}\n")
    env = {"PI_MEMORY_ENV_FILE": str(paths[0])}
    assert load(env | {"PI_MEMORY_TOP_K": "4"}, home).top_k == 4
    for value, path in enumerate(paths, 5):
        assert load(env, home).top_k == value
        path.write_text("")
    assert load(env, home).top_k == 3


def test_values_are_clamped_and_a_bad_one_is_named():
    raw = {
        "PREFLIGHT_TIMEOUT_MS": "9",
        "TOP_K": "many",
        "CHUNK_MAX_CHARS": "-1",
        "WARM_SIDECAR": "No",
        "TOPK": "2",
    }
    settings = load({f"PI_MEMORY_{name}": value for name, value in raw.items()}, None)
    assert (settings.preflight_budget_ms, settings.top_k, settings.chunk_max_chars) == (250, 3, 0)
    assert not settings.warm_sidecar
    assert "Did you mean PI_MEMORY_TOP_K" in settings.notices[0] and "TOP_K=many" in settings.notices[1]


@pytest.mark.parametrize(
    "name", ["AGENT_DIR", "ENV_FILE", "PYTHON", "OPENAI_BASE_URL", "HELPER_MODEL", "REVIEW"]
)
def test_a_project_sets_tuning_only(home, name):
    (home / ".env").write_bytes(
        f'\ufeffexport PI_MEMORY_TOP_K = "7"\r\nPI_MEMORY_{name}=1\r\nOPENAI_API_KEY=k'.encode()
    )
    settings, default = load({}, home), load({}, None)
    assert settings.top_k == 7 and not settings.openai_api_key
    assert getattr(settings, name.lower()) == getattr(default, name.lower())
    assert f"PI_MEMORY_{name}" in settings.notices[0]


def test_the_example_file_holds_the_defaults(home):
    example = (ROOT / ".env.example").read_text()
    (home / "all.env").write_text(example.replace("# PI_MEMORY_", "PI_MEMORY_"))
    loaded = load({"PI_MEMORY_ENV_FILE": str(home / "all.env")}, None)
    assert vars(loaded) | {"env_file": ""} == vars(load({}, None))


def test_a_first_visit_that_is_recorded_meanwhile_makes_no_second_project(terminal, monkeypatch):
    folder, cwd = Folder(terminal.folder), terminal.new_project()
    elsewhere = Projects(folder)
    first, read = elsewhere.find(cwd), files.Watched.get

    def read_and_be_overtaken(file):
        content = read(file)
        if file.path.name == "projects.json":
            monkeypatch.setattr(files.Watched, "get", read)
            elsewhere.register(first)
        return content

    monkeypatch.setattr(files.Watched, "get", read_and_be_overtaken)
    found = Projects(folder).find(cwd)
    assert (found.ids, found.left_behind) == (first.ids, ())
