"""Reach a model through Pi, with Pi's credentials: by a live session, else by a one-shot `pi -p`."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from pi_memory._llm.call import Answer, Bridge, Call, HelperError, timed_out

CHILD = "PI_MEMORY_HELPER_CHILD"
# No session file, tools, extensions, skills, templates, context files, project files or APPEND_SYSTEM.md.
_BARE = ("-p", "--no-session", "-nt", "-ne", "-ns", "-np", "-nc", "-na", "--append-system-prompt", "")
# The time-out is ours to enforce, so a Pi that outlived us would go on waiting for a hung model.
_LIFELINE = """export default () => void setInterval(() => {
  try { process.kill(%d, 0); } catch { process.exit(1); }
}, 500).unref();
"""


def ask_pi(pi_dir: Path, bridge: Bridge | None, call: Call) -> Answer:
    if bridge:
        with suppress(ConnectionError):
            return bridge(call)
    if not (program := shutil.which(os.environ.get("PI_BIN") or "pi")):
        raise HelperError("Pi was not found. Put `pi` on PATH, or set PI_BIN.")
    env = {name: value for name, value in os.environ.items() if name != "PI_SESSION_ID"}
    env |= {CHILD: "1", "PI_CODING_AGENT_DIR": os.path.abspath(pi_dir)}
    with tempfile.TemporaryDirectory(prefix="pi-memory-", ignore_cleanup_errors=True) as neutral:
        # As a file, since no argument of several lines survives a Windows command shim.
        system, lifeline = Path(neutral, "system.txt"), Path(neutral, "lifeline.js")
        system.write_bytes(call.system.encode())
        lifeline.write_text(_LIFELINE % os.getpid(), "ascii")
        command = [os.path.abspath(program), *_BARE, "--system-prompt", str(system), "-e", str(lifeline)]
        command += ["--model", call.model]
        command += ["--thinking", call.thinking or "off", *(["--api-key", call.api_key] * bool(call.api_key))]
        return _run(command, neutral, env, call)


def _run(command: list[str], cwd: str, env: dict[str, str], call: Call) -> Answer:
    pipe = subprocess.PIPE
    try:
        child = subprocess.Popen(
            command, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
    except (OSError, ValueError) as error:
        raise HelperError(f"Pi did not start: {error}") from None
    with child:
        try:
            out, err = child.communicate(call.prompt.encode(), call.timeout_ms / 1000)
        except subprocess.TimeoutExpired:
            raise timed_out(call) from None
        finally:
            if child.returncode is None:
                _kill(child)
    if child.returncode:
        raise HelperError(err.decode(errors="replace").strip() or f"Pi exited with {child.returncode}.")
    return Answer(out.decode(errors="replace"))


def _kill(child: subprocess.Popen[bytes]) -> None:
    """With its process group, as `pi` may be a wrapper script."""
    with suppress(OSError):
        if sys.platform == "win32":
            child.kill()
        else:
            os.killpg(child.pid, signal.SIGKILL)
