"""The commands that concern the repository: its team file, and checking entries against it."""

from pathlib import Path

import click

from pi_memory._actions import check, team
from pi_memory._actions.transfer import as_json
from pi_memory._cli.base import Invocation, cli, fail_on, pass_run, warn
from pi_memory._cli.entries import outcome_as_json
from pi_memory._wording import entries as entry_words
from pi_memory._wording import team as words


@cli.command()
@click.argument("ids", metavar="ID…", nargs=-1, required=True)
@pass_run
def share_command(run: Invocation, ids: tuple[str, ...]) -> None:
    """Move entries into the repository's team file, .pi-memory/MEMORY.md."""
    shared = team.share(run.services, run.caller, ids)
    warn(*shared.warnings)
    run.show(list(map(outcome_as_json, shared.outcomes)), words.shared(shared.outcomes))


@cli.command()
@click.argument("ids", metavar="ID…", nargs=-1, required=True)
@pass_run
def unshare_command(run: Invocation, ids: tuple[str, ...]) -> None:
    """Move entries out of the team file, into your own memory of this project."""
    entries = team.unshare(run.services, run.caller, ids)
    run.show(list(map(as_json, entries)), words.unshared(entries))


@cli.command()
@pass_run
def trust_command(run: Invocation) -> None:
    """Start reading this repository's team file."""
    caller = team.trust(run.services, run.caller)
    used = run.services.store.count([caller.team_scope])
    warn(*team.team_notices(run.services, caller))
    run.show({"trusted": True, "entries": used}, words.trusted(used))


@cli.command()
@pass_run
def untrust_command(run: Invocation) -> None:
    """Stop reading this repository's team file."""
    team.untrust(run.services, run.caller)
    run.show({"trusted": False, "entries": 0}, words.UNTRUSTED)


@cli.command()
@click.option(
    "--team", "for_ci", is_flag=True, help="For CI: only the team file, and exit 1 if any is stale."
)
@pass_run
def check_command(run: Invocation, for_ci: bool) -> None:
    """List the entries that name a path, script or make target which the repository no longer has."""
    checked = check.check_team_file(Path.cwd()) if for_ci else check.check(run.services, run.caller)
    warn(*checked.warnings)
    text = entry_words.stale_listing(checked.stale, with_advice=not for_ci)
    run.show(list(map(as_json, checked.stale)), text)
    if for_ci and checked.stale:
        fail_on(
            [f"The team file has {entry_words.count(len(checked.stale), 'stale entry', 'stale entries')}."]
        )
