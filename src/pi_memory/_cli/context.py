"""The command that shows what a model would be given."""

import click

from pi_memory._cli.base import Invocation, cli, pass_run, warn
from pi_memory._cli.entries import text_argument


@cli.command()
@click.argument("prompt", nargs=-1)
@pass_run
def context_command(run: Invocation, prompt: tuple[str, ...]) -> None:
    """Print what a new session's model starts with, and what a prompt would add."""
    from pi_memory._session.preview import preview  # a command that only saves must not wait for this

    given = preview(run.services, run.caller, text_argument(" ".join(prompt)) if prompt else None)
    warn(*given.notices)
    if run.json or given.cap or given.message:
        texts = {"cap": given.cap, "message": given.message}
        run.show(texts, "\n\n".join(filter(None, texts.values())))
    if not run.json and not (given.message if prompt else given.cap):
        warn(
            "That prompt would add nothing." if prompt else "A session would start with nothing from memory."
        )
