"""What a prompt recalls: by meaning, by words alone, and when nothing."""

import json
import os
import signal
import subprocess

import pytest

from pi_memory import Memory

from support.harness import shared_sidecar, until
from support.recalling import RecallProject, injected

TESTS = "Project tests use Vitest, not Jest."
NAS = "设备清单放在 NAS"
PORT = "The staging database listens on port 5433."
MONEY = "Store prices as integer cents, never as floats."
LINKER = "'library not found for -lssl' from the linker means: export LIBRARY_PATH=/opt/ssl/lib"
RELEASES = "每周三下午发版，节假日前一天不发。"
FACTS = [TESTS, NAS, PORT, MONEY, LINKER, RELEASES]
ASKED = {
    "which runner should I write the specs for?": TESTS,
    "where is the hardware inventory kept?": NAS,
    "how do I connect to the pre-production Postgres?": PORT,
    "金额字段应该用什么类型": MONEY,
    "什么时候可以上线": RELEASES,
}
UNRELATED = [
    "How long should sourdough proof before baking?",
    "what's the tallest mountain in Africa",
    "rename this variable to something clearer",
    "write a function that reverses a linked list",
    "推荐一部好看的电影",
]
FAILURE = "ld: library not found for -lssl\nclang: error: linker command failed with exit code 1"
BUILD_LOG = [f"[{n}/3000] Compiling module_{n}.c into object {n * 7919:x}" for n in range(3000)]


@pytest.fixture(scope="module")
def with_model(tmp_path_factory):
    with shared_sidecar(tmp_path_factory, "local") as terminal:
        yield terminal


@pytest.fixture(scope="module")
def with_model_missing(tmp_path_factory):
    empty = str(tmp_path_factory.mktemp("empty"))
    offline = {"HF_HOME": empty, "XDG_CACHE_HOME": empty, "HF_HUB_OFFLINE": "1"}
    with shared_sidecar(tmp_path_factory, "local", **offline) as terminal:
        yield terminal


@pytest.fixture(scope="module")
def with_hash(tmp_path_factory):
    with shared_sidecar(tmp_path_factory, "hash") as terminal:
        yield terminal


@pytest.fixture
def project(with_model):
    """A project that holds FACTS, each with its vector."""
    project = RecallProject(with_model, *FACTS)
    project.query("anything")
    return project


def add_with_cue(project, text, cue):
    [entry] = project.add(text)
    line = json.dumps({"id": entry.id, "cues": [cue]})
    assert project.sandbox.json("cues", "--set", "-", stdin=line, cwd=project.path) == 1


@pytest.mark.slow
@pytest.mark.parametrize("prompt", ASKED)
def test_a_fact_is_recalled_in_other_words_alone_or_among_others(project, with_model, prompt):
    alone = RecallProject(with_model, ASKED[prompt])
    assert project.recall(prompt)[:1] == alone.recall(prompt) == [ASKED[prompt]]


@pytest.mark.parametrize("count", [1, 3, 6])
def test_an_unrelated_prompt_recalls_nothing(with_model, count):
    project = RecallProject(with_model, *FACTS[:count])
    assert [prompt for prompt in UNRELATED if project.recall(prompt)] == []
    assert len(project.recall(UNRELATED[0], min_relevance=0)) == min(count, 3)


@pytest.mark.slow
@pytest.mark.parametrize("prompt", ["hi", "continue", "继续", "OK, go on!", "好的，谢谢", "", " \n", "???"])
def test_filler_is_not_searched_for(with_model, prompt):
    project = RecallProject(with_model, "Say hi, then continue", "失败后继续执行", "OK means go on")
    assert project.recall(prompt) == []


def test_a_cue_puts_the_convention_that_a_task_implies_first(with_model):
    rules = {
        "we need httpx, add it": (
            "Packages are managed with Poetry; never call pip.",
            "add requests to the project",
        ),
        "give invoices a due_date column": (
            "Schema changes go through Knex migrations.",
            "add a column to users",
        ),
        "output the payload when the import fails": (
            "Log with the shared logger, never print.",
            "show the response when the upload fails",
        ),
    }
    project = RecallProject(with_model, *FACTS)
    for rule, cue in rules.values():
        add_with_cue(project, rule, cue)
    assert [project.recall(task, min_relevance=0)[0] for task in rules] == [
        rule for rule, _ in rules.values()
    ]


