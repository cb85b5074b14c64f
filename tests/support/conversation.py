"""Play the extension's part in one session, over the sidecar's frames, without Pi."""

import json
import uuid
from collections import deque

from support.harness import until


class Conversation:
    """One session on a connection of its own. It keeps the marks of what it was given, as Pi does.

    The sidecar's calls to the helper model wait in `model_calls` until the test answers them. Its dialogs
    and notices are cancelled, and listed in `shown`. Keyword `settings` are PI_MEMORY_ variables in lower
    case, and hold for one frame.
    """

    def __init__(self, sandbox, project, session=None):
        self.sandbox, self.project = sandbox, project
        self.session = session or uuid.uuid4().hex
        self.marks, self.shown, self.model_calls = [], [], deque()
        self._frames = sandbox.connect()
        self._frames.socket.settimeout(60)

    def request(self, kind, fields, **settings):
        """Send one frame, and return its reply, which must be no error."""
        env = self.sandbox.env | {f"PI_MEMORY_{name.upper()}": str(value) for name, value in settings.items()}
        origin = {"session": self.session, "cwd": self.project, "env": env, "model": "mock/mock-1"}
        self._frames.send(kind, **origin, calls=True, dialogs=True, **fields)
        while (frame := self._frames.read())["type"] == "call":
            self._take_call(frame)
        assert frame["type"] != "error", frame
        return frame

    def prompt(self, text, **settings):
        """The reply to `preflight`. Its `topic` is an id or None, and its `message` what the model gets."""
        reply = self.request("preflight", {"prompt": text, "marks": self.marks}, **settings)
        if reply["message"]:
            self.marks.append(reply["marks"])
        return reply

    def settle(self, prompt, reply, files=(), **settings):
        self.request("settle", {"prompt": prompt, "reply": reply, "files": list(files)}, **settings)

    def command(self, name, args=""):
        """Run a slash command, and return the dialogs and notices that it showed."""
        since = len(self.shown)
        self.request("command", {"name": name, "args": args})
        return self.shown[since:]

    def tool(self, name, **arguments):
        """Call one of the agent's tools, and return its text."""
        return self.request("tool", {"name": name, "args": arguments})["message"]

    def why(self, prompt):
        """What `pi-memory why --json` says of this session's last turn, once that turn is `prompt`'s."""

        def trace():
            done = self.sandbox.cli("why", "--json", cwd=self.project, env={"PI_SESSION_ID": self.session})
            found = json.loads(done.stdout or "{}")
            return found if found.get("prompt") == prompt else None

        return until(trace)

    def next_model_call(self):
        """Wait for the sidecar to ask the helper model, and return that frame."""
        while not self.model_calls:
            self._take_call(self._frames.read())
        return self.model_calls.popleft()

    def answer(self, call, text):
        """Answer a call from `next_model_call`, as the helper model."""
        self._frames.send("answer", call_id=call["call_id"], value={"text": text})

    def close(self):
        self._frames.close()

    def _take_call(self, frame):
        if frame["method"] == "complete":
            self.model_calls.append(frame)
        else:
            self.shown.append(frame)
            self._frames.send("answer", call_id=frame["call_id"], value=None)
