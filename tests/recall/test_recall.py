"""What a prompt recalls: by meaning, by words alone, and when nothing."""

import os
import signal
import subprocess
import sys

import pytest
from msgspec.structs import replace

from pi_memory import Memory
from pi_memory._embedding.hashing import HashEmbedder
from pi_memory._embedding.local import LocalEmbedder
from pi_memory._recall.gist import gist
from pi_memory._recall.index import CLOSE
from pi_memory._recall.ranking import BELOW_THRESHOLD, PAST_TOP_K, TOO_ALIKE
from pi_memory._recall.tokens import tokens

from support import ROOT
from support.recalling import Shelf, until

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


@pytest.fixture
def opened(home):
    shelves = []

    def open_shelf(embedder, *texts):
        shelves.append(Shelf(home / f"memory{len(shelves)}", embedder))
        shelves[-1].add(*texts)
        return shelves[-1]

    yield open_shelf
    for shelf in shelves:
        shelf.close()


@pytest.fixture
def shelf(opened, model):
    return opened(model, *FACTS)


@pytest.fixture
def no_model(home, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(home / "empty"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    embedder = LocalEmbedder()
    yield embedder
    embedder.close()


@pytest.fixture(params=["no model", "hash"])
def wordy(request):
    return HashEmbedder() if request.param == "hash" else request.getfixturevalue("no_model")


@pytest.mark.parametrize("prompt", ASKED)
def test_a_fact_is_recalled_in_other_words_alone_or_among_others(shelf, opened, model, prompt):
    assert shelf.recall(prompt)[:1] == opened(model, ASKED[prompt]).recall(prompt) == [ASKED[prompt]]


@pytest.mark.parametrize("count", [1, 3, 6])
def test_an_unrelated_prompt_recalls_nothing(opened, model, count):
    shelf = opened(model, *FACTS[:count])
    assert [prompt for prompt in UNRELATED if shelf.recall(prompt)] == []
    assert len(shelf.recall(UNRELATED[0], min_relevance=0)) == min(count, 3)


@pytest.mark.parametrize("prompt", ["hi", "continue", "继续", "OK, go on!", "好的，谢谢", "", " \n", "???"])
def test_filler_is_not_searched_for(opened, model, prompt):
    shelf = opened(model, "Say hi, then continue", "失败后继续执行", "OK means go on")
    assert shelf.recall(prompt) == []


def test_a_task_ranks_the_convention_that_it_implies_near_the_top(opened, model):
    rules = {
        "we need httpx, add it": "Packages are managed with Poetry; never call pip.",
        "give invoices a due_date column": "Schema changes go through Knex migrations.",
        "output the payload when the import fails": "Log with the shared logger, never print.",
    }
    shelf = opened(model, *rules.values(), *FACTS)
    shelf.index.complete()
    assert [task for task, rule in rules.items() if rule not in shelf.recall(task, min_relevance=0)] == []


def test_unrelated_entries_neither_bury_an_answer_nor_break_the_silence(shelf):
    shelf.add(*(f"Greenhouse bed {n} is watered every {n % 9 + 2} days" for n in range(120)))
    shelf.index.complete()
    assert [shelf.recall(prompt)[:1] for prompt in ASKED] == [[fact] for fact in ASKED.values()]
    assert not any(map(shelf.recall, UNRELATED))
    assert len(shelf.recall("watering the greenhouse", top_k=100, min_relevance=0)) == 100
    assert shelf.recall("how often is bed 77 watered?")[0].startswith("Greenhouse bed 77 ")


@pytest.mark.parametrize("count", [2, 6])
def test_words_alone_find_english_and_chinese(opened, wordy, count):
    shelf = opened(wordy, *FACTS[:count])
    assert shelf.recall("设备") == shelf.recall("清单在哪") == [NAS]
    assert shelf.recall("is vitest what we test with?") == [TESTS]
    assert not any(map(shelf.recall, UNRELATED))


def test_recall_goes_by_words_while_the_model_loads_or_restarts(opened, model):
    embedder = LocalEmbedder()
    shelf = opened(embedder, *FACTS)
    try:
        for prompt, by_meaning in zip(("staging port", "staging database"), ASKED, strict=False):
            ranking = shelf.rank(prompt)
            assert not ranking.semantic and ranking.hits[0].entry.text == PORT
            assert embedder.wait()
            assert shelf.recall(by_meaning)[0] == ASKED[by_meaning] and shelf.rank(prompt).semantic
            os.kill(embedder._process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
            until(lambda: not embedder.ready)
    finally:
        embedder.close()


def test_a_vector_that_is_late_is_not_waited_for(shelf):
    shelf.embedder.submit("word " * 500)
    ranking = shelf.rank("staging port", deadline=0)
    assert not ranking.semantic and ranking.hits[0].entry.text == PORT


def test_the_error_in_the_middle_of_a_huge_paste_is_what_counts(shelf):
    paste = "\n".join(["why won't this build?", *BUILD_LOG[:1000], FAILURE, *BUILD_LOG[1000:2000]])
    assert len(paste) > 90_000 and shelf.recall(paste) == [LINKER]
    assert shelf.recall("\n".join(["does this look right?", *BUILD_LOG])) == []


@pytest.mark.parametrize(
    "text", ["a" * 200_000, "设" * 100_000, "/a" * 100_000, "error: 错\n" * 9, "\n" * 999]
)
def test_the_gist_is_bounded(text):
    assert len(gist(text).encode()) <= 710


def test_the_gist_keeps_the_ask_and_the_error_but_no_time_stamp():
    lines = [f"2026-01-02T03:04:05Z INFO request {n} served" for n in range(200)]
    kept = gist(
        "\n".join(["any idea?", *lines[:90], "03:04:06 FATAL disk quota exceeded", *lines[90:], "help"])
    )
    assert kept.startswith("any idea?") and kept.endswith("help")
    assert "FATAL disk quota exceeded" in kept and "03:04" not in kept and kept.count("served") <= 1


def test_a_failed_command_needs_a_closer_match_than_a_prompt(shelf):
    assert shelf.recall(FAILURE, error=True) == [LINKER]
    assert shelf.recall("ls: cannot access 'notes': No such file or directory", error=True) == []
    (hit, *_) = shelf.rank(prompt := "the database is slow", min_relevance=0).hits
    barely = hit.relevance - 0.001
    assert shelf.recall(prompt, min_relevance=barely) and not shelf.recall(
        prompt, min_relevance=barely, error=True
    )


def test_a_terse_prompt_draws_on_the_work_in_hand(shelf):
    shelf.recall(earlier := "connect to the staging database")
    assert shelf.recall("why is that?") == []
    assert shelf.recall("why is that?", context=earlier)[:1] == [PORT]
    assert shelf.recall(UNRELATED[0], context=earlier) == []


def test_near_copies_make_room_for_another_fact_and_misses_say_why(opened, model):
    copies = [f"{word}, the staging database listens on port 5433" for word in ("Again", "Now", "Also")]
    other = "The staging database is wiped nightly"
    shelf, prompt = opened(model, *copies, other, NAS), "staging database port"
    assert set(shelf.recall(prompt, mmr_lambda=1)) == set(copies)
    ranking = shelf.rank(prompt)
    assert ranking.hits[1].entry.text == other and ranking.misses[0].reason == TOO_ALIKE
    assert shelf.rank(prompt, top_k=1).misses[0].reason == PAST_TOP_K
    assert shelf.rank(prompt, min_relevance=1).misses[0].reason == BELOW_THRESHOLD


def test_only_the_scopes_asked_for_are_searched(shelf, home):
    (home / "other").mkdir()
    with Memory(shelf.folder.root, home / "other") as memory:
        entry = memory.remember("Invoices are numbered per customer", scope="project")
    query = shelf.index.ask("how are invoices numbered?")
    assert shelf.index.rank(query, ["", entry.project_id], shelf.settings).hits[0].entry == entry
    assert entry.text not in shelf.recall(query.text, min_relevance=0, top_k=20)


@pytest.mark.parametrize("embedder", ["model", "no_model"])
def test_a_correction_is_a_close_neighbour_and_another_fact_is_not(opened, request, embedder):
    shelf = opened(request.getfixturevalue(embedder), *FACTS)
    draft = replace(
        shelf.writer.entries()[0], id="new", text="The staging database now listens on port 6543."
    )
    (first, close), *rest = shelf.index.neighbours(draft, [""], 3)
    assert first.text == PORT and close >= CLOSE and all(similarity < CLOSE for _, similarity in rest)
    assert first not in dict(shelf.index.neighbours(first, [""], 10))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("deploying", "Deploys"),
        ("getUserName", "user_name"),
        ("PostgreSQL", "postgresql"),
        ("src/auth/login.ts", "login"),
        ("café", "CAFE"),
        ("ＮＡＳ", "放在NAS上"),
        ("设备清单", "清单在哪"),
    ],
)
def test_forms_of_a_word_share_a_term(one, other):
    assert set(tokens(one)) & set(tokens(other))


def test_stop_words_and_pieces_of_a_hash_are_no_terms():
    assert tokens("What is it that we don't do? 我们的是什么") == []
    assert tokens("9fceb02d0ae598e9") == ["9fceb02d0ae598e9"]


def test_the_benchmark_reaches_its_targets_through_the_sidecar(model):
    script = ROOT / "bench" / "recall.py"
    printed = subprocess.run([sys.executable, script, "--unrelated", "0"], capture_output=True, check=True)
    line = printed.stdout.decode().splitlines()[1].partition(": ")[2]
    figures = {name: float(value) for name, value in (part.rsplit(" ", 1) for part in line.split(", "))}
    assert figures["ungated hit@3"] >= 0.83 and figures["gated hit@3"] >= 0.74 and figures["silence"] >= 0.8
