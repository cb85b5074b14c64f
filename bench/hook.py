"""Time a warm hook beside what it cannot do without: a bare Python start and a preflight.

    python bench/hook.py [--entries 1000] [--prompts 100]

The hook is the command that `pi-memory install claude` writes. Each of the three runs in turn for each
prompt, so a busy machine slows them alike. The sidecar keeps the vector of a prompt, so the hook and the
preflight get it with a different number at the end. The hook should take at most 1.25 times the other two.
"""

import argparse
import json
import shlex
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from statistics import median

from speed import PROMPTS, corpus, ms

from product import LONGEST_BUDGET_MS, THIS_CHECKOUT, BenchmarkError, scratch_product

START_SECONDS = 60


@contextmanager
def sidecar_on_socket(product):
    """Start a sidecar where hooks find it, and yield a function that sends it a frame."""
    address = product.folder / "local" / "sidecar.json"
    with subprocess.Popen([sys.executable, "-m", "pi_memory", "serve"], env=product.env) as process:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not address.exists() and time.monotonic() < deadline:
                time.sleep(0.05)
            with socket.socket(socket.AF_UNIX) as line, line.makefile("rb") as replies:
                line.connect(json.loads(address.read_bytes())["socket"])

                def ask(kind, **fields):
                    line.sendall(json.dumps({"type": kind, **fields}).encode() + b"\n")
                    if (reply := json.loads(replies.readline()))["type"] == "error":
                        raise BenchmarkError(reply["error"])
                    return reply

                ask("reindex")
                yield ask
        finally:
            process.terminate()


def installed_hook(product):
    """The words of the prompt's hook, without the shell's `|| true`."""
    product.cli("install", "claude")
    settings = json.loads((product.home / ".claude" / "settings.json").read_bytes())
    return shlex.split(settings["hooks"]["UserPromptSubmit"][0]["hooks"][0]["command"])[:-2]


def measure(entries, prompts):
    """The median milliseconds of each contender."""
    with scratch_product(THIS_CHECKOUT, preflight_budget_ms=LONGEST_BUDGET_MS) as product:
        for name in ("CLAUDE_CONFIG_DIR", "XDG_BIN_HOME", "PYTHONDONTWRITEBYTECODE"):
            product.env.pop(name, None)
        cwd, printed = str(product.project_folder("p")), []
        product.remember_many(cwd, corpus(entries))
        hook = installed_hook(product)
        launcher = [sys.executable, str(THIS_CHECKOUT / "bin" / "pi-memory"), "hook", "claude"]

        def run(command, session="", prompt=""):
            event = {
                "hook_event_name": "UserPromptSubmit",
                "session_id": session,
                "cwd": cwd,
                "prompt": prompt,
            }
            done = subprocess.run(
                command, input=json.dumps(event).encode(), env=product.env, capture_output=True
            )
            printed.append(done.stdout)

        times = {name: [] for name in ("bare Python", "preflight", "hook", "hook of a checkout")}
        with sidecar_on_socket(product) as ask:
            cap = ask("cap", cwd=cwd)["cap"]
            for prompt in PROMPTS[:prompts]:
                frame = {
                    "session": "frames",
                    "cwd": cwd,
                    "prompt": f"{prompt} 1",
                    "cap": {"seen": cap["seen"]},
                }
                turns = {
                    "bare Python": (run, [sys.executable, "-c", "pass"]),
                    "preflight": (lambda frame: ask("preflight", **frame), frame),
                    "hook": (run, hook, "installed", f"{prompt} 2"),
                    "hook of a checkout": (run, launcher, "launcher", f"{prompt} 3"),
                }
                for name, (action, *arguments) in turns.items():
                    times[name].append(ms(action, *arguments))
                    time.sleep(0.05)  # the background work of one must not be timed as another's
        if not any(b"private_memory" in output for output in printed):
            raise BenchmarkError("No hook gave the model anything, so there is nothing to time.")
        return {name: median(values) for name, values in times.items()}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--entries", type=int, default=1000)
    parser.add_argument("--prompts", type=int, default=100)
    arguments = parser.parse_args()
    medians = measure(arguments.entries, arguments.prompts)
    floor = medians["bare Python"] + medians["preflight"]
    for name, value in medians.items():
        ratio = f"  {value / floor:.2f} times the first two" if name.startswith("hook") else ""
        print(f"{name:<20}{value:6.1f} ms{ratio}")


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
