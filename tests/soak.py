"""A seeded soak: Pi sessions, CLI writers, hand edits and maintenance on one folder, under kills and faults.

    python tests/soak.py --kills 1000 --embedder local

A second folder syncs with the first. Editors on both save old copies of files, and the clock of the soak's
own processes jumps. It fails if an acknowledged write or any hand edit is lost, if purged text comes back,
if history is out of order, or if a turn does not reach the model. Linux only.
"""

import argparse
import ctypes
import itertools
import json
import os
import random
import re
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
from string import ascii_lowercase

from pi_memory import Memory
from pi_memory._workspace import address
from pi_memory._workspace.folder import Folder

from support.harness import MockLLM, Reply, Sandbox, files_holding, git
from support.history import Clock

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
SAID = re.compile(r"(?:writer \d+|a hand|session|doomed) says \d+\.0(?: of(?: [a-z]{7}){8})?")


class Soak:
    def __init__(self, box, seed):
        self.box, self.folder, self.rng = box, Folder(box.folder), random.Random(seed)
        self.acknowledged, self.counts, self.waits = [], Counter(), [0]
        self.roots, self.remote = (box.folder, box.home / "second machine"), box.home / "remote.git"
        self.clock = Clock(box.home / "clock")
        box.env |= self.clock.env()
        self.typed, self.doomed, self.purged, self.came_back = set(), [], [], []
        self.put_back = set()
        """Lines that an editor saved into a file which they had left, and that may so be there twice."""
        self.processes = {}
        self.numbers = itertools.count()
        self.over = threading.Event()

    def env(self, role):
        return {"PI_MEMORY_AGENT_DIR": str(self.roots[role.endswith("there")])}

    def start(self, role, *command):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        process = subprocess.Popen(
            [sys.executable, *command], cwd=self.box.project, env=self.box.env | self.env(role), **options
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
                    if "Remembered" in (said := pi.say(f"/remember {text}")):
                        self.acknowledged.append(text)
                    assert text not in said or text in self.acknowledged, f"an unknown message: {said}"
                    began = time.monotonic()
                    events = pi.prompt(f"Add retries to what writer {next(self.numbers)} says")
                    assert any(event["type"] == "agent_end" for event in events)
                    self.waits.append(time.monotonic() - began)
            except (TimeoutError, BrokenPipeError, ValueError):
                assert pi.process.wait(5) == -signal.SIGKILL, "a turn was blocked"

    def sync(self, role):
        if self.start(role, "-m", "pi_memory", "sync", "--json"):
            self.counts["syncs"] += 1

    def hand(self, role):
        """An editor, which takes no lock and writes in place. Every save counts, whatever it raced with."""
        time.sleep(0.3)
        root, text = self.roots[role.endswith("there")], f"a hand says {next(self.numbers)}.0"
        kind = self.rng.choice(["new line", "new line", "rewording", "old copy"])
        try:
            path = max(root.glob("*.md"), key=os.path.getmtime)
            buffer = path.read_text()
            time.sleep(self.rng.uniform(1, 6) if kind == "old copy" else 0)
            self.put_back |= set(SAID.findall(buffer)) - set(SAID.findall(path.read_text()))
        except FileNotFoundError:  # an overflow file that has just been emptied
            return
        own = [said for said in SAID.findall(buffer) if said in self.typed]
        if kind == "rewording" and own:
            self.typed.discard(old := self.rng.choice(own))
            path.write_text(buffer.replace(old, text := f"{text} of {old.partition(' of ')[2]}"))
        else:
            # Words of its own, since a like line in the place of one that is gone is a rewording.
            text += " of " + " ".join("".join(self.rng.choices(ascii_lowercase, k=7)) for _ in range(8))
            path.write_text(f"{buffer}* {text}\n")
        self.typed.add(text)
        self.counts.update(["hand edits", f"hand edits: {kind}"])

    def purger(self, role):
        """Purges a fact once it has had time to reach the other machine and the editors' buffers."""
        if (
            done := self.box.cli("remember", f"doomed says {next(self.numbers)}.0", "--global", "--json")
        ).stdout:
            self.doomed.append(json.loads(done.stdout))
        if len(self.doomed) > 3:
            entry = self.doomed.pop(0)
            if self.box.cli("forget", entry["id"], "--purge").returncode == 0:
                self.purged.append(entry["text"])
        listed = self.box.cli("list").stdout
        self.came_back += [text for text in self.purged if text in listed]

    def kill(self):
        weights = {"one": 8, "two": 8, "there": 4, "sync": 0.7, "sync there": 0.7, "maintenance": 3}
        weights |= {"session": 1, "sidecar": 2, "worker": 1}
        [role] = self.rng.choices(list(weights), list(weights.values()))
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
        kind, folder = self.rng.choice(["index", "ledger", "history tail", "read-only", "clock"]), self.folder
        self.counts[f"faults: {kind}"] += 1
        if kind == "index":
            for path in sorted(folder.index.glob("*/*.sqlite")):
                with suppress(FileNotFoundError), path.open("r+b") as file:
                    file.seek(self.rng.choice([0, 8192]))
                    file.write(self.rng.randbytes(5000))
        elif kind == "clock":
            self.clock.set(self.rng.randrange(-86_400, 86_400))
        elif kind == "history tail":
            with folder.lock(timeout=120), max(folder.history.glob(f"{folder.device}*")).open("ab") as file:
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
        roles |= {"session": self.session, "hand": self.hand, "purger": self.purger, "sync": self.sync}
        roles |= {"there": self.writer, "hand there": self.hand, "sync there": self.sync}
        git(self.box.home, "init", "--quiet", "--bare", self.remote)
        for role in ("sync", "sync there"):
            self.box.json("sync", "init", self.remote, env=self.env(role))
        with ThreadPoolExecutor(len(roles)) as pool:
            running = [pool.submit(repeat, *item) for item in roles.items()]
            try:
                while not any(future.done() for future in running):
                    time.sleep(self.rng.uniform(0.1, 0.9))
                    if self.counts["kills"] >= kills:
                        if len(self.waits) > 1 and self.counts["syncs"] and self.acknowledged:
                            break
                        continue  # on a busy machine, the kills may have let no turn, sync or write finish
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

    def undo_old_copies(self):
        """Do as the notices advise: take back each save that removed entries. Then sync both machines."""
        for role in ("sync", "sync there", "sync"):
            self.box.json("sync", "--force", env=self.env(role))
        with Memory(self.box.folder, self.box.project) as memory:
            removals = [
                change for change in memory.history() if (change.who, change.op) == ("hand", "remove")
            ]
            self.counts["entries that old copies removed"] = len(removals)
            for step in dict.fromkeys(change.step for change in reversed(removals)):
                memory.undo(step)
        for role in ("sync", "sync there", "sync"):
            self.box.json("sync", env=self.env(role))

    def fate_of(self, text):
        """What history says of a text that is missing, for whoever has to find out why."""
        with Memory(self.box.folder, self.box.project) as memory:
            steps = (
                (c, [(state or {}).get("text") for state in (c.before, c.after)]) for c in memory.history()
            )
            return [f"{c.device} {c.who} {c.op} {texts}: {c.why}" for c, texts in steps if text in texts]

    def check(self):
        self.box.cli("stop")
        self.undo_old_copies()
        # A move between files that is killed half way leaves two copies, and the next consolidation one.
        assert self.box.cli("consolidate", "--force", env={"PI_MEMORY_HELPER_MODEL": "off"}).returncode == 0
        with Memory(self.box.folder, self.box.project) as memory:
            stored = Counter(entry.text for entry in memory.entries())
            saves = [c.after["text"] for c in memory.history() if (c.op, c.why) == ("add", "remember")]
        there, by_writer = set(self.box.texts(env=self.env("there"))), {}
        for text in filter(lambda text: text.startswith("writer"), saves):
            by_writer.setdefault(text.split()[1], []).append(float(text.split()[-1]))
        on_remote = git(self.remote, "grep", "-h", "-e", "says", "HEAD")
        self.counts |= {"purges": len(self.purged)}
        self.counts["put back twice by an editor"] = sum(stored[text] > 1 for text in self.put_back)
        return {
            "lost": {t: self.fate_of(t) for t in self.acknowledged if t not in stored or t not in there},
            "hand edits lost": {t: self.fate_of(t) for t in self.typed if t not in stored or t not in there},
            "doubled": [text for text, count in stored.items() if count > 1 and text not in self.put_back],
            "not in history": sorted(set(self.acknowledged) - set(saves)),
            "out of order": [writer for writer, numbers in by_writer.items() if numbers != sorted(numbers)],
            "purged and back": self.came_back
            + [
                t for t in self.purged if t in on_remote or any(files_holding(root, t) for root in self.roots)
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
