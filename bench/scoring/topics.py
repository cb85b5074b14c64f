"""Score topics: play every turn of a set to the product, and compare its topics with the labels."""

from collections import Counter, defaultdict
from functools import partial
from statistics import fmean

from product import repeat_if_late

SHARES = ("F1", "precision", "recall")


def score_topics(product, sessions):
    """Return the scores for each project, their mean (`overall`), and those of all pairs (`pooled`)."""
    by_project = defaultdict(list)
    for session in sessions:
        by_project[session.project].append(session)
    pair_counts = {}
    with product.sidecar() as sidecar:
        for project, its_sessions in by_project.items():
            labels = [turn.topic for session in its_sessions for turn in session.turns]
            topics_by_contender = {
                "pi-memory": repeat_if_late(partial(play, product, sidecar, its_sessions)),
                "one topic a session": [session.id for session in its_sessions for _ in session.turns],
            }
            pair_counts[project] = {
                contender: count_pairs(labels, topics) for contender, topics in topics_by_contender.items()
            }
    scores = {"overall": {}, "pooled": {}, "projects": {project: {} for project in by_project}}
    for contender in topics_by_contender:
        counts = {project: pair_counts[project][contender] for project in by_project}
        for project in by_project:
            scores["projects"][project][contender] = pairwise_scores(counts[project])
        scores["overall"][contender] = _mean_scores([pairwise_scores(each) for each in counts.values()])
        scores["pooled"][contender] = pairwise_scores(sum(counts.values(), Counter()))
    return scores


def play(product, sidecar, sessions, attempt):
    """Send one project's turns as `preflight` and `settle`. Returns the topic that each `preflight` named.

    Each attempt is a new project with new sessions, so it sees no topic of an attempt that was given up.
    """
    topics = []
    for session in sessions:
        cwd = product.project_folder((session.project, attempt))
        for turn in session.turns:
            frame = {"session": f"{session.id}-{attempt}", "cwd": str(cwd), "prompt": turn.user}
            topics.append(sidecar.ask_in_time("preflight", **frame)["topic"])
            sidecar.ask_in_time("settle", **frame, reply=turn.assistant)
    return topics


def count_pairs(labels, topics):
    """Count the pairs of turns that share a label, a topic, and both. A turn with None pairs with nothing."""
    both = [pair for pair in zip(labels, topics, strict=True) if None not in pair]
    return Counter(turns=len(labels), labelled=_pairs(labels), given=_pairs(topics), both=_pairs(both))


def pairwise_scores(counts):
    """The scores of what `count_pairs` returned. A share of no pairs is None."""
    return {
        "turns": counts["turns"],
        "F1": _share(2 * counts["both"], counts["labelled"] + counts["given"]),
        "precision": _share(counts["both"], counts["given"]),
        "recall": _share(counts["both"], counts["labelled"]),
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
