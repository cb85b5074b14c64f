"""The commands under `pi-memory topics`, which list and edit the ledger."""

import sys

import click

from pi_memory._actions import topics
from pi_memory._actions.purge import purge_topic
from pi_memory._cli.base import Invocation, cli, pass_run
from pi_memory._errors import PiMemoryError
from pi_memory._topics.model import Topic
from pi_memory._wording.entries import count
from pi_memory._wording.topics import details, line, lineage, settings

id_argument = click.argument("id_", metavar="ID")
text_argument = click.argument("text")
all_option = click.option("--all", "everywhere", is_flag=True, help="Those of every project.")


def _show(run: Invocation, topic: Topic, said: str) -> None:
    run.show(topic.as_dict(), f"{said}: {line(topic)}")


@cli.group("topics", invoke_without_command=True)
@click.pass_context
def topics_group(context: click.Context) -> None:
    """List and edit the topics that you have worked on."""
    if not context.invoked_subcommand:
        context.invoke(list_command)


@topics_group.command("list")
@click.argument("words", metavar="[FILTER]", nargs=-1)
@all_option
@pass_run
def list_command(run: Invocation, words: tuple[str, ...] | None, everywhere: bool) -> None:
    """List topics, open ones first. A filter is words, or tag:x."""
    found = topics.list_topics(run.services, run.caller, " ".join(words or ()), everywhere=everywhere)
    run.show([topic.as_dict() for topic in found], "\n".join(map(line, found)) or "No topics.")


@topics_group.command()
@all_option
@pass_run
def tree_command(run: Invocation, everywhere: bool) -> None:
    """Draw which topic grew out of which."""
    found = topics.list_topics(run.services, run.caller, everywhere=everywhere)
    run.show([topic.as_dict() for topic in found], lineage(found) or "No topics.")


@topics_group.command()
@id_argument
@pass_run
def show_command(run: Invocation, id_: str) -> None:
    """Show one topic."""
    topic = topics.find(run.services, run.caller, id_)
    run.show(topic.as_dict(), details(topic, topics.titles(run.services)))


@topics_group.command()
@id_argument
@pass_run
def switch_command(run: Invocation, id_: str) -> None:
    """Make it the topic of the project's last session, and the one that "continue" resumes."""
    _show(run, topics.switch(run.services, run.caller, id_), "Switched to")


@topics_group.command()
@id_argument
@text_argument
@pass_run
def rename_command(run: Invocation, id_: str, text: str) -> None:
    """Give it a new title."""
    _show(run, topics.rename(run.services, run.caller, id_, text), "Renamed")


@topics_group.command()
@id_argument
@click.argument("status")
@pass_run
def status_command(run: Invocation, id_: str, status: str) -> None:
    """Set its status: in_progress, blocked, done or dropped."""
    _show(run, topics.set_status(run.services, run.caller, id_, status), "Status set")


@topics_group.command()
@id_argument
@text_argument
@pass_run
def decide_command(run: Invocation, id_: str, text: str) -> None:
    """Add a decision."""
    _show(run, topics.add_decision(run.services, run.caller, id_, text), "Decision added")


@topics_group.command()
@id_argument
@text_argument
@pass_run
def outcome_command(run: Invocation, id_: str, text: str) -> None:
    """Set its outcome; an empty text clears it."""
    _show(run, topics.set_outcome(run.services, run.caller, id_, text), "Outcome set")


@topics_group.command()
@id_argument
@click.argument("tags", nargs=-1)
@pass_run
def tag_command(run: Invocation, id_: str, tags: tuple[str, ...]) -> None:
    """Set its tags, up to three."""
    _show(run, topics.set_tags(run.services, run.caller, id_, tags), "Tags set")


@topics_group.command()
@id_argument
@click.argument("other")
@pass_run
def link_command(run: Invocation, id_: str, other: str) -> None:
    """Link two topics, both ways."""
    _show(run, topics.link(run.services, run.caller, id_, other), "Linked")


@topics_group.command()
@id_argument
@click.argument("other")
@pass_run
def unlink_command(run: Invocation, id_: str, other: str) -> None:
    """Remove a link."""
    _show(run, topics.unlink(run.services, run.caller, id_, other), "Unlinked")


@topics_group.command()
@id_argument
@click.argument("into")
@pass_run
def merge_command(run: Invocation, id_: str, into: str) -> None:
    """Fold the first topic into the second."""
    _show(run, topics.merge(run.services, run.caller, id_, into), "Merged into")


@topics_group.command()
@id_argument
@click.option("--purge", is_flag=True, help="Also erase its words from history and search. There is no undo.")
@pass_run
def delete_command(run: Invocation, id_: str, purge: bool) -> None:
    """Delete a topic, and every reference to it."""
    if purge:
        topic = purge_topic(run.services, run.caller, id_)
        run.show(
            topic.as_dict(), f"Purged {topic.id}. Your agent's own session files still hold the conversation."
        )
    else:
        _show(run, topics.delete(run.services, run.caller, id_), "Deleted")


@topics_group.command()
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@pass_run
def clear_command(run: Invocation, yes: bool) -> None:
    """Delete the topics of every project. The settings stay."""
    if not yes:
        if not sys.stdin.isatty():
            raise PiMemoryError("That deletes the topics of every project. Add --yes to go ahead.")
        click.confirm("Delete the topics of every project?", abort=True, err=True)
        click.confirm("Really delete them all?", abort=True, err=True)
    deleted = topics.clear(run.services, run.caller)
    said = f"Deleted {count(deleted, 'topic')}. `pi-memory undo` brings them back."
    run.show({"deleted": deleted}, said if deleted else "There are no topics.")


@topics_group.command()
@click.argument("name", required=False)
@click.argument("value", default="")
@pass_run
def config_command(run: Invocation, name: str | None, value: str) -> None:
    """Show the topic settings, or change one."""
    values = topics.configure(run.services, run.caller, name, value)
    run.show(values, "\n".join(settings(values)))
