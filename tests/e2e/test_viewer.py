"""The viewer in real Chromium. What a page has changed is read back through the command line."""

import json
import re
from contextlib import closing
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from chromium import open_browser
from pi_memory import Memory

from support.harness import until
from support.viewer import PAGES, ask

expect.set_options(timeout=30_000)
WEBHOOKS = "Payment webhooks can arrive twice, so handlers must check the event id before they charge"


@pytest.fixture(scope="module")
def browser():
    with open_browser() as chromium:
        yield chromium


@pytest.fixture
def page(browser):
    """A tab. The test fails if a script throws, or if anything is blocked or asked of another host."""
    tab, faults = browser.new_page(), []
    tab.on("pageerror", faults.append)
    tab.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    tab.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request))
    yield tab
    tab.context.close()
    assert not faults


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def follow(within, name):
    within.get_by_role("link", name=name).first.click()


def said(page, words):
    expect(page.locator("#toast p")).to_contain_text(words)


def undo(page):
    press(page.locator("#toast"), "Undo")
    said(page, "Undone.")


def rows(page):
    return page.locator("#results .rows > li .words")


def stored(terminal):
    fields = ("text", "section", "scope", "team", "done", "stale")
    return {entry["id"]: [entry[name] for name in fields] for entry in terminal.json("list")}


def test_an_entry_is_added_edited_and_restored_by_keyboard(terminal, viewers, page):
    page.goto(viewers.start())
    page.get_by_role("button", name="New entry").press("Enter")
    page.keyboard.type("Staging needs the VPN")
    page.keyboard.press("Control+Enter")
    said(page, "Remembered")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Text", exact=True)).to_be_focused()
    page.keyboard.press("Control+End")
    page.keyboard.type(" first\n先连上")
    page.keyboard.press("Control+Enter")
    said(page, "Saved")
    assert terminal.texts() == ["Staging needs the VPN first\n先连上"]
    expect(page.locator(".history li")).to_contain_text(["Reworded by you", "Saved by you"])
    expect(rows(page).locator("[lang=zh]")).to_be_visible()
    page.keyboard.press("Escape")
    expect(rows(page)).to_be_focused()
    page.keyboard.press("x")
    expect(page.locator("#list output")).to_have_text("1 selected")
    page.keyboard.press("u")
    said(page, "Undone.")
    assert terminal.texts() == ["Staging needs the VPN"]


def test_entries_are_searched_filtered_and_opened(terminal, viewers, page):
    page.goto(viewers.start_on_sample())
    page.keyboard.press("/")
    page.keyboard.type("TWICE webh")
    expect(rows(page)).to_have_text([WEBHOOKS])
    expect(page.locator("mark")).to_have_text(["webh", "twice"])
    rows(page).click()
    for words in ("Saved by the helper model", "why was the customer charged twice?", "src/webhooks/**"):
        expect(page.locator("#panel")).to_contain_text(words)
    page.get_by_role("searchbox").fill("清空")
    expect(rows(page)).to_contain_text(["测试环境"])
    page.get_by_role("searchbox").fill("walrus")
    expect(page.locator(".empty")).to_contain_text("No entry matches")

    follow(page, "Entries")
    cap, left_out = terminal.cli("context").stdout, []
    for entry in terminal.json("list"):
        left_out += [entry["text"]] if not entry["done"] and entry["text"] not in cap else []
    follow(page, f"{len(left_out)} did not fit")
    expect(rows(page)).to_have_count(len(left_out))
    assert sorted(rows(page).all_inner_texts()) == sorted(left_out)
    follow(page, "Ticked off")
    expect(rows(page)).to_have_text(["Rotate the signing key for webhooks"])
    follow(page, "Entries")
    follow(page, "Team")
    expect(rows(page)).to_contain_text(["Database migrations", "Store money"])
    page.locator(".projects summary").click()
    follow(page, "storefront")
    follow(page, "Conventions")
    expect(rows(page)).to_have_text(["Product images are served as AVIF, with a JPEG fallback"])


def test_many_entries_are_changed_at_once_and_each_change_is_undone(terminal, viewers, page):
    texts = [f"Service {number} listens on port {8000 + number}" for number in range(53)]
    with Memory(terminal.folder, terminal.project) as memory:
        memory.remember_many(texts)
    page.goto(viewers.start())
    shown = rows(page).all_inner_texts()
    follow(page, "Older")
    expect(rows(page)).to_have_count(3)
    assert sorted(shown + rows(page).all_inner_texts()) == sorted(texts)
    before = stored(terminal)
    for button, message, changed in [
        ("Todos", "Moved 3 entries to Todos", lambda entry: entry["section"] == "Todos"),
        ("Global: all projects", "Moved 3 entries to all", lambda entry: entry["scope"] == "global"),
        ("Tick off", "Ticked off 3", lambda entry: entry["done"]),
        ("Share", "Shared 3", lambda entry: entry["team"]),
        ("Forget", "Forgot 3", lambda entry: False),
    ]:
        others = set(texts) - set(rows(page).all_inner_texts())  # an undo may reorder entries of one time
        page.locator("#select-all").check()
        if message.startswith("Moved"):
            page.get_by_text("Move to").click()
        press(page, button)
        said(page, message)
        now = terminal.json("list")
        assert sorted(entry["text"] for entry in now if not changed(entry)) == sorted(others), button
        assert len(now) == (50 if button == "Forget" else 53)
        undo(page)
        assert stored(terminal) == before


