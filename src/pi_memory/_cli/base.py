"""What every command shares: the common options, the memory folder, and the ways to print."""

import json
import os
import sys
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import click
import msgspec

from pi_memory._actions import auto_sync
from pi_memory._actions.hand_edits import look_for_hand_edits, take_hand_edit_notices
from pi_memory._actions.notices import standing_notices
from pi_memory._actions.switch import require_usable
from pi_memory._cli.overview import GROUPS
from pi_memory._errors import PiMemoryError, describe
from pi_memory._safety.secrets import mask
from pi_memory._safety.terminal import ACTIVE, printable
from pi_memory._services import Caller, Services, open_here
from pi_memory._version import __version__
from pi_memory._workspace.log import echo_to_stderr


@dataclass
class Invocation:
    """One run of the command line: its common options, and the memory folder that it opens."""

    agent_dir: str | None = None
    verbose: bool = False
    json: bool = False
    checked: bool = True
    """False for a command that must run whatever is wrong or off, and that needs no standing notices."""

    @property
    def services(self) -> Services:
        """The memory folder's services, which are closed when the command ends."""
        return self._opened[0]

    @property
    def caller(self) -> Caller:
        """This process: its project, its settings, and whether it is the user's or an agent's."""
        return self._opened[1]

    @cached_property
    def _opened(self) -> tuple[Services, Caller]:
        context = click.get_current_context()
        if self.verbose:
            context.with_resource(echo_to_stderr())
        services, caller = open_here(self.agent_dir)
        context.call_on_close(services.close)
        context.call_on_close(lambda: auto_sync.after_changes(services, caller))
        if self.checked:
            require_usable(services, caller)
            warn(*standing_notices(services, caller))
        with suppress(PiMemoryError):  # where memory must not be used, `status` writes nothing
            require_usable(services, caller)
            look_for_hand_edits(services, wait=1)
            context.call_on_close(lambda: warn(*take_hand_edit_notices(services, caller)))
        return services, caller

    def report_error(self, error: Exception) -> None:
        """Print an error as one line, after its traceback with --verbose. An unforeseen one is logged."""
        if self.verbose:
            click.echo(printable(mask("".join(traceback.format_exception(error)))), err=True, nl=False)
        if "_opened" in vars(self) and not isinstance(error, PiMemoryError):
            self.services.log.error("A command failed", exc_info=error)
        warn(describe(error))

    def show(self, value: object, text: str | Callable[[], str]) -> None:
        """Print `value` with --json, and else `text`, which may be a function if it is costly to make."""
        if self.json:
            encoded = json.dumps(msgspec.to_builtins(value), indent=2, ensure_ascii=False)
            click.echo(ACTIVE.sub(lambda match: f"\\u{ord(match[0]):04x}", encoded))
        else:
            click.echo(printable(text if isinstance(text, str) else text()))

    def progress(self, line: str) -> None:
        """Report progress on standard error, if a person is likely to be watching."""
        if self.verbose or sys.stderr.isatty():
            click.echo(printable(line), err=True)


pass_run = click.make_pass_decorator(Invocation, ensure=True)


def warn(*lines: str) -> None:
    """Print lines on standard error."""
    for line in lines:
        click.echo(f"pi-memory: {printable(line)}", err=True)


def fail_on(failures: Iterable[str]) -> None:
    """Exit with 1 if there are any. For a job that failed in part, after its report."""
    if failures := list(dict.fromkeys(failures)):
        warn(*failures)
        sys.exit(1)


def as_path(context: click.Context, _: click.Parameter, value: str | None) -> str | None:
    """Turn a path argument back into the file system's own spelling: arguments are read as UTF-8."""
    return value and os.fsdecode(value.encode(errors="surrogateescape"))


def _common_options() -> list[click.Parameter]:
    def keep(context: click.Context, option: click.Parameter, value: Any) -> None:
        if value:
            value = as_path(context, option, value) if option.name == "agent_dir" else value
            setattr(context.ensure_object(Invocation), option.name or "", value)

    shared: dict[str, Any] = {"expose_value": False, "callback": keep}
    return [
        click.Option(["--agent-dir"], metavar="PATH", help="The memory folder.", **shared),
        click.Option(["--verbose", "-v"], is_flag=True, help="Show progress and tracebacks.", **shared),
        click.Option(["--json"], is_flag=True, help="Print one JSON value.", **shared),
    ]


class _Command(click.Command):
    """A command that takes the common options too, so that they may stand before or after its name."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += _common_options()


class _CommandGroup(_Command, click.Group):
    command_class = _Command
    group_class = type

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands with their whole descriptions: the top ones by group, others as defined."""
        groups = {"Commands": " ".join(self.commands)} if ctx.parent else GROUPS
        for title, names in groups.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{name:<11}", self.commands[name].help or "") for name in names.split()], col_max=11
                )


@click.group(
    cls=_CommandGroup, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, prog_name="pi-memory")
@click.pass_context
def cli(context: click.Context) -> None:
    """Long-term memory for your coding agents. Run it in the folder of your project."""
    if not context.invoked_subcommand:
        click.echo(context.get_help())


@cli.command("help")
@click.argument("names", metavar="[COMMAND]", nargs=-1)
def help_(names: tuple[str, ...]) -> None:
    """Show the commands, or one command's options."""
    cli.main([*names, "--help"], "pi-memory", standalone_mode=False)
