"""bench/score.py, on small sets whose scores are worked out by hand, and on the shipped sets."""

import json
import re
import shutil

import pytest
from pytest import approx

from support import ROOT

SETS = ROOT / "bench" / "data"
VPN = "Staging deploys fail unless the VPN is connected first"
RATES = "Exchange rates are fetched from the ECB every business day"
PUMPS = "Greenhouse pumps restart at midnight"
TABS = "Indent Makefiles with tabs"


def query(project, text, relevant=(), acceptable=(), kind="direct"):
    return {"project": project, "text": text, "relevant": relevant, "acceptable": acceptable, "kind": kind}


# A query repeats one entry or shares no word with any, so every sane ranker returns that entry or nothing.
RECALL = {
    "memories": [
        {"id": "vpn", "project": "shop", "section": "Findings", "text": VPN},
        {"id": "rates", "project": "shop", "section": "Conventions", "text": RATES},
        {"id": "pumps", "project": "farm/north", "section": "Findings", "text": PUMPS},
        {"id": "tabs", "project": None, "section": "Preferences", "text": TABS},
    ],
    "queries": [
        query("shop", VPN, ["vpn"]),  # a hit
        query("shop", RATES, ["vpn"], kind="implicit"),  # a miss, and a wrong entry
        query("shop", RATES, acceptable=["rates"], kind="none"),  # not silent, but no wrong entry
        query("shop", PUMPS, kind="none"),  # silent, since that entry is another project's
        query("shop", "thanks", kind="none"),  # silent
        query("farm/north", TABS, ["tabs"]),  # a hit on a global entry
    ],
}


def session(id_, project, *turns):
    turns = [{"user": user, "assistant": "Done.", "topic": topic} for user, topic in turns]
    return {"id": id_, "project": project, "turns": turns}


# A greeting has no topic, a project's first task opens one, and "continue" stays in it.
TASK = "Fix the duplicate payments in the Stripe webhook handler"
TOPICS = {
    "sessions": [
        session("s1", "shop", ("hello", None), (TASK, "a"), ("continue", "a"), ("continue", "b")),
        session("s2", "farm", (TASK, "a"), ("continue", "a")),
    ]
}


@pytest.mark.slow
def test_recall_scores_are_those_worked_out_by_hand(score):
    report = score(RECALL, "--embedder", "hash")
    both = {"answerable": 3, "unanswerable": 3, "hit@1": 2 / 3, "hit@3": 2 / 3, "silence": 2 / 3}
    both |= {"precision": 3 / 4, "returned": 4 / 6}
    assert (report["kind"], report["entries"]) == ("recall", 4)
    assert report["overall"]["BM25"] == approx(both | {"in context": None, "ungated hit@3": 2 / 3})
    # The shop sees three entries, so its cap and an ungated query both hold the missed one.
    assert report["overall"]["pi-memory"] == approx(both | {"in context": 1, "ungated hit@3": 1})
    for contender in ("pi-memory", "BM25"):
        projects = {name: scores[contender] for name, scores in report["projects"].items()}
        assert (projects["shop"]["hit@3"], projects["shop"]["precision"]) == approx((1 / 2, 2 / 3))
        assert (projects["farm/north"]["hit@3"], projects["farm/north"]["silence"]) == (1, None)
        kinds = {name: scores[contender]["hit@3"] for name, scores in report["kinds"].items()}
        assert kinds == {"direct": 1, "implicit": 0, "none": None}


@pytest.mark.slow
def test_files_are_scored_with_the_triggers_that_were_answered_in_files(bench, score, home):
    task = query("shop", "thanks", ["rates"]) | {"files": ["a.txt", "fx/daily.py"]}
    labelled = RECALL | {"queries": [task, query("farm/north", TABS, ["tabs"])]}
    (home / "set.json").write_text(json.dumps(labelled))
    flags = ["--embedder", "hash", "--project", "shop", "--cue-answers", home / "asked"]
    assert "001.answer.txt" in bench("score.py", home / "set.json", *flags).stderr
    requests = [path.read_text() for path in sorted((home / "asked").iterdir())]
    assert len(requests) == 2 and PUMPS not in "".join(requests) and "thanks" not in "".join(requests)
    for number, request in enumerate(requests, 1):
        answers = [
            json.dumps({"entry": n, "cues": ["qq"], "triggers": ["fx/**" if text == RATES else "*.txt"]})
            for n, text in re.findall(r'<entry number="(\d+)">(.*)</entry>', request)
            if text != VPN
        ]
        (home / "asked" / f"{number:03}.answer.txt").write_text("\n".join(answers))
    assert score(labelled, *flags)["with files"] == {"hit": 1, "entries a task": 2, "precision": 1 / 2}


