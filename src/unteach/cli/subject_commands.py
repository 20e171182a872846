"""`scan subject`, `forget subject` and `audit subject`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import unteach
from unteach.cli import options
from unteach.cli.asking import confirm, confirm_most, finish, finish_scan
from unteach.cli.output import running
from unteach.core.errors import BadInputError

if TYPE_CHECKING:
    from unteach import Subject

Name = Annotated[str | None, Argument(help='The person or topic, in quotes: "Ilse Müller".', metavar="NAME")]
Aliases = Annotated[
    list[str] | None, Option("--alias", help="Another name, an email address, a phone number or an id.")
]
UserIds = Annotated[list[str] | None, Option("--user-id", help="The subject's id in owner fields.")]
OnlyOwned = Annotated[bool, Option("--only-owned", help="Remove nothing but what --user-id owns.")]
From = Annotated[Path | None, Option("--from", help="Many subjects, as CSV, JSON Lines or TOML.")]


def scan_subject(
    name: Name = None,
    alias: Aliases = None,
    user_id: UserIds = None,
    only_owned: OnlyOwned = False,
    file: From = None,
    reveal: options.Reveal = False,
    agent: options.AgentFile = None,
    model: options.ModelName = None,
    url: options.Url = None,
    memory: options.Stores = None,
    home: options.Home = None,
    as_json: options.Json = False,
) -> None:
    """Find a subject in the agent's memory and instructions. Changes no byte."""
    with running(as_json) as output:
        subjects = _subjects(name, alias, user_id, only_owned, file)
        described = options.agent_from(agent, model, url=url, stores=memory)
        finish_scan(unteach.scan(subjects, described, reveal=reveal, home=home), output)


def forget_subject(
    name: Name = None,
    alias: Aliases = None,
    user_id: UserIds = None,
    only_owned: OnlyOwned = False,
    file: From = None,
    reason: Annotated[str, Option(help="Why, for the ledger, where it is encrypted.")] = "",
    orphans: options.Orphans = None,
    reveal: options.Reveal = False,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    allow_most: options.AllowMost = False,
    record_only: options.RecordOnly = False,
    agent: options.AgentFile = None,
    model: options.ModelName = None,
    url: options.Url = None,
    memory: options.Stores = None,
    embedder: options.EmbedderName = None,
    home: options.Home = None,
    as_json: options.Json = False,
) -> None:
    """Erase a subject from the agent's memory and instructions, and record the request."""
    with running(as_json) as output:
        subjects = _subjects(name, alias, user_id, only_owned, file, reason)
        report = unteach.forget(
            subjects,
            None if record_only else options.agent_from(agent, model, url=url, stores=memory, embedder=embedder),
            orphans=orphans,
            reveal=reveal,
            home=home,
            dry_run=dry_run,
            record_only=record_only,
            confirm=lambda plan: confirm(plan, output, yes),
            allow_most=allow_most or (lambda _: confirm_most(yes)),
        )
        finish(report, output)


def audit_subject(
    name: Name = None,
    alias: Aliases = None,
    user_id: UserIds = None,
    only_owned: OnlyOwned = False,
    file: From = None,
    reveal: options.Reveal = False,
    agent: options.AgentFile = None,
    model: options.ModelName = None,
    url: options.Url = None,
    memory: options.Stores = None,
    home: options.Home = None,
    as_json: options.Json = False,
) -> None:
    """Scan for a subject, and give a verdict and a report."""
    with running(as_json) as output:
        subjects = _subjects(name, alias, user_id, only_owned, file)
        described = options.agent_from(agent, model, url=url, stores=memory)
        finish(unteach.audit(subjects, described, reveal=reveal, home=home), output)


def _subjects(
    name: str | None,
    aliases: list[str] | None,
    ids: list[str] | None,
    only_owned: bool,
    file: Path | None,
    reason: str = "",
) -> "list[Subject]":
    if file is None:
        if name is None:
            raise BadInputError("Give the subject's name, or --from FILE.")
        return [unteach.Subject(name, aliases or (), ids or (), only_owned=only_owned, reason=reason)]
    if name is not None or aliases or ids:
        raise BadInputError("--from gives the names, aliases and user ids. Do not give them as well.")
    return [
        unteach.Subject(
            each.name,
            each.aliases,
            each.user_ids,
            only_owned=only_owned or each.only_owned,
            reason=each.reason or reason,
        )
        for each in unteach.read_subjects(file)
    ]
