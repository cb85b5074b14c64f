"""The command that shows and sets cues and triggers."""

import os

import click

from pi_memory._actions import cues, upkeep
from pi_memory._cli.base import Invocation, as_path, cli, fail_on, pass_run
from pi_memory._learning.report import RunOptions
from pi_memory._wording import entries as words
from pi_memory._wording import reports


@cli.command("cues")
@click.argument("entry_id", metavar="[ID]", required=False)
@click.option(
    "--set", "path", metavar="FILE", callback=as_path, help="Set them from JSON lines; `-` is standard input."
)
@click.option("--write", is_flag=True, help="Have the helper model write those that are missing here, now.")
@pass_run
def cues_command(run: Invocation, entry_id: str | None, path: str | None, write: bool) -> None:
    """Show the prompts, paths and commands that bring an entry up."""
    if [bool(entry_id), bool(path), write].count(True) != 1:
        raise click.UsageError("Give an entry's id, or --set FILE, or --write.")
    if entry_id:
        found = cues.show_cues(run.services, run.caller, entry_id)
        run.show(found, words.cues(found) or "It has no cues or triggers.")
    elif path:
        with click.open_file(os.path.expanduser(path), "rb") as file:
            number = cues.set_cues(run.services, run.caller, file)
        run.show(number, f"Set the cues of {words.count(number, 'entry', 'entries')}.")
    else:
        options = RunOptions(force=True, progress=run.progress)
        report = upkeep.write_cues(run.services, run.caller, options, run.caller.scopes)
        run.show(report, reports.cues(report))
        fail_on(report.failures)
