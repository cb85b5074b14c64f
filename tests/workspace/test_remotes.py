"""One repository is one project, however its remote is spelled. No remote here is ever contacted."""

import json
import subprocess
import time

import pytest

from pi_memory import Memory
from pi_memory._workspace import git_config
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.project import Projects
from pi_memory._workspace.remote import normalise_remote

from support.harness import git, repo

HTTPS = "https://example.invalid/team/api.git"
RULE = '[url "https://example.invalid/"]\n\tinsteadOf = ex:\n'
AZURE = "https://org@dev.azure.com/org/My%20Shop/_git/api"
SAME = [
    ("ex:team/api", HTTPS),
    ("git@work:team/api.git", HTTPS),
    ("ssh://Work/team/api", HTTPS),
    ("w:team/api", HTTPS),
    ("git@ssh.dev.azure.com:v3/org/My%20Shop/api", AZURE),
    ("org@vs-ssh.visualstudio.com:v3/org/My Shop/api", AZURE),
    ("https://org.visualstudio.com/DefaultCollection/My%20Shop/_git/api", AZURE),
    ("git@azure:v3/org/api/api", "https://dev.azure.com/org/_git/api"),
    ("git@bitbucket.org:team/api.git", "https://me@bitbucket.org/team/api.git"),
    ("ssh://git@code.invalid:7999/shop/api.git", "https://me@code.invalid/scm/SHOP/api.git"),
    ("ssh://git@code.invalid:7999/~me/api.git", "https://code.invalid:8443/bitbucket/scm/~me/api.git"),
]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def seen(cwd):
    return sorted(entry.text for entry in Memory(cwd=cwd).entries())


@pytest.fixture
def aliases(home):
    write(home / ".gitconfig", RULE + '[url "git@work:"]\n\tinsteadOf = w:\n')
    write(home / ".ssh" / "config", "Include hosts/*\nHost azure\n  HostName ssh.dev.azure.com\n")
    write(home / ".ssh" / "hosts" / "work", '# mine\r\nhost other work\r\n\thostname="example.invalid"\r\n')


@pytest.mark.parametrize(("one", "other"), SAME)
def test_two_spellings_are_one_project(home, aliases, one, other):
    clones = repo(home / "one", one), repo(home / "other", other)
    for clone in clones:
        Memory(cwd=clone).remember(clone.name)
    assert [seen(clone) for clone in clones] == [["one", "other"]] * 2
    assert len(list(home.glob(".pi/*/projects/*"))) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("one", "other"), [SAME[n] for n in (0, 1, 3, 4, 9)])
def test_what_the_first_release_stored_under_either_spelling_opens(
    home, aliases, machine, first_release, one, other
):
    old, new = machine("memory", first_release), machine("memory")
    clones = repo(home / "one", one), repo(home / "other", other)
    for old.cwd in clones:
        old("remember", old.cwd.name)
    assert len(list(old.root.glob("projects/*"))) == 2
    for new.cwd in (*clones, repo(home / "fresh", other)):
        assert sorted(entry["text"] for entry in new("list")) == ["one", "other"]
    new.cwd = old.cwd = clones[0]
    new("remember", "new")
    assert "new" in [entry["text"] for entry in old("list")] and "adopt" not in new.said


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("git@ssh.dev.azure.com:v3/org/shop/api", "https://dev.azure.com/org/bank/_git/api"),
        ("https://one.visualstudio.com/shop/_git/api", "https://two.visualstudio.com/shop/_git/api"),
        ("https://gitlab.invalid/scm/team/api", "git@gitlab.invalid:team/api"),
        ("git@tunnel-a:team/api", "git@tunnel-b:team/api"),
        ("git@work-not:team/api", HTTPS),
    ],
)
def test_lookalikes_stay_apart(home, one, other):
    write(
        home / ".ssh" / "config",
        "Host tunnel-*\nHostName localhost\nHost work* !*-not\nHostName example.invalid",
    )
    Memory(cwd=repo(home / "one", one)).remember("a fact")
    assert seen(repo(home / "other", other)) == []