@pytest.mark.slow
def test_topic_scores_are_those_worked_out_by_hand(score):
    report = score(TOPICS, "--embedder", "hash")
    assert (report["kind"], report["sessions"]) == ("topics", 2)
    # Each project has one labelled pair, which both find. In the shop we give 3 pairs and the baseline 6.
    shop = report["projects"]["shop"]
    assert shop["pi-memory"] == approx({"turns": 4, "F1": 2 / 4, "precision": 1 / 3, "recall": 1, "stay": 1})
    assert shop["one topic a session"] == approx(
        {"turns": 4, "F1": 2 / 7, "precision": 1 / 6, "recall": 1, "stay": 1}
    )
    assert [scores["F1"] for scores in report["projects"]["farm"].values()] == [1, 1]
    assert [scores["F1"] for scores in report["overall"].values()] == approx([3 / 4, 9 / 14])
    assert [scores["F1"] for scores in report["pooled"].values()] == approx([4 / 6, 4 / 9])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labelled", "last_line"),
    [
        (RECALL, "overall BM25 3 3 0.667 0.667 0.667 0.750 0.667 - 0.667"),
        (TOPICS, "mean of projects one topic a session 6 0.643 0.583 1.000 1.000"),
    ],
)
def test_a_set_saved_with_a_bom_is_printed_as_a_table(bench, home, labelled, last_line):
    (path := home / "set.json").write_text(json.dumps(labelled, indent=1), "utf-8-sig", newline="\r\n")
    done = bench("score.py", path, "--embedder", "hash")
    assert done.stdout.splitlines()[-1].split() == last_line.split(), done.stderr


@pytest.mark.slow
def test_a_repeated_entry_is_a_hit_under_either_id(score):
    memories = [{"id": id_, "project": "shop", "text": VPN} for id_ in ("first", "again")]
    queries = [query("shop", VPN, [id_]) for id_ in ("first", "again")]
    report = score({"memories": memories, "queries": queries}, "--embedder", "hash")
    assert report["overall"]["pi-memory"]["hit@1"] == 1


@pytest.mark.slow
def test_unrelated_entries_are_stored_for_both_contenders(score):
    labelled = RECALL | {"queries": [query("shop", "which sensor was recalibrated and now reads lower?")]}
    for count, silence in (("0", 1), ("20", 0)):
        report = score(labelled, "--embedder", "hash", "--unrelated", count)
        assert [scores["silence"] for scores in report["overall"].values()] == [silence, silence]


@pytest.mark.slow
def test_the_users_settings_and_memory_are_left_alone(score, home, monkeypatch):
    (home / ".pi" / "agent").mkdir(parents=True)
    (home / ".pi" / "agent" / "pi-memory.env").write_text("PI_MEMORY_CAP_CHARS=0\n")
    monkeypatch.setenv("PI_MEMORY_AGENT_DIR", str(home / "mine"))
    assert score(RECALL, "--embedder", "hash")["overall"]["pi-memory"]["in context"] == 1
    assert {path.name for path in home.rglob("*")} == {".pi", "agent", "pi-memory.env", "set.json"}


@pytest.mark.slow
def test_source_scores_another_checkout(score, home):
    package = shutil.copytree(ROOT / "src" / "pi_memory", home / "other" / "src" / "pi_memory")
    main = package / "__main__.py"
    main.write_text(f'__import__("os").environ["PI_MEMORY_CAP_CHARS"] = "0"\n{main.read_text()}')
    report = score(RECALL, "--embedder", "hash", "--source", home / "other")
    assert report["overall"]["pi-memory"]["in context"] == approx(2 / 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "arguments", "cause"),
    [
        (None, [], "No such file"),
        ("{", [], "is not a labelled set"),
        ([], [], "Expected `object`"),
        ({"pairs": []}, [], "neither `queries`"),
        ({"sessions": []}, [], "$.sessions"),
        (RECALL | {"queries": [{"project": "shop", "relevant": []}]}, [], "`text` - at `$.queries[0]`"),
        (RECALL | {"queries": [query("shop", VPN, ["gone"])]}, [], "'gone', which is not among"),
        (RECALL | {"memories": RECALL["memories"] * 2}, [], "more than one entry has the id 'vpn'"),
        ({"sessions": TOPICS["sessions"] * 2}, [], "more than one session has the id 's1'"),
        (TOPICS, ["--unrelated", "5"], "--unrelated is for recall sets"),
        (TOPICS, ["--source", "nowhere"], "nowhere is not a checkout"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(bench, home, content, arguments, cause):
    path = home / "set.json"
    if content is not None:
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    done = bench("score.py", path, *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert cause in done.stderr


@pytest.mark.slow
def test_recall_reaches_its_targets_on_the_dev_set(score, model):
    scores = score(SETS / "recall-dev.json")["overall"]["pi-memory"]
    assert scores["ungated hit@3"] >= 0.83 and scores["hit@3"] >= 0.74 and scores["silence"] >= 0.8


@pytest.mark.slow
def test_topics_keep_up_with_the_baseline_and_true_verdicts_mend_the_ledger(score):
    report = score(SETS / "topics-dev.json", "--embedder", "hash", "--verdicts", "labels")
    scores = report["pooled"]
    assert scores["one topic a session"]["F1"] == approx(0.31, abs=0.005)
    assert scores["its final ledger"]["F1"] >= 0.9
    assert score(SETS / "topics-dev.json", "--embedder", "hash")["pooled"]["pi-memory"]["F1"] >= 0.31
    assert report["helper"]["calls a turn"] <= 1 / 3 + report["sessions"] / scores["pi-memory"]["turns"]
