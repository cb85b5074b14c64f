"""Have a helper model write a set's cues, with the product's own prompt. It never sees a query."""

import os

from file_helper import ChatServer
from product import BenchmarkError

_STAND_IN = '{"entry": 1, "cues": ["unanswered"]}'
"""Keeps the product asking while answers are missing, so that all requests are written. Never scored."""


def write_with_helper(product, project_folders, url, model):
    """Ask a model on an OpenAI-compatible server, with PI_MEMORY_OPENAI_COMPAT_API_KEY if that is set."""
    for folder in project_folders:
        report = product.write_cues(folder, url, model, os.environ.get("PI_MEMORY_OPENAI_COMPAT_API_KEY", ""))
        if report["notes"]:
            raise BenchmarkError(report["notes"][0])


def write_from_files(product, project_folders, folder):
    """For a model that is on no server: write each request to a file, and answer from the one beside it."""
    folder.mkdir(parents=True, exist_ok=True)
    answers = _AnswerFiles(folder)
    with ChatServer(answers.answer) as server:
        for each in project_folders:
            product.write_cues(each, server.url, "files")
    if answers.outdated:
        raise BenchmarkError(f"{answers.outdated[0]} is not what is asked now. Use an empty folder.")
    if answers.missing:
        raise BenchmarkError(
            f"The requests are in {folder}. Write {', '.join(answers.missing)}, and run again."
        )


class _AnswerFiles:
    """Answers each request from its file without waiting, and notes those that are missing or outdated."""

    def __init__(self, folder):
        self.missing, self.outdated = [], []
        self._folder, self._count = folder, 0

    def answer(self, messages):
        self._count += 1
        request, answer = (self._folder / f"{self._count:03}.{name}.txt" for name in ("request", "answer"))
        text = (
            "\n\n".join(f"[{message['role']}]\n{message['content'].strip()}" for message in messages) + "\n"
        )
        if not answer.exists():
            request.write_text(text, "utf-8")
            self.missing.append(answer.name)
        elif not request.exists() or request.read_text("utf-8") != text:
            self.outdated.append(request)
        else:
            return answer.read_text("utf-8-sig")
        return _STAND_IN
