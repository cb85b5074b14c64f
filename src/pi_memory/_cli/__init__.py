"""The command line. Each command calls one verb of `_actions`, and prints its answer."""

import io
import os
import re
import sys

import click

from pi_memory._cli import context, cues, entries, log, projects, setup, team, topics, upkeep, viewer  # noqa: F401 - each adds its commands
from pi_memory._cli.base import Invocation, cli, warn


def main() -> None:
    """Run the command that `sys.argv` names, and exit: with 1 and one line if it fails."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    run = Invocation()
    try:
        arguments = [os.fsencode(word).decode(errors="surrogateescape") for word in sys.argv[1:]]
        # A quoted text that begins with a dash is no option.
        arguments = [" " + word if re.match(r"-[^=]*\s", word) else word for word in arguments]
        sys.exit(cli.main(arguments, "pi-memory", standalone_mode=False, windows_expand_args=False, obj=run))
    except click.Abort:
        warn("Cancelled.")
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "pi-memory"
        in_text = isinstance(error, click.NoSuchOption) and command.endswith((" remember", " edit"))
        hint = " If it is part of the text, put the text in quotes." if in_text else ""
        warn(f"{' '.join(error.format_message().split())}{hint} See `{command} --help`.")
    except Exception as error:
        run.report_error(error)
    sys.exit(1)
