"""Cues travel with their entries, also past a machine on the first release."""

import json

import pytest

from support.machines import git

NPM, NAS = "we use npm", "设备清单放在 NAS"


def set_cues(machine, text, *cues):
    given = machine.root.with_suffix(".jsonl")
    given.write_text(json.dumps({"id": machine.entry(text).id, "cues": cues}))
    machine("cues", "--set", given)


def cues(machine, text):
    return machine("cues", machine.entry(text).id)["cues"]


def on_remote(remote):
    return git("grep", "-h", "", "main", "--", "*cues.jsonl", cwd=remote)


@pytest.mark.slow
def test_both_sides_cues_are_kept_and_a_lost_file_drops_none(two):
    a, b = two
    set_cues(a, NPM, "add a package")
    set_cues(b, NAS, "设备在哪")
    for machine in (a, b, a):
        machine.sync()
    assert cues(b, NPM) == ["add a package"] and cues(a, NAS) == ["设备在哪"]
    set_cues(b, NPM, "install lodash")
    (a.root / "cues.jsonl").unlink()
    for machine in (a, b, a):
        machine.sync()
    assert cues(a, NPM) == ["install lodash"] and cues(a, NAS) == ["设备在哪"]
    assert (a.root / "cues.jsonl").read_bytes() == (b.root / "cues.jsonl").read_bytes()


@pytest.mark.slow
def test_the_users_cues_win_over_those_that_a_helper_wrote_elsewhere(two, llm):
    a, b = two
    llm.default = '{"entry": 1, "cues": ["a model\'s"]}\n{"entry": 2, "cues": ["a model\'s"]}'
    helper = {"HELPER_MODEL": "", "OPENAI_COMPAT_MODEL": "small", "OPENAI_COMPAT_BASE_URL": llm.url}
    a("cues", "--write", env={f"PI_MEMORY_{name}": value for name, value in helper.items()})
    set_cues(b, NPM, "mine")
    for machine in (a, b, a):
        machine.sync()
    assert (cues(a, NPM), cues(b, NPM), cues(b, NAS)) == (["mine"], ["mine"], ["a model's"])


@pytest.mark.slow
@pytest.mark.parametrize("purger_first", [True, False])
def test_a_purge_erases_cues_that_its_machine_never_saw(two, remote, purger_first):
    a, b = two
    set_cues(b, NPM, "add a package")
    set_cues(b, NAS, "where is the list?")
    a.purge(NPM)
    for machine in (a, b, a) if purger_first else (b, a, b):
        machine.sync()
    assert not a.holds("add a package") and not b.holds("add a package")
    assert "add a package" not in on_remote(remote) and cues(a, NAS) == ["where is the list?"]


@pytest.mark.slow
def test_the_first_release_syncs_past_cues_and_its_moves_and_purges_reach_them(
    machine, remote, first_release
):
    new, old = machine("new"), machine("old", first_release)
    new.add(NPM, NAS)
    set_cues(new, NPM, "add a package")
    set_cues(new, NAS, "where is the list?")
    new.join(remote)
    old.join(remote)
    old("forget", new.entry(NPM).id, "--purge")
    old("edit", new.entry(NAS).id, "--project")
    old.sync()
    assert "where is the list?" in on_remote(remote)
    new.sync()
    assert new.entry(NAS).project_id and cues(new, NAS) == ["where is the list?"]
    assert not new.holds("add a package") and "add a package" not in on_remote(remote)
    old.sync()
    assert [entry["text"] for entry in old("list")] == [NAS]
