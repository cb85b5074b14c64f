"""A seeded soak: Pi sessions, CLI writers, hand edits and maintenance on one folder, under kills and faults.

    python tests/soak.py --kills 1000 --embedder local

It fails if an acknowledged write is lost or doubled, or a turn does not reach the model. Linux only.
"""

import argparse
import ctypes
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from pi_memory import Memory
from pi_memory._workspace import address
from pi_memory._workspace.folder import Folder

from support.harness import MockLLM, Reply, Sandbox

# The size limit fails a write half way, as a full disk does.
WRITER = """
import itertools, resource, sys
from pi_memory._cli.base import cli
name, limit = sys.argv[1], int(sys.argv[2])
resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
for n in itertools.count():
    scope = "--global" if n % 2 else "--project"
    try:
        cli.main(["remember", f"{name} says {n}.0", scope], standalone_mode=False)
    except Exception:
        continue
    print("acknowledged", f"{name} says {n}.0", flush=True)
"""
PR_CAPBSET_DROP, CAP_DAC_OVERRIDE = 24, 1


class Soak:
    def __init__(self, box, seed):
        self.box, self.folder, self.rng = box, Folder(box.folder), random.Random(seed)
        self.acknowledged, self.counts, self.waits = [], Counter(), [0]
        self.processes = {}
        self.numbers = itertools.count()
        self.over = threading.Event()

    def start(self, role, *command):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        process = subprocess.Popen(
            [sys.executable, *command], cwd=self.box.project, env=self.box.env, **options
        )
        self.processes[role] = process
        if self.over.is_set():
            process.kill()
        return process.communicate()[0]

    def writer(self, role):
        full = self.rng.random() < 0.15
        self.counts["full disks"] += full
        limit = self.rng.randrange(200, 20_000) if full else 2**40
        said = self.start(role, "-c", WRITER, f"writer {next(self.numbers)}", str(limit))
        lines = said.split("\n")[:-1]
        self.acknowledged += [line[13:] for line in lines if line.startswith("acknowledged ")]

    def maintenance(self, role):
        self.start(role, "-m", "pi_memory", "maintenance", "--force")

    def session(self, role):
        with self.box.rpc() as pi:
            self.processes[role] = pi.process
            try:
                while not self.over.is_set():
                    text = f"session says {next(self.numbers)}.0"
                    if "Saved" in pi.say(f"/remember {text}"):
                        self.acknowledged.append(text)
                    began = time.monotonic()
                    events = pi.prompt(f"Add retries to what writer {next(self.numbers)} says")
                    assert any(event["type"] == "agent_end" for event in events)
                    self.waits.append(time.monotonic() - began)
            except (TimeoutError, BrokenPipeError, ValueError):
                assert pi.process.wait(5) == -signal.SIGKILL, "a turn was blocked"

    def hand(self, _):
        """An editor takes no lock, and can lose the race with a rename. Its line counts once it stands."""
        time.sleep(0.3)
        text, path = f"a hand says {next(self.numbers)}.0", self.folder.root / "MEMORY.md"
        with suppress(PermissionError):
            with path.open("a") as file:
                file.write(f"* {text}\n")
            with self.folder.lock(timeout=120):
                stood = any(text in each.read_text() for each in self.folder.root.glob("*.md"))
            self.acknowledged += [text] * stood
            self.counts["hand edits that raced a rename"] += not stood

    def kill(self):
        role = self.rng.choices(
            ["one", "two", "maintenance", "session", "sidecar", "worker"], [8, 8, 3, 1, 2, 1]
        )[0]
        if role in self.processes:
            alive = self.processes[role].poll() is None
            self.processes[role].kill()
            return alive and role
        with suppress(OSError, IndexError):
            pid = address.published(self.folder).pid
            if os.fsencode(self.folder.root) not in Path(f"/proc/{pid}/cmdline").read_bytes():
                return None
            children = "".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
            os.kill(int(children.split()[0]) if role == "worker" else pid, signal.SIGKILL)
            return role
        return None

    def damage(self):
        kind, folder = self.rng.choice(["index", "ledger", "history tail", "read-only"]), self.folder
        self.counts[f"faults: {kind}"] += 1
        if kind == "index":
            with open(os.open(folder.index, os.O_WRONLY | os.O_CREAT), "wb") as file:
                file.seek(self.rng.choice([0, 8192]))
                file.write(self.rng.randbytes(5000))
        elif kind == "history tail":
            with folder.lock(timeout=120), (folder.history / f"{folder.device}.jsonl").open("ab") as file:
                file.write(b'{"id":"torn\xe8')
        elif kind == "read-only":
            folder.root.chmod(0o500)
            time.sleep(0.5)
            folder.root.chmod(0o700)
        else:
            with folder.lock(timeout=120):
                sound = folder.ledger.read_bytes() if folder.ledger.exists() else b""
                folder.ledger.write_bytes(cut := sound[: len(sound) // 2] + b"{")
            time.sleep(0.5)
            with folder.lock(timeout=120):
                assert folder.ledger.read_bytes() == cut, "a corrupt ledger was overwritten"
                folder.ledger.write_bytes(sound)

    def run(self, kills):
        def repeat(role, act):
            while not self.over.is_set():
                act(role)

        roles = {"one": self.writer, "two": self.writer, "maintenance": self.maintenance}
        roles |= {"session": self.session, "hand": self.hand}
        with ThreadPoolExecutor(len(roles)) as pool:
            running = [pool.submit(repeat, *item) for item in roles.items()]
            try:
                while not any(future.done() for future in running):
                    if self.counts["kills"] >= kills and len(self.waits) > 1:
                        break
                    time.sleep(self.rng.uniform(0.1, 0.9))
                    if role := self.kill():
                        self.counts.update(["kills", f"kills: {role}"])
                    if self.rng.random() < 0.2:
                        self.damage()
            finally:
                self.over.set()
                for process in self.processes.values():
                    process.kill()
        for future in running:
            future.result()

    def lasting_problems(self):
        """What `status` reports, less the jobs that failed by the soak's own faults and hung helper."""
        status = self.box.json("status")
        expected = [job["message"] for job in status["failed_jobs"] if "That is a bug" not in job["message"]]
        return [problem for problem in status["problems"] if not problem.endswith(tuple(expected))]

    def check(self):
        self.box.cli("stop")
        # A move between files that is killed half way leaves two copies, and the next consolidation one.
        assert self.box.cli("consolidate", "--force", env={"PI_MEMORY_HELPER_MODEL": "off"}).returncode == 0
        with Memory(self.box.folder, self.box.project) as memory:
            stored = Counter(entry.text for entry in memory.entries())
            on_record = {
                change.after["text"]
                for change in memory.history()
                if change.op == "add" and change.kind == "entry"
            }
        return {
            "lost": [text for text in self.acknowledged if text not in stored],
            "doubled": [text for text, count in stored.items() if count > 1],
            "not in history": [
                text for text in self.acknowledged if text not in on_record and "hand" not in text
            ],
            "problems": self.lasting_problems(),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--embedder", default="hash")
    options = parser.parse_args()
    ctypes.CDLL(None).prctl(
        PR_CAPBSET_DROP, CAP_DAC_OVERRIDE
    )  # else root's children write to a read-only folder
    os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    os.environ.setdefault("HF_HOME", str(Path(os.environ["XDG_CACHE_HOME"], "huggingface")))
    for name in [name for name in os.environ if name.startswith("PI_")]:
        del os.environ[name]
    hung = MockLLM(default=lambda request: "ok" if request.get("tools") else Reply("late", delay=30))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, hung:
        os.environ |= {"HOME": home, "PI_OFFLINE": "1", "PI_MEMORY_SKIP_SCHEDULER_SYNC": "1"}
        box = Sandbox(hung, Path(home))
        box.set(embedder=options.embedder, helper_model="", http_timeout_ms=5000)
        box.set(helper_daily_calls=10**6, helper_daily_tokens=10**9)
        box.set(openai_compat_model="hung", openai_compat_base_url=hung.url.removesuffix("/v1"))
        box.json("remember", "the first fact")
        soak = Soak(box, options.seed)
        try:
            soak.run(options.kills)
            wrong = soak.check()
        finally:
            box.close()
    figures = {"acknowledged": len(soak.acknowledged), "turns": len(soak.waits) - 1, **soak.counts}
    print(json.dumps(figures | {"slowest turn, s": round(max(soak.waits), 1)} | wrong, indent=1))
    sys.exit(any(wrong.values()))


if __name__ == "__main__":
    main()
