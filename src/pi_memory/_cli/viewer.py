"""The command that serves the viewer."""

import os
import signal
import sys
import threading
import webbrowser
from collections.abc import Callable
from typing import Any

import click

from pi_memory._cli.base import Invocation, cli, pass_run
from pi_memory._services import Caller, Services


def viewer_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The options that `ui` and `demo --ui` share."""
    port = click.option(
        "--port",
        type=click.IntRange(0, 65535),
        default=0,
        metavar="N",
        help="Listen on this port, not a free one.",
    )
    return port(click.option("--no-open", is_flag=True, help="Only print the viewer's address.")(command))


@cli.command()
@viewer_options
@click.option("--until-input-ends", is_flag=True, hidden=True)
@pass_run
def ui_command(run: Invocation, port: int, no_open: bool, until_input_ends: bool) -> None:
    """See and tend memory in the browser."""
    if until_input_ends:
        threading.Thread(target=_stop_when_input_ends, daemon=True).start()
    serve_viewer(run, run.services, run.caller, port, open_browser=not no_open)


def serve_viewer(
    run: Invocation, services: Services, caller: Caller, port: int, *, open_browser: bool
) -> None:
    """Print the viewer's address, and serve it until the process is told to stop."""
    from pi_memory._web.server import serve  # no other command needs a web server

    def announce(address: str) -> None:
        run.show({"address": address}, address)
        run.progress("Whoever has this address can read and change your memory. Ctrl+C stops the viewer.")
        if open_browser and _has_a_screen():
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    serve(services, caller, port, announce)


def _has_a_screen() -> bool:
    """Without one, as over SSH, `webbrowser` would start a text browser in the terminal."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))


def _stop_when_input_ends() -> None:
    os.read(sys.stdin.fileno(), 1)
    signal.raise_signal(signal.SIGINT)
