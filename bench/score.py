"""Score recall or topics on a labelled set, beside a plain baseline, through a real sidecar.

    python bench/score.py bench/data/recall-dev.json
    python bench/score.py bench/data/topics-dev.json --source ../an-older-checkout --no-cues --json

The set's content tells which kind it is. docs/contributing/benchmarks.md defines the sets and the scores.
"""

import argparse
import json
import shutil
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from product import LONGEST_BUDGET_MS, THIS_CHECKOUT, BenchmarkError, scratch_product
from scoring.cues import write_from_files, write_with_helper
from scoring.recall import score_recall
from scoring.sets import RecallSet, read_set
from scoring.topic_helpers import LabelHelper, VerdictFiles
from scoring.topics import score_topics
from scoring.unrelated import unrelated_entries


def score(options):
    """Score the set that the command line names. Returns what `--json` prints."""
    labelled = read_set(options.set)
    report = {"set": options.set.name, "source": str(options.source), "embedder": options.embedder}
    settings = {"embedder": options.embedder, "preflight_budget_ms": LONGEST_BUDGET_MS}
    if not isinstance(labelled, RecallSet):
        return report | score_topic_set(labelled, options, settings)
    if options.verdicts:
        raise BenchmarkError(f"--verdicts is for topic sets, and {options.set} is a recall set.")
    with scratch_product(options.source, **settings) as product:
        labelled = labelled.of_project(options.project) if options.project else labelled
        entries = [*labelled.memories, *unrelated_entries(options.unrelated)]
        write = cue_writer(product, labelled, options)
        if options.no_cues or write:
            entries = [replace(entry, cues=(), triggers=()) for entry in entries]
        scores = score_recall(product, entries, labelled.queries, write)
        return report | {"kind": "recall", "entries": len(entries)} | scores


def score_topic_set(labelled, options, settings):
    """Score a topic set, with the helper model that --verdicts names or with none."""
    for flag in ("unrelated", "helper", "cue_answers"):
        if getattr(options, flag):
            name = flag.replace("_", "-")
            raise BenchmarkError(f"--{name} is for recall sets, and {options.set} is a topic set.")
    sessions = [session for session in labelled.sessions if options.project in (None, session.project)]
    if not sessions:
        raise BenchmarkError(f"{options.set} has no project named {options.project}.")
    with ExitStack() as stack:
        product, helper = stack.enter_context(scratch_product(options.source, **settings)), None
        if options.verdicts:
            helper = LabelHelper() if options.verdicts == "labels" else VerdictFiles(options.verdicts)
            product.env |= stack.enter_context(helper).settings
        scores = {"kind": "topics", "sessions": len(sessions)} | score_topics(product, sessions, helper)
        if options.ledger:
            shutil.copy(product.folder / "topic-memory.json", options.ledger)
        return scores


def cue_writer(product, labelled, options):
    """What has a helper write the stored entries' cues, in place of the set's. None if nobody is to."""
    folders = [product.project_folder(name) for name in dict.fromkeys(q.project for q in labelled.queries)]
    if options.cue_answers:
        return partial(write_from_files, product, folders, options.cue_answers)
    return options.helper and partial(write_with_helper, product, folders, *options.helper)


def as_table(report):
    """The report as text: a row for each contender in each project, in each kind of query, and overall."""
    groups = {f"project {name}": scores for name, scores in report["projects"].items()}
    if report["kind"] == "recall":
        size = f"{report['entries']:,} entries"
        groups |= {f"kind {name}": scores for name, scores in report["kinds"].items()}
        groups["overall"] = report["overall"]
    else:
        size = f"{report['sessions']:,} sessions"
        groups |= {"all pairs pooled": report["pooled"], "mean of projects": report["overall"]}
    rows = [["", "", *report["overall"]["pi-memory"]]]
    for group, contenders in groups.items():
        rows += [[group, name, *map(as_cell, scores.values())] for name, scores in contenders.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [f"{report['set']}: {size}, embedder {report['embedder']}, source {report['source']}"]
    for row in rows:
        labels, figures = map(str.ljust, row[:2], widths), map(str.rjust, row[2:], widths[2:])
        lines.append("  ".join([*labels, *figures]))
    if with_files := report.get("with files"):
        lines.append("with files: " + ", ".join(f"{name} {as_cell(n)}" for name, n in with_files.items()))
    lines += [f"helper: {value:,.2f} {name}" for name, value in report.get("helper", {}).items()]
    return "\n".join(lines)


def as_cell(value):
    if value is None:
        return "-"
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("set", type=Path, help="a recall set or a topic set")
    parser.add_argument("--source", type=Path, default=THIS_CHECKOUT, help="the checkout to score")
    parser.add_argument("--embedder", choices=("local", "hash"), default="local", help="hash: words alone")
    parser.add_argument(
        "--unrelated", type=int, default=0, metavar="N", help="also store N unrelated entries"
    )
    parser.add_argument("--project", metavar="NAME", help="score one project")
    cues = parser.add_mutually_exclusive_group()
    cues.add_argument("--no-cues", action="store_true", help="leave out the set's cues and triggers")
    cues.add_argument(
        "--helper", nargs=2, metavar=("URL", "MODEL"), help="have this OpenAI-compatible model write the cues"
    )
    cues.add_argument(
        "--cue-answers",
        type=Path,
        metavar="FOLDER",
        help="write the requests for cues to NNN.request.txt, and take the answers from NNN.answer.txt",
    )
    parser.add_argument(
        "--verdicts",
        metavar="labels|FOLDER",
        help="topics: a helper model that answers from the labels, or by files in FOLDER",
    )
    parser.add_argument("--ledger", type=Path, metavar="FILE", help="topics: save the final ledger here")
    parser.add_argument("--json", action="store_true", help="print one JSON value")
    options = parser.parse_args()
    try:
        report = score(options)
    except (BenchmarkError, OSError) as error:
        sys.exit(str(error))
    print(json.dumps(report, indent=1) if options.json else as_table(report))


if __name__ == "__main__":
    main()
