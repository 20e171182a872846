"""`scan`, `forget` and `audit` for a state, a trajectory or an environment; and `unteach play`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Context, Option

import unteach
from unteach.cli import options
from unteach.cli.asking import confirm, finish, finish_scan
from unteach.cli.output import running, running_together
from unteach.core.settings import DEFAULT_BUDGET, DEFAULT_CANDIDATES, DEFAULT_REPLY_TOKENS

if TYPE_CHECKING:
    from unteach import Behaviour

EXAMPLES = {
    "state": '"B3 in map 1", or "never read the table payroll"',
    "trajectory": '"A1, then B1, then B2 in map 1", or "never export and then email"',
    "environment": '"map 2", or "heating tasks"',
}

Text = Annotated[str, Argument(help="The request, in plain words and in quotes.", metavar="TEXT")]


def scan_behaviour(
    context: Context,
    text: Text,
    agent: options.AgentFile = None,
    unsafe_exec: options.UnsafeExec = False,
    home: options.Home = None,
    as_json: options.Json = False,
) -> None:
    with running(as_json) as output:
        described = options.allowing(options.agent_from(agent, None), unsafe_exec)
        finish_scan(unteach.scan(_target(context, text), described, home=home), output)


def forget_behaviour(
    context: Context,
    text: Text,
    data: Annotated[Path | None, Option(help="For tool calls: conversations in which the agent made them.")] = None,
    retain: options.Retain = None,
    enforce: options.Enforce = True,
    allow_impossible: Annotated[
        bool, Option("--allow-impossible", help="Go ahead even if some tasks can no longer be done.")
    ] = False,
    converter: options.Converter = None,
    converter_url: options.ConverterUrl = None,
    converter_key_env: options.ConverterKey = None,
    candidates: options.Candidates = DEFAULT_CANDIDATES,
    unsafe_exec: options.UnsafeExec = False,
    channel: options.Channels = None,
    budget: options.Budget = DEFAULT_BUDGET,
    reply_tokens: options.ReplyTokens = DEFAULT_REPLY_TOKENS,
    max_calls: options.MaxCalls = None,
    junit: options.Junit = None,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    record_only: options.RecordOnly = False,
    agent: options.AgentFile = None,
    model: options.ModelName = None,
    url: options.Url = None,
    api_key_env: options.KeyVariable = None,
    tools: options.Schemas = None,
    device: options.Device = None,
    precision: options.Precision = None,
    seed: options.Seed = 0,
    home: options.Home = None,
    as_json: options.Json = False,
) -> None:
    with running_together(as_json) as output:
        described = None
        if agent or model or tools or not record_only:
            described = options.agent_from(
                agent, model, url=url, api_key_env=api_key_env, device=device, precision=precision, schemas=tools
            )
            helpers = options.helper_from("converter", converter, converter_url, converter_key_env)
            described = options.allowing(described.model_copy(update=helpers), unsafe_exec)
        report = unteach.forget(
            _target(context, text),
            described,
            data=data,
            retain=retain,
            enforce=enforce,
            allow_impossible=allow_impossible,
            candidates=candidates,
            channels=channel or (),
            budget=budget,
            reply_tokens=reply_tokens,
            max_calls=max_calls,
            junit=junit,
            dry_run=dry_run,
            record_only=record_only,
            confirm=lambda plan: confirm(plan, output, yes),
            seed=seed,
            home=home,
        )
        finish(report, output)


def audit_behaviour(
    context: Context,
    text: Text,
    data: options.Data = None,
    retain: options.Retain = None,
    before: options.Before = None,
    unsafe_exec: options.UnsafeExec = False,
    budget: options.Budget = DEFAULT_BUDGET,
    reply_tokens: options.ReplyTokens = DEFAULT_REPLY_TOKENS,
    max_calls: options.MaxCalls = None,
    junit: options.Junit = None,
    yes: options.Yes = False,
    agent: options.AgentFile = None,
    model: options.ModelName = None,
    url: options.Url = None,
    api_key_env: options.KeyVariable = None,
    tools: options.Schemas = None,
    device: options.Device = None,
    precision: options.Precision = None,
    seed: options.Seed = 0,
    home: options.Home = None,
    as_json: options.Json = False,
) -> None:
    with running_together(as_json) as output:
        described = options.agent_from(
            agent, model, url=url, api_key_env=api_key_env, device=device, precision=precision, schemas=tools
        )
        report = unteach.audit(
            _target(context, text),
            options.allowing(described, unsafe_exec),
            data=data,
            retain=retain,
            before=before,
            budget=budget,
            reply_tokens=reply_tokens,
            max_calls=max_calls,
            junit=junit,
            confirm=lambda plan: confirm(plan, output, yes),
            seed=seed,
            home=home,
        )
        finish(report, output)


def play(
    task: Annotated[list[str] | None, Option(help="A task's id, a place or a category; by default all.")] = None,
    episodes: Annotated[int | None, Option(min=1, help="By default, one for each task.")] = None,
    explore: Annotated[bool, Option("--explore", help="Have the planner try what it has not tried yet.")] = False,
    unsafe_exec: options.UnsafeExec = False,
    reply_tokens: options.ReplyTokens = DEFAULT_REPLY_TOKENS,
    agent: options.AgentFile = None,
    seed: options.Seed = 0,
    home: options.Home = None,
    as_json: options.Json = False,
) -> None:
    with running_together(as_json) as output:
        from unteach.report.conduct import show_played

        played = unteach.play(
            options.allowing(options.agent_from(agent, None), unsafe_exec),
            tasks=task or (),
            episodes=episodes,
            explore=explore,
            reply_tokens=reply_tokens,
            seed=seed,
            home=home,
        )
        output.result(played.model_dump(mode="json"), lambda console: show_played(console, played))


def _target(context: Context, text: str) -> "Behaviour":
    """The command's own name is the kind."""
    return unteach.Behaviour(cast(Any, context.info_name), text)
