"""The commands that set pi-memory up, run its processes, and report on them."""

import os
import sys

import click

from pi_memory import _hook
from pi_memory._actions import recall, setup, switch
from pi_memory._cli.base import Invocation, as_path, cli, pass_run, warn
from pi_memory._cli.viewer import viewer_options
from pi_memory._errors import PiMemoryError
from pi_memory._hosts import HOSTS
from pi_memory._sidecar import client
from pi_memory._wording import reports
from pi_memory._wording.entries import count


@cli.command()
@click.option("--ui", is_flag=True, help="Open the viewer on sample data instead.")
@viewer_options
@pass_run
def demo_command(run: Invocation, ui: bool, port: int, no_open: bool) -> None:
    """See it work on sample data. Needs no key and no agent."""
    from pi_memory._cli import demo

    if ui:
        demo.show_viewer(run, port, open_browser=not no_open)
    else:
        demo.show_demo()


_agent_argument = click.argument(
    "agent", metavar="[AGENT]", default="pi", type=click.Choice(list(HOSTS), case_sensitive=False)
)
_dry_run_option = click.option("--dry-run", is_flag=True, help="Only show what would change.")


@cli.command()
@_agent_argument
@_dry_run_option
@pass_run
def install_command(run: Invocation, agent: str, dry_run: bool) -> None:
    """Connect pi (the default), claude, codex, gemini or opencode."""
    said = setup.install(run.services, run.caller, agent, dry_run=dry_run, progress=not run.json)
    run.show(said, "\n".join(said))


@cli.command()
@_agent_argument
@_dry_run_option
@pass_run
def uninstall_command(run: Invocation, agent: str, dry_run: bool) -> None:
    """Disconnect an agent; by default, Pi. Your memory stays."""
    if not dry_run:
        client.stop(run.services.folder)
    said = setup.uninstall(run.services, run.caller, agent, dry_run=dry_run)
    run.show(said, "\n".join(said))


@cli.command()
@click.argument("agent")
@pass_run
def hook_command(run: Invocation, agent: str) -> None:
    """Answer an agent's event. `install AGENT` has it run this."""
    _hook.run(agent, run.agent_dir)


@cli.command()
@pass_run
def init_command(run: Invocation) -> None:
    """Create the memory files that are missing."""
    paths = list(map(str, setup.init(run.services, run.caller)))
    run.show(paths, "\n".join(f"Ready: {path}" for path in paths))


@cli.command()
@pass_run
def off_command(run: Invocation) -> None:
    """Switch memory off here: nothing is given or kept."""
    switch.off(run.services, run.caller)
    said = f"Memory is off for {_project_name(run)}. `pi-memory on` switches it on."
    if (project := run.caller.project) and not (project.checkout and project.checkout.git):
        said += "\nThis folder is no git repository, so each subfolder is a project of its own, and stays on."
    run.show({"off": True}, said)


@cli.command()
@pass_run
def on_command(run: Invocation) -> None:
    """Switch memory on again for this project."""
    switch.on(run.services, run.caller)
    still_off = switch.why_off(run.services, run.caller)
    run.show({"off": bool(still_off)}, still_off or f"Memory is on for {_project_name(run)}.")


def _project_name(run: Invocation) -> str:
    return run.caller.project.name if run.caller.project else "sessions in the home folder"


@cli.command()
@pass_run
def status_command(run: Invocation) -> None:
    """Show whether memory works, and how to mend it if not."""
    from pi_memory._actions.status import status

    run.checked = False
    state = status(run.services, run.caller)
    lines = [reports.verdict(state), *(f"Problem: {line}" for line in state.problems)]
    lines += [*(f"Note: {line}" for line in state.notes), "", *reports.status(state), reports.agents(state)]
    if run.verbose:
        lines += [f"\n{failure.job}:\n{failure.traceback.rstrip()}" for failure in state.failed_jobs]
    run.show(state, "\n".join(lines))


@cli.command()
@pass_run
def reindex_command(run: Invocation) -> None:
    """Bring the search index up to date with your settings."""
    with client.running(run.services.folder) as sidecar:
        if sidecar:
            indexed = sidecar.ask("reindex", **client.origin())["indexed"]
        else:
            indexed = recall.reindex(
                run.services, run.caller, lambda done, total: run.progress(f"Embedded {done:,} of {total:,}")
            )
    run.show({"indexed": indexed}, f"Indexed {count(indexed, 'entry', 'entries')}.")


@cli.command()
@click.option("--stdio", is_flag=True, help="Serve one client on standard input and output.")
@pass_run
def serve_command(run: Invocation, stdio: bool) -> None:
    """Run the background process here. Agents start it themselves."""
    from pi_memory._sidecar import server

    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its spare threads would spin on the embedder's core
    settings = run.caller.settings
    if stdio:
        server.serve_stdio(settings)
    elif not server.serve(settings):
        warn("The background process is running already.")
    os._exit(0)  # without waiting for a helper call: its work is queued, or can be done without


@cli.command()
@pass_run
def stop_command(run: Invocation) -> None:
    """End the background process. The next prompt starts it again."""
    run.checked = False
    stopped = client.stop(run.services.folder)
    run.show({"stopped": stopped}, "Stopped the background process." if stopped else "It was not running.")


@cli.command()
@click.option(
    "--project",
    metavar="PATH",
    callback=as_path,
    help="The project's folder. Else it is the client's first root, or the working folder.",
)
@pass_run
def mcp_command(run: Invocation, project: str | None) -> None:
    """Serve the memory tools to an MCP client."""
    try:
        from pi_memory._mcp import serve
    except ModuleNotFoundError:
        raise PiMemoryError(
            f'MCP support is an extra. Run: {sys.executable} -m pip install "mcp>=2.4,<3"'
        ) from None
    run.checked = False  # each tool call checks for itself
    if project and not os.path.isdir(project := os.path.expanduser(project)):
        raise PiMemoryError(f"{project} is not a folder. Give --project the folder of your project.")
    serve(run.services, project)
