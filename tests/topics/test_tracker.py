"""Which topic a prompt gets, and when its card is sent: with the real model, and by words alone."""

import threading
from contextlib import closing

import pytest

from pi_memory._embedding.local import LocalEmbedder
from pi_memory._topics import actions, matching
from pi_memory._topics.gathered import Gathered
from pi_memory._topics.model import Source, Topic

from support.harness import until
from support.topical import LOGO, USER, WEBHOOK, Desk, decisions

SECRET = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


@pytest.fixture(scope="module")
def model():
    embedder = LocalEmbedder()
    assert embedder.wait(), embedder.problem
    yield embedder
    embedder.close()


@pytest.fixture(params=["meaning", "words"])
def either(request, home, model):
    with Desk(home, model if request.param == "meaning" else None) as desk:
        yield desk


@pytest.fixture
def desk(home):
    with Desk(home) as desk:
        yield desk


def test_a_return_from_a_detour_brings_the_decisions_on_that_turn(either):
    webhook, logo = either.turn(*WEBHOOK).topic, either.turn(*LOGO).topic
    assert logo.derived_from == webhook.id
    assert either.turn("back to the webhook thing").topic.id == webhook.id
    assert "exponential backoff" in either.card and "SVG" not in either.card


@pytest.mark.parametrize(
    "prompt",
    ["ok, let's go back to the retries", "back to the previous task", "回到刚才的任务", "继续 Stripe 那个"],
)
def test_a_way_back_that_is_said_outright_is_sure(desk, prompt):
    webhook = desk.turn(*WEBHOOK).topic
    desk.turn(*LOGO)
    assert desk.turn(prompt).topic.id == webhook.id and "exponential backoff" in desk.card


@pytest.mark.parametrize("prompt", ["go back to the PNG", "go back to the previous one"])
def test_going_back_on_a_change_stays(either, prompt):
    either.turn(*WEBHOOK)
    logo = either.turn(*LOGO).topic
    assert either.choose(prompt).topic.id == logo.id


def test_a_return_in_chinese(either):
    login = either.turn("登录页面偶尔超时，帮我查一下原因", "结论：连接池过小，已从 5 调到 20。").topic
    assert either.turn("换个话题，给订单列表加个导出 Excel 的功能", "已加上导出按钮。").topic.id != login.id
    assert either.turn("回到登录超时那个问题").topic.id == login.id
    assert "连接池" in either.card


def test_another_session_resumes_a_topic_by_name(either):
    webhook = either.turn(*WEBHOOK).topic
    either.turn(*LOGO)
    assert either.turn("back to the webhook thing", session="two").topic.id == webhook.id
    assert "exponential backoff" in either.card


@pytest.mark.parametrize(
    "prompt", ["yes", "ok", "do it", "why?", "add a test for it", "still failing", "改吧", "好"]
)
def test_a_terse_follow_up_stays(either, prompt):
    either.turn(*LOGO)
    webhook = either.turn(*WEBHOOK).topic
    choice = either.choose(prompt)
    assert choice.topic and choice.topic.id == webhook.id


@pytest.mark.parametrize("prompt", ["thanks!", "你好", ""])
def test_chatter_has_no_topic_and_leaves_the_active_one(either, prompt):
    webhook = either.turn(*WEBHOOK).topic
    assert either.turn(prompt).topic is None
    assert list(either.saved()) == [either.topics.active("one").id] == [webhook.id]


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
def test_a_bare_continue_takes_this_projects_latest_open_topic(desk, prompt):
    desk.write(
        {"id": "old", "title": "Old", "lastUpdated": 1},
        {"id": "latest", "title": "Latest", "lastUpdated": 2, "status": "blocked"},
        {"id": "done", "title": "Done", "lastUpdated": 3, "status": "done"},
        {"id": "theirs", "title": "Theirs", "lastUpdated": 4, "project": str(desk.project("blog").root)},
    )
    assert desk.turn(prompt).topic.id == "latest" and "Topic: Latest" in desk.card
    assert desk.turn(prompt, session="two", project="empty").topic is None


def test_another_projects_topic_is_chosen_only_by_the_user(either):
    webhook = either.turn(*WEBHOOK).topic
    for session, prompt in enumerate((WEBHOOK[0], "back to the webhook thing")):
        assert either.choose(prompt, str(session), "blog", trial=True).topic is None
    either.topics.switch("two", webhook.id)
    assert either.turn("what is left to do here?", session="two", project="blog").topic.id == webhook.id
    assert either.choose(WEBHOOK[0], "three", "blog").topic.id != webhook.id


