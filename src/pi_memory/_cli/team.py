"""The commands that concern the repository: checking entries against it."""

from pi_memory._actions import check
from pi_memory._actions.transfer import as_json
from pi_memory._cli.base import Invocation, cli, pass_run, warn
from pi_memory._wording import entries as words


@cli.command()
@pass_run
def check_command(run: Invocation) -> None:
    """List the entries that name a path, script or make target which the repository no longer has."""
    checked = check.check(run.services, run.caller)
    warn(*checked.warnings)
    run.show(list(map(as_json, checked.stale)), words.stale_listing(checked.stale))
