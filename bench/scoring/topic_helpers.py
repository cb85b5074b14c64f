"""The helper models that a topic set can be played with."""

import json

from file_helper import ChatServer, FileHelper


def asks_for_verdict(messages):
    """False for the product's other calls, such as that for a better search query. They get no answer."""
    return messages[-1]["content"].startswith('{"topics":')


class VerdictFiles(FileHelper):
    """A helper whose verdicts come by files."""

    def _answer(self, messages):
        return super()._answer(messages) if asks_for_verdict(messages) else "{}"


class LabelHelper(ChatServer):
    """A helper that answers from the labels, which shows how much verdicts can mend.

    It titles each topic with its label, and so knows a candidate again. A topic that the request does not
    offer is opened anew, as a model would have to. Set `session` before each is played.
    """

    def __init__(self):
        super().__init__(self._answer)
        self.session = None

    def _answer(self, messages):
        if not asks_for_verdict(messages):
            return "{}"
        asked = json.loads(messages[-1]["content"])
        names = {topic.get("title"): name for name, topic in asked["topics"].items()}
        turns, topics = {}, {}
        for number in asked["turns"]:
            label = self.session.turns[int(number) - 1].topic
            turns[number] = label and names.setdefault(f"Label {label}", f"new{number}")
            if label:
                topics[turns[number]] = {"title": f"Label {label}"}
        return json.dumps({"turns": turns, "topics": topics})
