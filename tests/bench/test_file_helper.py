"""The helper model that answers by files."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from file_helper import FileHelper
from pi_memory._hosts.base import ModelCall
from pi_memory._llm.servers import ask_openai


def ask(folder, prompt, answer=None):
    """Ask a new server. With `answer`, write that once the request is there."""
    request = folder / "001.request.txt"
    with FileHelper(folder) as helper, ThreadPoolExecutor() as pool:
        asked = pool.submit(ask_openai, helper.url, ModelCall("m", "Be brief.", prompt))
        while answer and not (asked.done() or (request.exists() and prompt in request.read_text("utf-8"))):
            time.sleep(0.02)
        if answer:
            (folder / "001.answer.txt").write_text(answer, "utf-8")
        assert not (folder / "done").exists()
        return asked.result().text


@pytest.mark.slow
def test_an_answer_is_waited_for_and_used_again_only_for_the_same_request(tmp_path):
    assert ask(tmp_path, "端口？", "八零") == "八零"
    assert (tmp_path / "done").exists() and "Be brief." in (tmp_path / "001.request.txt").read_text("utf-8")
    assert ask(tmp_path, "端口？") == "八零"
    assert ask(tmp_path, "Host?", "db") == "db"
    assert (tmp_path / "001.answer.outdated").read_text("utf-8") == "八零"
