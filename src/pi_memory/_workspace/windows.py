"""What Windows needs done in another way. Written from its documentation: none of it has run there."""

import os
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import TypeVar

T = TypeVar("T")
IS_WINDOWS = os.name == "nt"
_IN_USE_PAUSES = (0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6)


def retry_while_in_use(action: Callable[[], T]) -> T:
    """Do something to a file, waiting up to three seconds for another process to let go of it.

    Windows refuses to replace a file that is open, and to open one that is being replaced. Our own
    readers, editors and virus scanners all hold files for a moment.
    """
    for pause in _IN_USE_PAUSES if IS_WINDOWS else ():
        try:
            return action()
        except PermissionError:
            time.sleep(pause)
    return action()


def kill_process_tree(pid: int) -> None:
    """End a process and all that it started, such as a .cmd file's shell and the program that it runs."""
    taskkill = os.path.join(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "taskkill.exe")
    subprocess.run(
        [taskkill, "/F", "/T", "/PID", str(pid)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


def sqlite_uri(path: PurePath) -> str:
    """An absolute path as a URI for SQLite, which takes a share's server in the path and not as the host."""
    uri = path.as_uri()
    return uri if uri.startswith("file:///") else uri.replace("file://", "file:////", 1)


def batch_word(word: str) -> str:
    """A word quoted for a batch file, in which % would start a variable."""
    return '"' + word.replace("%", "%%") + '"'


def batch_file(command: Sequence[str], remark: str) -> str:
    """The text, to be saved as UTF-8, of a .cmd file that runs `command` with the file's own arguments."""
    lines, words = (
        ["@echo off", f"rem {remark}", "setlocal DisableDelayedExpansion"],
        map(batch_word, command),
    )
    if all(word.isascii() for word in command):
        lines.append(f"{' '.join(words)} %*")
    else:
        # cmd.exe reads each line in the console's code page, so that is UTF-8 for one line and then put
        # back. Without `<nul`, chcp would swallow what is piped to the command.
        lines += [
            """for /f "tokens=2 delims=:." %%p in ('chcp ^<nul') do set "_code_page=%%p\"""",
            "chcp 65001 <nul >nul",
            f"set _command={' '.join(words)}",
            "chcp %_code_page% <nul >nul",
            "%_command% %*",
        ]
    return "".join(line + "\r\n" for line in lines)