def test_a_question_of_general_knowledge_is_chatter(home, model):
    with Desk(home, model) as desk:
        desk.turn(*WEBHOOK)
        assert desk.choose("btw what's the difference between a frog and a toad?").topic is None


def test_the_hot_path_follows_the_threshold_and_the_status(desk):
    webhook = desk.turn(*WEBHOOK).topic
    again = "add retries to the Stripe webhook handler"
    assert desk.turn(again).how == "hot" and f"HOT-PATH: {webhook.id}" in desk.log.read_text()
    actions.configure(desk.ledger, USER, "threshold", "1")
    assert desk.choose(again).how != "hot"
    actions.configure(desk.ledger, USER, "threshold", "default")
    actions.set_status(desk.ledger, USER, webhook.id, "blocked")
    assert desk.choose(again).how != "hot"


def test_bonuses_add_to_dice_only_where_there_is_overlap(desk):
    project = desk.project()
    topic = Topic(id="a", title="red green blue", tags=("cat", "dog"), project_id=project.id, source=Source())
    assert matching.score(frozenset({"red", "green", "cat"}), topic, project) == pytest.approx(2 / 3 + 0.25)
    assert matching.score(frozenset({"red", "green", "cow"}), topic, None) == pytest.approx(2 / 3)
    assert matching.score(frozenset({"cat", "dog"}), topic, project) == 0


def test_the_reply_can_move_an_exchange_to_the_topic_it_was_about(either):
    webhook, logo = either.turn(*WEBHOOK).topic, either.turn(*LOGO).topic
    reply = (
        "Stripe webhook events now retry eight times with exponential backoff when the handler returns 500."
    )
    assert either.turn("make it eight", reply).topic.id == logo.id
    assert either.topics.active("one").id == webhook.id
    assert (decisions(either.saved()[webhook.id])[-1], decisions(either.saved()[logo.id])) == (
        reply,
        [LOGO[1]],
    )


def test_an_adopted_topic_is_found_at_once_and_embedded_later(home, model):
    with Desk(home, model) as desk:
        desk.write({"id": "csv", "title": "Add CSV export"}, {"id": "login", "title": "修复登录超时问题"})
        assert desk.choose("back to the CSV export").topic.id == "csv"
        until(lambda: [e for e in Gathered(desk.folder).of(desk.saved()["login"]) if e.vectors])
        assert desk.choose("let's get back to that login timeout problem", "two").topic.id == "login"


def test_a_card_is_sent_only_when_the_model_lacks_it(desk):
    def sent(*turn, **where):
        desk.turn(*turn, **where)
        return bool(desk.card)

    assert not sent(*WEBHOOK)
    assert sent("continue", "Step 1 is done: added the retry table to the schema.")
    assert not sent("continue", "Step 2 is done: the worker reads from the retry table.")
    assert not sent("continue")
    desk.marks["one"].clear()  # compaction
    assert sent("continue") and "Step 2" in desk.card and "in progress" in desk.card
    assert sent("continue", "Capped the delay between attempts at one hour.", session="two")
    assert sent("continue") and "one hour" in desk.card
    actions.rename(desk.ledger, USER, next(iter(desk.saved())), "Retries")
    assert sent("continue") and not sent("continue")


def test_sessions_keep_their_own_topics_through_a_restart_and_a_merge(home):
    with Desk(home) as desk:
        webhook, logo = desk.turn(*WEBHOOK).topic, desk.choose(LOGO[0], "two").topic
    with Desk(home) as desk:
        assert [desk.topics.active(name).id for name in ("one", "two")] == [webhook.id, logo.id]
        desk.topics.settle("two", desk.project(), *LOGO)
        assert decisions(desk.saved()[logo.id]) == [LOGO[1]]
        actions.merge(desk.ledger, USER, logo.id, webhook.id)
        assert desk.topics.active("two").id == webhook.id
        desk.topics.switch("one", None)
        assert desk.topics.active("one") is None
        actions.delete(desk.ledger, USER, webhook.id)
        assert desk.turn("continue", session="two").topic is None


def test_a_reply_whose_prompt_was_missed_still_finds_its_topic(desk):
    desk.turn(*WEBHOOK)
    desk.topics.settle("one", desk.project(), *LOGO)
    assert [decisions(topic) for topic in desk.saved().values()] == [[WEBHOOK[1]], [LOGO[1]]]


def test_finished_work_closes_and_reopens_when_something_remains(desk):
    id_ = desk.turn(*WEBHOOK).topic.id
    desk.turn("continue", "Retries are live in production. The task is complete.")
    assert desk.saved()[id_].status == "done" and "Retries are live" in desk.saved()[id_].outcome
    desk.turn("continue", "Refund events are still dropped.")
    assert desk.saved()[id_].status == "in_progress"