@pytest.mark.slow
def test_unrelated_entries_neither_bury_an_answer_nor_break_the_silence(project):
    project.add(*(f"Greenhouse bed {n} is watered every {n % 9 + 2} days" for n in range(120)))
    assert [project.recall(prompt)[:1] for prompt in ASKED] == [[fact] for fact in ASKED.values()]
    assert not any(map(project.recall, UNRELATED))
    assert len(project.recall("watering the greenhouse", top_k=100, min_relevance=0)) == 100
    assert project.recall("how often is bed 77 watered?")[0].startswith("Greenhouse bed 77 ")


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 6])
@pytest.mark.parametrize("sidecar", ["with_model_missing", "with_hash"])
def test_words_alone_find_english_and_chinese(request, sidecar, count):
    project = RecallProject(request.getfixturevalue(sidecar), *FACTS[:count])
    assert project.recall("设备") == project.recall("清单在哪") == [NAS]
    assert project.recall("is vitest what we test with?") == [TESTS]
    assert not any(map(project.recall, UNRELATED))


@pytest.mark.slow
def test_recall_goes_by_words_while_the_model_loads_or_restarts(box):
    project, sidecar = RecallProject(box, *FACTS), box.start_sidecar()

    def model_processes():
        command = ["pgrep", "-P", str(sidecar.pid), "-f", "_embedding"]
        return set(map(int, subprocess.run(command, capture_output=True, check=False).stdout.split()))

    def check_before_and_after_loading(model, prompt, by_meaning):
        os.kill(model, signal.SIGSTOP)
        try:
            trace = project.trace(prompt)
        finally:
            os.kill(model, signal.SIGCONT)
        assert not trace["semantic"] and injected(trace)[0] == PORT
        assert project.recall(by_meaning)[0] == ASKED[by_meaning] and project.trace(prompt)["semantic"]

    one, two, *_ = ASKED
    with project.session() as session:
        assert PORT in session.prompt("the staging port?")["message"]
    (first,) = until(model_processes)
    check_before_and_after_loading(first, "staging port", one)
    os.kill(first, signal.SIGKILL)
    (second,) = until(lambda: model_processes() - {first})
    check_before_and_after_loading(second, "staging database", two)


def test_the_error_in_the_middle_of_a_huge_paste_is_what_counts(project):
    paste = "\n".join(["why won't this build?", *BUILD_LOG[:1000], FAILURE, *BUILD_LOG[1000:2000]])
    assert len(paste) > 90_000 and project.recall(paste) == [LINKER]
    assert project.recall("\n".join(["does this look right?", *BUILD_LOG])) == []


def test_a_failed_command_needs_a_closer_match_than_a_prompt(project):
    def explaining(output, **settings):
        with project.session() as session:
            message = session.request("failure", {"output": output}, **settings)["message"]
        return [fact for fact in FACTS if fact in message]

    assert explaining(FAILURE) == [LINKER]
    assert explaining("ls: cannot access 'notes': No such file or directory") == []
    prompt = "the database is slow"
    barely = project.query(prompt, min_relevance=0)[0]["relevance"] - 0.001
    assert project.recall(prompt, min_relevance=barely) and not explaining(prompt, min_relevance=barely)


def test_a_terse_prompt_draws_on_the_work_in_hand(project):
    def recalled_after_earlier_work(prompt):
        with project.session() as session:
            session.prompt(earlier := "connect to the staging database", min_relevance=1)
            session.settle(earlier, "ok")
            session.prompt(prompt)
            return injected(session.why(prompt))

    assert injected(project.trace("why is that?")) == []
    assert recalled_after_earlier_work("why is that?")[:1] == [PORT]
    assert recalled_after_earlier_work(UNRELATED[0]) == []


