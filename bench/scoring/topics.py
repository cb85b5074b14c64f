"""Score topics: play every turn of a set to the product, and compare its topics with the labels."""

import re
import time
from collections import Counter, defaultdict
from itertools import pairwise
from statistics import fmean

from scoring.topic_helpers import asks_for_verdict

SHARES = ("F1", "precision", "recall", "stay")
CHARACTERS_A_TOKEN = 4


def score_topics(product, sessions, helper=None):
    """Return the scores for each project, their mean (`overall`), and those of all pairs (`pooled`).

    With a helper (a running `ChatServer` that the product's settings name), the final ledger is scored too.
    """
    by_project = defaultdict(list)
    for session in sessions:
        by_project[session.project].append(session)
    pair_counts = {}
    with product.sidecar() as sidecar:
        for project, its_sessions in by_project.items():
            labels = [turn.topic for session in its_sessions for turn in session.turns]
            topics_by_contender = {"pi-memory": play(product, sidecar, its_sessions, helper)}
            if helper:
                topics_by_contender["its final ledger"] = filed_under(product, sidecar, its_sessions)
            topics_by_contender["one topic a session"] = [s.id for s in its_sessions for _ in s.turns]
            pair_counts[project] = {
                contender: count_pairs(labels, topics) + count_stays(its_sessions, topics)
                for contender, topics in topics_by_contender.items()
            }
    scores = {"overall": {}, "pooled": {}, "projects": {project: {} for project in by_project}}
    for contender in topics_by_contender:
        counts = {project: pair_counts[project][contender] for project in by_project}
        for project in by_project:
            scores["projects"][project][contender] = pairwise_scores(counts[project])
        scores["overall"][contender] = _mean_scores([pairwise_scores(each) for each in counts.values()])
        scores["pooled"][contender] = pairwise_scores(sum(counts.values(), Counter()))
    return scores | ({"helper": cost_a_turn(helper, sessions)} if helper else {})


def play(product, sidecar, sessions, helper):
    """Send one project's turns as `preflight` and `settle`. Returns the topic that each `preflight` named.

    Each verdict is waited for, as it would come while a user reads the reply.
    """
    topics = []
    for session in sessions:
        origin = {"session": session.id, "cwd": str(product.project_folder(session.project))}
        if helper:
            helper.session = session
        for turn in session.turns:
            topics.append(sidecar.ask("preflight", **origin, prompt=turn.user)["topic"])
            sidecar.ask("settle", **origin, prompt=turn.user, reply=turn.assistant, files=turn.files)
            if helper:
                wait_for_verdicts(product)
        if helper:
            sidecar.ask("shutdown", **origin)
            wait_for_verdicts(product)
    return topics


def wait_for_verdicts(product):
    """Wait until the topic log has an outcome for every review that it announces."""
    log = product.home / ".pi" / "agent" / "topic-memory.log"
    while (
        said := Counter(re.findall(r"\b(REVIEW|VERDICT|ERROR):", log.read_text("utf-8")))
    ).total() < 2 * said["REVIEW"]:
        time.sleep(0.02)


def filed_under(product, sidecar, sessions):
    """The topic that the ledger now has for each turn of one project."""
    cwd, found = product.project_folder(sessions[0].project), {}
    sidecar.ask("tool", cwd=str(cwd), name="memory_topic")  # it answers once the ledger is saved
    for topic in product.cli("topics", "list", cwd=cwd):
        for stint in topic["stints"]:
            for first, last in re.findall(r"(\d+)(?:-(\d+))?", stint["turns"]):
                found |= {
                    (stint["session"], n): topic["id"] for n in range(int(first), int(last or first) + 1)
                }
    return [found.get((session.id, n)) for session in sessions for n in range(1, len(session.turns) + 1)]


def cost_a_turn(helper, sessions):
    """The calls for verdicts, and their tokens as estimated from characters, for each turn of the set."""
    turns = sum(len(session.turns) for session in sessions)
    exchanges = [(messages, answer) for messages, answer in helper.exchanges if asks_for_verdict(messages)]
    sent = sum(len(message["content"]) for messages, _ in exchanges for message in messages)
    received = sum(len(answer) for _, answer in exchanges)
    return {
        "calls a turn": len(exchanges) / turns,
        "tokens sent a turn": sent / CHARACTERS_A_TOKEN / turns,
        "tokens received a turn": received / CHARACTERS_A_TOKEN / turns,
    }


def count_stays(sessions, topics):
    """Count the turns that have the label of the turn before them, and those that have its topic as well."""
    labels = [(session.id, turn.topic) for session in sessions for turn in session.turns]
    steps = zip(pairwise(labels), pairwise(topics), strict=True)
    stayed = [
        was == now and now is not None
        for (before, label), (was, now) in steps
        if label[1] and before == label
    ]
    return Counter(continuing=len(stayed), stayed=sum(stayed))


def count_pairs(labels, topics):
    """Count the pairs of turns that share a label, a topic, and both. A turn with None pairs with nothing."""
    both = [pair for pair in zip(labels, topics, strict=True) if None not in pair]
    return Counter(turns=len(labels), labelled=_pairs(labels), given=_pairs(topics), both=_pairs(both))


def pairwise_scores(counts):
    """The scores of what `count_pairs` and `count_stays` returned. A share of no pairs is None."""
    return {
        "turns": counts["turns"],
        "F1": _share(2 * counts["both"], counts["labelled"] + counts["given"]),
        "precision": _share(counts["both"], counts["given"]),
        "recall": _share(counts["both"], counts["labelled"]),
        "stay": _share(counts["stayed"], counts["continuing"]),
    }


def _mean_scores(rows):
    means = {"turns": sum(row["turns"] for row in rows)}
    for name in SHARES:
        values = [row[name] for row in rows if row[name] is not None]
        means[name] = fmean(values) if values else None
    return means


def _pairs(keys):
    return sum(count * (count - 1) // 2 for key, count in Counter(keys).items() if key is not None)


def _share(part, whole):
    return part / whole if whole else None
