"""The commands that save, find, correct and move entries."""

import os
import sys
from pathlib import Path
from typing import get_args

import click
import msgspec

from pi_memory._actions import cues, entries, purge, recall, review, setup, transfer, undo, why
from pi_memory._actions.import_step import Imported
from pi_memory._actions.notices import standing_notices
from pi_memory._actions.review import Verdict
from pi_memory._actions.switch import why_off
from pi_memory._actions.transfer import as_json
from pi_memory._cli.base import Invocation, as_path, cli, pass_run, warn
from pi_memory._entries.model import Entry
from pi_memory._entries.review import Outcome
from pi_memory._errors import PiMemoryError
from pi_memory._sidecar import client
from pi_memory._sidecar.frames import MAX_FRAME_BYTES
from pi_memory._wording import changes as change_words
from pi_memory._wording import entries as words
from pi_memory._wording import reports

_HISTORY_SHOWN = 50
section_option = click.option("--section", metavar="S", help="Preferences, Conventions, Findings or Todos.")
global_option = click.option("--global", "everywhere", is_flag=True, help="For every project.")
project_option = click.option("--project", "here", is_flag=True, help="For this project.")


def _scope(everywhere: bool, here: bool) -> str | None:
    if everywhere and here:
        raise click.UsageError("Give --global or --project, not both.")
    return "global" if everywhere else "project" if here else None


def text_argument(given: str) -> str:
    """The text itself or, for `-`, standard input."""
    if given != "-":
        return given
    return sys.stdin.buffer.read(MAX_FRAME_BYTES).decode("utf-8-sig", errors="surrogateescape")


def _unquoted(run: Invocation, typed: tuple[str, ...]) -> str:
    """Words as one text. `remember run pytest -v` is refused, since `-v` was taken for our option."""
    if run.verbose and len(typed) > 1:
        raise click.UsageError("-v or --verbose could be part of the text. Put the text in quotes.")
    return " ".join(typed)


def outcome_as_json(outcome: Outcome) -> dict[str, object]:
    """An entry with what became of it."""
    return as_json(outcome.entry) | {"status": outcome.status, "masked": outcome.masked}


@cli.command()
@click.argument("text", nargs=-1, required=True)
@section_option
@global_option
@project_option
@click.option("--replaces", metavar="ID", help="The entry that this corrects.")
@pass_run
def remember_command(
    run: Invocation,
    text: tuple[str, ...],
    section: str | None,
    everywhere: bool,
    here: bool,
    replaces: str | None,
) -> None:
    """Save a fact; `-` reads it from standard input."""
    services, caller, scope = run.services, run.caller, _scope(everywhere, here)
    outcome = entries.remember(
        services, caller, text_argument(_unquoted(run, text)), section=section, scope=scope, replaces=replaces
    )
    run.show(outcome_as_json(outcome), words.outcome(outcome))
    if outcome.status == "saved" and not (replaces or run.json):
        with services.jobs.attempt("Looking for a close entry"):  # the fact is saved, whatever happens here
            if close := recall.find_close_entry(services, caller, outcome.entry):
                run.show(None, words.close_entry(close))


@cli.command()
@click.argument("entry_id", metavar="ID")
@pass_run
def show_command(run: Invocation, entry_id: str) -> None:
    """Show one entry, with its cues and where it came from."""
    services, caller = run.services, run.caller
    [entry] = services.store.stale.marked([entries.find(services, caller, entry_id)])
    cued = cues.show_cues(services, caller, entry.id) if caller.is_user else cues.EntryCues(entry.id)
    changes = undo.history(services, caller, entry.id)
    parts = [words.details(entry), words.cues(cued), change_words.history(changes) if changes else ""]
    more = {"cues": cued.cues or (), "triggers": cued.triggers or (), "history": changes}
    run.show(as_json(entry) | more, "\n\n".join(filter(None, parts)))


@cli.command()
@click.argument("entry_id", metavar="[ID]", required=False)
@click.option("--global", "everywhere", is_flag=True, help="The file that every project reads.")
@pass_run
def open_command(run: Invocation, entry_id: str | None, everywhere: bool) -> None:
    """Open this project's memory file in your editor, or an entry's."""
    services, caller = run.services, run.caller
    if entry_id:
        entry = entries.find(services, caller, entry_id)
        path = services.folder.scope(entry.project_id) / Path(entry.file).name
    else:
        path = setup.memory_file(services, caller, everywhere=everywhere)
    run.show({"path": str(path)}, str(path))
    has_editor = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    if caller.is_user and not run.json and (has_editor or sys.stdin.isatty()):
        click.edit(filename=str(path))


