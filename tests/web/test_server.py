"""The viewer's process and its guards, without a browser. The pages are in tests/e2e/test_viewer.py."""

import json
import socket
import sys
from urllib.parse import urlencode, urlsplit

import pytest

from pi_memory._topics.model import Topic
from pi_memory._web import lineage
from pi_memory._web.guard import MAX_BODY_BYTES
from pi_memory._web.server import listen

from support.harness import until
from support.viewer import PAGES, ask


def test_it_listens_on_loopback_only():
    with listen(0) as listener:
        assert listener.getsockname()[0] == "127.0.0.1"


@pytest.mark.slow
def test_nothing_is_read_or_changed_without_the_token_our_host_and_our_origin(terminal, viewers):
    terminal.json("remember", "Staging needs the VPN")
    address, form = viewers.start(), {"text": "planted"}
    url = urlsplit(address)
    refused = [
        *(ask(address, path) for path in ("/", "/entries", "/static/viewer.js", "/%C3%A9/entries")),
        ask(address, f"{url.path[:-2]}/entries"),
        ask(address, f"/{'0' * 32}/do/add", form),
        *(ask(address, Host=host) for host in (f"other.test:{url.port}", "127.0.0.1:1", "127.0.0.1")),
        ask(address, Origin="http://other.test"),
        *(ask(address, "do/add", form, Origin=origin) for origin in (None, "null", "http://127.0.0.1:1")),
    ]
    assert {reply.status for reply in refused} == {403}
    assert not any("VPN" in reply.text or url.path[1:-1] in reply.text for reply in refused)
    assert ask(address, "do/add?text=planted").status == 405
    assert ask(address, "do/add", {}, Content_Length=str(MAX_BODY_BYTES + 1)).status == 413
    assert ask(address, "static/../app.py").status == 404
    assert terminal.texts() == ["Staging needs the VPN"]

    page = ask(address, Host=f"localhost:{url.port}")
    assert "Staging needs the VPN" in page.text and url.path[1:-1] not in page.text
    for reply in (page, refused[0]):
        assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
        assert reply.headers["Cache-Control"] == "no-store"
    assert ask(address, "do/add", form).status == 200 and "planted" in terminal.texts()


@pytest.mark.slow
def test_bad_input_gets_a_message_and_changes_nothing(terminal, viewers):
    id_, address = terminal.json("remember", "Staging needs the VPN")["id"], viewers.start()
    for path, form, cause in [
        ("do/add", {"text": " "}, "empty"),
        ("do/add", {"text": "x", "section": "Recipes"}, "not a section"),
        ("do/change", {"how": "forget"}, "Select some entries"),
        ("do/change", {"how": "forget", "id": [id_, "nothing"]}, "No entry has the id"),
        ("do/change", {"id": id_}, "Say what to do"),
        ("do/edit", {"id": id_, "text": "It has no version"}, "changed meanwhile"),
        ("do/decide", {"id": id_, "verdict": "approve"}, "no longer waits"),
        ("do/drop", {"id": id_}, "no longer new"),
        ("do/undo", {"number": "1"}, "undone already"),
        ("do/add?project=../x", {"text": "x"}, "No project has the id"),
    ]:
        assert cause in json.loads(ask(address, path, form).text)["error"]
    for path, cause in [("topic?id=x", "topic"), (f"entries?q={'x' * 5000}", "A search is at most")]:
        assert (reply := ask(address, path)).status == 400 and cause in reply.text
    assert "VPN" in ask(address, "entries?page=-1&open=%ff&section=%00&place=x").text
    assert terminal.texts() == ["Staging needs the VPN"]


@pytest.mark.slow
def test_a_damaged_ledger_is_named_and_the_other_pages_still_open(terminal, viewers):
    terminal.json("remember", "Staging needs the VPN")
    (terminal.folder / "topic-memory.json").write_text("{torn")
    address = viewers.start()
    replies = {name: ask(address, name) for name in PAGES}
    assert {replies[name].status for name in ("entries", "inbox", "health")} == {200}
    assert all("topic-memory.json" in replies[name].text for name in ("work", "topics", "health"))


def test_a_taken_port_and_an_agents_shell_are_refused(terminal):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = terminal.cli("ui", "--no-open", "--port", port)
        assert done.returncode == 1 and f"Port {port} cannot be used" in done.stderr
        done = terminal.cli("ui", "--no-open", "--port", port, env={"PI_SESSION_ID": "s1"})
        assert done.returncode == 1 and "Only the user" in done.stderr and not done.stdout


@pytest.mark.slow
def test_each_start_opens_the_browser_at_a_new_token_on_the_port_given(viewers, home):
    opener, opened = home / "opener.py", home / "opened"
    opener.write_text(f"import sys; open({str(opened)!r}, 'w').write(sys.argv[1])")
    first = viewers.start("ui", env={"BROWSER": f"{sys.executable} {opener} %s"})
    until(lambda: opened.exists() and opened.read_text() == first)
    assert ask(first).status == 200
    viewers.processes[0].terminate()
    assert viewers.processes[0].wait() == 0
    second = viewers.start("ui", "--no-open", "--port", urlsplit(first).port)
    assert (ask(first).status, ask(second).status) == (403, 200)


@pytest.mark.slow
def test_the_demo_leaves_the_users_memory_alone_and_deletes_its_own(terminal, viewers, tmp_path):
    terminal.json("remember", "A walrus of my own")
    address = viewers.start("demo", "--ui", "--no-open", env={"TMPDIR": str(tmp_path)})
    page = ask(address).text
    assert "Payment webhooks" in page and "walrus" not in page
    tried = ask(address, "try", {"prompt": "is the customer billed two times?"}).text
    assert "Payment webhooks" in tried.partition('aria-label="Added to the prompt"')[2]
    assert list(tmp_path.glob("pi-memory-demo-*"))
    viewers.processes[0].terminate()
    assert viewers.processes[0].wait() == 0 and not list(tmp_path.glob("pi-memory-demo-*"))
    assert terminal.texts("--all") == ["A walrus of my own"]


def test_a_topic_is_drawn_below_its_parent_and_a_loop_is_drawn_once():
    parents = {"child": "root", "a": "b", "b": "a", "root": "gone", "self": "self"}
    links = {"a": ("root", "gone"), "root": ("a",)}
    topics = [Topic(id=i, title=i, derived_from=p, links=links.get(i, ())) for i, p in parents.items()]
    drawing = lineage.draw(topics)
    assert [node.topic.id for node in drawing.nodes] == ["root", "child", "a", "b", "self"]
    assert drawing.nodes[1].x > drawing.nodes[0].x
    assert (len(drawing.descents), len(drawing.links)) == (2, 1)


@pytest.mark.slow
def test_a_search_reaches_entries_far_behind_the_newest(terminal, viewers):
    terminal.set(embedder="hash")
    oldest = terminal.json("remember", "The kiln is fired on Mondays, 设备清单 too", "--global")
    for part in range(6):
        lines = (f"- Crate {part}.{n} <!-- id:{part}{n:011} ts:2099-01-01T00:00:00 -->" for n in range(900))
        (terminal.folder / f"auto-2099-01-01-{part}.md").write_text("## Findings\n" + "\n".join(lines))
    terminal.json("reindex")
    address = viewers.start()
    for query in ("KILN monda", "清单", "is on", oldest["id"]):
        page = ask(address, "entries?" + urlencode({"q": query})).text
        assert f"open={oldest['id']}" in page and "near in meaning" not in page, query
    assert "No entry matches" in ask(address, "entries?q=walrus").text
