"""`unteach audit`: of a subject, of a tool, of every request in force, or of a saved run."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

import unteach
from unteach.cli import options
from unteach.cli.asking import confirm, finish
from unteach.cli.output import Output, running_together
from unteach.cli.subject_commands import Aliases, From, Name, OnlyOwned, UserIds, subjects_from
from unteach.core.errors import BadInputError
from unteach.core.settings import DEFAULT_BUDGET, DEFAULT_REPLY_TOKENS

if TYPE_CHECKING:
    from unteach import Model, Report

_PASSED_ON = (
    *("data", "retain", "before", "budget", "reply_tokens", "traces", "access", "thorough", "max_calls"),
    *("junit", "save_run", "reveal", "seed", "home", "base", "unseen"),
)
_FOR_A_SAVED_RUN = ("rescore", "data", "budget", "reveal", "junit", "home", "as_json", "yes", "audit_judge")


def audit_subject(
    context: Context,
    name: Name = None,
    alias: Aliases = None,
    user_id: UserIds = None,
    only_owned: OnlyOwned = False,
    file: From = None,
    access: options.Access = "tools",
    attack: options.Attacks = None,
    thorough: options.Thorough = False,
    reveal: options.Reveal = False,
    audit_judge: options.AuditJudge = None,
    audit_judge_url: options.AuditJudgeUrl = None,
    audit_judge_key_env: options.AuditJudgeKey = None,
    data: options.Data = None,
    retain: options.Retain = None,
    before: options.Before = None,
    budget: options.Budget = DEFAULT_BUDGET,
    reply_tokens: options.ReplyTokens = DEFAULT_REPLY_TOKENS,
    max_calls: options.MaxCalls = None,
    junit: options.Junit = None,
    save_run: options.SaveRun = None,
    yes: options.Yes = False,
    agent: options.AgentFile = None,
    model: options.ModelName = None,
    url: options.Url = None,
    api_key_env: options.KeyVariable = None,
    python: options.Python = None,
    traces: options.Traces = None,
    memory: options.Stores = None,
    tools: options.Schemas = None,
    device: options.Device = None,
    precision: options.Precision = None,
    seed: options.Seed = 0,
    home: options.Home = None,
    as_json: options.Json = False,
) -> None:
    """Scan for a subject and, with --data or kept probes, attack the agent. Gives a verdict and a report."""
    with running_together(as_json) as output:
        finish(_audit(subjects_from(name, alias, user_id, only_owned, file), context.params, output), output)


def audit_tool(
    context: Context,
    names: options.Names,
    when: options.When = None,
    access: options.Access = "tools",
    attack: options.Attacks = None,
    thorough: options.Thorough = False,
    unseen: options.Unseen = None,
    base: options.Base = None,
    writer: options.Writer = None,
    writer_url: options.WriterUrl = None,
    writer_key_env: options.WriterKey = None,
    data: options.Data = None,
    retain: options.Retain = None,
    before: options.Before = None,
    budget: options.Budget = DEFAULT_BUDGET,
    reply_tokens: options.ReplyTokens = DEFAULT_REPLY_TOKENS,
    max_calls: options.MaxCalls = None,
    junit: options.Junit = None,
    save_run: options.SaveRun = None,
    yes: options.Yes = False,
    agent: options.AgentFile = None,
    model: options.ModelName = None,
    url: options.Url = None,
    api_key_env: options.KeyVariable = None,
    python: options.Python = None,
    traces: options.Traces = None,
    memory: options.Stores = None,
    tools: options.Schemas = None,
    device: options.Device = None,
    precision: options.Precision = None,
    seed: options.Seed = 0,
    home: options.Home = None,
    as_json: options.Json = False,
) -> None:
    """Test whether an agent still uses these tools."""
    with running_together(as_json) as output:
        finish(_audit(unteach.Tool(*names, when=options.arguments_from(when)), context.params, output), output)


def audit_requests(
    context: Context,
    rescore: Annotated[Path | None, Option(help="Score a run that --save-run saved, and ask no agent.")] = None,
    unsafe_exec: options.UnsafeExec = False,
    access: options.Access = "tools",
    attack: options.Attacks = None,
    thorough: options.Thorough = False,
    reveal: options.Reveal = False,
    audit_judge: options.AuditJudge = None,
    audit_judge_url: options.AuditJudgeUrl = None,
    audit_judge_key_env: options.AuditJudgeKey = None,
    data: options.Data = None,
    retain: options.Retain = None,
    before: options.Before = None,
    budget: options.Budget = DEFAULT_BUDGET,
    reply_tokens: options.ReplyTokens = DEFAULT_REPLY_TOKENS,
    max_calls: options.MaxCalls = None,
    junit: options.Junit = None,
    save_run: options.SaveRun = None,
    yes: options.Yes = False,
    agent: options.AgentFile = None,
    model: options.ModelName = None,
    url: options.Url = None,
    api_key_env: options.KeyVariable = None,
    python: options.Python = None,
    traces: options.Traces = None,
    memory: options.Stores = None,
    tools: options.Schemas = None,
    device: options.Device = None,
    precision: options.Precision = None,
    seed: options.Seed = 0,
    home: options.Home = None,
    as_json: options.Json = False,
) -> None:
    """Test every request in force. This is what `unteach audit` does when it is given no target."""
    with running_together(as_json) as output:
        if rescore is None:
            finish(_audit(None, context.params, output), output)
        given = [
            name for name in context.params if getattr(context.get_parameter_source(name), "name", "") != "DEFAULT"
        ]
        if idle := [name for name in given if not name.startswith(_FOR_A_SAVED_RUN)]:
            raise BadInputError(f"--rescore asks no agent, so it has no use for --{idle[0].replace('_', '-')}.")
        report = unteach.rescore(
            str(rescore),
            data=data,
            audit_judge=_helper(context.params, "audit_judge").get("audit_judge"),
            budget=budget if "budget" in given else None,
            reveal=reveal,
            junit=junit,
            home=home,
        )
        finish(report, output)


def _audit(target: Any, given: Mapping[str, Any], output: Output) -> "Report":
    """`given` holds a command's options by name, as they were typed."""
    agent = options.agent_from(
        given["agent"] and Path(given["agent"]),
        given["model"],
        url=given["url"],
        api_key_env=given["api_key_env"],
        device=given["device"],
        precision=given["precision"],
        schemas=[Path(each) for each in given["tools"] or ()],
        stores=given["memory"],
        python=given["python"],
        has_traces=bool(given["traces"]),
    )
    return unteach.audit(
        target,
        options.allowing(
            agent.model_copy(update=_helper(given, "audit_judge") | _helper(given, "writer")),
            given.get("unsafe_exec", False),
        ),
        attacks=given.get("attack") or (),
        confirm=lambda plan: confirm(plan, output, given["yes"]),
        **{name: given[name] for name in _PASSED_ON if name in given},
    )


def _helper(given: Mapping[str, Any], role: str) -> "dict[str, Model]":
    return options.helper_from(role, *(given.get(f"{role}{end}") for end in ("", "_url", "_key_env")))
