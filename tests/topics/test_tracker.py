"""Which topic a prompt gets, and when its card is sent, by the plain rules."""

import time

import pytest

from support.harness import until
from support.topical import LOGO, WEBHOOK, decisions


def days_ago(days):
    return int((time.time() - days * 86_400) * 1000)


@pytest.mark.slow
def test_a_return_from_a_detour_brings_the_decisions_on_that_turn(chat):
    webhook, logo = chat.turn(*WEBHOOK).topic, chat.turn(*LOGO).topic
    assert chat.saved()[logo]["derivedFrom"] == webhook
    topic, card = chat.turn("back to the webhook thing")
    assert topic == webhook and "exponential backoff" in card and "SVG" not in card


@pytest.mark.slow
@pytest.mark.parametrize(
    "prompt",
    ["ok, let's go back to the retries", "back to the previous task", "回到刚才的任务", "继续 Stripe 那个"],
)
def test_a_way_back_that_is_said_outright_is_sure(chat, prompt):
    webhook = chat.turn(*WEBHOOK).topic
    chat.turn(*LOGO)
    topic, card = chat.turn(prompt)
    assert topic == webhook and "exponential backoff" in card


@pytest.mark.parametrize("prompt", ["go back to the PNG", "go back to the previous one"])
def test_going_back_on_a_change_stays(chat, prompt):
    chat.turn(*WEBHOOK)
    logo = chat.turn(*LOGO).topic
    assert logo and chat.prompt(prompt).topic == logo


@pytest.mark.parametrize(
    ("earlier", "step", "way_back"),
    [
        ("Write tests for the payment module", "continue with the tests", "continue with the tests thing"),
        ("Write tests for the payment module", "ok, carry on with tests", "about the tests thing"),
        ("给订单导出接口写单元测试", "继续写单元测试", "继续单元测试那个"),
    ],
)
def test_the_next_step_is_not_filed_under_another_sessions_work(chat, earlier, step, way_back):
    other = chat.turn(earlier, session="two").topic
    logo = chat.turn(*LOGO).topic
    topic, card = chat.turn(step)
    assert topic == logo and "Possibly related" in card and earlier in card
    assert chat.turn(way_back).topic == chat.turn(step, session="three").topic == other


def test_a_return_in_chinese(chat):
    login = chat.turn("登录页面偶尔超时，帮我查一下原因", "结论：连接池过小，已从 5 调到 20。").topic
    export = chat.turn("换个话题，给订单列表加个导出 Excel 的功能", "已加上导出按钮。").topic
    assert export not in (login, None)
    topic, card = chat.turn("回到登录超时那个问题")
    assert topic == login and "连接池" in card


def test_another_session_resumes_a_topic_by_name(chat):
    webhook = chat.turn(*WEBHOOK).topic
    chat.turn(*LOGO)
    topic, card = chat.turn("back to the webhook thing", session="two")
    assert topic == webhook and "exponential backoff" in card


@pytest.mark.slow
@pytest.mark.parametrize(
    "prompt", ["yes", "ok", "do it", "why?", "add a test for it", "still failing", "改吧", "好"]
)
def test_a_terse_follow_up_stays(chat, prompt):
    chat.turn(*LOGO)
    webhook = chat.turn(*WEBHOOK).topic
    assert webhook and chat.prompt(prompt).topic == webhook


@pytest.mark.parametrize("prompt", ["thanks!", "你好", ""])
def test_chatter_has_no_topic_and_leaves_the_active_one(chat, prompt):
    webhook = chat.turn(*WEBHOOK).topic
    assert chat.turn(prompt).topic is None
    assert list(chat.saved()) == [chat.active()] == [webhook]


