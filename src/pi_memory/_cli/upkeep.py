"""The commands for upkeep: learning, consolidating, their schedule, and sync."""

import click

from pi_memory._actions import upkeep
from pi_memory._cli.base import Invocation, as_path, cli, fail_on, pass_run
from pi_memory._learning.report import RunOptions
from pi_memory._wording import reports

force_option = click.option("--force", is_flag=True, help="Consolidate in full, due or not.")
cron_option = click.option("--cron", is_flag=True, help="Consolidate if anything has changed.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Change nothing; show what would be done.")
kind_option = click.option("--kind", help="launchd, systemd, cron or windows; else this system's.")


def _options(run: Invocation, force: bool, cron: bool, dry_run: bool) -> RunOptions:
    return RunOptions(
        started_by="schedule" if cron else "user", force=force, dry_run=dry_run, progress=run.progress
    )


@cli.command()
@force_option
@cron_option
@dry_run_option
@pass_run
def consolidate_command(run: Invocation, force: bool, cron: bool, dry_run: bool) -> None:
    """Merge repeats and retire old entries, if that is due."""
    done = upkeep.consolidate(run.services, run.caller, _options(run, force, cron, dry_run))
    run.show(done, reports.consolidation(done, dry_run))
    fail_on(done.failures)


@cli.command()
@dry_run_option
@click.option("--reassign", is_flag=True, help="Use your helper model even for sessions that named another.")
@pass_run
def learn_command(run: Invocation, dry_run: bool, reassign: bool) -> None:
    """Learn from every finished session, now."""
    options = RunOptions(dry_run=dry_run, reassign=reassign, progress=run.progress)
    done = upkeep.drain(run.services, run.caller, options)
    run.show(done, reports.learning(done, dry_run))
    fail_on(done.failures)


cli.add_command(
    click.Command(
        "drain-shutdown-queue",
        callback=learn_command.callback,
        params=learn_command.params,
        help="The older name of `learn`.",
    )
)


@cli.command()
@force_option
@cron_option
@dry_run_option
@pass_run
def maintenance_command(run: Invocation, force: bool, cron: bool, dry_run: bool) -> None:
    """Learn, consolidate, write cues and sync, all in one go."""
    done = upkeep.maintenance(run.services, run.caller, _options(run, force, cron, dry_run))
    parts = [
        reports.learning(done.drain, dry_run) if done.drain else "",
        reports.consolidation(done.consolidate, dry_run) if done.consolidate else "",
        reports.cues(done.cues) if done.cues and (done.cues.written or done.cues.notes) else "",
        reports.sync(done.sync) if done.sync else "",
    ]
    run.show(done, "\n".join(filter(None, parts)))
    fail_on(done.failures)


@cli.group(no_args_is_help=False)
def scheduler() -> None:
    """Have the system run `maintenance` daily."""


@scheduler.command("sync")
@dry_run_option
@kind_option
@pass_run
def schedule_command(run: Invocation, dry_run: bool, kind: str | None) -> None:
    """Install or update the daily job."""
    said = upkeep.schedule(run.services, run.caller, remove=False, dry_run=dry_run, kind=kind)
    run.show({"message": said}, said)


@scheduler.command()
@dry_run_option
@kind_option
@pass_run
def remove_command(run: Invocation, dry_run: bool, kind: str | None) -> None:
    """Remove the daily job."""
    said = upkeep.schedule(run.services, run.caller, remove=True, dry_run=dry_run, kind=kind)
    run.show({"message": said}, said)


@cli.group(invoke_without_command=True)
@click.option("--force", is_flag=True, help="Pass on the loss of a whole file that was deleted here.")
@pass_run
def sync(run: Invocation, force: bool) -> None:
    """Share memory between your machines, through git."""
    if not click.get_current_context().invoked_subcommand:
        done = upkeep.sync(run.services, run.caller, force=force)
        run.show(done, reports.sync(done))


@sync.command("init")
@click.argument("url", callback=as_path)
@pass_run
def join_command(run: Invocation, url: str) -> None:
    """Join a git remote, empty or in use, keeping what both sides hold."""
    done = upkeep.sync(run.services, run.caller, url)
    run.show(done, reports.sync(done))