def test_one_shorthand_that_two_repositories_define_differently_joins_nothing(home):
    for name in ("a", "b"):
        git(
            clone := repo(home / name, "up:team/api"),
            "config",
            f"url.https://{name}.invalid/.insteadOf",
            "up:",
        )
        Memory(cwd=clone).remember(name)
        assert seen(clone) == seen(repo(home / f"{name}2", f"git@{name}.invalid:team/api")) == [name]


def test_a_mirror_or_an_alias_that_changes_keeps_the_project(home):
    Memory(cwd=(api := repo(home / "api", "git@nas:api"))).remember("a fact")
    for host in ("one.invalid", "two.invalid"):
        write(home / ".ssh" / "config", f"Host nas\nHostName {host}\n")
        Memory(cwd=api).remember(host)
    assert seen(api) == ["a fact", "one.invalid", "two.invalid"]


@pytest.mark.parametrize(
    ("file", "config"),
    [
        (".gitconfig", '\ufeff[URL "https://example.invalid/"] InsteadOf="ex:" ; short\r\n'),
        (".gitconfig", '[url "https://example.invalid/"]\n insteadOf = e\\\nx: # short\n'),
        (".gitconfig", RULE + '[url "https://long.invalid/"]\n insteadOf = ex:team/\n'),
        (".gitconfig", RULE + '[url "https://second.invalid/"]\n insteadOf = ex:\n'),
        (".gitconfig", RULE.replace("insteadOf", "pushInsteadOf")),
        (".gitconfig", RULE.replace("insteadOf", "# insteadOf")),
        (".gitconfig", '[alias]\n x = "!f() { echo [url]; }"\n[core]\n bare\n' + RULE),
        (".config/git/config", RULE),
        (".gitconfig", "[include]\n path = missing\n path = rules\n"),
        (".gitconfig", '[includeIf "gitdir:~/work/"]\n path = ~/rules\n'),
        (".gitconfig", '[includeIf "gitdir:~/play/"]\n path = ~/rules\n'),
        (".gitconfig", '[includeIf "gitdir/i:WORK/*/.git"]\n path = rules\n'),
        (".gitconfig", '[includeIf "gitdir:./work/"]\n path = rules\n'),
        (".gitconfig", '[includeIf "hasconfig:remote.*.url:ex:team/**"]\n path = rules\n'),
        (
            "work/api/.git/config",
            '[remote "origin"]\n url = ex:team/api\n[include]\n path = ../../../rules\n',
        ),
    ],
)
def test_a_url_is_rewritten_as_git_rewrites_it(home, file, config):
    api = repo(home / "work" / "api", "ex:team/api")
    write(home / "rules", RULE)
    write(home / file, config)
    by_git = normalise_remote(git(api, "remote", "get-url", "origin"))
    assert Projects(Folder(home / "memory")).find(api).remote.resolved == by_git


def test_configs_that_include_each_other_or_are_not_text_stop_nothing(home):
    api = repo(home / "api", "ex:team/api")
    (home / ".gitconfig").write_bytes(
        b"# \xff\n" + RULE.encode() + b"[include]\n" + b"path = .gitconfig\n" * 9
    )
    write(home / ".ssh" / "config", "Include config *\n")
    Memory(cwd=api).remember("a fact")
    (listed,) = home.glob(".pi/*/projects/*/project.json")
    assert json.loads(listed.read_bytes())["remotes"] == ["ex/team/api", "example.invalid/team/api"]


def test_configs_are_read_again_only_when_one_has_changed(home, monkeypatch):
    api, projects = repo(home / "api", "ex:team/api"), Projects(Folder(home / "memory"))
    write(home / ".gitconfig", "[include]\n path = rules\n")
    time.sleep(0.05)  # a file that was written just now is not trusted to keep its stamp
    assert projects.find(api).remote.resolved == "ex/team/api"
    with monkeypatch.context() as forbidden:
        forbidden.delattr(git_config, "read_if_possible")
        forbidden.delattr(subprocess, "Popen")
        assert projects.find(api).remote.resolved == "ex/team/api"
    write(home / "rules", RULE)
    assert projects.find(api).remote.resolved == "example.invalid/team/api"
