"""The command that brings a project's earlier memory along."""

import click

from pi_memory._actions import adopt
from pi_memory._cli.base import Invocation, cli, pass_run
from pi_memory._wording.entries import count


@cli.command()
@click.argument("project")
@click.option("--decline", is_flag=True, help="It is another project: stop offering it here.")
@pass_run
def adopt_command(run: Invocation, project: str, decline: bool) -> None:
    """Bring along the memory that this project had under another path or remote."""
    run.checked = False
    if decline:
        other = adopt.decline(run.services, run.caller, project)
        return run.show(other, f"The memory of {other.id} stays apart, and is no longer offered here.")
    other = adopt.adopt(run.services, run.caller, project)
    entries = count(other.entries, "entry", "entries")
    return run.show(other, f"Adopted {other.id}: {entries}, with its topics and history. (pi-memory undo)")