@cli.command()
@click.argument("entry_id", metavar="ID")
@click.argument("new_words", metavar="[TEXT]...", nargs=-1)
@section_option
@global_option
@project_option
@click.option("--done/--open", default=None, help="Tick a todo off, or open it again.")
@pass_run
def edit_command(
    run: Invocation,
    entry_id: str,
    new_words: tuple[str, ...],
    section: str | None,
    everywhere: bool,
    here: bool,
    done: bool | None,
) -> None:
    """Reword an entry, move it, or tick it off."""
    text, scope = _unquoted(run, new_words) if new_words else None, _scope(everywhere, here)
    if (text, section, scope, done) == (None,) * 4:
        raise click.UsageError("Give a new text, or an option that says what to change.")
    new = text and text_argument(text)
    outcome = entries.edit(run.services, run.caller, entry_id, new, section=section, scope=scope, done=done)
    run.show(outcome_as_json(outcome), words.outcome(outcome, "Changed"))


@cli.command()
@click.argument("entry_id", metavar="ID")
@click.option("--purge", "erase", is_flag=True, help="Also erase it from history, index and logs. No undo.")
@pass_run
def forget_command(run: Invocation, entry_id: str, erase: bool) -> None:
    """Remove an entry, and keep it from being learned again."""
    if not erase:
        outcome = entries.forget(run.services, run.caller, entry_id)
        return run.show(outcome_as_json(outcome), words.outcome(outcome))
    purged = purge.purge(run.services, run.caller, entry_id)
    report = {"note": words.PURGE_LIMITS, "copies": purged.copies, "still_in": purged.still_in}
    return run.show(as_json(purged.entry) | report, words.purged(purged))


@cli.command("list")
@click.option("--all", "everywhere", is_flag=True, help="Those of every project.")
@section_option
@pass_run
def list_command(run: Invocation, everywhere: bool, section: str | None) -> None:
    """List this project's entries and the global ones."""
    found = entries.list_entries(run.services, run.caller, everywhere=everywhere, section=section)
    nothing = f"No entries in {entries.parse_section(section)}." if section and not found else ""
    run.show(list(map(as_json, found)) if run.json else None, lambda: nothing or words.listing(found))


def _show_matches(run: Invocation, query: str, limit: int | None, min_relevance: float | None) -> None:
    """Ask a running sidecar if there is one: it has the model loaded, and its embedder is the folder's."""
    services, caller, query = run.services, run.caller, query.encode(errors="replace").decode()
    with client.running(services.folder) as sidecar:
        if sidecar and not why_off(services, caller):  # the user may still look, but a sidecar gives nothing
            asked = {"query": query, "top_k": limit, "min_relevance": min_relevance, "wait": True}
            reply = sidecar.ask("query", **asked, **client.origin())
            found = [(msgspec.convert(r["entry"], Entry), r["relevance"]) for r in reply["results"]]
            warn(*(notice for notice in reply["notices"] if notice not in standing_notices(services, caller)))
        else:
            matches = recall.recall(
                services, caller, query, limit=limit, min_relevance=min_relevance, wait=True
            )
            found = [(match.entry, match.relevance) for match in matches]
            warn(*recall.recall_problems(services, caller))
    lines = [f"{relevance:.2f}  {words.line(entry)}  ({words.place(entry)})" for entry, relevance in found]
    rows = [as_json(entry) | {"relevance": relevance} for entry, relevance in found]
    run.show(rows, "\n".join(lines) or "Nothing relevant.")


@cli.command()
@click.argument("prompt", nargs=-1, required=True)
@click.option("--limit", type=int, metavar="K", help="At most K; else PI_MEMORY_TOP_K.")
@pass_run
def recall_command(run: Invocation, prompt: tuple[str, ...], limit: int | None) -> None:
    """Show the entries that a prompt would recall."""
    _show_matches(run, text_argument(" ".join(prompt)), limit, None)


@cli.command()
@click.argument("query", nargs=-1, required=True)
@click.option("--limit", type=int, metavar="K", default=10, help="At most K; else 10.")
@pass_run
def search_command(run: Invocation, query: tuple[str, ...], limit: int) -> None:
    """Find entries by their words or meaning."""
    _show_matches(run, text_argument(" ".join(query)), limit, 0)