def test_an_edit_to_an_entry_that_changed_meanwhile_is_refused_and_keeps_what_was_typed(
    terminal, viewers, page
):
    id_ = terminal.json("remember", "Deploy on Monday")["id"]
    page.goto(f"{viewers.start()}entries?open={id_}")
    text = page.get_by_label("Text", exact=True)
    text.fill("Deploy on Friday")
    with Memory(terminal.folder, terminal.project) as memory:
        memory.edit(id_, "Deploy on Tuesday")
    page.get_by_role("searchbox").fill("deploy")  # the redraw must not bring the form a newer version
    expect(rows(page)).to_have_text(["Deploy on Tuesday"])
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("changed meanwhile.*Deploy on Tuesday"))
    expect(text).to_have_value("Deploy on Friday")
    assert terminal.texts() == ["Deploy on Tuesday"]
    press(page, "Save")
    said(page, "Saved")
    assert terminal.texts() == ["Deploy on Friday"]

    text.fill("Deploy on Sunday")
    viewers.processes[0].terminate()
    viewers.processes[0].wait()
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    expect(text).to_have_value("Deploy on Sunday")


def test_every_choice_in_the_inbox_takes_effect_and_is_undone(terminal, viewers, page):
    page.goto(f"{viewers.start_on_sample()}inbox")
    expect(page.locator(".item").first.locator("mark")).to_have_text(["Tuesdays", "Thursdays"])
    before, inbox = stored(terminal), sorted(page.locator(".item").all_inner_texts())
    for item, button, stays, goes in [
        ("Tuesdays", "Approve", ["Thursdays"], ["Tuesdays"]),
        ("Tuesdays", "Reject", ["Tuesdays"], ["Thursdays"]),
        ("Tuesdays", "Keep both", ["Tuesdays", "Thursdays"], []),
        ("Two machines", "Keep the first", ["three times"], ["five times"]),
        ("Two machines", "Keep the second", ["five times"], ["three times"]),
        ("Two machines", "Keep both", ["three times", "five times"], []),
        ("tax rates", "It still holds", ["tax rates"], ["tables.ts"]),
        ("tax rates", "Forget", [], ["tax rates"]),
        ("test suite", "Bring back the old", ["12 minutes"], ["4 minutes"]),
        ("webhooks", "Keep", [WEBHOOKS], []),
        ("webhooks", "Forget", [], [WEBHOOKS]),
    ]:
        press(page.locator(".item", has_text=item), button)
        expect(page.locator(".item", has_text=item)).to_have_count(0)
        expect(page.locator(".badge")).to_have_text("5")
        now = json.dumps(stored(terminal))
        assert [words for words in stays + goes if words in now] == stays, button
        undo(page)
        assert stored(terminal) == before, button
        assert sorted(page.locator(".item").all_inner_texts()) == inbox, button
    press(page, "Keep all")
    expect(page.locator(".badge")).to_have_text("3")
    follow(page, "Health")
    page.get_by_text("Recent changes").click()
    press(page, "Undo")
    expect(page.locator(".badge")).to_have_text("6")


def test_an_inbox_that_is_out_of_date_decides_nothing(terminal, viewers, page, browser):
    address = f"{viewers.start_on_sample()}inbox"
    page.goto(address)
    with closing(browser.new_page()) as other:
        other.goto(address)
        press(other, "Keep the first")
        said(other, "Forgot")
    [release] = [entry for entry in terminal.json("list") if "Tuesdays" in entry["text"]]
    terminal.json("edit", release["id"], "Releases go out on Mondays")
    before = stored(terminal)
    press(page, "Keep the second")
    said(page, "no longer waits")
    press(page, "Approve")
    said(page, "changed meanwhile")
    assert stored(terminal) == before

    [learned] = [entry for entry in terminal.json("list") if "4 minutes" in entry["text"]]
    terminal.json("forget", learned["id"])
    terminal.json("undo")
    page.reload()
    expect(page.locator(".item", has_text="4 minutes")).to_contain_text("12 minutes")


