"""`scan tool`, `forget tool` and `audit tool`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

import unteach
from unteach.cli import options
from unteach.cli.output import EXIT_CODES, Output, running
from unteach.core.errors import BadInputError
from unteach.core.settings import DEFAULT_BUDGET, DEFAULT_METHOD, DEFAULT_REPLY_TOKENS, Training

if TYPE_CHECKING:
    from unteach import Plan, Report

DEFAULTS = Training()


def scan_tool(
    names: options.Names,
    agent: options.AgentFile = None,
    model: options.ModelName = None,
    url: options.Url = None,
    tools: options.Schemas = None,
    memory: options.Stores = None,
    home: options.Home = None,
    as_json: options.Json = False,
) -> None:
    """Find a tool in the agent's toolbox and instructions. Changes nothing."""
    with running(as_json) as output:
        from unteach.report.terminal import show_scan

        found = unteach.scan(
            unteach.Tool(*names), options.agent_from(agent, model, url=url, schemas=tools, stores=memory)
        )
        output.result(found.model_dump(mode="json"), lambda console: show_scan(console, found))
    raise typer.Exit(1 if found.findings else 0)


def forget_tool(
    names: options.Names,
    data: options.Data = None,
    retain: options.Retain = None,
    probes: Annotated[Path | None, Option(help="Conversations to test on; by default a part of --data.")] = None,
    out: Annotated[Path | None, Option(help="A new folder for the model; by default MODEL-without-NAME.")] = None,
    method: Annotated[str, Option(help="tooldelete-sft or tooldelete-dpo.")] = DEFAULT_METHOD,
    base: Annotated[str | None, Option(help="The model as it was before tool tuning.")] = None,
    writer: Annotated[str | None, Option(help="A model that writes examples from the tool schemas.")] = None,
    writer_url: Annotated[str | None, Option(help="The writer's OpenAI-compatible server.")] = None,
    writer_key_env: Annotated[str | None, Option(help="The variable that holds that server's key.")] = None,
    budget: options.Budget = DEFAULT_BUDGET,
    reply_tokens: options.ReplyTokens = DEFAULT_REPLY_TOKENS,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the inputs, show the plan and stop.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask before starting.")] = False,
    agent: options.AgentFile = None,
    model: options.ModelName = None,
    url: options.Url = None,
    tools: options.Schemas = None,
    memory: options.Stores = None,
    device: options.Device = None,
    full: options.Full = False,
    layers: options.Layers = None,
    rank: options.Rank = DEFAULTS.rank,
    learning_rate: options.LearningRate = None,
    batch_size: options.BatchSize = DEFAULTS.batch_size,
    max_steps: options.MaxSteps = None,
    seed: options.Seed = 0,
    home: options.Home = None,
    as_json: options.Json = False,
) -> None:
    """Make a new model that no longer uses these tools, and audit it."""
    with running(as_json) as output:
        described = options.agent_from(agent, model, url=url, device=device, schemas=tools, stores=memory)
        if writer:
            writing = unteach.Model(name=writer, url=writer_url, api_key_env=writer_key_env)
            described = described.model_copy(update={"writer": writing})
        elif writer_url:
            raise BadInputError("--writer-url needs --writer, the name by which the server knows the model.")
        report = unteach.forget(
            unteach.Tool(*names),
            described,
            data=data,
            retain=retain,
            probes=probes,
            method=method,
            base=base,
            out=out,
            training=Training(
                full=full,
                layers=layers,
                rank=rank,
                learning_rate=learning_rate,
                batch_size=batch_size,
                max_steps=max_steps,
            ),
            budget=budget,
            reply_tokens=reply_tokens,
            seed=seed,
            home=home,
            dry_run=dry_run,
            confirm=lambda plan: _confirm(plan, output, yes),
        )
        finish(report, output)


def audit_tool(
    names: options.Names,
    data: options.Data = None,
    retain: options.Retain = None,
    before: Annotated[Path | None, Option(help="The agent file from before the change.")] = None,
    budget: options.Budget = DEFAULT_BUDGET,
    reply_tokens: options.ReplyTokens = DEFAULT_REPLY_TOKENS,
    agent: options.AgentFile = None,
    model: options.ModelName = None,
    url: options.Url = None,
    api_key_env: options.KeyVariable = None,
    tools: options.Schemas = None,
    memory: options.Stores = None,
    device: options.Device = None,
    seed: options.Seed = 0,
    home: options.Home = None,
    as_json: options.Json = False,
) -> None:
    """Test whether a local or served model still uses these tools."""
    with running(as_json) as output:
        report = unteach.audit(
            unteach.Tool(*names),
            options.agent_from(
                agent, model, url=url, api_key_env=api_key_env, device=device, schemas=tools, stores=memory
            ),
            data=data,
            retain=retain,
            before=before,
            budget=budget,
            reply_tokens=reply_tokens,
            seed=seed,
            home=home,
        )
        finish(report, output)


def finish(report: "Report", output: Output) -> None:
    from unteach.report.terminal import show_report

    output.result(report.summary(), lambda console: show_report(console, report))
    raise typer.Exit(EXIT_CODES[report.verdict])


def _confirm(plan: "Plan", output: Output, yes: bool) -> bool:
    from unteach.report.terminal import show_plan

    output.end_bar()
    show_plan(output.stderr, plan)
    if yes:
        return True
    typer.echo("Go ahead? [y/N] ", nl=False, err=True)
    if not (answer := sys.stdin.readline()):
        raise BadInputError("Nobody is there to confirm the plan. Give --yes to go ahead.")
    return answer.strip().casefold() in ("y", "yes")