@pytest.mark.parametrize(
    "prompt",
    [
        "continue",
        "继续",
        "OK, let's continue where we left off.",
        "请继续吧",
        "where did we leave off?",
        "接着上次的继续",
    ],
)
def test_a_bare_continue_takes_this_projects_latest_open_topic(chat, prompt):
    chat.ledger.write(
        {"id": "old", "title": "Old", "lastUpdated": days_ago(4)},
        {"id": "latest", "title": "Latest", "lastUpdated": days_ago(3), "status": "blocked"},
        {"id": "done", "title": "Done", "lastUpdated": days_ago(2), "status": "done"},
        {"id": "theirs", "title": "Theirs", "lastUpdated": days_ago(1), "project": str(chat.project("blog"))},
    )
    topic, card = chat.turn(prompt)
    assert topic == "latest" and "Topic: Latest" in card
    assert chat.turn(prompt, session="two", project="empty").topic is None


def test_another_projects_topic_is_chosen_only_by_the_user(chat):
    webhook = chat.turn(*WEBHOOK).topic
    for name, prompt in (("wiki", WEBHOOK[0]), ("forum", "back to the webhook thing")):
        topic, card = chat.prompt(prompt, session=name, project=name)
        assert topic != webhook and not card
    chat.turn("hi", session="two", project="blog")
    chat.session("two").why("hi")  # it is now on record as the project's last session
    chat.run("switch", webhook, project="blog")
    assert chat.turn("what is left to do here?", session="two").topic == webhook
    assert chat.prompt(WEBHOOK[0], "three", "blog").topic not in (webhook, None)


def test_the_hot_path_follows_the_threshold_and_the_status(chat):
    def how(prompt):
        chat.turn(prompt)
        return chat.session().why(prompt)["how"]

    webhook = chat.turn(*WEBHOOK).topic
    again = "add retries to the Stripe webhook handler"
    assert how(again) == "hot"
    until(lambda: f"HOT-PATH: {webhook}" in chat.logged())
    chat.run("config", "threshold", "1")
    assert how(f"{again}.") != "hot"
    chat.run("config", "threshold", "default")
    assert how(f"{again}!") == "hot"
    chat.run("status", webhook, "blocked")
    assert how(again) != "hot"


@pytest.mark.parametrize(
    "prompt",
    [
        "ok, make muted a little brighter",
        "the next item in the list should be bold",
        "does that also hold when Stripe webhook events get lost?",
        "按钮再大一点，颜色换成蓝色",
    ],
)
def test_a_prompt_stays_whatever_it_looks_like(chat, prompt):
    chat.turn(*WEBHOOK)
    logo = chat.turn(*LOGO).topic
    assert chat.turn(prompt).topic == logo and len(chat.saved()) == 2


@pytest.mark.parametrize(
    "prompt",
    [
        "Different thing: the invoice PDF cuts a row in half",
        "Great, thanks. Next task: upgrade us to node 24",
        "let's move on to the CSV export",
        "另外一个问题，订单导出很慢",
    ],
)
def test_an_announced_change_opens_a_topic(chat, prompt):
    webhook = chat.turn(*WEBHOOK).topic
    assert chat.turn(prompt).topic not in (webhook, None)


def test_earlier_work_that_looks_alike_is_recalled_once_and_not_joined(chat):
    webhook = chat.turn(*WEBHOOK).topic
    before, alike = chat.saved()[webhook], "Stripe webhook events get lost again when the handler returns 503"
    topic, card = chat.turn(alike, "We decided to raise the pool size to twenty.", session="two")
    assert topic not in (webhook, None) and "Possibly related" in card and "exponential backoff" in card
    assert chat.session("two").why(alike)["related"].startswith("Stripe webhook events")
    assert "exponential backoff" not in chat.turn(alike, session="two").card
    assert chat.saved()[webhook] == before
    assert not chat.turn("add a dark mode to the settings page", session="three").card