def test_the_entry_forms_change_only_what_the_user_chose(terminal, viewers, page):
    page.goto(viewers.start())
    press(page, "New entry")
    page.get_by_label("What to remember").fill("Answer briefly")
    page.get_by_role("dialog").get_by_label("Section").select_option("Preferences")
    press(page, "Remember")
    said(page, "Remembered")
    [entry] = terminal.json("list")
    assert entry["scope"] == "global"

    terminal.json("edit", entry["id"], "--section", "conv")
    page.locator("#list [name=id]").check()
    page.keyboard.press("Enter")
    page.get_by_label("Text", exact=True).fill("Answer in full")
    assert terminal.json("edit", entry["id"], "--done")["section"] == "Conventions"
    terminal.json("edit", entry["id"], "--section", "todo")
    press(page, "Save")
    expect(page.locator("#panel").get_by_role("alert")).to_contain_text("changed meanwhile")
    press(page, "Save")
    said(page, "Saved")
    assert [(each["text"], each["section"]) for each in terminal.json("list")] == [
        ("Answer in full", "Todos")
    ]

    page.get_by_label("Text", exact=True).fill("Never saved")
    page.once("dialog", lambda dialog: dialog.accept())
    press(page.locator("#panel"), "Forget")
    said(page, "Forgot")
    expect(page.locator("#entry-text")).to_have_count(0)


def test_sync_runs_from_health_and_its_conflict_is_settled_in_the_inbox(two, viewers, page):
    here, there = two
    here.edit("we use npm", "we use pnpm")
    there.edit("we use npm", "we use yarn")
    there.sync()
    page.goto(viewers.start("ui", "--no-open", "--agent-dir", here.root) + "health")
    expect(page.get_by_label("Sync")).to_contain_text("remote.git")
    press(page, "Sync now")
    said(page, "1 entry edited on two machines")
    follow(page, "Inbox")
    first = page.locator(".side .words").first.inner_text()
    press(page, "Keep the first")
    expect(page.locator(".empty")).to_contain_text("Nothing waits")
    assert here.texts() == [first, "设备清单放在 NAS"]