@pytest.mark.parametrize("prompt", ["great, that's all, close this topic", "这个任务完成了，谢谢"])
def test_the_user_closes_the_active_topic_however_politely(either, prompt):
    id_ = either.turn(*WEBHOOK).topic.id
    either.turn(prompt, "You're welcome!")
    assert either.saved()[id_].status == "done"


def test_a_way_back_in_unknown_words_does_not_bring_the_detours_card(either):
    either.turn(*WEBHOOK)
    either.turn(*LOGO)
    either.turn("ok where were we on the throttling?")
    assert "SVG" not in either.card


def test_a_settled_turn_is_on_disk_for_any_other_process(desk):
    id_ = desk.turn(*WEBHOOK).topic.id
    with Desk(desk.home) as other:
        assert decisions(other.topics.active("one")) == [WEBHOOK[1]]
        other.topics.switch("one", None)
        assert desk.topics.active("one") is None and list(desk.saved()) == [id_]


def test_a_turn_does_not_wait_for_the_model_and_is_embedded_later(home):
    with closing(LocalEmbedder()) as cold, Desk(home, cold) as desk:
        topic = desk.turn(*WEBHOOK).topic
        assert [exchange.vectors for exchange in Gathered(desk.folder).of(topic)] == [b""]
        assert cold.wait()
        desk.choose("continue")
        until(lambda: all(exchange.vectors for exchange in Gathered(desk.folder).of(topic)))


def test_a_session_keeps_its_topic_when_that_cannot_be_saved(desk):
    desk.folder.create()
    (desk.folder.local / "topic-sessions").touch()
    assert desk.turn(*WEBHOOK).topic.id == desk.topics.active("one").id
    desk.topics.flush()
    assert "was not saved" in desk.log.read_text()


def test_context_has_the_title_and_the_last_prompt(desk):
    assert desk.topics.context("one") == ""
    desk.turn(*WEBHOOK)
    desk.turn("add jitter to it too")
    assert desk.topics.context("one").splitlines()[1:] == [WEBHOOK[0], "add jitter to it too"]


def test_a_trial_and_topics_off_write_nothing(desk):
    desk.write()
    assert desk.choose(WEBHOOK[0], trial=True).how == "new"
    desk.write(enabled=False)
    assert desk.turn(*WEBHOOK).topic is None
    assert not desk.saved() and not desk.log.exists()


def test_a_held_lock_delays_no_prompt(desk):
    held, done = threading.Event(), threading.Event()

    def hold():
        with desk.folder.lock():
            held.set()
            done.wait(60)

    threading.Thread(target=hold).start()
    held.wait()
    try:
        desk.turn(*WEBHOOK)
        desk.turn("continue", session="two")
        assert "exponential backoff" in desk.card and not desk.folder.ledger.exists()
    finally:
        done.set()
    assert [decisions(topic) for topic in desk.saved().values()] == [[WEBHOOK[1]]]


def test_no_secret_is_written_and_a_purged_text_leaves_no_trace(desk):
    desk.turn(
        f"the deploy job rejects the token {SECRET}, find out why \ud800", f"The token {SECRET} expired."
    )
    desk.turn("try it on staging host blue-7", "Rotated it, and the deploy job passes now.")
    assert SECRET not in desk.everything_written() and "blue-7" in desk.everything_written()
    actions.scrub(desk.ledger, "staging host blue-7")
    desk.turn("continue", "Checked the deploy job once more, and it passes.")
    assert "blue-7" not in desk.everything_written()


def test_damaged_local_state_costs_no_decision(home):
    with Desk(home) as desk:
        desk.turn(*WEBHOOK)
    for path in desk.folder.local.glob("topic*/*.json"):
        path.write_bytes(b"\0\xff")
    with Desk(home) as desk:
        desk.turn("back to the webhook thing")
        assert "exponential backoff" in desk.card


def test_among_2000_topics_none_is_evicted_and_the_oldest_is_found(desk):
    rows = [{"id": f"t{n}", "title": f"Tidy module m{n}", "lastUpdated": n + 2} for n in range(1999)]
    desk.write(*rows, {"id": "oldest", "title": "Stripe webhook retries", "lastUpdated": 1})
    desk.topics.warm(desk.project())
    until(
        lambda: desk.choose("back to the Stripe webhook retries", trial=True).topic == desk.saved()["oldest"]
    )
    desk.turn(*LOGO)
    assert len(desk.saved()) == 2001
