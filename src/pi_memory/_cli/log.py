"""The command that lists and searches past work."""

import click

from pi_memory._actions import log
from pi_memory._cli.base import Invocation, cli, pass_run, warn
from pi_memory._recall import render
from pi_memory._wording.log import listing


@cli.command("log")
@click.argument("words", metavar="[QUERY]", nargs=-1)
@click.option("--since", metavar="AGE", help="Only what is newer: 12h, 7d, 2w, 6mo, or a date.")
@click.option("--all", "everywhere", is_flag=True, help="That of every project.")
@click.option(
    "--limit", type=int, default=log.DEFAULT_LIMIT, help="At most so many topics, and as many messages."
)
@pass_run
def log_command(
    run: Invocation, words: tuple[str, ...], since: str | None, everywhere: bool, limit: int
) -> None:
    """List past work, newest first, or search topics and past sessions for words."""
    query, start = " ".join(words).strip(), 0 if since is None else log.parse_since(since)
    found = log.log(
        run.services,
        run.caller,
        query,
        since=start,
        everywhere=everywhere,
        limit=limit,
        progress=run.progress,
    )
    text = listing(found, query)
    run.show(found.work, text if run.caller.is_user or not found.work else render.fenced(render.quoted(text)))
    warn(*found.problems)
    if found.has_more:
        warn("There is more. Add words, or raise --limit.")
    elif not found.work and not everywhere and run.caller.is_user and not run.json:
        warn("Only this project was searched. --all takes in the others.")