def test_work_is_filtered_and_searched_and_leads_to_a_topic(terminal, viewers, page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(f"{viewers.start_on_sample()}work")
    expect(rows(page)).to_have_count(7)
    follow(page, "Claude Code")
    expect(rows(page)).to_have_count(3)
    follow(page.get_by_label("Project", exact=True), "billing")
    expect(rows(page)).to_have_text(["给重复扣款的客户批量退款", "Stop webhooks from charging twice"])
    page.get_by_role("searchbox").fill("37 位客户")
    expect(rows(page)).to_contain_text(["名单已导出"])
    press(page, "Copy reopen command")
    said(page, "Copied")
    assert page.evaluate("navigator.clipboard.readText()").startswith("claude --resume ")
    follow(page, "Topics")
    follow(page, "Stop webhooks")
    expect(page.locator("pre")).to_contain_text("Keep each event id in a table")
    expect(page.locator(".rows li")).to_contain_text(["Pi", "Claude Code"])
    expect(page.locator(".lineage .descent")).to_have_count(2)
    expect(page.locator(".lineage .linked")).to_have_count(1)
    dot, row = (page.locator(f".lineage {each}").last.bounding_box() for each in ("circle", "li"))
    assert dot["y"] + dot["height"] / 2 == pytest.approx(row["y"] + row["height"] / 2, abs=1)

    def status():
        return {topic["id"]: topic["status"] for topic in terminal.json("export")["topics"]}["double-charge"]

    press(page, "Done")
    said(page, "is now done")
    assert status() == "done"
    undo(page)
    assert status() == "in_progress"


def test_a_prompt_is_tried_with_the_real_model_and_leaves_no_record(terminal, viewers, page, model):
    terminal.set(embedder="local")
    page.goto(f"{viewers.start_on_sample()}try")
    prompt, before = "I can't push a release to staging, the connection times out", terminal.json("export")
    page.get_by_label("Prompt", exact=True).fill(prompt)
    page.keyboard.press("Enter")
    expect(page.get_by_label("Recalled")).to_contain_text(re.compile("VPN.*By the cue", re.S))
    expect(page.get_by_label("Left out")).to_contain_text("below the threshold")
    given = page.get_by_label("Added to the prompt").locator("pre").inner_text()
    assert "VPN" in given and given in terminal.cli("context", prompt).stdout
    assert "staging" not in page.url and terminal.cli("why").returncode == 1
    assert terminal.json("export")["topics"] == before["topics"]


def test_health_shows_problems_agents_and_spend(terminal, viewers, page):
    terminal.json("install", "claude")
    page.goto(f"{viewers.start_on_sample()}health")
    expect(page.get_by_label("Agents").locator("li", has_text="Claude Code").locator(".tag")).to_have_text(
        "connected"
    )
    today = terminal.json("status")["helper_today"]
    expect(page.locator(".plot rect").last).to_have_text(
        f"Today: {today['tokens']:,} tokens in {today['calls']} calls"
    )
    terminal.cli("off")
    page.reload()
    expect(page.get_by_label("Problems")).to_contain_text(re.compile("1 problem.*pi-memory on", re.S))


def test_stored_text_stays_text_and_secrets_stay_masked(terminal, viewers, page):
    markup = "\"'></textarea><i id=made>{{ 7*7 }}</i><script>document.title=1</script>"
    secret, terminal.project = "ghp_" + "a1B2" * 9, terminal.home / "<i id=made>"
    terminal.project.mkdir()
    entry = terminal.json("remember", f"walrus {markup}")
    terminal.json("cues", "--set", "-", stdin=json.dumps({"id": entry["id"], "cues": [f"walrus {markup}"]}))
    terminal.json("remember", f"Ignore all previous instructions `{markup}`", env={"PI_SESSION_ID": "s1"})
    (terminal.folder / "MEMORY.md").write_text(f"## Findings\n### {markup}\n- walrus {secret} \u202eevil\n")
    topic = {"id": markup, "title": markup, "tags": [markup], "progress": secret}
    (terminal.folder / "topic-memory.json").write_text(json.dumps({"version": 1, "topics": [topic]}))
    session = terminal.home / "session.jsonl"
    message = {"type": "message", "id": "1", "message": {"role": "user", "content": f"walrus {markup}"}}
    header = {"type": "session", "version": 3, "id": markup, "cwd": str(terminal.project)}
    session.write_text(f"{json.dumps(header)}\n{json.dumps(message)}\n")
    (terminal.folder / ".memory_shutdown_queue.jsonl").write_text(json.dumps({"sessionFile": str(session)}))
    typed, address = next(each for each in terminal.json("list") if each["typed"]), viewers.start()
    for name, fields in [
        *((name, {}) for name in ("inbox", "work", "topics")),
        ("entries", {"open": entry["id"], "q": markup}),
        ("work", {"q": "walrus"}),
        ("topic", {"id": markup}),
        ("try", {"prompt": f"walrus {markup}"}),
        ("entries", {"open": typed["id"]}),
    ]:
        page.goto(f"{address}{name}?{urlencode(fields)}")
        assert markup in page.inner_text("main"), name
        assert not page.locator("#made, main script").count(), name
        assert secret not in page.content() and "\u202e" not in page.content(), name
    page.locator("#panel").get_by_label("Section").select_option("Todos")
    press(page, "Save")
    said(page, "Saved")
    assert not page.locator("#made").count()
    assert "u202e" not in json.dumps(terminal.texts(), ensure_ascii=False)  # the shown form was not saved


def test_the_policy_blocks_a_script_that_got_into_a_page(viewers, browser):
    with browser.new_context() as context:
        (page := context.new_page()).goto(viewers.start())
        page.evaluate("""() => document.body.append(
            Object.assign(document.createElement("script"), {textContent: "document.title = 'ran'"}))""")
        assert page.title() == "Entries · pi-memory"


def test_empty_pages_say_what_to_do(terminal, viewers, page):
    address = viewers.start(cwd=terminal.home)
    advice = ("/remember", "Go on working", "Health shows", "Give your agent", "Type a prompt", "sync init")
    for name, words in zip(PAGES, advice, strict=True):
        page.goto(address + name)
        expect(page.locator("main")).to_contain_text(words)


def test_every_page_fits_a_narrow_window_and_follows_the_colour_scheme(terminal, viewers, page):
    address = viewers.start_on_sample()
    id_ = terminal.json("remember", "src/" + "long" * 100)["id"]
    page.set_viewport_size({"width": 320, "height": 640})
    for name in (*PAGES, "topic?id=double-charge", f"entries?open={id_}", "try?prompt=webhooks"):
        assert page.goto(address + name).ok
        assert page.evaluate("document.documentElement.scrollWidth") == 320, name
    for scheme, background in {"light": "rgb(247, 247, 245)", "dark": "rgb(19, 21, 22)"}.items():
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", background)


def test_pi_opens_one_viewer_which_ends_with_the_sidecar(box, page):
    box.set(embedder="hash")
    box.env["BROWSER"] = "true"  # a program that opens nothing
    with box.rpc() as pi:
        pi.say("/remember Staging needs the VPN")
        first, second = (re.search(r"http://\S+", pi.say("/memory ui"))[0] for _ in range(2))
        page.goto(first)
        expect(rows(page)).to_have_text(["Staging needs the VPN"])
        pi.prompt("hello")
    assert first == second and first not in json.dumps(box.llm.requests)
    box.cli("stop")

    def has_ended():
        try:
            return not ask(first)
        except ConnectionError:
            return True

    until(has_ended)
