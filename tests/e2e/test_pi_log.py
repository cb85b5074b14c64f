"""Past work, as real Pi sessions leave it and find it."""

import shlex

from support.harness import files_holding, talk, tool


def test_earlier_work_is_found_on_request_and_its_session_reopens(box):
    box.set(embedder="hash")
    box.llm.script += ["The backoff went into PR #412. 重试间隔改成三十秒。"]
    box.ask("make the webhook retry")
    box.ask("a walrus question", "--no-session")
    with box.rpc() as pi:
        pi.say("/memory off")
        pi.prompt("another walrus question")
        pi.say("/memory on")
        assert "PR #412" in pi.say("/memory log 重试间隔") and "webhook" in pi.say("/memory log")
        box.llm.script += [tool("memory_search", query="PR #412")]
        pi.prompt("what colour are the buttons?")
        before, after = map(talk, box.llm.requests[-2:])
        assert "backoff" not in before and "The backoff went into PR #412" in after
    assert box.json("log", "buttons") and not files_holding(box.folder, "walrus")
    [reopen] = {work["reopen"] for work in box.json("log", "backoff") if work["kind"] == "message"}
    flag, path = shlex.split(reopen)[1:]
    assert "make the webhook retry" in talk(box.ask("go on", flag, path.replace("~", str(box.home), 1)))
