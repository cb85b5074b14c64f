"""A memory folder with a topic ledger, and sessions that talk to it."""

import json

from pi_memory._embedding.hashing import HashEmbedder
from pi_memory._entries.history import History
from pi_memory._entries.model import Actor
from pi_memory._recall.query import Query
from pi_memory._topics.ledger import Ledger
from pi_memory._topics.topics import Topics
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.project import Projects

USER, AGENT = Actor("user"), Actor("agent")
WEBHOOK = (
    "Stripe webhook events get lost when our handler returns 500, add retries",
    "We decided to retry webhook events with exponential backoff, five attempts at most.",
)
LOGO = (
    "Unrelated: the logo on the docs site is blurry on retina screens",
    "I replaced the PNG logo in the docs header with an SVG.",
)


class Desk:
    def __init__(self, home, embedder=None):
        self.home, self.embedder = home, embedder or HashEmbedder()
        self.folder, self.pi_dir = Folder(home / "memory"), home / "pi"
        self.history, self.projects = History(self.folder), Projects(self.folder)
        self.ledger = Ledger(self.folder, self.history, self.projects, self.pi_dir)
        self.log = self.pi_dir / "topic-memory.log"
        self.topics = Topics(self.folder, self.ledger, self.embedder, self.log)
        self.marks = {}

    def __enter__(self):
        return self

    def __exit__(self, *exc):
        self.topics.close()

    def project(self, name="shop"):
        (self.home / name).mkdir(exist_ok=True)
        return self.projects.find(self.home / name)

    def write(self, *rows, **config):
        """Replace the ledger's file. A row that names no project is the shop's."""
        shop = {"project": str(self.project().root)}
        self.folder.create()
        document = {"version": 1, "config": config, "topics": [shop | row for row in rows]}
        self.folder.ledger.write_text(json.dumps(document), "utf-8")

    def saved(self):
        self.topics.flush()
        return self.ledger.topics()

    def choose(self, prompt, session="one", project="shop", **options):
        vector = Query(prompt, self.embedder).vector(None)
        return self.topics.choose(session, self.project(project), prompt, vector, **options)

    def turn(self, prompt, reply="ok", session="one", project="shop"):
        """Returns the choice; `card` is the text sent with the prompt, and `job` the slow path's."""
        choice, marks = self.choose(prompt, session, project), self.marks.setdefault(session, [])
        self.card = ""
        if choice.topic and choice.sure and self.topics.card_is_news(session, choice.topic, marks):
            self.card, mark = self.topics.card(choice.topic)
            marks.append(mark)
        self.job = self.topics.settle(session, self.project(project), prompt, reply)
        return choice

    def everything_written(self):
        self.topics.flush()
        paths = [*self.folder.root.rglob("*"), self.log]
        return "\n".join(path.read_text("utf-8") for path in paths if path.is_file())


def decisions(topic):
    return [decision.text for decision in topic.decisions]