@cli.command()
@click.argument("prompt", nargs=-1)
@pass_run
def why_command(run: Invocation, prompt: tuple[str, ...]) -> None:
    """Explain what the last prompt recalled, or try another."""
    turn = why.why(run.services, run.caller, text_argument(" ".join(prompt)) if prompt else None, wait=True)
    run.show(turn, reports.trace(turn))


@cli.command()
@click.argument("id_", metavar="[ID]", required=False)
@click.option("--all", "whole", is_flag=True, help="All of it, not the latest; --json always gives all.")
@pass_run
def history_command(run: Invocation, id_: str | None, whole: bool) -> None:
    """Show who changed what, or the changes to one entry or topic."""
    changes = undo.history(run.services, run.caller, id_, latest=0 if whole or run.json else _HISTORY_SHOWN)
    run.show(changes, lambda: change_words.history(changes))


@cli.command()
@click.argument("step", required=False)
@pass_run
def undo_command(run: Invocation, step: str | None) -> None:
    """Take back the last change, or a step that `history` lists."""
    undone = undo.undo(run.services, run.caller, step)
    run.show(undone, change_words.undone(undone))


@cli.command()
@click.argument("verdict", required=False, type=click.Choice(get_args(Verdict)))
@click.argument("ids", nargs=-1)
@click.option("--all", "every", is_flag=True, help="Every change that waits.")
@pass_run
def review_command(run: Invocation, verdict: Verdict | None, ids: tuple[str, ...], every: bool) -> None:
    """List the changes that wait for you, and decide on them."""
    if not verdict:
        waiting = review.waiting(run.services, run.caller)
        advice = (
            "Next: `pi-memory review approve|reject|keep-both ID`."
            if waiting
            else "Nothing waits for review."
        )
        return run.show(waiting, "\n".join([*map(words.proposal, waiting), advice]))
    if bool(ids) == every:
        raise click.UsageError("Give ids, or --all.")
    chosen = ids or [each.id for each in review.waiting(run.services, run.caller) if each.action != "stale"]
    decided = [review.decide(run.services, run.caller, id_, verdict) for id_ in chosen]
    lines = [words.decision(each, verdict) for each in decided]
    return run.show(decided, "\n".join(lines) or "Nothing waits for review.")


@cli.command()
@click.option("--global", "everywhere", is_flag=True, help="Only the global entries.")
@click.option("--project", "here", is_flag=True, help="Only this project's entries and topics.")
@click.option("--markdown", is_flag=True, help="The entries as Markdown, without topics.")
@pass_run
def export_command(run: Invocation, everywhere: bool, here: bool, markdown: bool) -> None:
    """Print every entry and topic as JSON."""
    if markdown:
        text = transfer.export_markdown(run.services, run.caller, _scope(everywhere, here))
        return run.show(text, text)
    run.json = True
    return run.show(transfer.export(run.services, run.caller, _scope(everywhere, here)), "")


def _confirm_cost(report: Imported) -> None:
    question = f"{reports.cost_of_sessions(report)}\nQueue {words.count(report.sessions, 'session')}?"
    click.confirm(question, abort=True, err=True)


@cli.command("import")
@click.argument("path", callback=as_path)
@section_option
@global_option
@project_option
@click.option("--dry-run", is_flag=True, help="Show the entries, and save none.")
@click.option("--yes", "-y", is_flag=True, help="Queue sessions without asking about their cost.")
@pass_run
def import_command(
    run: Invocation, path: str, section: str | None, everywhere: bool, here: bool, dry_run: bool, yes: bool
) -> None:
    """Take in rules files, other memories, sessions or an export."""
    source, scope = Path(os.path.expanduser(path)), _scope(everywhere, here)
    confirm = None if yes or not sys.stdin.isatty() else _confirm_cost
    report = transfer.import_(
        run.services, run.caller, source, section=section, scope=scope, dry_run=dry_run, confirm=confirm
    )
    if report.refused and not (report.entries or report.topics or report.repeats or report.review):
        more = f" (and {len(report.refused) - 1:,} more)" if len(report.refused) > 1 else ""
        raise PiMemoryError(report.refused[0] + more)
    warn(*report.warnings)
    run.show(report, lambda: reports.imported(report, dry_run))
