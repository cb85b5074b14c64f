"""A memory folder that learns from a scripted model on loopback, and session files in Pi's format."""

import dataclasses
import itertools
import json
import re

from pi_memory._embedding import open_embedder
from pi_memory._entries.model import Actor, Entry, new_id, now
from pi_memory._entries.review import Review
from pi_memory._entries.store import Store
from pi_memory._learning import Learner, Queued
from pi_memory._recall.index import Index
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.project import Projects
from pi_memory._workspace.settings import Settings

from support.harness import text_of

NOTHING = "## Memory Export"
_numbers = itertools.count(1)


def export(*facts, section="Findings"):
    return "\n".join([NOTHING, f"### {section}", *(f"- {fact}" for fact in facts)])


def prompt_of(request):
    return text_of(request["messages"][-1])


def shown_in(request):
    """The entries that a request shows the model: each id by its text."""
    found = re.findall(r'<entry id="(\S+)"[^>]*>(.*?)</entry>', prompt_of(request), re.S)
    return {text: entry_id for entry_id, text in found}


class Session:
    def __init__(self, folder, cwd):
        number = next(_numbers)
        self.id, self.path, self.last = f"session-{number}", folder / f"{number}.jsonl", None
        self.write({"type": "session", "version": 3, "id": self.id, "timestamp": now(), "cwd": str(cwd)})

    def write(self, record):
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")

    def add(self, kind, **fields):
        record = {"type": kind, "id": f"{next(_numbers):08x}", "parentId": self.last, "timestamp": now()}
        self.write(record | fields)
        self.last = record["id"]
        return self.last

    def say(self, text, role="user", **fields):
        return self.add(
            "message", message={"role": role, "content": [{"type": "text", "text": text}]} | fields
        )

    def compact(self, kept, found=None, summary="## Goal\nGo on."):
        details = {"memoryExport": found} if found else {}
        return self.add("compaction", summary=summary, firstKeptEntryId=kept, details=details)


class Mind:
    def __init__(self, home, llm, **settings):
        self.home, self.llm, self.cwd = home, llm, home / "project"
        self.cwd.mkdir(exist_ok=True)
        own = {"embedder": "hash", "openai_compat_model": "small", "openai_compat_base_url": llm.url}
        self.settings = Settings(
            agent_dir=str(home / "memory"), pi_dir=home / ".pi" / "agent", **own | settings
        )
        self.folder = Folder(self.settings.agent_dir)
        self.store, self.projects = Store(self.folder), Projects(self.folder)
        self.review, self.project = Review(self.store), self.projects.find(self.cwd)
        self.main = self.folder.root / "MEMORY.md"
        self._embedder = open_embedder(self.settings)
        self._index = Index(self.folder, self.store, self._embedder, self.settings)
        self.learner = Learner(self.store, self.projects, self.review, lambda: self._index)
        llm.default = NOTHING

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._index.close()
        self._embedder.close()

    def set(self, **settings):
        self.settings = dataclasses.replace(self.settings, **settings)

    def save(self, *texts, who="drain", section="Findings", **fields):
        fields = {"timestamp": now(), "section": section, "user": who == "user"} | fields
        with self.store.step(Actor(who), "") as step:
            return [step.add(Entry(id=new_id(), text=text, **fields)) for text in texts]

    def entries(self):
        return self.store.entries(self.store.scopes())

    def texts(self):
        return sorted(entry.text for entry in self.entries())

    def session(self, *said):
        """A queued session in which the user and the assistant say these in turn."""
        session = Session(self.home, self.cwd)
        for text, role in zip(said, itertools.cycle(("user", "assistant"))):
            session.say(text, role)
        self.queue(session.path)
        return session

    def queue(self, path, **fields):
        self.learner.enqueue(Queued(str(path), **{"model": "mock/mock-1"} | fields))

    def drain(self, automatic=False, **options):
        return self.learner.drain(self.settings, automatic=automatic, **options)

    def ingest(self, text, compaction_id="", **options):
        return self.learner.ingest(
            text, compaction_id or new_id(), "s", self.project, self.settings, **options
        )

    def consolidate(self, force=True, **options):
        return self.learner.consolidate(self.settings, force=force, **options)

    def sent(self):
        return "\n".join(map(prompt_of, self.llm.requests))
