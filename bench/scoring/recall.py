"""Score recall: ask the product and BM25 every query of a set, and count what they return.

Another way of asking is one more function that returns a `Returned` for each query, and one more line in
`score_recall`.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from product import BenchmarkError, repeat_if_late
from scoring.bm25 import Bm25

TOP_K = 3


@dataclass(frozen=True)
class Returned:
    """What one contender returned for one query, best first.

    Each entry is the set of its ids in the labelled set: the product keeps a repeated text only once.
    """

    gated: list[set[str]]
    ungated: list[set[str]]
    cap: list[set[str]] | None = None
    """The entries that a session starts with; None for a contender that has no cap."""


def score_recall(product, entries, queries, after_storing=None):
    """Return the scores overall, for each project and for each kind of query, and those with files."""
    set_ids = store(product, entries)
    if after_storing:
        after_storing()
    with product.sidecar() as sidecar:
        has_files = any(query.files for query in queries) and _has_tool_frame(sidecar)
        with_files = {"with files": score_with_files(product, sidecar, set_ids, queries)} if has_files else {}
        returned = {
            "pi-memory": ask_product(product, sidecar, set_ids, queries),
            "BM25": ask_bm25(entries, queries),
        }

    def scores_of(numbers):
        return {
            contender: count_scores([(queries[n], answers[n]) for n in numbers])
            for contender, answers in returned.items()
        }

    by_project, by_kind = defaultdict(list), defaultdict(list)
    for number, query in enumerate(queries):
        by_project[query.project].append(number)
        by_kind[query.kind].append(number)
    return {
        "overall": scores_of(range(len(queries))),
        "projects": {project: scores_of(numbers) for project, numbers in by_project.items()},
        "kinds": {kind: scores_of(numbers) for kind, numbers in by_kind.items()},
    } | with_files


def store(product, entries):
    """Save entries and cues as a user would. Returns each stored entry's id, with its ids in the set."""
    groups, set_ids, cues = defaultdict(list), defaultdict(set), []
    for entry in entries:
        groups[entry.project, entry.section].append(entry)
    for (project, section), group in groups.items():
        texts, scope = [entry.text for entry in group], "global" if project is None else "project"
        stored_ids = product.remember_many(
            product.project_folder(project), texts, section=section, scope=scope
        )
        for stored_id, entry in zip(stored_ids, group, strict=True):
            set_ids[stored_id].add(entry.id)
            if entry.cues or entry.triggers:
                cues.append({"id": stored_id, "cues": entry.cues, "triggers": entry.triggers})
    if cues:
        product.set_cues(cues)
    return dict(set_ids)


def ask_product(product, sidecar, set_ids, queries):
    def results(query, **options):
        frame = {"query": query.text, "cwd": str(product.project_folder(query.project)), **options}
        reply = repeat_if_late(lambda _: sidecar.ask_in_time("query", **frame))
        return [set_ids[result["id"]] for result in reply["results"]]

    caps = {}
    for project in dict.fromkeys(query.project for query in queries):
        reply = sidecar.ask("cap", session=f"cap-{len(caps)}", cwd=str(product.project_folder(project)))
        caps[project] = [set_ids[id_] for id_ in reply["cap"]["seen"]]
    return [
        Returned(results(query), results(query, min_relevance=0), caps[query.project]) for query in queries
    ]


def score_with_files(product, sidecar, set_ids, queries):
    """Play each query as a session without a cap: its prompt, then one tool call for each of its files."""

    def play(number, query, attempt):
        frame = {"session": f"task-{number}-{attempt}", "cwd": str(product.project_folder(query.project))}
        replies = [sidecar.ask_in_time("preflight", **frame, prompt=query.text)]
        replies += [sidecar.ask_in_time("tool", **frame, paths=[path]) for path in query.files]
        return [set_ids[id_] for reply in replies for id_ in reply["marks"].get("seen", ())]

    pairs = [(query, repeat_if_late(partial(play, number, query))) for number, query in enumerate(queries)]
    return {
        "hit": _mean(_holds_answer(query, given) for query, given in pairs if query.relevant),
        "entries a task": _mean(len(given) for _, given in pairs),
        "precision": _mean(bool(ids & (q.relevant | q.acceptable)) for q, given in pairs for ids in given),
    }


def ask_bm25(entries, queries):
    """BM25 sees the entries that the product sees. It has no threshold, so gated is the same as ungated."""
    rankers = {
        project: Bm25({entry.id: entry.text for entry in entries if entry.project in (None, project)})
        for project in {query.project for query in queries}
    }
    rankings = [[{id_} for id_ in rankers[query.project].best(query.text, TOP_K)] for query in queries]
    return [Returned(ranking, ranking) for ranking in rankings]


def count_scores(pairs):
    """The scores of (query, Returned) pairs. A share of nothing is None."""
    answerable = [(query, returned) for query, returned in pairs if query.relevant]
    unanswerable = [returned for query, returned in pairs if not query.relevant]
    return {
        "answerable": len(answerable),
        "unanswerable": len(unanswerable),
        "hit@1": _mean(_holds_answer(q, r.gated[:1]) for q, r in answerable),
        "hit@3": _mean(_holds_answer(q, r.gated[:TOP_K]) for q, r in answerable),
        "silence": _mean(not returned.gated for returned in unanswerable),
        "precision": _mean(bool(ids & (q.relevant | q.acceptable)) for q, r in pairs for ids in r.gated),
        "returned": _mean(len(returned.gated) for _, returned in pairs),
        "in context": _mean(_holds_answer(q, r.gated + r.cap) for q, r in answerable if r.cap is not None),
        "ungated hit@3": _mean(_holds_answer(q, r.ungated[:TOP_K]) for q, r in answerable),
    }


def _has_tool_frame(sidecar):
    """The first release knows `tool` only as a call of its own tools, and refuses one without a name."""
    try:
        sidecar.ask("tool", paths=[])
    except BenchmarkError:
        return False
    return True


def _holds_answer(query, entries):
    return any(ids & query.relevant for ids in entries)


def _mean(values):
    values = list(values)
    return fmean(values) if values else None
