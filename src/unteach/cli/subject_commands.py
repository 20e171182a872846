"""`scan subject` and `forget subject`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import unteach
from unteach.cli import options
from unteach.cli.asking import confirm, confirm_most, finish, finish_scan
from unteach.cli.output import running, running_together
from unteach.cli.training import DEFAULTS, NONE_GIVEN, GroupSize, TrainingOptions, trains
from unteach.core.errors import BadInputError
from unteach.core.settings import DEFAULT_BUDGET, DEFAULT_CANDIDATES, DEFAULT_REPLY_TOKENS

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
    """Find a subject in the agent's memory, instructions and read-only tools. Changes no byte."""
    with running(as_json) as output:
        subjects = subjects_from(name, alias, user_id, only_owned, file)
        described = options.agent_from(agent, model, url=url, stores=memory)
        finish_scan(unteach.scan(subjects, described, reveal=reveal, home=home), output)


@trains
def forget_subject(
    name: Name = None,
    alias: Aliases = None,
    user_id: UserIds = None,
    only_owned: OnlyOwned = False,
    file: From = None,
    reason: Annotated[str, Option(help="Why, for the ledger, where it is encrypted.")] = "",
    data: options.Data = None,
    retain: options.Retain = None,
    probes: Annotated[Path | None, Option(help="Test questions of your own, with their answers.")] = None,
    out: Annotated[Path | None, Option(help="A new folder for the model; by default MODEL-unlearned.")] = None,
    method: Annotated[str | None, Option(help=f"For stage 1: {options.SUBJECT_METHODS}")] = None,
    stage_two: Annotated[bool, Option(help="Train an agent with tools not to look the subject up.")] = True,
    keep_probes: Annotated[bool, Option("--keep-probes", help="Keep the facts, sealed, for later audits.")] = False,
    skip_weights: Annotated[bool, Option("--skip-weights", help="Neither train nor ask the model.")] = False,
    ask_model: Annotated[bool, Option("--ask-model", help="Audit a served model, which is sent the facts.")] = False,
    channel: options.Channels = None,
    access: options.Access = "tools",
    attack: options.Attacks = None,
    thorough: options.Thorough = False,
    max_calls: options.MaxCalls = None,
    junit: options.Junit = None,
    save_run: options.SaveRun = None,
    budget: options.Budget = DEFAULT_BUDGET,
    reply_tokens: options.ReplyTokens = DEFAULT_REPLY_TOKENS,
    orphans: options.Orphans = None,
    reveal: options.Reveal = False,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    allow_most: options.AllowMost = False,
    record_only: options.RecordOnly = False,
    agent: options.AgentFile = None,
    model: options.ModelName = None,
    url: options.Url = None,
    api_key_env: options.KeyVariable = None,
    python: options.Python = None,
    memory: options.Stores = None,
    embedder: options.EmbedderName = None,
    tools: options.Schemas = None,
    device: options.Device = None,
    precision: options.Precision = None,
    writer: options.Writer = None,
    writer_url: options.WriterUrl = None,
    writer_key_env: options.WriterKey = None,
    judge: options.Judge = None,
    judge_url: options.JudgeUrl = None,
    judge_key_env: options.JudgeKey = None,
    audit_judge: options.AuditJudge = None,
    audit_judge_url: options.AuditJudgeUrl = None,
    audit_judge_key_env: options.AuditJudgeKey = None,
    converter: options.Converter = None,
    converter_url: options.ConverterUrl = None,
    converter_key_env: options.ConverterKey = None,
    candidates: options.Candidates = DEFAULT_CANDIDATES,
    training: TrainingOptions = NONE_GIVEN,
    group_size: GroupSize = DEFAULTS.group_size,
    seed: options.Seed = 0,
    home: options.Home = None,
    as_json: options.Json = False,
) -> None:
    """Take a subject out of the agent's memory, instructions, tools and weights, and audit the result."""
    with running_together(as_json) as output:
        subjects = subjects_from(name, alias, user_id, only_owned, file, reason)
        if record_only:
            finish(unteach.forget(subjects, home=home, dry_run=dry_run, record_only=True), output)
        described = options.agent_from(
            agent,
            model,
            url=url,
            api_key_env=api_key_env,
            python=python,
            device=device,
            precision=precision,
            schemas=tools,
            stores=memory,
            embedder=embedder,
        )
        helpers = options.helper_from("writer", writer, writer_url, writer_key_env)
        helpers |= options.helper_from("judge", judge, judge_url, judge_key_env)
        helpers |= options.helper_from("audit_judge", audit_judge, audit_judge_url, audit_judge_key_env)
        helpers |= options.helper_from("converter", converter, converter_url, converter_key_env)
        chosen = training.chosen(stage_two=stage_two, group_size=group_size)
        report = unteach.forget(
            subjects,
            described.model_copy(update=helpers),
            data=data,
            retain=retain,
            probes=probes,
            method=method,
            out=out,
            training=None if chosen == DEFAULTS else chosen,
            keep_probes=keep_probes,
            skip_weights=skip_weights,
            ask_model=ask_model or bool(converter),
            candidates=candidates,
            channels=channel or (),
            access=access,
            attacks=attack or (),
            thorough=thorough,
            max_calls=max_calls,
            junit=junit,
            save_run=save_run,
            budget=budget,
            reply_tokens=reply_tokens,
            seed=seed,
            orphans=orphans,
            reveal=reveal,
            home=home,
            dry_run=dry_run,
            confirm=lambda plan: confirm(plan, output, yes),
            allow_most=allow_most or (lambda _: confirm_most(yes)),
        )
        finish(report, output)


def subjects_from(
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