def test_near_copies_make_room_for_another_fact_and_misses_say_why(with_model):
    copies = [f"{word}, the staging database listens on port 5433" for word in ("Again", "Now", "Also")]
    other = "The staging database is wiped nightly"
    project, prompt = RecallProject(with_model, *copies, other, NAS), "staging database port"
    assert set(project.recall(prompt, mmr_lambda=1)) == set(copies)
    trace = project.trace(prompt)
    assert injected(trace)[1] == other and trace["misses"][0]["reason"] == "too like another hit"
    assert project.trace(prompt, top_k=1)["misses"][0]["reason"] == "past top-k"
    assert project.trace(prompt, min_relevance=1)["misses"][0]["reason"] == "below the threshold"


def test_rewordings_take_one_place_but_siblings_and_corrections_keep_theirs(with_model):
    limits = ["Attachments are limited to 10 MB.", "The maximum attachment size is 10MB."]
    ports = ["The staging API listens on port 4100.", "The production API listens on port 4200."]
    fridays = ["Deploying on Fridays is allowed.", "Deploying on Fridays is not allowed."]
    project = RecallProject(with_model, *limits, *ports, *fridays)
    assert len(set(project.recall("how large may an attachment be?")) & set(limits)) == 1
    assert set(project.recall("which port does the API listen on?")) == set(ports)
    assert set(project.recall("can I deploy on a Friday?")) == set(fridays)


def test_why_names_the_cue_and_the_words_that_decided(project, with_model):
    rule, cue = "Background work uses arq, not Celery.", "send the welcome email asynchronously"
    prompt = "email new users without blocking the request"
    add_with_cue(project, rule, cue)
    assert project.recall(prompt)[0] == rule
    first = project.trace(prompt)["injected"][0]
    assert (first["cue"], first["words"]) == (cue, ["email"])
    assert f'by the cue "{cue}"; by the words email' in with_model.cli("why", cwd=project.path).stdout
    assert project.recall("how do I connect to the pre-production Postgres?")[0] == PORT, "it has no cues"


def test_why_leads_with_what_the_model_has_already(project, with_model):
    with project.session() as session:
        for prompt in ("which port does the staging database use?", "the staging database's port again"):
            session.prompt(prompt)
        session.why(prompt)
    shown = with_model.cli("why", cwd=project.path).stdout
    assert shown.index("the model has it already") < shown.index(PORT) < shown.index("Recalled")


def test_asking_for_the_todos_recalls_the_open_ones(with_hash):
    project, todos = RecallProject(with_hash, *FACTS), ["Renew the certificate", "给导出功能补文档"]
    with Memory(with_hash.folder, project.path) as memory:
        ticked, *_ = memory.remember_many(["Order clay", *todos], section="Todos", scope="project")
        memory.edit(ticked.id, done=True)
    for prompt in ("what are my todos", "我还有什么待办", "What's left to do?", "show the to-do list"):
        assert set(project.recall(prompt)) == set(todos), prompt
    for prompt in ("add a TODO above the loop", "build a page that lists todos", "给待办页面换个颜色"):
        assert project.recall(prompt) == [], prompt


def test_another_projects_entries_are_not_searched(project, with_model):
    fact, prompt = "Invoices are numbered per customer", "how are invoices numbered?"
    assert RecallProject(with_model, fact).recall(prompt) == [fact]
    assert fact not in project.recall(prompt, min_relevance=0, top_k=20)


@pytest.mark.slow
@pytest.mark.parametrize("sidecar", ["with_model", "with_model_missing"])
def test_remember_offers_to_replace_a_fact_that_it_corrects_and_no_other(request, sidecar):
    def questions(facts):
        project = RecallProject(request.getfixturevalue(sidecar), *facts)
        project.query("anything")
        with project.session() as session:
            shown = session.command("remember", "The staging database now listens on port 6543.")
        return [call["args"]["text"] for call in shown if call["method"] == "confirm"]

    (question,) = questions(FACTS)
    assert PORT in question
    assert questions([fact for fact in FACTS if fact != PORT]) == []
