"""`scan tool` and `forget tool`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import unteach
from unteach.cli import options
from unteach.cli.asking import confirm, confirm_most, finish, finish_scan
from unteach.cli.output import running, running_together
from unteach.cli.training import NONE_GIVEN, TrainingOptions, trains
from unteach.core.errors import BadInputError
from unteach.core.settings import DEFAULT_BUDGET, DEFAULT_CANDIDATES, DEFAULT_METHOD, DEFAULT_REPLY_TOKENS

_METHODS = "tooldelete-hardened, tooldelete-sft, tooldelete-dpo, retrain, or any method for a subject."


def scan_tool(
    names: options.Names,
    when: options.When = None,
    agent: options.AgentFile = None,
    model: options.ModelName = None,
    url: options.Url = None,
    tools: options.Schemas = None,
    memory: options.Stores = None,
    home: options.Home = None,
    as_json: options.Json = False,
) -> None:
    """Find a tool in the agent's stored examples, instructions and toolbox. Changes nothing."""
    with running(as_json) as output:
        described = options.agent_from(agent, model, url=url, schemas=tools, stores=memory)
        finish_scan(unteach.scan(unteach.Tool(*names, when=options.arguments_from(when)), described, home=home), output)


@trains
def forget_tool(
    names: Annotated[list[str] | None, Argument(help="The tools, by name.", metavar="NAME...")] = None,
    category: Annotated[list[str] | None, Option(help="And all the tools of this category.")] = None,
    use_instead: Annotated[str | None, Option(help="The tool that a guard names when it refuses these.")] = None,
    when: options.When = None,
    data: options.Data = None,
    retain: options.Retain = None,
    probes: Annotated[Path | None, Option(help="Conversations to test on; by default a part of --data.")] = None,
    out: Annotated[Path | None, Option(help="A new folder for the model; by default MODEL-without-NAME.")] = None,
    method: Annotated[str, Option(help=_METHODS)] = DEFAULT_METHOD,
    base: options.Base = None,
    writer: options.Writer = None,
    writer_url: options.WriterUrl = None,
    writer_key_env: options.WriterKey = None,
    converter: options.Converter = None,
    converter_url: options.ConverterUrl = None,
    converter_key_env: options.ConverterKey = None,
    candidates: options.Candidates = DEFAULT_CANDIDATES,
    budget: options.Budget = DEFAULT_BUDGET,
    reply_tokens: options.ReplyTokens = DEFAULT_REPLY_TOKENS,
    channel: options.Channels = None,
    access: options.Access = "tools",
    attack: options.Attacks = None,
    thorough: options.Thorough = False,
    unseen: options.Unseen = None,
    max_calls: options.MaxCalls = None,
    junit: options.Junit = None,
    save_run: options.SaveRun = None,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    allow_most: options.AllowMost = False,
    record_only: options.RecordOnly = False,
    agent: options.AgentFile = None,
    model: options.ModelName = None,
    url: options.Url = None,
    api_key_env: options.KeyVariable = None,
    tools: options.Schemas = None,
    memory: options.Stores = None,
    device: options.Device = None,
    precision: options.Precision = None,
    training: TrainingOptions = NONE_GIVEN,
    seed: options.Seed = 0,
    home: options.Home = None,
    as_json: options.Json = False,
) -> None:
    """Take tools out of the agent's stored examples, instructions, toolbox and weights, and audit the result."""
    with running_together(as_json) as output:
        describe = partial(
            options.agent_from,
            agent,
            model,
            url=url,
            api_key_env=api_key_env,
            device=device,
            precision=precision,
            schemas=tools,
            stores=memory,
        )
        listed = [name for each in category or () for name in unteach.category(each, describe(), data=data).names]
        if not (names or listed):
            raise BadInputError("Name the tools, or give --category.")
        target = unteach.Tool(*names or (), *listed, use_instead=use_instead, when=options.arguments_from(when))
        if record_only:
            finish(unteach.forget(target, agent, home=home, dry_run=dry_run, record_only=True), output)
        helpers = options.helper_from("writer", writer, writer_url, writer_key_env)
        helpers |= options.helper_from("converter", converter, converter_url, converter_key_env)
        report = unteach.forget(
            target,
            describe().model_copy(update=helpers),
            data=data,
            retain=retain,
            probes=probes,
            method=method,
            base=base,
            out=out,
            training=training.chosen(),
            budget=budget,
            reply_tokens=reply_tokens,
            seed=seed,
            home=home,
            dry_run=dry_run,
            confirm=lambda plan: confirm(plan, output, yes),
            allow_most=allow_most or (lambda _: confirm_most(yes)),
            channels=channel or (),
            access=access,
            attacks=attack or (),
            thorough=thorough,
            unseen=unseen,
            max_calls=max_calls,
            junit=junit,
            save_run=save_run,
            candidates=candidates,
        )
        finish(report, output)
