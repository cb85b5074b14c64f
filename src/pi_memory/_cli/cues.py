"""The command that shows and sets cues and triggers."""

import os

import click

from pi_memory._actions import cues
from pi_memory._cli.base import Invocation, as_path, cli, pass_run


@cli.command("cues")
@click.argument("entry_id", metavar="[ID]", required=False)
@click.option(
    "--set", "path", metavar="FILE", callback=as_path, help="Set them from JSON lines; `-` is standard input."
)
@pass_run
def cues_command(run: Invocation, entry_id: str | None, path: str | None) -> None:
    """Show the prompts, paths and commands that bring an entry up."""
    if path and not entry_id:
        with click.open_file(os.path.expanduser(path), "rb") as file:
            count = cues.set_cues(run.services, run.caller, file)
        return run.show(count, f"Set the cues of {count:,} {'entry' if count == 1 else 'entries'}.")
    if path or not entry_id:
        raise click.UsageError("Give an entry's id, or --set FILE.")
    found = cues.show_cues(run.services, run.caller, entry_id)
    lines = [f"Cue: {cue}" for cue in found.cues or ()] + [f"Trigger: {t}" for t in found.triggers or ()]
    return run.show(found, "\n".join(lines) or "It has no cues or triggers.")