@pytest.mark.parametrize(
    "prompt", ["刚才登录那个，再查一下", "上次那个登录的问题怎么样了", "where were we on 登录?"]
)
def test_a_new_session_names_earlier_work_in_passing(chat, prompt):
    login = chat.turn("登录页面偶尔超时，帮我查一下原因", "结论：连接池过小，已从 5 调到 20。").topic
    chat.turn(*LOGO)
    topic, card = chat.turn(prompt, session="two")
    assert topic == login and "连接池" in card and "Possibly" not in card


def test_an_idle_topic_is_dormant_until_it_is_named(chat):
    chat.ledger.write({"id": "csv", "title": "Add CSV export", "lastUpdated": days_ago(30)})
    assert chat.turn("continue") == (None, "")
    assert "dormant" in chat.sandbox.cli("topics", "list", cwd=chat.project()).stdout
    topic, card = chat.turn("back to the CSV export")
    assert topic == "csv" and "dormant" in card
    assert chat.turn("continue", session="two").topic == "csv"


def test_a_card_is_sent_only_when_the_model_lacks_it(chat):
    def card(reply="ok", session="one"):
        return chat.turn("continue", reply, session).card

    webhook, first_card = chat.turn(*WEBHOOK)
    assert not first_card
    assert card("Step 1 is done: added the retry table to the schema.")
    assert not card("Step 2 is done: the worker reads from the retry table.")
    assert not card()
    chat.session().marks.clear()
    after_compaction = card()
    assert "Step 2" in after_compaction and "in progress" in after_compaction
    assert card("Capped the delay between attempts at one hour.", session="two")
    assert "one hour" in card()
    chat.run("rename", webhook, "Retries")
    assert card() and not card()


def test_a_reply_whose_prompt_was_missed_still_finds_its_topic(chat):
    chat.turn(*WEBHOOK)
    chat.session().settle(*LOGO)
    assert [decisions(topic) for topic in chat.saved().values()] == [[WEBHOOK[1]], [LOGO[1]]]


def test_finished_work_closes_and_reopens_when_something_remains(chat):
    webhook = chat.turn(*WEBHOOK).topic
    chat.turn("continue", "Retries are live in production. The task is complete.")
    closed = chat.saved()[webhook]
    assert closed["status"] == "done" and "Retries are live" in closed["outcome"]
    chat.turn("continue", "Refund events are still dropped.")
    assert chat.saved()[webhook]["status"] == "in_progress"


@pytest.mark.parametrize("prompt", ["great, that's all, close this topic", "这个任务完成了，谢谢"])
def test_the_user_closes_the_active_topic_however_politely(chat, prompt):
    webhook = chat.turn(*WEBHOOK).topic
    chat.turn(prompt, "You're welcome!")
    assert chat.saved()[webhook]["status"] == "done"


def test_a_way_back_in_unknown_words_does_not_bring_the_detours_card(chat):
    chat.turn(*WEBHOOK)
    chat.turn(*LOGO)
    assert "SVG" not in chat.turn("ok where were we on the throttling?").card


def test_a_trial_and_topics_off_write_nothing(chat):
    assert chat.sandbox.json("why", WEBHOOK[0], cwd=chat.project())["how"] == "new"
    assert not chat.saved()
    chat.ledger.write(enabled=False)
    assert chat.turn(*WEBHOOK).topic is None
    assert not chat.saved() and not chat.logged()


@pytest.mark.slow
def test_among_2000_topics_none_is_evicted_and_the_oldest_is_found(chat):
    rows = [{"id": f"t{n}", "title": f"Tidy module m{n}", "lastUpdated": n + 2} for n in range(1999)]
    chat.ledger.write(*rows, {"id": "oldest", "title": "Stripe webhook retries", "lastUpdated": 1})
    until(lambda: "oldest" in str(chat.session().command("memory", "why back to the Stripe webhook retries")))
    assert chat.prompt("back to the Stripe webhook retries", session="two").topic == "oldest"
    chat.turn(*LOGO)
    assert len(chat.saved()) == 2001
